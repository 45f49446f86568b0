//! Finished scopes, and the totals that they are merged into.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::frames::Closed;
use super::labels::Node;
use super::statistics::Statistics;
use super::trace::{Entry, Placement, Trace};
use super::unfinished::InFlight;
use super::{Limit, Reason, Row};
use crate::error::Error;

/// One timed call, from any source. Times are in nanoseconds.
pub(super) struct Sample {
    pub node: Arc<Node>,
    /// In kernel mode, the busy time.
    pub nanos: u64,
    /// The part that no child on the same stream covers.
    pub self_nanos: u64,
    pub host_nanos: u64,
    /// In kernel mode.
    pub launches: Option<Launches>,
    /// Where it lies in the trace, or why it is not there.
    pub placement: Result<Placement, Reason>,
}

/// The kernels, copies and memsets of one call.
#[derive(Clone, Copy, Default)]
pub(super) struct Launches {
    pub count: u64,
    /// From the first one's start to the last one's end.
    pub total_nanos: u64,
    pub bytes: u64,
}

impl Sample {
    /// Of a scope that was timed by marks, or by the host's clock.
    #[inline]
    pub(super) fn new(
        scope: Closed,
        [nanos, self_nanos]: [u64; 2],
        placement: Result<Placement, Reason>,
    ) -> Self {
        let host_nanos = (scope.host[1] - scope.host[0]) as u64;
        Self { node: scope.node, nanos, self_nanos, host_nanos, launches: None, placement }
    }
}

/// The placement of a scope that began or ended while the trace had no room.
pub(super) const UNTRACED: Result<Placement, Reason> = Err(Reason::Over(Limit::TraceEvents));

/// Why a scope gives no sample.
pub(super) enum Miss {
    LeftOut(Reason),
    Failed(Error),
}

impl From<Limit> for Miss {
    fn from(limit: Limit) -> Self {
        Self::LeftOut(Reason::Over(limit))
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        match error {
            Error::Capturing => Self::LeftOut(Reason::SplitByCapture),
            error => Self::Failed(error),
        }
    }
}

/// What the rows and the trace lack.
#[derive(Clone, Default)]
pub(super) struct Losses {
    /// A list, so that it keeps its memory when it is emptied.
    pub counts: Vec<(Reason, u64)>,
    /// The first failure: those after it mostly repeat it.
    pub fault: Option<Error>,
    /// Scopes that closed while one opened after them was still open.
    pub out_of_order: u64,
    pub in_flight: InFlight,
}

impl Losses {
    pub(super) fn count(&mut self, reason: Reason, scopes: u64) {
        match self.counts.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, count)) => *count += scopes,
            None => self.counts.extend((scopes > 0).then_some((reason, scopes))),
        }
    }

    pub(super) fn miss(&mut self, miss: impl Into<Miss>) {
        match miss.into() {
            Miss::LeftOut(reason) => self.count(reason, 1),
            Miss::Failed(error) => {
                self.fail(error);
                self.count(Reason::Failed, 1);
            }
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.fault.get_or_insert(error);
    }

    /// The value, or else `None` with the failure noted.
    pub(super) fn check<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.fail(error)).ok()
    }

    fn take_from(&mut self, other: &mut Self) {
        other.counts.drain(..).for_each(|(reason, scopes)| self.count(reason, scopes));
        self.fault = self.fault.take().or(other.fault.take());
        self.in_flight.take_from(&mut other.in_flight);
        self.out_of_order += std::mem::take(&mut other.out_of_order);
    }
}

/// What one thread or one ring has finished since its last merge.
#[derive(Default)]
pub(super) struct Batch {
    pub samples: Vec<Sample>,
    /// Further slices of those samples, for a call that ran on several tracks.
    pub entries: Vec<Entry>,
    pub losses: Losses,
}

impl Batch {
    /// The most scopes that are collected under one hold of a lock.
    pub(super) const SIZE: usize = 256;

