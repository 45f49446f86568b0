//! The tree of labels, and which calls of a label are timed.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt::{self, Write};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Kind;
use super::settings::Sampling;
use crate::sync::lock;

/// One label under one parent. It lives while a scope, a graph, a row or a child holds it.
pub(super) struct Node {
    /// From 1, in the order first seen, so a parent's is lower than its children's.
    pub id: u64,
    pub parent: Option<Arc<Node>>,
    pub label: Arc<str>,
    pub kind: Kind,
    /// 1 for an outermost scope.
    pub depth: usize,
    /// Calls begun, timed or not. Counted only for an outermost scope, to sample or skip.
    pub calls: AtomicU64,
}

impl Node {
    pub(super) fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.parent.as_ref().map_or(self, Self::root)
    }

    /// Its label, after those of its ancestors.
    pub(super) fn path(&self) -> String {
        let above = self.parent.as_ref().map_or(String::new(), |parent| parent.path() + " > ");
        above + &self.label
    }

    /// Counts a call, and says whether it is timed.
    #[inline]
    pub(super) fn sample_next(&self, sampling: Sampling) -> bool {
        sampling == Sampling::ALL || self.is_sampled(self.calls.fetch_add(1, Relaxed), sampling)
    }

    /// The first call after the skipped ones is timed, and then one at random in each run of
    /// `one_in`. A fixed place in the run would always or never meet a child at a regular step.
    pub(super) fn is_sampled(&self, call: u64, Sampling { skip, one_in }: Sampling) -> bool {
        let Some(call) = call.checked_sub(skip) else { return false };
        let (run, place) = (call / u64::from(one_in), call % u64::from(one_in));
        let pick = || fastrand::Rng::with_seed(self.id << 40 ^ run).u64(..u64::from(one_in));
        place == if run == 0 { 0 } else { pick() }
    }
}

/// Nodes by parent, kind and label.
#[derive(Default)]
pub(super) struct Index {
    nodes: HashTable<Arc<Node>>,
    hasher: DefaultHashBuilder,
}

type Key<'a> = (u64, Kind, &'a str);

fn key<'a>(parent: Option<&Arc<Node>>, kind: Kind, label: &'a str) -> Key<'a> {
    (parent.map_or(0, |parent| parent.id), kind, label)
}

impl Node {
    #[inline]
    fn key(&self) -> Key<'_> {
        key(self.parent.as_ref(), self.kind, &self.label)
    }
}

impl Index {
    #[inline(always)]
    pub(super) fn get(
        &self,
        parent: Option<&Arc<Node>>,
        kind: Kind,
        label: &str,
    ) -> Option<Arc<Node>> {
        let key = key(parent, kind, label);
        self.nodes.find(self.hasher.hash_one(key), |node| node.key() == key).cloned()
    }

    pub(super) fn insert(&mut self, node: Arc<Node>) {
        let hash = |node: &Arc<Node>| self.hasher.hash_one(node.key());
        self.nodes.insert_unique(hash(&node), node, hash);
    }
}

/// Every node of one profiler. Each thread keeps an [`Index`] of its own in front of it.
pub(super) struct Labels {
    tree: Mutex<Tree>,
    limit: usize,
}

#[derive(Default)]
struct Tree {
    index: Index,
    /// Those of scopes.
    nodes: usize,
    made: u64,
    /// Where a new node's count of calls begins.
    first_call: u64,
}

impl Tree {
    /// In the order first seen.
    fn roots(&self) -> Vec<&Arc<Node>> {
        let mut roots: Vec<_> = self.index.nodes.iter().filter(|node| node.depth == 1).collect();
        roots.sort_by_key(|node| node.id);
        roots
    }

    fn make(&mut self, parent: Option<&Arc<Node>>, kind: Kind, label: &str) -> Arc<Node> {
        self.nodes += usize::from(kind.is_scope());
        self.made += 1;
        let node = Arc::new(Node {
            id: self.made,
            parent: parent.cloned(),
            label: label.into(),
            kind,
            depth: parent.map_or(1, |parent| parent.depth + 1),
            calls: self.first_call.into(),
        });
        self.index.insert(node.clone());
        node
    }
}

impl Labels {
    pub(super) fn new(limit: usize) -> Self {
        Self { tree: Mutex::default(), limit }
    }

