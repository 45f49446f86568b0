//! What a recorder found, as plain data.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Interval, LeftOut};
use crate::output::duration::display;
use crate::output::summary::{Summary, from_nanos};
use crate::output::table::Table;
use crate::output::text::OneLine;

/// Cycles for a call: little more than two reads in a row take.
const ALMOST_EMPTY: u64 = 32;

/// A [`Recorder`](super::Recorder)'s figures at one moment. No method waits or touches a device.
///
/// It prints as a table with the spread across warps, or across blocks with `{:#}`. Then come the
/// clock rate, the cost of an empty region, and a line for each thing to beware of.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) rows: Vec<Row>,
    pub(super) intervals: Vec<Interval>,
    pub(super) left_out: Vec<LeftOut>,
    pub(super) nanos_per_cycle: Option<f64>,
    /// How far off the mean rate can be, as a fraction: a tick of `%globaltimer` in a warp's mean life.
    pub(super) rate_error: f64,
    pub(super) empty_cycles: Option<u64>,
}

impl Report {
    /// One for each region, in the order of the names.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// What [`with_intervals`](super::Recorder::with_intervals) kept, by block, warp and end.
    pub fn intervals(&self) -> &[Interval] {
        &self.intervals
    }

    /// What is not in the rows or the intervals, and why. Empty if everything is.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// The SMs' mean clock rate as the warps measured it. `None` if no warp saw `%globaltimer` tick.
    pub fn cycles_per_second(&self) -> Option<f64> {
        self.nanos_per_cycle.map(|nanos| 1e9 / nanos)
    }

    /// What an empty region costs a warp of this kernel. It is not taken off any figure. `None` if
    /// the first block, which measures it, made no `Timer`.
    pub fn empty_region_cycles(&self) -> Option<u64> {
        self.empty_cycles
    }

    /// Writes the [intervals](Self::intervals) as Chrome trace JSON, with a track for each SM and in
    /// it a row for each resident warp. The output is buffered and flushed here.
    ///
    /// # Errors
    /// Those of the writer.
    #[cfg(feature = "profile")]
    pub fn write_chrome_trace(&self, out: impl std::io::Write) -> std::io::Result<()> {
        let mut notes = self.notes();
        if self.intervals.is_empty() {
            notes.push("no intervals: only `Recorder::with_intervals` keeps them".into());
        }
        crate::output::trace::write(&super::interval::slices(self), &notes, out)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        match self.cycles_per_second() {
            Some(rate) => notes.push(format!("measured clock: {:.0} MHz", rate / 1e6)),
            None if self.rows.iter().all(|row| row.calls == 0) => {}
            None => notes.push("no times: no warp ran for a tick of %globaltimer".into()),
        }
        if let (Some(nanos), Some(cycles)) = (self.nanos_per_cycle, self.empty_cycles) {
            let time = display(from_nanos(cycles as f64 * nanos));
            notes.push(format!("an empty region costs {cycles} cycles ({time:.3})"));
        }
        if self.rate_error > 0.01 {
            let percent = self.rate_error * 100.0;
            notes.push(format!(
                "times may be {percent:.0}% off: the warps ran for few ticks of %globaltimer"
            ));
        }
        for row in self.rows.iter().filter(|row| row.calls > 0) {
            let Row { calls, partial_calls, .. } = *row;
            let label = OneLine(&row.label);
            if partial_calls > 0 {
                notes.push(format!(
                    "{label}: {partial_calls} of {calls} calls were by part of a warp (divergent \
                     lanes); such calls can overlap"
                ));
            }
            if row.cycles / calls < ALMOST_EMPTY {
                notes.push(format!(
                    "{label}: almost empty; if the compiler moved its work out, hold it with \
                     `gpu_timer::pin`"
                ));
            }
        }
        notes.extend(self.left_out.iter().map(LeftOut::to_string));
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let across = if f.alternate() { "blocks" } else { "warps" };
        let mut table = Table::new([
            "region", "calls", "cycles", "total", "per call", "share", across, "min", "median",
            "max",
        ]);
        let time = |time: Option<Duration>| time.map_or("-".into(), |t| display(t).to_string());
        for row in &self.rows {
            let spread = if f.alternate() { row.blocks } else { row.warps };
            let inside: Vec<&str> = row.inside().map(|outer| self.rows[outer].label()).collect();
            table.push([
                match inside[..] {
                    [] => row.label.to_string(),
                    _ => format!("{} (in {})", row.label, inside.join(", ")),
                },
                row.calls.to_string(),
                row.cycles.to_string(),
                time(row.total()),
                time(row.per_call()),
                if row.calls > 0 { format!("{:.1}%", row.share * 100.0) } else { "-".into() },
                spread.map_or("-".into(), |spread| spread.count.to_string()),
                time(spread.map(|spread| spread.min())),
                time(spread.map(|spread| spread.median())),
                time(spread.map(|spread| spread.max())),
            ]);
        }
        write!(f, "{table}")?;
        self.notes().iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

/// One region, over all warps and launches. A call is one warp's pass through it.
#[derive(Clone, Debug)]
pub struct Row {
    pub(super) label: Arc<str>,
    pub(super) calls: u64,
    pub(super) partial_calls: u64,
    pub(super) cycles: u64,
    pub(super) nanos: Option<f64>,
    pub(super) share: f64,
    /// A bit for each region that held a whole call of this one.
    pub(super) inside: u32,
    pub(super) warps: Option<Spread>,
    pub(super) blocks: Option<Spread>,
}

impl Row {
    /// The region's name, not escaped.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The calls that were timed.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Those of the calls that only some lanes of a warp made. Each is timed truly, but two from
    /// one warp can overlap, so their total can be more than the time that passed.
    pub fn partial_calls(&self) -> u64 {
        self.partial_calls
    }

    /// The cycles of all calls together, nested regions included.
    pub fn cycles(&self) -> u64 {
        self.cycles
    }

    /// The time of all calls together. Warps run side by side, so this can be far more than the
    /// kernel took. `None` if there was no call, or no [rate](Report::cycles_per_second).
    pub fn total(&self) -> Option<Duration> {
        self.nanos.map(from_nanos)
    }

    /// The mean time of a call.
    pub fn per_call(&self) -> Option<Duration> {
        self.nanos.map(|nanos| from_nanos(nanos / self.calls as f64))
    }

    /// The cycles as a fraction of those of all outermost calls.
    pub fn share(&self) -> f64 {
        self.share
    }

    /// The numbers of the regions that this one was ever nested in, at any depth.
    pub fn inside(&self) -> impl Iterator<Item = usize> {
        (0..u32::BITS as usize).filter(|region| self.inside >> region & 1 == 1)
    }

    /// The spread of each warp's total, among the warps that made a call.
    pub fn across_warps(&self) -> Option<Spread> {
        self.warps
    }

    /// The same across blocks, where a block's total is that of its slowest warp.
    pub fn across_blocks(&self) -> Option<Spread> {
        self.blocks
    }
}

/// How a region's time is spread across warps or blocks. A wide spread is imbalance.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub(super) count: usize,
    /// In nanoseconds.
    pub(super) summary: Summary,
}

impl Spread {
    /// How many warps or blocks.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The least total.
    pub fn min(&self) -> Duration {
        from_nanos(self.summary.min)
    }

    /// The median total.
    pub fn median(&self) -> Duration {
        from_nanos(self.summary.median)
    }

    /// The greatest total.
    pub fn max(&self) -> Duration {
        from_nanos(self.summary.max)
    }
}