    pub(super) fn is_empty(&self) -> bool {
        let Losses { counts, fault, out_of_order, in_flight } = &self.losses;
        self.samples.is_empty()
            && counts.is_empty()
            && fault.is_none()
            && *out_of_order == 0
            && in_flight.is_empty()
    }
}

/// All that a report shows. One lock guards it, so a report is one snapshot.
pub(super) struct Totals {
    /// By node, and with every ancestor of one that has calls.
    rows: HashMap<u64, (Arc<Node>, Option<Statistics>)>,
    pub trace: Trace,
    pub losses: Losses,
}

impl Totals {
    pub(super) fn new(trace: Trace) -> Self {
        Self { rows: HashMap::default(), trace, losses: Losses::default() }
    }

    pub(super) fn merge(&mut self, batch: &mut Batch) {
        self.losses.take_from(&mut batch.losses);
        batch.samples.iter().for_each(|sample| self.record(sample));
        if !self.trace.is_on() {
            batch.samples.clear();
        }
        for Sample { node, nanos, placement, .. } in batch.samples.drain(..) {
            let entry = placement.map(|at| Entry { label: node.label.clone(), nanos, at });
            if let Err(reason) = entry.and_then(|entry| self.trace.push(entry)) {
                self.losses.count(reason, 1);
            }
        }
        for entry in batch.entries.drain(..) {
            self.trace.push(entry).unwrap_or_else(|reason| self.losses.count(reason, 1));
        }
    }

    #[inline]
    fn record(&mut self, sample: &Sample) {
        match self.rows.get_mut(&sample.node.id) {
            Some((_, Some(statistics))) => statistics.record(sample),
            _ => self.add_row(sample),
        }
    }

    #[cold]
    fn add_row(&mut self, sample: &Sample) {
        let mut statistics = Statistics::new();
        statistics.record(sample);
        self.rows.insert(sample.node.id, (sample.node.clone(), Some(statistics)));
        for node in std::iter::successors(sample.node.parent.as_ref(), |node| node.parent.as_ref())
        {
            self.rows.entry(node.id).or_insert_with(|| (node.clone(), None));
        }
    }

    /// The outermost rows, in the order first seen.
    pub(super) fn rows(&self) -> Vec<Row> {
        // From the last node back, each row's children are complete before it is made.
        let mut by_parent = BTreeMap::<u64, Vec<Row>>::new();
        let mut nodes: Vec<_> = self.rows.values().collect();
        nodes.sort_by_key(|(node, _)| Reverse(node.id));
        for (node, statistics) in nodes {
            let mut row = Row::new(node.label.clone(), node.kind);
            statistics.iter().for_each(|statistics| statistics.fill(&mut row));
            row.children = by_parent.remove(&node.id).unwrap_or_default();
            row.children.reverse();
            row.arrange_kernels();
            by_parent
                .entry(node.parent.as_ref().map_or(0, |parent| parent.id))
                .or_default()
                .push(row);
        }
        by_parent.into_values().flatten().rev().collect()
    }

    /// A row for each kernel and copy, whatever its scope, the longest first.
    pub(super) fn kernels(&self) -> Vec<Row> {
        let mut by_name = BTreeMap::<_, (&Node, Statistics)>::new();
        for (node, statistics) in self.rows.values().filter(|(node, _)| node.kind.is_operation()) {
            let key = (&node.label, node.kind as u8);
            let (_, sum) = by_name.entry(key).or_insert_with(|| (node, Statistics::new()));
            statistics.iter().for_each(|statistics| sum.add(statistics));
        }
        let to_row = |(node, statistics): (&Node, Statistics)| {
            let mut row = Row::new(node.label.clone(), node.kind);
            statistics.fill(&mut row);
            row
        };
        let mut rows: Vec<_> = by_name.into_values().map(to_row).collect();
        rows.sort_by_key(|row| Reverse(row.total));
        rows
    }
}
