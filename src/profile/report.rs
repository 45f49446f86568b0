//! What a profiler found, as plain data.

use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use super::comparison::Comparison;
use super::kernels::Summary;
use super::limits::LeftOut;
use super::settings::Sampling;
use super::{Kind, Row, SavedReport, saved, table};
use crate::backend::profile::describe_card;
use crate::error::Error;
use crate::output::card::Card;
use crate::output::text::OneLine;
use crate::output::trace::{self, Slice};

/// A profiler's statistics and trace at one moment. No method waits.
///
/// It prints as a table, followed by a line for each thing that the table lacks.
///
/// ```
/// use gpu_timer::profile::{Profiler, Row};
///
/// fn walk(rows: &[Row]) {
///     for row in rows {
///         println!("{}: {} calls, median {:?}", row.label(), row.calls(), row.median());
///         walk(row.children());
///     }
/// }
/// walk(Profiler::new().report()?.rows());
/// # Ok::<(), gpu_timer::Error>(())
/// ```
#[derive(Clone)]
pub struct Report {
    pub(crate) rows: Vec<Row>,
    pub(super) kernels: Vec<Row>,
    pub(super) kernel_mode: Option<Summary>,
    pub(crate) slices: Vec<Slice>,
    pub(crate) left_out: Vec<LeftOut>,
    pub(crate) fault: Option<Error>,
    pub(crate) pending: usize,
    pub(super) sampling: Sampling,
    /// The outermost labels whose calls have all been skipped.
    pub(super) only_skipped: Vec<Arc<str>>,
    /// Notes on the scopes that have not finished, and on those that a fault cut off.
    pub(super) unfinished: Vec<String>,
    pub(super) in_flight: Vec<String>,
    /// The ordinal of the first CUDA device that took part.
    pub(super) gpu: Option<usize>,
    /// The wall clock at the zero of the slices' times.
    pub(super) began: SystemTime,
    pub(crate) out_of_order: u64,
    pub(crate) may_miss_replays: bool,
}

impl Report {
    /// The outermost scopes, in the order first seen.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// In kernel mode, a row for each kernel and each kind of copy, whatever its scope. The one that
    /// took the most time is first. Empty outside kernel mode.
    pub fn kernels(&self) -> &[Row] {
        &self.kernels
    }

    /// What the profiler did not keep, and why. Empty if it kept everything.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// The first failure on any device, such as a kernel's fault.
    pub fn fault(&self) -> Option<&Error> {
        self.fault.as_ref()
    }

    /// How many closed scopes the device had yet to finish. They will be in a later report.
    /// A graph's replays are not known until they have run, and so are not counted.
    /// The printed report names the oldest on each stream.
    ///
    /// In kernel mode it also counts the unfinished launches that are in no closed scope.
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// One in this many outermost scopes was timed: 1 without sampling.
    pub fn sampled_one_in(&self) -> u32 {
        self.sampling.one_in
    }

    /// Writes the trace as Chrome trace JSON, which Perfetto and Chromium open. The output is
    /// buffered and flushed here.
    ///
    /// # Errors
    /// Those of the writer.
    pub fn write_chrome_trace(&self, out: impl io::Write) -> io::Result<()> {
        trace::write_since(Some(self.began), &self.slices, &self.notes(), out)
    }

    /// Saves the rows and the notes as JSON, for [`SavedReport::read`]. It asks the driver for the
    /// card's name. The output is buffered and flushed here.
    ///
    /// ```no_run
    /// # let profiler = gpu_timer::profile::Profiler::new();
    /// profiler.report()?.write_json(std::fs::File::create("before.json")?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Those of the writer.
    pub fn write_json(&self, out: impl io::Write) -> io::Result<()> {
        saved::write(self, self.card(), out)
    }

    /// How this run differs from a saved one, to print: the largest changes, and then each row's
    /// mean time for a call, before and now. In kernel mode that is the busy time.
    /// [`SavedReport`] has an example.
    pub fn compare<'a>(&'a self, baseline: &'a SavedReport) -> impl fmt::Display + 'a {
        Comparison { now: self, before: baseline }
    }

    pub(super) fn card(&self) -> Option<Card> {
        describe_card(self.gpu?)
    }

    fn note_on_skipping(&self) -> Option<String> {
        const MOST_NAMED: usize = 8;
        let calls = match self.sampling.skip {
            0 => return None,
            1 => "call".into(),
            calls => format!("{calls} calls"),
        };
        let mut labels: Vec<&str> = self.only_skipped.iter().map(|label| &**label).collect();
        if labels.len() > MOST_NAMED {
            labels.splice(MOST_NAMED.., ["and more"]);
        }
        let which = if labels.is_empty() { "" } else { ", which left nothing of " };
        Some(format!(
            "skipped the first {calls} of each outermost scope{which}{}",
            OneLine(&labels.join(", "))
        ))
    }

    /// A sentence for each thing that the rows and the slices lack.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.note_on_skipping());
        if self.sampling.one_in > 1 {
            let n = self.sampling.one_in;
            notes.push(format!(
                "sampled 1 in {n} outermost scopes; calls and totals are of those alone"
            ));
        }
        if self.sampling.one_in > 1 && self.rows.iter().any(|row| row.kind() == Kind::Unscoped) {
            notes.push("launches in no scope are not sampled, so their share is too high".into());
        }
        if self.pending > 0 {
            notes.push(format!("not finished yet: {}", self.pending));
        }
        notes.extend_from_slice(&self.unfinished);
        if self.may_miss_replays {
            notes.push(
                "replays may be missing: this thread could not wait for a graph's stream; \
                 to be sure of them, synchronize it first"
                    .into(),
            );
        }
        if self.out_of_order > 0 {
            notes.push(format!(
                "closed out of order: {} (as across an `.await`, where a scope takes in other tasks' work)",
                self.out_of_order
            ));
        }
        notes.extend(self.left_out.iter().map(LeftOut::to_string));
        notes.extend(self.fault.iter().map(|fault| format!("fault: {fault}")));
        notes.extend_from_slice(&self.in_flight);
        notes.extend(self.kernel_mode.iter().flat_map(Summary::notes));
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table::write(f, &self.rows, &self.kernels, &self.notes())
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Report").field("rows", &self.rows).field("notes", &self.notes()))
            .finish_non_exhaustive()
    }
}
