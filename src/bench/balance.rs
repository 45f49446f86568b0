//! Finding the flush that leaves L2 as dirty as the work itself would.
//!
//! In a program, a kernel pays to write back the lines that the calls before it left dirty, and
//! leaves as many for the next. So the right share of a flush to write is the one at which the work
//! leaves L2 as dirty as it found it. A *probe* tells how dirty that is: it is a timed flush by
//! reading, which takes longer the more it has to write back. The *excess* of a probe after the work
//! over one after the flush alone is about what the work's reading would fall short by.

use std::time::{Duration, Instant};

use super::case::{Case, RunError};
use super::estimate::mean_of_quickest;
use super::pause;
use super::sampler::Sampler;
use crate::backend::bench::FlushBy;

/// Work with no more excess than this many nanoseconds, or this share of its length, only reads.
const NEGLIGIBLE: f64 = 250.0;
const NEGLIGIBLE_SHARE: f64 = 0.0025;
/// Small work has an excess near zero over a wide range of shares, so a search for zero would wander.
const AIM: f64 = 100.0;
const BISECTIONS: usize = 4;

const PROBES: usize = 32;
/// A trial calls the work for every probe, but only a few times if it is long or slow to call.
const FEW_CALLS: usize = 4;
const LONG_NANOS: f64 = 8e6;
const SLOW: Duration = Duration::from_millis(200);

/// The share of the flush to write. After `patience`, a trial does not make even its few calls.
pub(super) fn find<E>(
    sampler: &Sampler<'_>,
    case: &mut Case<'_, E>,
    patience: Duration,
) -> Result<f64, RunError<E>> {
    search(|written| {
        let flush = Some(FlushBy::Mixing { written });
        let began = Instant::now();
        let mut after_work = Vec::new();
        let mut after_flush = Vec::new();
        let mut length = f64::MAX;
        for turn in 0..PROBES {
            pause::before(turn);
            let calls = after_work.len();
            let is_due = match calls < FEW_CALLS {
                true => began.elapsed() < patience.max(SLOW),
                false => began.elapsed() < SLOW && calls as f64 * length < LONG_NANOS,
            };
            if calls == 0 || is_due {
                // With no gate the work is free to wait, and the host's time is in its reading.
                let call = sampler.ungated(case, flush)?;
                length = length.min(call.nanos - call.host.as_nanos() as f64);
                let probe = sampler.probe(None)?;
                if probe <= NEGLIGIBLE_SHARE * length {
                    // A whole flush would be lost in such long work.
                    return Ok(0.0);
                }
                after_work.push(probe);
            }
            after_flush.push(sampler.probe(flush)?);
        }
        let excess = undisturbed(&after_work) - undisturbed(&after_flush);
        let only_reads = written == 0.0 && excess <= NEGLIGIBLE.max(NEGLIGIBLE_SHARE * length);
        Ok(if only_reads { 0.0 } else { excess })
    })
}

/// Bisects for the share whose excess is the aim, and interpolates in the last range.
fn search<E>(mut excess_at: impl FnMut(f64) -> Result<f64, E>) -> Result<f64, E> {
    #[derive(Clone, Copy)]
    struct Trial {
        written: f64,
        excess: f64,
    }
    let mut low = Trial { written: 0.0, excess: excess_at(0.0)? };
    if low.excess <= AIM {
        return Ok(0.0);
    }
    // No work leaves L2 dirtier than a flush that writes everything.
    let mut high = Trial { written: 1.0, excess: 0.0 };
    for _ in 0..BISECTIONS {
        let written = low.written.midpoint(high.written);
        let middle = Trial { written, excess: excess_at(written)? };
        if middle.excess > AIM { low = middle } else { high = middle }
    }
    let along = (low.excess - AIM) / (low.excess - high.excess);
    Ok(low.written + along * (high.written - low.written))
}

/// On an H100 or H200, two probes in five meet a [stall](pause), so a median would jump.
fn undisturbed(probes: &[f64]) -> f64 {
    mean_of_quickest(probes, probes.len() / 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noisy_probes_find_a_share_that_costs_what_the_right_one_does() {
        // As on an H100, the first dirty lines cost the most.
        let write_back = |dirty: f64| 9_500.0 * (1.0 - (1.0 - dirty).powi(3));
        let mut random = fastrand::Rng::with_seed(3);
        let mut probes = |count, dirty| {
            let noise = |_| 400.0 * random.f64() + if random.f64() < 0.35 { 1_200.0 } else { 0.0 };
            write_back(dirty) + undisturbed(&Vec::from_iter((0..count).map(noise)))
        };
        for (calls, most_misses) in [(PROBES, 0), (FEW_CALLS, 25)] {
            let misses = [0.0, 0.03, 0.2, 0.5, 1.0].repeat(100).into_iter().filter(|right| {
                let found = search(|at| Ok::<_, ()>(probes(calls, *right) - probes(PROBES, at)));
                (write_back(found.unwrap()) - write_back(*right)).abs() > 300.0
            });
            assert!(misses.count() <= most_misses, "with {calls} calls");
        }
    }
}
