//! What a benchmark found for one closure.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Bench;
use super::estimate::Median;
use super::rounds::{Readings, Series};
use crate::output::duration::display;
use crate::output::summary::{Summary, from_nanos, quantile};

/// What one closure took. It prints as one line, and no method waits.
///
/// The *raw* reading is what the timeline read around the work, and the *floor* is what it read
/// around an empty kernel in the same run. Every other time is *corrected*: the floor is taken off.
/// A corrected time is `None` where the work is too short to tell from the floor.
#[derive(Clone)]
pub struct Measurement {
    samples: Vec<Duration>,
    raw: Summary,
    floor: f64,
    corrected: Median,
    /// The interquartile range.
    spread: f64,
    sizes: [Option<u64>; 2],
    conditions: &'static str,
    warnings: Vec<Warning>,
    stop: Stop,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// The median was known to 0.25%, or to a fiftieth of the floor.
    Precise,
    /// The [budget](Bench::budget) ran out first.
    Budget,
    /// It had the [number of samples](Bench::samples) asked for, or the most there can be.
    Samples,
}

/// A reason to doubt a measurement. It prints as advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Warning {
    /// The work could not be queued behind the gate, so the host's time is in the readings.
    NotGated,
    /// The [noise](Measurement::noise) is over 5%, and is more than the clock's own.
    Noisy,
    /// The floor moved by over a tenth between the first and the last third of the run.
    FloorDrifted,
    /// The gate opened by itself in some samples, which were thrown away. If the work is slow or
    /// waits now and then, the mean and the p95 lack those calls.
    #[non_exhaustive]
    Discarded {
        /// How many.
        samples: usize,
    },
    /// The work read as less than an empty kernel, as it does if it is on another stream.
    BelowFloor,
}

impl Measurement {
    pub(super) fn new(bench: &Bench, readings: &Readings, case: usize) -> Self {
        let (Series { nanos: raw, holes, .. }, on_host) =
            (&readings.cases[case], bench.timeline.is_host());
        let (mut sorted, floor) = (raw.clone(), Median::of(&readings.floor.nanos, Median::Z_95));
        let mut new = Self {
            samples: raw.iter().copied().map(from_nanos).collect(),
            raw: Summary::of(&mut sorted).expect("a run takes at least one sample"),
            floor: floor.value,
            corrected: Median::of(raw, Median::Z_95).less(floor),
            spread: quantile(&sorted, 0.75) - quantile(&sorted, 0.25),
            sizes: [bench.bytes, bench.items],
            conditions: match (on_host, bench.cold) {
                (true, _) => "host",
                (false, true) => "cold L2",
                (false, false) => "warm L2",
            },
            warnings: Vec::new(),
            stop: readings.stop,
        };
        let is_noisy = new.noise().is_some_and(|n| n > 0.05) && new.spread > new.resolution();
        let is_below = !on_host && new.corrected.value < -new.resolution();
        let warnings = [
            (!readings.gated && !on_host).then_some(Warning::NotGated),
            (*holes > 0).then_some(Warning::Discarded { samples: *holes }),
            is_below.then_some(Warning::BelowFloor),
            is_noisy.then_some(Warning::Noisy),
            drifted(&readings.floor.nanos).then_some(Warning::FloorDrifted),
        ];
        new.warnings.extend(warnings.into_iter().flatten());
        new
    }

    /// The least that can be told from the floor, in nanoseconds.
    fn resolution(&self) -> f64 {
        (self.floor / 10.0).max(20.0)
    }

    fn correct(&self, raw: f64) -> Option<f64> {
        let stands_out = self.corrected.value > self.resolution()
            && self.corrected.interval.is_none_or(|[low, _]| low > 0.0);
        Some(raw - self.floor).filter(|nanos| stands_out && *nanos > 0.0)
    }

    fn per_second(&self, size: Option<u64>) -> Option<f64> {
        Some(size? as f64 * 1e9 / self.correct(self.raw.median)?)
    }

    /// What all the cases of a run have in common.
    pub(super) fn method(&self) -> String {
        let (floor, count) = (display(self.floor()), self.samples.len());
        let plural = if count == 1 { "" } else { "s" };
        let until = match self.stop {
            Stop::Precise => " until precise",
            Stop::Budget => " until the budget ran out",
            Stop::Samples => "",
        };
        format!("floor {floor}; {}, {count} sample{plural}{until}", self.conditions)
    }

