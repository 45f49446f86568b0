//! All that a report shows. One lock guards it, so a report is one snapshot.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::statistics::Statistics;
use super::trace::{Pages, Trace};
use crate::profile::model::{Batch, Label, Losses, Settings, Shared};
use crate::profile::report::Row;

pub(super) struct Totals {
    /// By label, and with every ancestor of one that has calls.
    rows: HashMap<u64, (Arc<Label>, Statistics)>,
    trace: Trace,
    losses: Losses,
    /// As of the last merge.
    pending: usize,
    /// Empty between merges, and kept for its memory.
    batch: Batch,
}

pub(super) struct Snapshot {
    pub rows: Vec<Row>,
    pub kernels: Vec<Row>,
    pub trace: Pages,
    /// The text of each label, by its id.
    pub labels: HashMap<u64, Arc<str>>,
    pub losses: Losses,
    pub pending: usize,
}

impl Totals {
    pub(super) fn new(settings: &Settings) -> Self {
        let trace = Trace::new(settings);
        Self {
            rows: HashMap::new(),
            trace,
            losses: Losses::default(),
            pending: 0,
            batch: Batch::default(),
        }
    }

    /// Takes in all that has been posted.
    pub(super) fn merge(&mut self, shared: &Shared) {
        self.pending = shared.take_posted(&mut self.batch);
        self.losses.append(&mut self.batch.losses);
        for (label, sample) in self.batch.samples.drain(..) {
            if let Some((_, statistics)) = self.rows.get_mut(&label.id) {
                statistics.record(sample);
                continue;
            }
            for outer in std::iter::successors(label.parent.as_ref(), |label| label.parent.as_ref())
            {
                self.rows.entry(outer.id).or_insert_with(|| (outer.clone(), Statistics::default()));
            }
            self.rows.entry(label.id).or_insert((label, Statistics::default())).1.record(sample);
        }
        for entry in self.batch.entries.drain(..) {
            match self.trace.has_room() {
                true => self.trace.push(entry),
                false => self.losses.untraced += 1,
            }
        }
        self.batch.shrink();
        if shared.is_tracing() && !self.trace.has_room() {
            shared.set_tracing(false);
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            rows: self.rows(),
            kernels: self.kernels(),
            trace: self.trace.pages(),
            labels: self.rows.iter().map(|(id, (label, _))| (*id, label.text.clone())).collect(),
            losses: self.losses.clone(),
            pending: self.pending,
        }
    }

    /// The outermost rows, in the order first seen.
    fn rows(&self) -> Vec<Row> {
        // From the last label back, each row's children are complete before it is made.
        let mut by_parent = BTreeMap::<u64, Vec<Row>>::new();
        let mut labels: Vec<_> = self.rows.values().collect();
        labels.sort_by_key(|(label, _)| Reverse(label.id));
        for (label, statistics) in labels {
            let mut row = statistics.to_row(label);
            row.children = by_parent.remove(&label.id).unwrap_or_default();
            row.children.reverse();
            row.arrange_kernels();
            let parent = label.parent.as_ref().map_or(0, |parent| parent.id);
            by_parent.entry(parent).or_default().push(row);
        }
        by_parent.into_values().flatten().rev().collect()
    }

    /// A row for each kernel and copy, whatever its scope, the longest first.
    fn kernels(&self) -> Vec<Row> {
        let mut by_name = BTreeMap::<_, (&Label, Statistics)>::new();
        for (label, statistics) in self.rows.values().filter(|(label, _)| label.kind.is_operation())
        {
            let sum = by_name.entry((&label.text, label.kind as u8));
            sum.or_insert_with(|| (label, Statistics::default())).1.add(statistics);
        }
        let mut rows: Vec<_> = by_name.values().map(|(label, sum)| sum.to_row(label)).collect();
        rows.sort_by_key(|row| Reverse(row.total));
        rows
    }
}
