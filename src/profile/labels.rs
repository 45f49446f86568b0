//! The tree of labels, and which calls of a label are timed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Kind;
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
    /// Calls begun, timed or not. Counted only for an outermost scope, and only for sampling.
    pub calls: AtomicU64,
}

impl Node {
    pub(super) fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.parent.as_ref().map_or(self, Self::root)
    }

    /// Counts a call, and says whether it is timed.
    #[inline]
    pub(super) fn sample_next(&self, one_in: u32) -> bool {
        one_in == 1 || self.is_sampled(self.calls.fetch_add(1, Relaxed), one_in)
    }

    /// The first call is timed, and then one at random in each run of `one_in`. A fixed place in the
    /// run would always or never meet a child that comes at a regular step.
    pub(super) fn is_sampled(&self, call: u64, one_in: u32) -> bool {
        let (run, place) = (call / u64::from(one_in), call % u64::from(one_in));
        let pick = || fastrand::Rng::with_seed(self.id << 40 ^ run).u64(..u64::from(one_in));
        place == if run == 0 { 0 } else { pick() }
    }
}

/// Nodes by parent, kind and label. Among a parent's few labels, comparing is faster than hashing.
#[derive(Default)]
pub(super) struct Index(BTreeMap<(u64, u8), BTreeMap<Arc<str>, Arc<Node>>>);

impl Index {
    fn key(parent: Option<&Arc<Node>>, kind: Kind) -> (u64, u8) {
        (parent.map_or(0, |parent| parent.id), kind as u8)
    }

    #[inline]
    pub(super) fn get(
        &self,
        parent: Option<&Arc<Node>>,
        kind: Kind,
        label: &str,
    ) -> Option<Arc<Node>> {
        self.0.get(&Self::key(parent, kind))?.get(label).cloned()
    }

    pub(super) fn insert(&mut self, node: Arc<Node>) {
        let siblings = self.0.entry(Self::key(node.parent.as_ref(), node.kind)).or_default();
        siblings.insert(node.label.clone(), node);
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

    /// Forgets the nodes that nothing else holds.
    pub(super) fn forget_unused(&self, one_in: u32) {
        let tree = &mut *lock(&self.tree);
        let all = std::mem::take(&mut tree.index).0.into_values().flat_map(BTreeMap::into_values);
        let all: Vec<_> = all.map(|node| Arc::downgrade(&node)).collect();
        tree.nodes = 0;
        for node in all.iter().filter_map(|node| node.upgrade()) {
            tree.nodes += usize::from(node.kind.is_scope());
            tree.index.insert(node);
        }
        // If a forgotten label began with a timed call again, sampling would favour rare ones.
        tree.first_call = one_in.into();
    }
}

/// Gives `read` the label's text, and whether that was cut to `limit` bytes.
#[inline]
pub(super) fn with_text<T>(
    label: fmt::Arguments<'_>,
    limit: usize,
    read: impl FnOnce(&str, bool) -> T,
) -> T {
    thread_local!(static BUFFER: Cell<String> = const { Cell::new(String::new()) });
    if let Some(constant) = label.as_str().filter(|text| text.len() <= limit) {
        return read(constant, false);
    }
    // The buffer is taken out, because a label's `Display` may open a scope of its own.
    let mut bounded =
        Bounded { text: BUFFER.try_with(Cell::take).unwrap_or_default(), limit, cut: false };
    bounded.text.clear();
    // What a failing `Display` wrote will do.
    let _ = bounded.write_fmt(label);
    let result = read(&bounded.text, bounded.cut);
    let _ = BUFFER.try_with(|buffer| buffer.set(bounded.text));
    result
}

/// Text that ends in an ellipsis where it would pass `limit` bytes.
struct Bounded {
    text: String,
    limit: usize,
    cut: bool,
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
