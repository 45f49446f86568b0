//! The loop: warming up, taking turns, giving up on the gate, and stopping.

use std::time::{Duration, Instant};

use super::estimate::Median;
use super::sampler::Sampler;
use super::{Bench, Case, RunError, Stop};
use crate::error::{Error, require};

/// Rounds that end within this time, or a fifth of the budget, are thrown away.
const WARM_UP: Duration = Duration::from_millis(20);
/// With fewer, a run of equal readings could pass for precision.
const FEWEST_PRECISE: usize = 20;
/// With fewer, a ratio has no 99% interval, and even a wide gap would be no difference.
const FEWEST_TO_COMPARE: usize = 9;
const MOST_SAMPLES: u64 = 1_000_000;
/// Gating ends once this many gates, and over one in a hundred, have opened by themselves. A busy
/// host can miss a deadline now and then.
const STRIKES: usize = 3;

#[derive(Clone, Default)]
pub(super) struct Series {
    /// In the order taken.
    pub nanos: Vec<f64>,
    /// How often the gate opened by itself.
    pub strikes: usize,
    /// Those of the strikes that left a hole among the readings.
    pub holes: usize,
}

pub(super) struct Readings {
    pub floor: Series,
    pub cases: Vec<Series>,
    pub gated: bool,
    pub stop: Stop,
}

pub(super) fn collect<E>(
    bench: &Bench,
    cases: &mut [Case<'_, E>],
) -> Result<Readings, RunError<E>> {
    check(bench)?;
    let mut sampler = Sampler::new(bench)?;
    sampler.floor()?;
    for case in cases.iter_mut() {
        sampler.rehearse(case)?;
    }
    // The floor's, and then each case's.
    let mut series = vec![Series::default(); 1 + cases.len()];
    loop {
        if let Some(stop) = attempt(bench, &mut sampler, cases, &mut series)? {
            let (floor, gated) = (series.remove(0), sampler.is_gated());
            return Ok(Readings { floor, cases: series, gated, stop });
        }
        sampler.stop_gating();
        series.iter_mut().for_each(|s| *s = Series { strikes: s.strikes, ..Series::default() });
    }
}

/// Takes rounds until there is a reason to stop, or until it gives up on the gate.
fn attempt<E>(
    bench: &Bench,
    sampler: &mut Sampler<'_>,
    cases: &mut [Case<'_, E>],
    series: &mut [Series],
) -> Result<Option<Stop>, RunError<E>> {
    let (began, warm_up) = (Instant::now(), WARM_UP.min(bench.budget / 5));
    let fewest = if cases.len() > 1 { FEWEST_TO_COMPARE } else { 1 };
    let (mut turn, mut taken, mut next_check) = (0, 0, FEWEST_PRECISE);
    loop {
        let round = round(bench, sampler, cases, turn)?;
        let elapsed = began.elapsed();
        let spent = elapsed >= bench.budget && bench.samples.is_none();
        match round {
            Round::Whole(_) if elapsed < warm_up => {}
            Round::Whole(readings) => {
                series.iter_mut().zip(readings).for_each(|(s, nanos)| s.nanos.push(nanos));
                taken += 1;
            }
            Round::Strike(index) => {
                series[index].strikes += 1;
                series[index].holes += usize::from(taken > 0);
                let strikes: usize = series.iter().map(|series| series.strikes).sum();
                if (strikes >= STRIKES && strikes * 100 > taken) || (spent && taken == 0) {
                    return Ok(None);
                }
            }
        }
        turn += 1;

        if bench.samples.is_none() && taken >= next_check && elapsed >= 2 * warm_up {
            if is_precise(series) {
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

fn check(bench: &Bench) -> Result<(), Error> {
    require(!bench.budget.is_zero(), "a benchmark's `budget` must be more than zero")?;
    require(
        bench.samples.is_none_or(|samples| (1..=MOST_SAMPLES).contains(&samples)),
        "a benchmark's `samples` must be from 1 to 1,000,000",
    )
}

enum Round {
    /// A reading for each series.
    Whole(Vec<f64>),
    /// The gate opened by itself, in the series at this index.
    Strike(usize),
}

fn round<E>(
    bench: &Bench,
    sampler: &mut Sampler<'_>,
    cases: &mut [Case<'_, E>],
    turn: usize,
) -> Result<Round, RunError<E>> {
    let Some(floor) = sampler.floor()? else { return Ok(Round::Strike(0)) };
    let count = cases.len();
    let mut readings = vec![floor; 1 + count];
    // Each case takes its turn at going first, so that the order favours none.
    for index in (0..count).map(|offset| (turn + offset) % count) {
        let case = &mut cases[index];
        if !bench.cold && count > 1 {
            // The cache holds another case's data.
            sampler.rehearse(case)?;
        }
        match sampler.sample(case)? {
            Some(reading) => readings[1 + index] = reading,
            None => return sampler.allow_for(case).map(|()| Round::Strike(1 + index)),
        }
    }
    Ok(Round::Whole(readings))
}

fn is_precise(series: &[Series]) -> bool {
    let floor = Median::of(&series[0].nanos, Median::Z_95);
    series[1..].iter().all(|case| {
        let corrected = Median::of(&case.nanos, Median::Z_95).less(floor);
        let tolerance = (corrected.value * 0.0025).max(floor.value / 50.0);
        corrected.interval.is_some_and(|[low, high]| (high - low) / 2.0 <= tolerance)
    })
}
