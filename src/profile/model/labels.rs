//! The tree of labels, and the one rule for which calls of a label are timed.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Kind, Limit, Sampling, Settings};
use crate::sync::lock;

/// One text under one parent, and so one row. It lives while a scope, a graph, a row or a child
/// holds it.
pub(crate) struct Label {
    /// From 1, in the order first seen, so a parent's is lower than its children's.
    pub id: u64,
    pub parent: Option<Arc<Label>>,
    pub text: Arc<str>,
    pub kind: Kind,
    /// 1 for an outermost scope.
    depth: usize,
    /// Calls begun, timed or not. Counted only for an outermost scope, to sample or skip.
    pub calls: AtomicU64,
    /// Since the last reset, a call was outermost only for being in an [unseen](Nesting::Unseen) scope.
    is_stray: AtomicBool,
}

/// What a scope is to those opened inside it.
#[derive(Clone, Default)]
pub(crate) enum Nesting {
    /// There is no scope, so they are outermost.
    #[default]
    Outermost,
    /// It began under another profiler or none, so they are outermost too.
    Unseen,
    Under(Arc<Label>),
    /// Its call is one of the first, which `skip` leaves out.
    Skipped,
    NotSampled,
    // A limit left no room for its label, so there is none for theirs.
    TooDeep,
    TooManyLabels,
}

impl Nesting {
    /// The limit that leaves the scope out, if one does.
    pub(crate) fn limit(&self) -> Option<Limit> {
        match self {
            Self::TooDeep => Some(Limit::Depth),
            Self::TooManyLabels => Some(Limit::Labels),
            _ => None,
        }
    }
}

type Key<'a> = (u64, Kind, &'a str);

fn key<'a>(parent: Option<&Arc<Label>>, kind: Kind, text: &'a str) -> Key<'a> {
    (parent.map_or(0, |parent| parent.id), kind, text)
}

impl Label {
    #[inline]
    fn key(&self) -> Key<'_> {
        key(self.parent.as_ref(), self.kind, &self.text)
    }

    pub(crate) fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.parent.as_ref().map_or(self, Self::root)
    }

    /// Its text, after those of its ancestors.
    pub(crate) fn path(&self) -> String {
        let above = self.parent.as_ref().map_or(String::new(), |parent| parent.path() + " > ");
        above + &self.text
    }

    /// The first call after the skipped ones is timed, and then one at random in each run of
    /// `one_in`. A fixed place in the run would always or never meet a child at a regular step.
    pub(crate) fn is_sampled(&self, call: u64, Sampling { skip, one_in }: Sampling) -> bool {
        let Some(call) = call.checked_sub(skip) else { return false };
        let one_in = u64::from(one_in);
        let run = call / one_in;
        let pick = || fastrand::Rng::with_seed(self.id << 40 ^ run).u64(..one_in);
        call % one_in == if run == 0 { 0 } else { pick() }
    }
}

/// Labels by parent, kind and text.
#[derive(Default)]
pub(crate) struct LabelIndex {
    labels: HashTable<Arc<Label>>,
    hasher: DefaultHashBuilder,
}

impl LabelIndex {
    #[inline(always)]
    fn get(&self, key: Key<'_>) -> Option<Arc<Label>> {
        self.labels.find(self.hasher.hash_one(key), |label| label.key() == key).cloned()
    }

    fn insert(&mut self, label: Arc<Label>) {
        let hash = |label: &Arc<Label>| self.hasher.hash_one(label.key());
        self.labels.insert_unique(hash(&label), label, hash);
    }
}

/// Every label of one profiler.
pub(crate) struct Labels {
    tree: Mutex<Tree>,
    /// Since the last reset, a launch was in no scope but an [unseen](Nesting::Unseen) one.
    pub has_stray_launch: AtomicBool,
    most: usize,
    deepest: usize,
    sampling: Sampling,
}

#[derive(Default)]
struct Tree {
    index: LabelIndex,
    /// How many of them are scopes'.
    scopes: usize,
    made: u64,
    /// Where a new label's count of calls begins.
    first_call: u64,
}

