//! What a recorder found, as plain data.

use std::sync::Arc;
use std::time::Duration;

use super::{Interval, LeftOut};
use crate::output::summary::{Summary, from_nanos};

/// A [`Recorder`](super::Recorder)'s figures at one moment. No method waits or touches a device.
///
/// It prints as a table with the spread across warps, or across blocks with `{:#}`. Then come the
/// clock rate, the timer's own cost, and a line for each thing to beware of.
///
/// # Accuracy
/// - `%globaltimer` ticks as seldom as once a microsecond, and the report warns if times may be over 1%
///   off. Cycles and shares are not affected, and remain even if that clock stands still.
/// - A warp that lives for under 100 ticks gives no clock rate, and a region with none takes the mean of
///   all warps. If the rate changes while a warp runs, its regions share the error.
/// - Where regions overlap, a nested call can count as outermost in the shares. Its times are right.
/// - On a large grid, a warp outside the spread that is moved to another SM and back can go unnoticed.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) rows: Vec<Row>,
    pub(super) intervals: Vec<Interval>,
    pub(super) left_out: Vec<LeftOut>,
    pub(super) one_in: u32,
    /// Whether some calls are in no spread.
    pub(super) is_spread_sampled: bool,
    /// Those in the spreads.
    pub(super) blocks: u64,
    /// Of the cycles of all outermost calls.
    pub(super) first_block_share: f64,
    pub(super) nanos_per_cycle: Option<f64>,
    /// How far off the mean rate can be, as a fraction: a tick of `%globaltimer` in a warp's mean life.
    pub(super) rate_error: f64,
    pub(super) clock_stood_still: bool,
    pub(super) empty_cycles: Option<u64>,
    pub(super) overhead: Option<f64>,
}

impl Report {
    /// One for each region, in the order of the names.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The single calls that the recorder [kept](super::Builder::intervals), by block, warp, launch
    /// and end.
    pub fn intervals(&self) -> &[Interval] {
        &self.intervals
    }

    /// What is not in the rows or the intervals, and why. Empty if everything is.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// The SMs' mean clock rate as the warps measured it. `None` if no warp saw `%globaltimer` tick,
    /// or it was found standing still.
    pub fn cycles_per_second(&self) -> Option<f64> {
        self.nanos_per_cycle.map(|nanos| 1e9 / nanos)
    }

    /// What an empty region costs a warp of this kernel. It is not taken off any figure. `None` if
    /// no warp of the first block, which measures it, destroyed a `Timer` with all its lanes.
    pub fn empty_region_cycles(&self) -> Option<u64> {
        self.empty_cycles
    }

    /// The fraction of a recording warp's life that the timer took: making the `Timer`, the cost of
    /// an empty region for each call, and handing the totals over. Above 0.1 the timer has changed
    /// the kernel, and [sampling](super::Builder::sample_one_in) helps.
    ///
    /// On a large grid, where most warps do less than those that measure, it is an estimate for
    /// those.
    ///
    /// It leaves out what the timer costs other warps, those outside a sample included, and that
    /// [calls by part of a warp](Row::partial_calls) cost more. `None` if the cost of an
    /// [empty region](Self::empty_region_cycles) is.
    pub fn overhead(&self) -> Option<f64> {
        self.overhead
    }

    /// One block in this many [recorded](super::Builder::sample_one_in), and all counts and totals
    /// are of those alone. It is 1 without sampling.
    pub fn sampled_one_in(&self) -> u32 {
        self.one_in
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

    /// The calls that only some lanes of a warp made. Timing one costs several times as much. Two
    /// from one warp can overlap, so though each time is right, their total can exceed the time that passed.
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

    /// The spread of each warp's total, among the warps that made a call. On a large grid these are
    /// a sample, unless the recorder has the [full spread](super::Builder::full_spread), so a region
    /// that few blocks run may have none.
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
