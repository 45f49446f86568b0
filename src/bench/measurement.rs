//! What a benchmark found for one closure.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

#[cfg(doc)]
use super::Bench;
use super::estimate::Median;
use super::placement;
use super::readings::{Readings, Stop};
use super::settings::Settings;
use super::size::Size;
use super::warning::{Evidence, Warning};
use crate::backend::bench::FlushBy;
use crate::output::duration::display;
use crate::output::rate::{Unit, percent, whole_percent};
use crate::output::summary::{Summary, from_nanos, quantile};

pub(super) const COLD_BY_WRITING: &str = "cold L2 by writing";

/// What one closure took. It prints as one line, and no method waits.
///
/// The *raw* reading is what the timeline read around the work, and the *floor* is what it read
/// around an empty kernel in the same run. Every other time is *corrected*: the floor is taken off.
/// A corrected time is `None` where the work is too short to tell from the floor: within a tenth of
/// it, or with an interval that reaches zero.
#[derive(Clone)]
pub struct Measurement {
    samples: Vec<Duration>,
    raw: Summary,
    floor: f64,
    corrected: Median,
    /// The interquartile range.
    spread: f64,
    pub(super) size: Size,
    peak_bytes_per_second: Option<u64>,
    host: Option<Duration>,
    sm_clock_mhz: Option<u32>,
    /// All balances of the flush are the same conditions.
    pub(super) conditions: String,
    /// The share of a balanced flush that was written.
    pub(super) flush_written: Option<f64>,
    /// What the device spends between one call and the next.
    pub(super) gap: Option<Duration>,
    warnings: Vec<Warning>,
    stop: Stop,
}

impl Measurement {
    pub(super) fn new(settings: &Settings, readings: &Readings, index: usize, size: Size) -> Self {
        let case = &readings.cases[index];
        let card = readings.card.as_ref();
        let mut sorted = case.nanos.clone();
        let raw = Summary::of(&mut sorted).expect("a run takes at least one sample");
        let floor = Median::of(&readings.floor.nanos, Median::Z_95);
        let cache = match settings.flush {
            _ if card.is_none() => "host",
            Some(_) if !readings.has_flush => "L2 not flushed",
            Some(FlushBy::Mixing { .. }) => "cold L2",
            Some(FlushBy::Writing) => COLD_BY_WRITING,
            None => "warm L2",
        };
        let mut new = Self {
            samples: case.nanos.iter().copied().map(from_nanos).collect(),
            raw,
            floor: floor.value,
            corrected: Median::of(&sorted, Median::Z_95).less(floor),
            spread: quantile(&sorted, 0.75) - quantile(&sorted, 0.25),
            size,
            peak_bytes_per_second: card.and_then(|card| card.peak_bytes_per_second),
            host: card.map(|_| from_nanos(case.host())),
            sm_clock_mhz: case.cycles.mhz(),
            conditions: format!("{cache}{}", if settings.heat.is_zero() { "" } else { ", heated" }),
            flush_written: readings.flush_written.get(index).copied(),
            gap: readings.gap.map(from_nanos),
            warnings: Vec::new(),
            stop: readings.stop,
        };
        let floor = floor.value;
        let resolution = new.resolution();
        let is_noisy = new.noise().is_some_and(|noise| noise > 0.05) && new.spread > resolution;
        new.warnings =
            Evidence { readings, case, sorted: &sorted, raw, floor, resolution, is_noisy }
                .warnings();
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

    fn per_second(&self, unit: Unit) -> Option<f64> {
        self.size.per_second(unit, self.correct(self.raw.median))
    }

    pub(super) fn rates(&self) -> [Option<String>; 4] {
        self.size.rates(self.correct(self.raw.median), self.peak_bytes_per_second)
    }

    pub(super) fn allowance(&self) -> f64 {
        placement::allowance(&self.conditions, self.flush_written)
    }

    /// What all the cases of a run have in common, and the flush's balance if that is given.
    pub(super) fn method(&self, written: Option<f64>) -> String {
        let balance = written.map(|written| format!(", flush {} written", whole_percent(written)));
        let balance = balance.unwrap_or_default();
        let floor = display(self.floor());
        let count = self.samples.len();
        let plural = if count == 1 { "" } else { "s" };
        let until = match self.stop {
            Stop::Precise => " until precise",
            Stop::Budget => " until the budget ran out",
            Stop::Samples => "",
        };
        format!("floor {floor}; {}{balance}, {count} sample{plural}{until}", self.conditions)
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
        self.per_second(Unit::Bytes)
    }

    /// [`bytes_per_second`](Self::bytes_per_second) as a fraction of the card's peak memory
    /// bandwidth. Data that stays in the cache can pass 1. `None` on the host, and on an integrated
    /// GPU, whose peak the driver does not tell.
    pub fn share_of_peak(&self) -> Option<f64> {
        Some(self.bytes_per_second()? / self.peak_bytes_per_second? as f64)
    }

    /// At the median, if [`Bench::flops`] was given.
    pub fn flops_per_second(&self) -> Option<f64> {
        self.per_second(Unit::Flops)
    }

    /// At the median, if [`Bench::items`] was given.
    pub fn items_per_second(&self) -> Option<f64> {
        self.per_second(Unit::Items)
    }

    /// The median time that the host took to queue the work, which no other figure includes. A
    /// program that repeats the work takes the longer of the two. `None` on a host timeline.
    pub fn host_time(&self) -> Option<Duration> {
        self.host
    }

    /// The mean SM clock during the samples, from the device's own cycle counter. `None` on the
    /// host, and where the samples add up to under 100 µs.
    pub fn sm_clock_mhz(&self) -> Option<u32> {
        self.sm_clock_mhz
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

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.median() {
            Some(median) => write!(f, "{}", display(median)),
            None => f.write_str("too short to tell from the floor"),
        }?;
        if let Some(interval) = self.interval() {
            write!(f, " ± {}", display((*interval.end() - *interval.start()) / 2))?;
        }
        for (rate, suffix) in self.rates().into_iter().zip(["", " of peak", "", ""]) {
            rate.into_iter().try_for_each(|rate| write!(f, ", {rate}{suffix}"))?;
        }
        f.write_str(" (")?;
        for (name, time) in [("min", self.min()), ("mean", self.mean()), ("p95", self.p95())] {
            time.into_iter().try_for_each(|time| write!(f, "{name} {}, ", display(time)))?;
        }
        if let Some(noise) = self.noise() {
            write!(f, "noise {}; ", percent(noise))?;
        }
        write!(f, "raw {}, ", display(self.raw()))?;
        self.host.into_iter().try_for_each(|host| write!(f, "host {}, ", display(host)))?;
        self.sm_clock_mhz.into_iter().try_for_each(|mhz| write!(f, "SM {mhz} MHz, "))?;
        write!(f, "{})", self.method(self.flush_written))?;
        self.warnings.iter().try_for_each(|warning| write!(f, "; {warning}"))
    }
}

impl fmt::Debug for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Measurement").field(&format_args!("{self}")).finish()
    }
}