    /// The corrected median, which is the figure to quote.
    pub fn median(&self) -> Option<Duration> {
        self.correct(self.raw.median).map(from_nanos)
    }

    /// The shortest sample, corrected.
    pub fn min(&self) -> Option<Duration> {
        self.correct(self.raw.min).map(from_nanos)
    }

    /// The corrected mean.
    pub fn mean(&self) -> Option<Duration> {
        self.correct(self.raw.mean).map(from_nanos)
    }

    /// The 95th percentile, corrected.
    pub fn p95(&self) -> Option<Duration> {
        self.correct(self.raw.p95).map(from_nanos)
    }

    /// A 95% confidence interval for the [median](Self::median). It takes six samples.
    pub fn interval(&self) -> Option<RangeInclusive<Duration>> {
        let [low, high] = self.median().and(self.corrected.interval)?.map(from_nanos);
        Some(low..=high)
    }

    /// The samples' interquartile range, as a fraction of the [median](Self::median). It takes six
    /// samples.
    pub fn noise(&self) -> Option<f64> {
        self.corrected.interval.and(Some(self.spread / self.correct(self.raw.median)?))
    }

    /// The median reading before the floor is taken off.
    pub fn raw(&self) -> Duration {
        from_nanos(self.raw.median)
    }

    /// The median reading of an empty kernel, or on the host of nothing.
    pub fn floor(&self) -> Duration {
        from_nanos(self.floor)
    }

    /// The raw readings, in the order taken. There is at least one.
    pub fn raw_samples(&self) -> &[Duration] {
        &self.samples
    }

    /// At the median, if [`Bench::bytes`] was given.
    pub fn bytes_per_second(&self) -> Option<f64> {
        self.per_second(self.sizes[0])
    }

    /// At the median, if [`Bench::items`] was given.
    pub fn items_per_second(&self) -> Option<f64> {
        self.per_second(self.sizes[1])
    }

    /// Why the run ended.
    pub fn stop_reason(&self) -> Stop {
        self.stop
    }

    /// The reasons to doubt it, if there are any.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

fn drifted(floor: &[f64]) -> bool {
    let third = floor.len().div_ceil(3);
    let [first, last] =
        [&floor[..third], &floor[floor.len() - third..]].map(|part| Median::of(part, Median::Z_99));
    let change = last.less(first);
    // The host's floor is a few dozen nanoseconds, and its moves do not matter.
    change.excludes(0.0) && change.value.abs() > (first.value / 10.0).max(100.0)
}

/// A rate with an SI prefix, as in `1.25 T`.
fn prefixed(rate: f64) -> String {
    let power = ((rate.log10() / 3.0) as usize).min(5);
    format!("{:.2} {}", rate / 1e3f64.powi(power as i32), ["", "k", "M", "G", "T", "P"][power])
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.median() {
            Some(median) => write!(f, "{}", display(median)),
            None => f.write_str("too short to tell from the floor"),
        }?;
        if let Some(interval) = self.interval() {
            write!(f, " ± {}", display((*interval.end() - *interval.start()) / 2))?;
        }
        for (rate, unit) in [(self.bytes_per_second(), "B"), (self.items_per_second(), "item")] {
            rate.into_iter().try_for_each(|rate| write!(f, ", {}{unit}/s", prefixed(rate)))?;
        }
        f.write_str(" (")?;
        for (name, time) in [("min", self.min()), ("mean", self.mean()), ("p95", self.p95())] {
            time.into_iter().try_for_each(|time| write!(f, "{name} {}, ", display(time)))?;
        }
        if let Some(noise) = self.noise() {
            write!(f, "noise {:.1}%; ", noise * 100.0)?;
        }
        write!(f, "raw {}, {})", display(self.raw()), self.method())?;
        self.warnings.iter().try_for_each(|warning| write!(f, "; {warning}"))
    }
}

impl fmt::Debug for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Measurement").field(&format_args!("{self}")).finish()
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotGated => {
                "not gated: the closure waits for the device or fills its queue, so host time counts"
            }
            Self::Discarded { samples } => {
                return write!(f, "samples thrown away: {samples} (the closure was slow or waited)");
            }
            Self::BelowFloor => "less than an empty kernel: is the work on the benchmark's stream?",
            Self::Noisy => "high noise: the work varies, or something else is using the device",
            Self::FloorDrifted => "the floor drifted: the clocks or the load changed, so run again",
        })
    }
}
