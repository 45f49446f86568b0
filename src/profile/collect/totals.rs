//! All that a report shows. One lock guards it, so a report is one snapshot.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::statistics::Statistics;
use super::trace::{Pages, Trace};
use crate::profile::model::{Batch, Label, Ledger, Losses, Part, Settings, Shared};
use crate::profile::report::Row;

/// By label, and with every ancestor of one that has calls or wall time.
type Rows = HashMap<u64, (Arc<Label>, Statistics)>;

pub(super) struct Totals {
    rows: Rows,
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
            match self.rows.get_mut(&label.id) {
                Some((_, statistics)) => statistics.record(sample),
                None => add_row(&mut self.rows, &label).record(sample),
            }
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

    /// Kernel mode has a ledger.
    pub(super) fn snapshot(&mut self, ledger: Option<&Ledger>) -> Snapshot {
        for (label, _) in ledger.iter().flat_map(|ledger| ledger.rows.values()) {
            add_row(&mut self.rows, label);
        }
        Snapshot {
            rows: self.rows(ledger),
            kernels: ledger.map(|ledger| self.kernels(ledger)).unwrap_or_default(),
            trace: self.trace.pages(),
            labels: self.rows.iter().map(|(id, (label, _))| (*id, label.text.clone())).collect(),
            losses: self.losses.clone(),
            pending: self.pending,
        }
    }

    /// The outermost rows, in the order first seen.
    fn rows(&self, ledger: Option<&Ledger>) -> Vec<Row> {
        // From the last label back, each row's children are complete before it is made.
        let mut by_parent = BTreeMap::<u64, Vec<Row>>::new();
        let mut labels: Vec<_> = self.rows.values().collect();
        labels.sort_by_key(|(label, _)| Reverse(label.id));
        for (label, statistics) in labels {
            let mut row = statistics.to_row(label);
            row.children = by_parent.remove(&label.id).unwrap_or_default();
            row.children.reverse();
            if let Some(ledger) = ledger {
                row.set_wall(ledger.rows.get(&label.id).map(|(_, part)| part));
            }
            let parent = label.parent.as_ref().map_or(0, |parent| parent.id);
            by_parent.entry(parent).or_default().push(row);
        }
        by_parent.into_values().flatten().rev().collect()
    }

    /// A row for each kernel and copy, whatever its scope, the longest first.
    fn kernels(&self, ledger: &Ledger) -> Vec<Row> {
        let mut by_name = BTreeMap::<_, (&Label, Statistics, u64)>::new();
        for (label, statistics) in self.rows.values().filter(|(label, _)| label.kind.is_operation())
        {
            let name = by_name.entry((&label.text, label.kind as u8));
            let (_, sum, running) = name.or_insert_with(|| (label, Statistics::default(), 0));
            sum.add(statistics);
            *running += ledger.rows.get(&label.id).map_or(0, |(_, part)| part.running);
        }
        let to_row = |(label, sum, running): (&Label, Statistics, u64)| {
            let mut row = sum.to_row(label);
            row.set_wall(Some(&Part { running, ..Part::default() }));
            row
        };
        let mut rows: Vec<_> = by_name.into_values().map(to_row).collect();
        rows.sort_by_key(|row| Reverse(row.total));
        rows
    }
}

#[cold]
fn add_row<'a>(rows: &'a mut Rows, label: &Arc<Label>) -> &'a mut Statistics {
    if let Some(parent) = label.parent.as_ref().filter(|parent| !rows.contains_key(&parent.id)) {
        add_row(rows, parent);
    }
    &mut rows.entry(label.id).or_insert_with(|| (label.clone(), Statistics::default())).1
}
