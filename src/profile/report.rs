//! What a profiler found, as plain data.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::limits::LeftOut;
use crate::error::Error;
use crate::output::duration::display;
use crate::output::summary::{Summary, from_nanos};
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
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            f.write_str("no scope was timed")?;
        } else {
            let mut table = Table::new(HEADINGS);
            self.rows.iter().for_each(|row| row.tabulate(&mut table, "", ""));
            write!(f, "{table}")?;
        }
        self.notes().iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Report").field("rows", &self.rows).field("notes", &self.notes()))
            .finish_non_exhaustive()
    }
}

/// The calls of one label under one parent.
#[derive(Clone, Debug)]
pub struct Row {
    label: Arc<str>,
    kind: Kind,
    share: f64,
    pub(crate) calls: u64,
    pub(crate) total: Duration,
    pub(crate) self_time: Duration,
    pub(crate) host_time: Duration,
    /// In nanoseconds.
    pub(crate) summary: Option<Summary>,
    pub(crate) children: Vec<Row>,
}

/// What timed a [`Row`]. One label has a row for each kind that it was used with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Events on a stream.
    Device,
    /// Stamps in a captured graph. Each replay is a call.
    Graph,
    /// The CPU's clock.
    Host,
}

/// `device`, `graph` or `host`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::Graph => "graph",
            Self::Host => "host",
        })
    }
}

impl Row {
    pub(crate) fn new(label: Arc<str>, kind: Kind) -> Self {
        let [total, self_time, host_time] = [Duration::ZERO; 3];
        let (share, calls, summary, children) = (0.0, 0, None, Vec::new());
        Self { label, kind, share, calls, total, self_time, host_time, summary, children }
    }

    /// Gives every row under these outermost ones its share.
    pub(crate) fn share_out(roots: &mut [Row]) {
        fn whole(rows: &[Row], kind: Kind) -> Duration {
            let counts = |row: &Row| row.kind == kind && row.calls > 0;
            rows.iter()
                .map(|row| if counts(row) { row.total } else { whole(&row.children, kind) })
                .sum()
        }
        fn share(rows: &mut [Row], kind: Kind, whole: Duration) {
            for row in rows {
                if row.kind == kind {
                    row.share = row.total.div_duration_f64(whole.max(Duration::from_nanos(1)));
                }
                share(&mut row.children, kind, whole);
            }
        }
        for kind in [Kind::Device, Kind::Graph, Kind::Host] {
            share(roots, kind, whole(roots, kind));
        }
    }

    /// The label as the scope gave it, not escaped.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// What timed the calls.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The calls that were timed. Zero for a scope that so far has only finished children.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The time of all calls together.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// The total, less the scopes inside it on the same stream (for a host row, on the host).
    /// Those on other streams run beside it, and are not taken off.
    pub fn self_time(&self) -> Duration {
        self.self_time
    }

    /// The time that the CPU spent inside the calls. Near the total, either the device was waiting
    /// for launches or the CPU was waiting for the device, as in a read-back. `None` in a graph, whose replays run no host code.
    pub fn host_time(&self) -> Option<Duration> {
        (self.kind != Kind::Graph).then_some(self.host_time)
    }

    /// The total as a fraction of that of all the outermost rows of its [kind](Self::kind). Work
    /// that outlasts its parent on another stream can pass 1.
    pub fn share(&self) -> f64 {
        self.share
    }

    /// The shortest call, if there was any.
    pub fn min(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.min))
    }

    /// The median call, within 0.4%.
    pub fn median(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.median))
    }

    /// The 99th percentile, within 0.4%.
    pub fn p99(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.p99))
    }

    /// The longest call.
    pub fn max(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.max))
    }

    /// The scopes opened directly inside this one, in the order first seen.
    pub fn children(&self) -> &[Row] {
        &self.children
    }

    /// `branch` stands before this row's label, and `trunk` before its children's branches.
    fn tabulate(&self, table: &mut Table, branch: &str, trunk: &str) {
        let kind = match self.kind {
            Kind::Device => String::new(),
            other => format!(" ({other})"),
        };
        let cell = |text: Option<String>| text.filter(|_| self.calls > 0).unwrap_or("-".into());
        let time = |time: Option<Duration>| cell(time.map(|time| display(time).to_string()));
        table.push([
            format!("{branch}{}{kind}", self.label),
            self.calls.to_string(),
            time(Some(self.total)),
            time(Some(self.self_time)),
            cell(Some(format!("{:.1}%", self.share * 100.0))),
            time(self.host_time()),
            time(self.min()),
            time(self.median()),
            time(self.p99()),
            time(self.max()),
        ]);
        for (index, child) in self.children.iter().enumerate() {
            let is_last = index + 1 == self.children.len();
            let [branch, more] = if is_last { ["└─ ", "   "] } else { ["├─ ", "│  "] };
            child.tabulate(table, &format!("{trunk}{branch}"), &format!("{trunk}{more}"));
        }
    }
}
