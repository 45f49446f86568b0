//! The loop: warming up, taking turns, giving up on the gate, and stopping.

use std::time::{Duration, Instant};

use super::estimate::Median;
use super::sampler::Sampler;
use super::{Bench, Case, RunError, Stop};
use crate::error::Error;

/// Rounds that end within this time, or a fifth of the budget, are thrown away.
const WARM_UP: Duration = Duration::from_millis(20);
/// With fewer, a run of equal readings could pass for precision.
const FEWEST_SAMPLES: usize = 20;
const MOST_SAMPLES: usize = 1_000_000;
/// Gating ends once this many gates, and over one in a hundred, have opened by themselves. A busy
/// host can miss a deadline now and then.
const STRIKES: usize = 3;

/// In nanoseconds, and in the order taken.
pub(super) struct Readings {
    pub floor: Vec<f64>,
    pub cases: Vec<Vec<f64>>,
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

    let (began, warm_up) = (Instant::now(), WARM_UP.min(bench.budget / 5));
    // The floor's readings, and then each case's.
    let mut series = vec![Vec::new(); 1 + cases.len()];
    let (mut turn, mut strikes, mut next_check) = (0, 0, FEWEST_SAMPLES);
    let stop = loop {
        let Some(readings) = round(bench, &mut sampler, cases, turn)? else {
            strikes += 1;
            if strikes >= STRIKES && strikes * 100 > series[0].len() {
                sampler.stop_gating();
                series.iter_mut().for_each(Vec::clear);
                next_check = FEWEST_SAMPLES;
            }
            continue;
        };
        turn += 1;
        let elapsed = began.elapsed();
        if elapsed < warm_up {
            continue;
        }
        series.iter_mut().zip(readings).for_each(|(series, reading)| series.push(reading));

        let taken = series[0].len();
        if let Some(wanted) = bench.samples {
            if taken as u64 == wanted {
                break Stop::Samples;
            }
            continue;
        }
        if taken >= next_check && elapsed >= 2 * warm_up {
            if is_precise(&series) {
                break Stop::Precise;
            }
            next_check = taken + taken / 4;
        }
        if elapsed >= bench.budget {
            break Stop::Budget;
        }
        if taken == MOST_SAMPLES {
            break Stop::Samples;
        }
    };
    Ok(Readings { floor: series.remove(0), cases: series, gated: sampler.is_gated(), stop })
}

fn check(bench: &Bench) -> Result<(), Error> {
    let rule = match bench.samples {
        _ if bench.budget.is_zero() => "a benchmark's `budget` must be more than zero",
        Some(samples) if !(1..=MOST_SAMPLES as u64).contains(&samples) => {
            "a benchmark's `samples` must be from 1 to 1,000,000"
        }
        _ => return Ok(()),
    };
    Err(Error::InvalidSetting { rule })
}

/// A reading of the floor and of each case, or `None` if a gate opened by itself.
fn round<E>(
    bench: &Bench,
    sampler: &mut Sampler<'_>,
    cases: &mut [Case<'_, E>],
    turn: usize,
) -> Result<Option<Vec<f64>>, RunError<E>> {
    let Some(floor) = sampler.floor()? else { return Ok(None) };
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
            None => return sampler.allow_for(case).map(|()| None),
        }
    }
    Ok(Some(readings))
}

fn is_precise(series: &[Vec<f64>]) -> bool {
    let floor = Median::of(&series[0], Median::Z_95);
    series[1..].iter().all(|readings| {
        let corrected = Median::of(readings, Median::Z_95).less(floor);
        let tolerance = (corrected.value * 0.0025).max(floor.value / 50.0);
        corrected.interval.is_some_and(|[low, high]| (high - low) / 2.0 <= tolerance)
    })
}
