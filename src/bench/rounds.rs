//! The loop: balancing, warming up, taking turns, giving up on the gate, and stopping.

use std::time::{Duration, Instant};

use super::balance;
use super::case::{Case, RunError};
use super::estimate::Median;
use super::heat::Heater;
use super::load::Load;
use super::pause;
use super::readings::{Readings, Series, Stop};
use super::sampler::{Sample, Sampler, Timeout};
use super::settings::{MOST_SAMPLES, Settings};
use crate::backend::bench::FlushBy;
use crate::error::Error;
use crate::mute::Muted;

/// Rounds that end within this time, or a fifth of the budget, are thrown away.
const WARM_UP: Duration = Duration::from_millis(20);
/// With fewer, a run of equal readings could pass for precision.
const FEWEST_PRECISE: usize = 20;
/// With fewer, a ratio has no 99% interval, and even a wide gap would be no difference.
const FEWEST_TO_COMPARE: usize = 9;
/// Readings fall on steps of about 0.2 µs. Where they split evenly between two, no number of
/// samples narrows the median's interval, so from this many on a wider one will do.
const PLENTY: usize = 500;
/// Gating ends once this many gates, and over one in a hundred, have timed out. A busy host can
/// miss a deadline now and then.
const MOST_TIMEOUTS: usize = 3;
const GAP_SAMPLES: usize = 40;

/// A run in progress.
struct Run<'a, 'c, E> {
    settings: &'a Settings,
    sampler: Sampler<'a>,
    cases: &'a mut [Case<'c, E>],
    /// The floor's, and then each case's.
    series: Vec<Series>,
    /// The share of the flush that each case writes, if it is balanced.
    balances: Vec<f64>,
    heater: Heater,
    load: Load,
    /// How many gates timed out inside their own launch.
    blocked_launches: usize,
}

enum Round {
    /// A sample for each series.
    Whole(Vec<Sample>),
    /// The gate timed out, in the series at this index.
    TimedOut(usize, Timeout),
}