    /// Finds or makes a node. `None` if there is no room for another.
    pub(super) fn node(
        &self,
        parent: Option<&Arc<Node>>,
        kind: Kind,
        label: &str,
    ) -> Option<Arc<Node>> {
        let tree = &mut *lock(&self.tree);
        let known = tree.index.get(parent, kind, label);
        known.or_else(|| (tree.nodes < self.limit).then(|| tree.make(parent, kind, label)))
    }

    /// Finds or makes a node that is not a scope's. Kernel mode keeps those within its own limit.
    pub(super) fn unlimited_node(
        &self,
        parent: Option<&Arc<Node>>,
        kind: Kind,
        label: &str,
    ) -> Arc<Node> {
        let tree = &mut *lock(&self.tree);
        tree.index.get(parent, kind, label).unwrap_or_else(|| tree.make(parent, kind, label))
    }

    /// The outermost labels whose calls so far have all been skipped.
    pub(super) fn only_skipped(&self, skip: u64) -> Vec<Arc<str>> {
        let tree = lock(&self.tree);
        // In kernel mode a scope's capture counts as a call, but it is its replays that get a row.
        let graphs = tree.index.nodes.iter().filter(|node| node.kind == Kind::Graph);
        let replayed: HashSet<_> = graphs.map(|node| &node.label).collect();
        let is_capture = |node: &Node| node.kind != Kind::Graph && replayed.contains(&node.label);
        let roots = tree.roots().into_iter().filter(|node| !is_capture(node));
        let skipped = roots.filter(|node| (1..=skip).contains(&node.calls.load(Relaxed)));
        skipped.map(|node| node.label.clone()).collect()
    }

    /// Forgets the nodes that nothing else holds. To skip, it must remember how many calls the
    /// outermost have had, for which it gives up to half the room.
    pub(super) fn forget_unused(&self, Sampling { skip, one_in }: Sampling) {
        let tree = &mut *lock(&self.tree);
        let remembered = if skip > 0 { self.limit / 2 } else { 0 };
        let _held: Vec<_> = tree.roots().into_iter().take(remembered).cloned().collect();
        let all = std::mem::take(&mut tree.index).nodes.into_iter();
        let all: Vec<_> = all.map(|node| Arc::downgrade(&node)).collect();
        tree.nodes = 0;
        for node in all.iter().filter_map(|node| node.upgrade()) {
            tree.nodes += usize::from(node.kind.is_scope());
            tree.index.insert(node);
        }
        // If a forgotten label began with a timed call again, sampling would favour rare ones.
        tree.first_call = if skip > 0 { 0 } else { one_in.into() };
    }
}

/// A scope's label, as text that is within the limit on its length.
pub(super) enum Label {
    Constant(&'static str),
    Formatted(Bounded),
}

thread_local!(static BUFFER: Cell<String> = const { Cell::new(String::new()) });

impl Label {
    #[inline]
    pub(super) fn new(label: fmt::Arguments<'_>, limit: usize) -> Self {
        match label.as_str() {
            Some(text) if text.len() <= limit => Self::Constant(text),
            _ => Self::Formatted(Bounded::new(label, limit)),
        }
    }

    #[inline]
    pub(super) fn text(&self) -> &str {
        match self {
            Self::Constant(text) => text,
            Self::Formatted(bounded) => &bounded.text,
        }
    }

    #[inline]
    pub(super) fn is_cut(&self) -> bool {
        matches!(self, Self::Formatted(Bounded { cut: true, .. }))
    }
}

/// Text that ends in an ellipsis where it would pass `limit` bytes.
pub(super) struct Bounded {
    text: String,
    limit: usize,
    cut: bool,
}

impl Bounded {
    fn new(label: fmt::Arguments<'_>, limit: usize) -> Self {
        // The buffer is taken out, because a label's `Display` may open a scope of its own.
        let mut new =
            Self { text: BUFFER.try_with(Cell::take).unwrap_or_default(), limit, cut: false };
        new.text.clear();
        // What a failing `Display` wrote will do.
        let _ = new.write_fmt(label);
        new
    }
}

impl Drop for Bounded {
    fn drop(&mut self) {
        let _ = BUFFER.try_with(|buffer| buffer.set(std::mem::take(&mut self.text)));
    }
}

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if self.cut {
            return Ok(());
        }
        let room = self.limit - self.text.len();
        if more.len() <= room {
            self.text += more;
        } else {
            let fits = (0..=room).rfind(|end| more.is_char_boundary(*end));
            self.text += &more[..fits.unwrap_or(0)];
            self.text.push('…');
            self.cut = true;
        }
        Ok(())
    }
}
