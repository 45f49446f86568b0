//! What a profiler found, as plain data. Nothing here touches a device or takes a lock.

mod account;
mod changes;
mod comparison;
mod coverage;
mod difference;
mod headline;
mod kernel_table;
mod names;
mod noise;
mod notes;
mod row;
mod saved;
mod table;

use std::time::{Duration, SystemTime};
use std::{fmt, io};

pub(super) use account::Account;
pub use account::IdleCause;
pub use comparison::Comparison;
pub(super) use coverage::{Extent, Partial};
pub use difference::{Basis, Difference};
pub use row::Row;
pub use saved::SavedReport;

use super::model::{LeftOut, Note};
use crate::error::Error;
use crate::output::card::Card;
use crate::output::trace::{self, Slice};
use coverage::Coverage;

/// All that a report is made from.
pub(super) struct Findings {
    /// The outermost ones. Their shares are filled in here.
    pub rows: Vec<Row>,
    /// In kernel mode, the longest first.
    pub kernels: Vec<Row>,
    /// In kernel mode.
    pub account: Option<Account>,
    pub slices: Vec<Slice>,
    /// In the order that they print in.
    pub notes: Vec<Note>,
    /// The first GPU that took part.
    pub card: Option<Card>,
    /// The wall clock at the zero of the slices' times.
    pub began: SystemTime,
}

/// What a live report and a saved one both have.
#[derive(Clone, Debug)]
struct Profile {
    rows: Vec<Row>,
    kernels: Vec<Row>,
    account: Option<Account>,
    /// The lines under the tables.
    notes: Vec<String>,
    coverage: Coverage,
}

impl Profile {
    fn new(
        mut rows: Vec<Row>,
        mut kernels: Vec<Row>,
        account: Option<Account>,
        notes: Vec<String>,
        coverage: Coverage,
    ) -> Self {
        Row::share_out(&mut rows, &mut kernels);
        rows.iter_mut().for_each(|row| row.complete(coverage.window));
        Self { rows, kernels, account, notes, coverage }
    }

    fn wall(&self) -> Option<Duration> {
        self.account.as_ref().map(|_| self.rows.iter().filter_map(Row::wall).sum())
    }
}

/// A profiler's statistics and trace at one moment. No method waits.
///
/// It prints as a table, followed by a line for each thing that the table lacks. In kernel mode a
/// few lines come first that say what holds the main scope up and, if that is called only once, the
/// largest outermost one that repeats. Unless the GPU is the limit, they list the driver calls of
/// under 15 µs that add up to 1% of the scope. Up to four operations and causes are named under a
/// scope, if each is at least 1% of the run. Inside a scope that repeats, that 1% leaves out the
/// scopes that are called once, so that a long set-up hides nothing.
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
    profile: Profile,
    slices: Vec<Slice>,
    card: Option<Card>,
    began: SystemTime,
    left_out: Vec<LeftOut>,
    fault: Option<Error>,
    pending: usize,
    /// Whether a note names a scope that the program may be stuck in.
    names_unfinished: bool,
}

impl Report {
    pub(super) fn new(findings: Findings) -> Self {
        let Findings { rows, kernels, account, slices, notes, card, began } = findings;
        let lines = notes.iter().flat_map(|note| notes::lines(note, &rows)).collect();
        let mut report = Self {
            profile: Profile::new(rows, kernels, account, lines, Coverage::new(&notes)),
            slices,
            card,
            began,
            left_out: Vec::new(),
            fault: None,
            pending: 0,
            names_unfinished: false,
        };
        for note in notes {
            match note {
                Note::LeftOut(left_out) => report.left_out.push(left_out),
                Note::Fault(error) => report.fault = Some(error),
                Note::Pending(count) => report.pending += count,
                Note::Unfinished(scopes) => report.names_unfinished |= !scopes.is_empty(),
                _ => {}
            }
        }
        if report.fault.is_some() {
            report.mark_partial(Partial::Fault);
        }
        report
    }

    /// Says in the notes and the saved form that the run is not whole. The first cause stands.
    pub(super) fn mark_partial(&mut self, cause: Partial) {
        if !self.is_partial() {
            self.profile.coverage.partial = Some(cause);
            self.profile.notes.push(notes::partial(cause));
        }
    }

    pub(super) fn add_note(&mut self, note: &Note) {
        self.profile.notes.extend(notes::lines(note, &self.profile.rows));
    }

    pub(super) fn is_partial(&self) -> bool {
        self.profile.coverage.partial.is_some()
    }

    pub(super) fn extent(&self) -> Extent {
        Extent::of(&self.profile)
    }

    pub(super) fn has_timed_call(&self) -> bool {
        self.rows().iter().any(Row::has_timed_call)
    }

    /// Whether it tells of a fault, or of work that a partial run may be stuck in.
    pub(super) fn names_trouble(&self) -> bool {
        self.fault.is_some() || self.is_partial() && (self.names_unfinished || self.pending > 0)
    }

    /// The outermost scopes, in the order first seen.
    pub fn rows(&self) -> &[Row] {
        &self.profile.rows
    }

    /// In kernel mode, a row for each kernel and each kind of copy, whatever its scope. The one that
    /// took the most time is first. Empty outside kernel mode.
    pub fn kernels(&self) -> &[Row] {
        &self.profile.kernels
    }

    /// The run's [wall time](crate::manual::wall_time), to which the outermost rows'
    /// [`wall`](Row::wall) adds up. Time at rest, left out or unknown is no part of it. `None`
    /// outside kernel mode.
    pub fn wall(&self) -> Option<Duration> {
        self.profile.wall()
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
        self.profile.coverage.sampled_one_in
    }

    /// Writes the [trace](crate::manual::traces) as Chrome trace JSON, buffered and flushed here.
    ///
    /// Slices that half overlap on one stream go to a further track. In kernel mode, operations
    /// that overlap by under 1 µs are drawn in turn, none starts before its launch, a graph's
    /// branches share tracks, and a call is drawn on at most 64 streams.
    ///
    /// # Errors
    /// Those of the writer.
    pub fn write_chrome_trace(&self, out: impl io::Write) -> io::Result<()> {
        trace::write(Some(self.began), &self.slices, &self.profile.notes, out)
    }

    /// Saves the rows and the notes as JSON, for [`SavedReport::read`]. The output is buffered and
    /// flushed here.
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
        saved::write(&self.profile, self.card.clone(), out)
    }

    /// How this run differs from a saved one, to print or as data.
    pub fn compare(&self, baseline: &SavedReport) -> Comparison {
        Comparison::new(self, baseline)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table::write(f, &self.profile)
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { rows, notes, .. } = &self.profile;
        f.debug_struct("Report").field("rows", rows).field("notes", notes).finish_non_exhaustive()
    }
}