impl Labels {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            tree: Mutex::default(),
            has_stray_launch: false.into(),
            most: settings.limit(Limit::Labels),
            deepest: settings.limit(Limit::Depth),
            sampling: settings.sampling,
        }
    }

    /// Finds a scope's place `inside` another. The scope is to be timed if that is
    /// [`Under`](Nesting::Under) a label. The caller's `cache` spares it the lock.
    ///
    /// A capture is not a call: it happens once, so it is its replays that are sampled.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        cache: &mut LabelIndex,
        inside: &Nesting,
        (kind, text): (Kind, &str),
        is_a_call: bool,
    ) -> Nesting {
        let parent = match inside {
            Nesting::Outermost | Nesting::Unseen => None,
            Nesting::Under(parent) if parent.depth < self.deepest => Some(parent),
            Nesting::Under(_) => return Nesting::TooDeep,
            left_out => return left_out.clone(),
        };
        let cached = cache.get(key(parent, kind, text));
        let Some(label) = cached.or_else(|| self.look_up(cache, parent, kind, text)) else {
            return Nesting::TooManyLabels;
        };
        if parent.is_none() && is_a_call && self.sampling != Sampling::ALL {
            let call = label.calls.fetch_add(1, Relaxed);
            if call < self.sampling.skip {
                return Nesting::Skipped;
            } else if !label.is_sampled(call, self.sampling) {
                return Nesting::NotSampled;
            }
        }
        if is_a_call && matches!(inside, Nesting::Unseen) {
            label.is_stray.store(true, Relaxed);
        }
        Nesting::Under(label)
    }

    #[cold]
    fn look_up(
        &self,
        cache: &mut LabelIndex,
        parent: Option<&Arc<Label>>,
        kind: Kind,
        text: &str,
    ) -> Option<Arc<Label>> {
        let tree = &mut *lock(&self.tree);
        let known = tree.index.get(key(parent, kind, text));
        let label =
            known.or_else(|| (tree.scopes < self.most).then(|| tree.make(parent, kind, text)));
        label.inspect(|label| cache.insert(label.clone()))
    }

    /// Finds or makes a label that is not a scope's. Kernel mode keeps those within its own limit.
    pub(crate) fn unlimited(
        &self,
        parent: Option<&Arc<Label>>,
        kind: Kind,
        text: &str,
    ) -> Arc<Label> {
        let tree = &mut *lock(&self.tree);
        tree.index.get(key(parent, kind, text)).unwrap_or_else(|| tree.make(parent, kind, text))
    }

    /// The outermost labels whose calls so far have all been skipped.
    pub(crate) fn only_skipped(&self) -> Vec<Arc<str>> {
        let tree = lock(&self.tree);
        // In kernel mode a scope's capture counts as a call, but it is its replays that get a row.
        let graphs = tree.index.labels.iter().filter(|label| label.kind == Kind::Graph);
        let replayed: HashSet<_> = graphs.map(|label| &label.text).collect();
        let is_capture =
            |label: &Label| label.kind != Kind::Graph && replayed.contains(&label.text);
        let is_skipped =
            |label: &Label| (1..=self.sampling.skip).contains(&label.calls.load(Relaxed));
        let roots = tree.roots().into_iter().filter(|root| is_skipped(root) && !is_capture(root));
        roots.map(|root| root.text.clone()).collect()
    }

    /// The labels that have had calls or launches which are outermost only in this profiler.
    pub(crate) fn strays(&self, resets: bool) -> Vec<Arc<str>> {
        let read = |flag: &AtomicBool| flag.fetch_and(!resets, Relaxed);
        let has_launch = read(&self.has_stray_launch);
        let is_stray =
            |root: &&Arc<Label>| read(&root.is_stray) || has_launch && root.kind == Kind::Unscoped;
        let tree = lock(&self.tree);
        tree.roots().into_iter().filter(is_stray).map(|root| root.text.clone()).collect()
    }

    /// Forgets the labels that nothing else holds. To skip, it must remember how many calls the
    /// outermost have had, for which it gives up to half the room.
    pub(crate) fn forget_unused(&self) {
        let Sampling { skip, one_in } = self.sampling;
        let tree = &mut *lock(&self.tree);
        let remembered = if skip > 0 { self.most / 2 } else { 0 };
        let _held: Vec<_> = tree.roots().into_iter().take(remembered).cloned().collect();
        let all = std::mem::take(&mut tree.index).labels.into_iter();
        let all: Vec<_> = all.map(|label| Arc::downgrade(&label)).collect();
        tree.scopes = 0;
        all.iter().filter_map(|label| label.upgrade()).for_each(|label| tree.insert(label));
        // If a forgotten label began with a timed call again, sampling would favour rare ones.
        tree.first_call = if skip > 0 { 0 } else { one_in.into() };
    }
}

impl Tree {
    /// In the order first seen.
    fn roots(&self) -> Vec<&Arc<Label>> {
        let mut roots: Vec<_> = self.index.labels.iter().filter(|label| label.depth == 1).collect();
        roots.sort_by_key(|label| label.id);
        roots
    }

    fn insert(&mut self, label: Arc<Label>) {
        self.scopes += usize::from(label.kind.is_scope());
        self.index.insert(label);
    }

    fn make(&mut self, parent: Option<&Arc<Label>>, kind: Kind, text: &str) -> Arc<Label> {
        self.made += 1;
        let label = Arc::new(Label {
            id: self.made,
            parent: parent.cloned(),
            text: text.into(),
            kind,
            depth: parent.map_or(1, |parent| parent.depth + 1),
            calls: self.first_call.into(),
            is_stray: false.into(),
        });
        self.insert(label.clone());
        label
    }
}
