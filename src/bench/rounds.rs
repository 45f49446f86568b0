//! The loop: warming up, taking turns, giving up on the gate, and stopping.

use std::time::{Duration, Instant};

use super::estimate::Median;
use super::heat::Heater;
use super::load::Load;
use super::readings::{Readings, Series};
use super::sampler::{Sample, Sampler, Timeout};
use super::{Bench, Case, RunError, Stop};
use crate::error::{Error, require};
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
const MOST_SAMPLES: u64 = 1_000_000;
/// Gating ends once this many gates, and over one in a hundred, have timed out. A busy host can
/// miss a deadline now and then.
const MOST_TIMEOUTS: usize = 3;

/// A run in progress.
struct Run<'a, 'c, E> {
    bench: &'a Bench,
    sampler: Sampler<'a>,
    cases: &'a mut [Case<'c, E>],
    /// The floor's, and then each case's.
    series: Vec<Series>,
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
    bench: &Bench,
    cases: &mut [Case<'_, E>],
) -> Result<Readings, RunError<E>> {
    check(bench)?;
    // A scope in the closure would put its own events into the reading.
    let _muted = Muted::new();
    let mut run = Run {
        bench,
        sampler: Sampler::new(bench)?,
        series: vec![Series::default(); 1 + cases.len()],
        cases,
        heater: Heater::default(),
        load: Load::default(),
        blocked_launches: 0,
    };
    let stop = if bench.once { run.once() } else { run.sample() }?;
    Ok(run.finish(stop)?)
}

fn check(bench: &Bench) -> Result<(), Error> {
    require(!bench.budget.is_zero(), "a benchmark's `budget` must be more than zero")?;
    require(
        bench.samples.is_none_or(|samples| (1..=MOST_SAMPLES).contains(&samples)),
        "a benchmark's `samples` must be from 1 to 1,000,000",
    )
}

impl<E> Run<'_, '_, E> {
    /// Calls each case once, to see that it works.
    fn once(&mut self) -> Result<Stop, RunError<E>> {
        self.sampler.stop_gating();
        self.series[0].extend(self.sampler.floor()?.ok());
        for (case, series) in self.cases.iter_mut().zip(&mut self.series[1..]) {
            series.extend([self.sampler.ungated(case)?]);
        }
        Ok(Stop::Samples)
    }

    fn sample(&mut self) -> Result<Stop, RunError<E>> {
        let _first_launches = self.sampler.floor()?;
        for case in self.cases.iter_mut() {
            self.sampler.ungated(case)?;
        }
        if !self.bench.heat.is_zero() {
            self.load.probe_if_due(&self.sampler)?;
            self.heater = Heater::heat(&self.sampler, self.cases, self.bench.heat)?;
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
        let bench = self.bench;
        let (began, warm_up) = (Instant::now(), WARM_UP.min(bench.budget / 5));
        let fewest = if self.cases.len() > 1 { FEWEST_TO_COMPARE } else { 1 };
        let (mut turn, mut taken, mut next_check) = (0, 0, FEWEST_PRECISE);
        loop {
            self.load.probe_if_due(&self.sampler)?;
            let round = self.round(turn)?;
            let elapsed = began.elapsed();
            let spent = elapsed >= bench.budget && bench.samples.is_none();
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

            if bench.samples.is_none() && taken >= next_check && elapsed >= 2 * warm_up {
                if is_precise(&self.series) {
                    return Ok(Some(Stop::Precise));
                }
                next_check = taken + taken / 4;
            }
            if spent && taken >= fewest {
                return Ok(Some(Stop::Budget));
            }
            if taken as u64 == bench.samples.unwrap_or(MOST_SAMPLES) {
                return Ok(Some(Stop::Samples));
            }
        }
    }

    fn round(&mut self, turn: usize) -> Result<Round, RunError<E>> {
        let floor = match self.sampler.floor()? {
            Ok(floor) => floor,
            Err(timeout) => return Ok(Round::TimedOut(0, timeout)),
        };
        let count = self.cases.len();
        let mut samples = vec![floor; 1 + count];
        // Each case takes its turn at going first, so that the order favours none.
        for index in (0..count).map(|offset| (turn + offset) % count) {
            let case = &mut self.cases[index];
            self.heater.keep_hot(&self.sampler, index, case)?;
            if self.bench.flush.is_none() && count > 1 {
                // The cache holds another case's data.
                self.sampler.ungated(case)?;
            }
            match self.sampler.sample(case)? {
                Ok(sample) => samples[1 + index] = sample,
                Err(timeout) => {
                    self.sampler.extend_deadline(case)?;
                    return Ok(Round::TimedOut(1 + index, timeout));
                }
            }
        }
        Ok(Round::Whole(samples))
    }

    fn timeouts(&self) -> usize {
        self.series.iter().map(|series| series.timeouts).sum()
    }

    fn finish(mut self, stop: Stop) -> Result<Readings, Error> {
        let launches_block = self.blocked_launches > 0 && self.blocked_launches == self.timeouts();
        let (floor, device) = (self.series.remove(0), self.sampler.device());
        // The bare marks are only needed to explain a reading that is below the floor.
        let mut bare_marks = Series::default();
        if device.is_some() && self.series.iter().any(|case| case.median() < floor.median()) {
            for _ in 0..floor.nanos.len().min(FEWEST_PRECISE) {
                bare_marks.extend(self.sampler.bare_marks()?.ok());
            }
        }
        let cold = device.filter(|_| self.bench.flush.is_some());
        Ok(Readings {
            has_persisting_lines: cold.map_or(Ok(false), |device| device.has_persisting_lines())?,
            card: device.map(|device| device.card().clone()),
            bare_marks: (!bare_marks.nanos.is_empty()).then(|| bare_marks.median()),
            gated: self.sampler.is_gated(),
            cases: self.series,
            load: self.load,
            launches_block,
            floor,
            stop,
        })
    }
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
