//! What a profiler found, as plain data.

use std::time::Duration;
use std::{fmt, io};

use super::kernels::{self, Summary};
use super::limits::LeftOut;
use super::{Kind, Row};
use crate::error::Error;
use crate::output::duration::display;
use crate::output::table::Table;
use crate::output::trace::{self, Slice};

const HEADINGS: [&str; 10] =
    ["scope", "calls", "total", "self", "share", "host", "min", "median", "p99", "max"];

/// A profiler's statistics and trace at one moment. No method waits or touches a device.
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
    pub(crate) one_in: u32,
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
    ///
    /// In kernel mode it also counts the unfinished launches that are in no closed scope.
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// One in this many outermost scopes was timed: 1 without sampling.
    pub fn sampled_one_in(&self) -> u32 {
        self.one_in
    }

    /// Writes the trace as Chrome trace JSON, which Perfetto and Chromium open. The output is
    /// buffered and flushed here.
    ///
    /// # Errors
    /// Those of the writer.
    pub fn write_chrome_trace(&self, out: impl io::Write) -> io::Result<()> {
        trace::write(&self.slices, &self.notes(), out)
    }

    /// A sentence for each thing that the rows and the slices lack.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.one_in > 1 {
            let n = self.one_in;
            notes.push(format!(
                "sampled 1 in {n} outermost scopes; calls and totals are of those alone"
            ));
        }
        if self.one_in > 1 && self.rows.iter().any(|row| row.kind() == Kind::Unscoped) {
            notes.push("launches in no scope are not sampled, so their share is too high".into());
        }
        if self.pending > 0 {
            notes.push(format!("not finished yet: {}", self.pending));
        }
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
        notes.extend(self.kernel_mode.iter().flat_map(Summary::notes));
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut tables, marked) =
            (kernels::table::tables(&self.rows, &self.kernels), marked(&self.rows));
        if !marked.is_empty() {
            let mut table = Table::new(HEADINGS);
            marked.into_iter().for_each(|row| tabulate(row, &mut table, "", ""));
            tables.push(table.to_string());
        }
        f.write_str(&if tables.is_empty() {
            "no scope was timed".into()
        } else {
            tables.join("\n\n")
        })?;
        self.notes().iter().try_for_each(|note| match self.kernel_mode {
            Some(_) => kernels::table::write_note(f, note),
            None => write!(f, "\n{note}"),
        })
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Report").field("rows", &self.rows).field("notes", &self.notes()))
            .finish_non_exhaustive()
    }
}

/// The outermost rows that kernel mode did not time: all the rows outside it, and OpenCL's in it.
fn marked(rows: &[Row]) -> Vec<&Row> {
    let within = |row| if Row::busy(row).is_some() { marked(&row.children) } else { vec![row] };
    rows.iter().flat_map(within).collect()
}

/// `branch` stands before the row's label, and `trunk` before its children's branches.
fn tabulate(row: &Row, table: &mut Table, branch: &str, trunk: &str) {
    let kind = match row.kind() {
        Kind::Device => String::new(),
        other => format!(" ({other})"),
    };
    let cell = |text: Option<String>| text.filter(|_| row.calls > 0).unwrap_or("-".into());
    let time = |time: Option<Duration>| cell(time.map(|time| display(time).to_string()));
    table.push([
        format!("{branch}{}{kind}", row.label()),
        row.calls.to_string(),
        time(Some(row.total)),
        time(Some(row.self_time)),
        cell(Some(format!("{:.1}%", row.share() * 100.0))),
        time(row.host_time()),
        time(row.min()),
        time(row.median()),
        time(row.p99()),
        time(row.max()),
    ]);
    let children: Vec<_> = row.children.iter().filter(|child| child.busy().is_none()).collect();
    for (index, child) in children.iter().enumerate() {
        let is_last = index + 1 == children.len();
        let [branch, more] = if is_last { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        tabulate(child, table, &format!("{trunk}{branch}"), &format!("{trunk}{more}"));
    }
}
