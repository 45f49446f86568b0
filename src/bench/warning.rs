//! The reasons to doubt a measurement, and how each is found.

use std::fmt;
use std::time::Duration;

use super::estimate::Median;
use super::load;
use super::readings::{Readings, Series};
use crate::output::duration::display;
use crate::output::summary::{Summary, from_nanos};

/// A reason to doubt a measurement. It prints as advice.
///
/// In these rules, device times that differ by less than a tenth of the floor count as equal. The
/// [manual](crate::manual::bench#warnings) says what to do about the common ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Warning {
    /// The work could not be queued behind the gate, so the host's time is in the readings.
    /// A run starts again with no gate once three samples, and over 1% of all, were discarded, or
    /// if the budget ends before a good one.
    NotGated,
    /// The back end has no gate, so the host's time is in the readings.
    NoGate,
    /// The [noise](super::Measurement::noise) is over 5%, and is more than the clock's own.
    Noisy,
    /// The floor moved by over a tenth, and 0.1 µs, from the first third of the run to the last.
    FloorDrifted,
    /// The gate opened by itself in some samples, which were thrown away. If the work is slow or
    /// waits now and then, the mean and the p95 lack those calls. The gate's deadline is 50 ms, or
    /// up to 1 s for a closure that is only slow on the host.
    #[non_exhaustive]
    Discarded {
        /// How many.
        samples: usize,
    },
    /// The work read as less than an empty kernel, and as no more than nothing at all, as it does
    /// if it is on another stream.
    BelowFloor,
    /// The work is on the stream but is quicker than an empty kernel, as a small memset can be.
    QuickerThanKernel,
    /// Every launch waits for its kernel, as with `CUDA_LAUNCH_BLOCKING=1`. It comes with
    /// [`NotGated`](Self::NotGated), and is the reason for it.
    LaunchesBlock,
    /// Other work was using the device: it delayed a third of the probes, which ask for the whole
    /// device every 5 ms. A context that may use only some of the SMs can delay them too.
    DeviceBusy,
    /// The run was cold, but the program has asked for persisting lines of L2, which no flush evicts.
    /// For a cold run, end the access policy window, call `cuCtxResetPersistingL2Cache` and lower
    /// the limit on persisting lines again. If that limit is the driver's default, a window that has
    /// ended, or is set on one launch, goes unseen.
    PersistingCache,
    /// The host takes longer to queue the work than the device takes to run it, so a program goes
    /// at the host's pace. The host took over a tenth longer, and longer than for ten launches.
    #[non_exhaustive]
    HostBound {
        /// The host's time for one call.
        host: Duration,
    },
    /// The card slowed its SM clock during the samples, as it does at its power or heat limit.
    /// The clock was 10% below both its rating and the fastest that this process has seen, so one
    /// that is locked low does not count.
    #[non_exhaustive]
    Throttled {
        /// The clock during the samples.
        mhz: u32,
        /// The clock that the card is rated for.
        rated_mhz: u32,
    },
    /// The median moved by over 2% between the first and the last third of the run.
    #[non_exhaustive]
    Drifted {
        /// The corrected median of the first third.
        from: Duration,
        /// The corrected median of the last third.
        to: Duration,
    },
    /// The mean is 10% from the median, or the p95 is 50% above it, so the median misjudges many
    /// calls. The slowest sample in 200 is left out of this test.
    #[non_exhaustive]
    Skewed {
        /// The corrected mean.
        mean: Duration,
        /// The corrected 95th percentile.
        p95: Duration,
    },
}

impl Warning {
    /// Whether every case of a comparison has it if one does.
    pub(super) fn is_about_the_run(self) -> bool {
        use Warning::*;
        matches!(
            self,
            NotGated | NoGate | LaunchesBlock | DeviceBusy | PersistingCache | FloorDrifted
        )
    }
}

/// What the rules look at. Times are in nanoseconds.
pub(super) struct Evidence<'a> {
    pub readings: &'a Readings,
    pub case: &'a Series,
    /// The case's raw readings, in order of size, and their summary.
    pub sorted: &'a [f64],
    pub raw: Summary,
    pub floor: f64,
    /// The least that can be told from the floor.
    pub resolution: f64,
    pub is_noisy: bool,
}

