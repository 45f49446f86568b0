//! The tree of labels, with each one's statistics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use hdrhistogram::Histogram;

use super::{Kind, Row};
use crate::output::summary::Summary;
use crate::sync::{lock, read, write};

#[derive(Default)]
pub(super) struct Tree {
    roots: Children,
    nodes: AtomicUsize,
    made: AtomicU64,
    was_reset: AtomicBool,
}

/// One map for each [`Kind`], so that a label can be looked up without being copied. Among the
/// few labels of one parent, comparing is faster than hashing.
type Children = RwLock<[BTreeMap<Arc<str>, Arc<Node>>; 3]>;

pub(super) struct Node {
    pub label: Arc<str>,
    /// 1 for an outermost scope.
    pub depth: usize,
    /// Calls begun, timed or not. Counted only for sampling.
    pub entered: AtomicU64,
    kind: Kind,
    order: u64,
    children: Children,
    stats: Mutex<Option<Stats>>,
}

/// In nanoseconds.
struct Stats {
    histogram: Histogram<u64>,
    total: u128,
    own: u128,
    host: u128,
    min: u64,
    max: u64,
}

impl Tree {
    /// Finds or makes a node. `None` if that would be more than `limit` of them.
    pub(super) fn node(
        &self,
        parent: Option<&Node>,
        kind: Kind,
        label: &str,
        limit: usize,
    ) -> Option<Arc<Node>> {
        let children = parent.map_or(&self.roots, |parent| &parent.children);
        if let Some(node) = read(children)[kind as usize].get(label) {
            return Some(node.clone());
        }
        let siblings = &mut write(children)[kind as usize];
        if !siblings.contains_key(label) {
            self.nodes
                .fetch_update(Relaxed, Relaxed, |nodes| (nodes < limit).then_some(nodes + 1))
                .ok()?;
            let order = self.made.fetch_add(1, Relaxed);
            // A reset forgets rare labels. If each then began with a timed call again, sampling
            // would favour them, so their counts start at scattered values.
            let scattered = order.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let node = Node {
                label: label.into(),
                depth: parent.map_or(1, |parent| parent.depth + 1),
                entered: AtomicU64::new(if self.was_reset.load(Relaxed) { scattered } else { 0 }),
                kind,
                order,
                children: Children::default(),
                stats: Mutex::new(None),
            };
            siblings.insert(node.label.clone(), Arc::new(node));
        }
        siblings.get(label).cloned()
    }

    /// The outermost rows, in the order first seen. A reset also forgets the labels not in use.
    pub(super) fn read(&self, reset: bool) -> Vec<Row> {
        let rows = rows(&self.roots, reset);
        if reset {
            self.was_reset.store(true, Relaxed);
            self.prune(&self.roots);
        }
        rows
    }

    fn prune(&self, children: &Children) {
        nodes(children).iter().for_each(|node| self.prune(&node.children));
        for siblings in write(children).iter_mut() {
            // Under this lock, nobody can take up a node that only the map holds.
            let before = siblings.len();
            siblings.retain(|_, node| {
                Arc::strong_count(node) > 1
                    || lock(&node.stats).is_some()
                    || !read(&node.children).iter().all(BTreeMap::is_empty)
            });
            self.nodes.fetch_sub(before - siblings.len(), Relaxed);
        }
    }
}

fn nodes(children: &Children) -> Vec<Arc<Node>> {
    let mut nodes: Vec<_> = read(children).iter().flat_map(BTreeMap::values).cloned().collect();
    nodes.sort_by_key(|node| node.order);
    nodes
}

fn rows(children: &Children, reset: bool) -> Vec<Row> {
    let row = |node: &Arc<Node>| {
        let mut row = Row::new(node.label.clone(), node.kind);
        let mut stats = lock(&node.stats);
        if let Some(stats) = &*stats {
            stats.fill(&mut row);
        }
        stats.take_if(|_| reset);
        drop(stats);
        row.children = rows(&node.children, reset);
        (row.calls > 0 || !row.children.is_empty()).then_some(row)
    };
    nodes(children).iter().filter_map(row).collect()
}

impl Stats {
    fn new() -> Self {
        // Two digits keep a percentile within 0.4%, in 8 to 30 KiB.
        let histogram = Histogram::new(2).expect("two is a valid number of digits");
        Self { histogram, total: 0, own: 0, host: 0, min: u64::MAX, max: 0 }
    }

    fn fill(&self, row: &mut Row) {
        let quantile = |fraction| match fraction {
            0.0 => self.min,
            1.0 => self.max,
            _ => {
                let bucket = self.histogram.value_at_quantile(fraction);
                self.histogram.median_equivalent(bucket).clamp(self.min, self.max)
            }
        };
        let sum = |nanos: u128| {
            Duration::new((nanos / 1_000_000_000) as u64, (nanos % 1_000_000_000) as u32)
        };
        row.calls = self.histogram.len();
        [row.total, row.self_time, row.host_time] = [self.total, self.own, self.host].map(sum);
        let mean = self.total as f64 / row.calls as f64;
        row.summary = Some(Summary::new(mean, |fraction| quantile(fraction) as f64));
    }
}

/// Time that a scope's children took on its own timeline. They finish first, and add to it.
pub(super) type Covered = Arc<AtomicU64>;

/// Where a closed scope's reading goes.
pub(super) struct Account {
    pub node: Arc<Node>,
    pub covered: Option<Covered>,
    /// That of the nearest enclosing scope on the same timeline.
    pub covers: Option<Covered>,
}

impl Account {
    /// Passes a reading up to the enclosing scope, and gives the part that no child covers.
    pub(super) fn own(&self, nanos: u64) -> u64 {
        if let Some(parent) = &self.covers {
            parent.fetch_add(nanos, Relaxed);
        }
        nanos.saturating_sub(self.covered.as_ref().map_or(0, |covered| covered.swap(0, Relaxed)))
    }

    pub(super) fn record(&self, nanos: u64, host: u64) {
        let own = self.own(nanos);
        let mut stats = lock(&self.node.stats);
        let stats = stats.get_or_insert_with(Stats::new);
        // The histogram grows to fit any reading.
        let _ = stats.histogram.record(nanos);
        stats.total += u128::from(nanos);
        stats.own += u128::from(own);
        stats.host += u128::from(host);
        (stats.min, stats.max) = (stats.min.min(nanos), stats.max.max(nanos));
    }
}