pub(super) fn collect<E>(
    settings: &Settings,
    sampler: Sampler<'_>,
    cases: &mut [Case<'_, E>],
) -> Result<Readings, RunError<E>> {
    // A scope in the closure would put its own events into the reading.
    let _muted = Muted::new();
    let mut run = Run {
        balances: Vec::new(),
        settings,
        sampler,
        series: vec![Series::default(); 1 + cases.len()],
        cases,
        heater: Heater::default(),
        load: Load::default(),
        blocked_launches: 0,
    };
    let stop = if settings.once { run.once() } else { run.sample() }?;
    Ok(run.finish(stop)?)
}

impl<E> Run<'_, '_, E> {
    /// Calls each case once, to see that it works.
    fn once(&mut self) -> Result<Stop, RunError<E>> {
        self.sampler.stop_gating();
        self.series[0].extend(self.sampler.floor(self.settings.flush)?.ok());
        for (case, series) in self.cases.iter_mut().zip(&mut self.series[1..]) {
            series.extend([self.sampler.ungated(case, self.settings.flush)?]);
        }
        Ok(Stop::Samples)
    }

    fn sample(&mut self) -> Result<Stop, RunError<E>> {
        let first_launches = self.sampler.floor(self.settings.flush)?;
        for case in self.cases.iter_mut() {
            self.sampler.ungated(case, self.settings.flush)?;
        }
        // Balancing needs a gate, and the first one can time out while its kernels load.
        if self.settings.flush == Some(FlushBy::READING)
            && self.sampler.parts.flush.is_some()
            && self.sampler.is_gated()
            && (first_launches.is_ok() || self.sampler.floor(None)?.is_ok())
        {
            let patience = self.settings.samples.map_or(self.settings.budget, |_| Duration::MAX);
            for case in self.cases.iter_mut() {
                self.balances.push(balance::find(&self.sampler, case, patience)?);
            }
        }
        if !self.settings.heat.is_zero() {
            self.load.probe_if_due(&self.sampler)?;
            self.heater = Heater::heat(&self.sampler, self.cases, self.settings.heat)?;
        }
        loop {
            if let Some(stop) = self.attempt()? {
                // A run of one long round has had only one probe, which proves nothing.
                self.load.probe_if_due(&self.sampler)?;
                return Ok(stop);
            }
            self.sampler.stop_gating();
            self.series.iter_mut().for_each(Series::restart);
        }
    }

    /// Takes rounds until there is a reason to stop, or until it gives up on the gate.
    fn attempt(&mut self) -> Result<Option<Stop>, RunError<E>> {
        let settings = self.settings;
        let began = Instant::now();
        let warm_up = WARM_UP.min(settings.budget / 5);
        let fewest = if self.cases.len() > 1 { FEWEST_TO_COMPARE } else { 1 };
        let mut turn = 0;
        let mut taken = 0;
        let mut next_check = FEWEST_PRECISE;
        loop {
            self.load.probe_if_due(&self.sampler)?;
            let round = self.round(turn)?;
            let elapsed = began.elapsed();
            let spent = elapsed >= settings.budget && settings.samples.is_none();
            match round {
                Round::Whole(_) if elapsed < warm_up => {}
                Round::Whole(samples) => {
                    self.series.iter_mut().zip(samples).for_each(|(s, sample)| s.extend([sample]));
                    taken += 1;
                }
                Round::TimedOut(index, timeout) => {
                    self.series[index].timeouts += 1;
                    self.series[index].discarded += usize::from(taken > 0);
                    self.blocked_launches += usize::from(timeout == Timeout::InLaunch);
                    let timeouts = self.timeouts();
                    if (timeouts >= MOST_TIMEOUTS && timeouts * 100 > taken)
                        || (spent && taken == 0)
                    {
                        return Ok(None);
                    }
                }
            }
            turn += 1;

            if settings.samples.is_none() && taken >= next_check && elapsed >= 2 * warm_up {
                if is_precise(&self.series) {
                    return Ok(Some(Stop::Precise));
                }
                next_check = taken + taken / 4;
            }
            if spent && taken >= fewest {
                return Ok(Some(Stop::Budget));
            }
            if taken as u64 == settings.samples.unwrap_or(MOST_SAMPLES) {
                return Ok(Some(Stop::Samples));
            }
        }
    }

    fn round(&mut self, turn: usize) -> Result<Round, RunError<E>> {
        if self.sampler.is_gated() {
            pause::before(turn);
        }
        let floor = match self.sampler.floor(self.settings.flush)? {
            Ok(floor) => floor,
            Err(timeout) => return Ok(Round::TimedOut(0, timeout)),
        };
        let count = self.cases.len();
        let mut samples = vec![floor; 1 + count];
        // Each case takes its turn at going first, so that the order favours none.
        for index in (0..count).map(|offset| (turn + offset) % count) {
            let case = &mut self.cases[index];
            let balanced = self.balances.get(index).map(|&written| FlushBy::Mixing { written });
            let flush = balanced.or(self.settings.flush);
            self.heater.keep_hot(&self.sampler, index, case)?;
            if count > 1 && flush.is_none() {
                // The cache holds another case's data.
                self.sampler.ungated(case, flush)?;
            } else if count > 1 && balanced.is_some() {
                // Some of another case's dirty lines would outlast a single flush.
                self.sampler.flush(Some(FlushBy::READING))?;
            }
            match self.sampler.sample(case, flush)? {
                Ok(sample) => samples[1 + index] = sample,
                Err(timeout) => {
                    self.sampler.extend_deadline(case, flush)?;
                    return Ok(Round::TimedOut(1 + index, timeout));
                }
            }
        }
        Ok(Round::Whole(samples))
    }

    /// Samples of so many empty kernels in a row. `None` if there is none to be had.
    fn empty_kernels(&self, count: u32, samples: usize) -> Result<Option<Series>, Error> {
        let mut series = Series::default();
        if self.sampler.parts.empty_kernel.is_some() {
            for turn in 0..samples {
                pause::before(turn);
                series.extend(self.sampler.empty_kernels(count, self.settings.flush)?.ok());
            }
        }
        Ok((!series.nanos.is_empty()).then_some(series))
    }

    fn timeouts(&self) -> usize {
        self.series.iter().map(|series| series.timeouts).sum()
    }

    fn finish(mut self, stop: Stop) -> Result<Readings, Error> {
        let launches_block = self.blocked_launches > 0 && self.blocked_launches == self.timeouts();
        let floor = self.series.remove(0);
        // The bare marks are only needed to explain a reading that is below the floor.
        let is_below = self.series.iter().any(|case| case.median() < floor.median());
        let samples = if is_below { floor.nanos.len().min(FEWEST_PRECISE) } else { 0 };
        let bare_marks = self.empty_kernels(0, samples)?.map(|marks| marks.median());
        let has_rivals = self.settings.is_in_suite || self.cases.len() > 1;
        let two_launches = self.empty_kernels(2, if has_rivals { GAP_SAMPLES } else { 0 })?;
        let flush = self.sampler.parts.flush.as_ref();
        Ok(Readings {
            has_persisting_lines: flush.map_or(Ok(false), |flush| flush.has_persisting_lines())?,
            has_flush: flush.is_some(),
            has_gate: self.sampler.parts.gate.is_some(),
            card: self.sampler.card.clone(),
            bare_marks,
            gap: two_launches.map(|two| gap(&floor, &two)),
            flush_written: self.balances,
            gated: self.sampler.is_gated(),
            cases: self.series,
            load: self.load,
            launches_block,
            floor,
            stop,
        })
    }
}

/// What a program pays for a call, beyond its reading less the floor's median.
///
/// That is what a second launch adds, which is long in some calls and short in others, so means are
/// taken. The floor's median can jump between two steps, so its distance from the mean is given back.
fn gap(floor: &Series, two_launches: &Series) -> f64 {
    let mean = floor.trimmed_mean();
    (two_launches.trimmed_mean() - mean + floor.median() - mean).max(0.0)
}

fn is_precise(series: &[Series]) -> bool {
    let floor = Median::of(&series[0].nanos, Median::Z_95);
    let least = floor.value / if series[0].nanos.len() < PLENTY { 50.0 } else { 10.0 };
    series[1..].iter().all(|case| {
        let corrected = Median::of(&case.nanos, Median::Z_95).less(floor);
        let tolerance = (corrected.value * 0.0025).max(least);
        corrected.interval.is_some_and(|[low, high]| (high - low) / 2.0 <= tolerance)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calls_period_does_not_jump_with_the_floors_median() {
        let series = |steps: &[(f64, usize)]| {
            let mut series = Series::default();
            series.nanos = steps.iter().flat_map(|(nanos, count)| vec![*nanos; *count]).collect();
            series
        };
        let [low, high] = [51, 49].map(|quick| {
            let floor = series(&[(2_700.0, quick), (2_900.0, 100 - quick)]);
            4_000.0 - floor.median() + gap(&floor, &series(&[(4_500.0, 40)]))
        });
        assert!((low - high).abs() < 10.0 && (low - 2_925.0).abs() < 10.0, "{low} and {high}");
    }
}