impl Evidence<'_> {
    /// Causes stand before their symptoms.
    pub(super) fn warnings(&self) -> Vec<Warning> {
        let Readings { card, has_gate, gated, launches_block, has_persisting_lines, load, .. } =
            self.readings;
        let not_gated = *has_gate && !gated;
        let samples = self.case.discarded;
        let found = [
            not_gated.then_some(Warning::NotGated),
            (card.is_some() && !has_gate).then_some(Warning::NoGate),
            (not_gated && *launches_block).then_some(Warning::LaunchesBlock),
            (samples > 0).then_some(Warning::Discarded { samples }),
            load.is_busy().then_some(Warning::DeviceBusy),
            has_persisting_lines.then_some(Warning::PersistingCache),
            self.below_floor(),
            self.host_bound(),
            self.throttled(),
            self.is_noisy.then_some(Warning::Noisy),
            self.skewed(),
            self.drifted(),
            self.floor_drifted(),
        ];
        found.into_iter().flatten().collect()
    }

    fn corrected(&self, raw: f64) -> Duration {
        from_nanos((raw - self.floor).max(0.0))
    }

    fn below_floor(&self) -> Option<Warning> {
        let bare_marks = self.readings.bare_marks?;
        let is_on_stream = self.raw.median > bare_marks + self.resolution / 2.0;
        let warning = if is_on_stream { Warning::QuickerThanKernel } else { Warning::BelowFloor };
        (self.raw.median < self.floor - self.resolution).then_some(warning)
    }

    fn host_bound(&self) -> Option<Warning> {
        // Any short kernel takes longer to launch than to run, and a library adds to that. Such
        // work is measured for its own sake, so it takes ten launches' time to be a limit.
        let host = self.case.host();
        let launch = self.readings.floor.host();
        let is_limit = self.readings.gated && host > 1.1 * self.raw.median && host > 10.0 * launch;
        is_limit.then(|| Warning::HostBound { host: from_nanos(host) })
    }

    fn throttled(&self) -> Option<Warning> {
        let card = self.readings.card.as_ref()?;
        let mhz = self.case.cycles.mhz()?;
        let rated_mhz = card.core_clock_mhz;
        // A clock that is locked low is no throttling, so the card must have been seen to go faster.
        let reachable = load::fastest_mhz(card)?.min(rated_mhz);
        // A run of small library kernels lowers the clock by a few percent on a cool card.
        (f64::from(mhz) < 0.9 * f64::from(reachable))
            .then_some(Warning::Throttled { mhz, rated_mhz })
    }

    fn skewed(&self) -> Option<Warning> {
        // A rare stall of the machine is not the work's doing, so the very slowest are left out.
        let kept = self.sorted.len() - self.sorted.len().div_ceil(200);
        let usual = Summary::of(&mut self.sorted[..kept].to_vec()).filter(|_| kept >= 5)?;
        let median = self.raw.median - self.floor;
        let passes = |gap: f64, share: f64| gap > (share * median).max(2.0 * self.resolution);
        let disagrees = passes((usual.mean - self.raw.median).abs(), 0.1)
            || passes(usual.p95 - self.raw.median, 0.5);
        let [mean, p95] = [self.raw.mean, self.raw.p95].map(|raw| self.corrected(raw));
        (disagrees && median > self.resolution).then_some(Warning::Skewed { mean, p95 })
    }

    fn drifted(&self) -> Option<Warning> {
        let [first, last] = sure_move(&self.case.nanos)?;
        let is_large = (last - first).abs() > (0.02 * (first - self.floor)).max(self.resolution);
        let [from, to] = [first, last].map(|raw| self.corrected(raw));
        (is_large && first.min(last) > self.floor).then_some(Warning::Drifted { from, to })
    }

    fn floor_drifted(&self) -> Option<Warning> {
        let [first, last] = sure_move(&self.readings.floor.nanos)?;
        // The host's floor is a few dozen nanoseconds, and its moves do not matter.
        ((last - first).abs() > (first / 10.0).max(100.0)).then_some(Warning::FloorDrifted)
    }
}

/// The medians of the first and the last third, if they surely differ.
fn sure_move(nanos: &[f64]) -> Option<[f64; 2]> {
    let third = nanos.len().div_ceil(3);
    let [first, last] =
        [&nanos[..third], &nanos[nanos.len() - third..]].map(|part| Median::of(part, Median::Z_95));
    last.less(first).excludes(0.0).then_some([first.value, last.value])
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotGated => f.write_str(
                "not gated: a call waits for the device or fills its queue, so host time counts",
            ),
            Self::NoGate => f.write_str(
                "no gate on this back end: host time counts, so short work reads too long",
            ),
            Self::LaunchesBlock => f.write_str(
                "every launch waits for its kernel: unset CUDA_LAUNCH_BLOCKING, \
                 and run outside any debugger or profiler",
            ),
            Self::Discarded { samples } => {
                write!(f, "samples thrown away: {samples} (the closure was slow or waited)")
            }
            Self::BelowFloor => {
                f.write_str("less than an empty kernel: is the work on the benchmark's stream?")
            }
            Self::QuickerThanKernel => f.write_str(
                "quicker than an empty kernel, as a small memset or copy is: \
                 quote the raw time, or queue many in one call",
            ),
            Self::DeviceBusy => {
                f.write_str("the device is busy with other work, which may be in the readings")
            }
            Self::PersistingCache => f.write_str(
                "may not be cold: the program keeps persisting data in L2, which no flush evicts",
            ),
            Self::HostBound { host } => write!(
                f,
                "the host is the limit: it takes {} to queue this work, and so will a program; \
                 launch less, or use a graph",
                display(host)
            ),
            Self::Throttled { mhz, rated_mhz } => write!(
                f,
                "throttled: the SM clock ran at {mhz} of {rated_mhz} MHz, \
                 so the time depends on how hot the card is (see `Bench::heat`)"
            ),
            Self::Noisy => {
                f.write_str("high noise: the work varies, or something else is using the device")
            }
            Self::Skewed { mean, p95 } => write!(
                f,
                "the median misleads: calls differ, with a mean of {} and a p95 of {}",
                display(mean),
                display(p95)
            ),
            Self::Drifted { from, to } => write!(
                f,
                "the reading drifted from {} to {}: the clocks or the work changed during the run",
                display(from),
                display(to)
            ),
            Self::FloorDrifted => {
                f.write_str("the floor drifted: the clocks or the load changed, so run again")
            }
        }
    }
}
