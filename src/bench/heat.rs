//! Bringing the card to the state that sustained work leaves it in.

use std::time::{Duration, Instant};

use super::case::{Case, RunError};
use super::sampler::Sampler;

/// Long enough that the pauses between bursts hardly cool the card.
const SHORTEST_BURST: Duration = Duration::from_millis(5);
const MOST_CALLS: u32 = 1 << 20;

/// The default one does nothing.
#[derive(Default)]
pub(super) struct Heater {
    /// How many calls of each case make a burst.
    calls: Vec<u32>,
}

impl Heater {
    /// Runs bursts of the cases in turn until `time` has passed.
    pub(super) fn heat<E>(
        sampler: &Sampler<'_>,
        cases: &mut [Case<'_, E>],
        time: Duration,
    ) -> Result<Self, RunError<E>> {
        let began = Instant::now();
        let mut calls = vec![1; cases.len()];
        while began.elapsed() < time {
            for (case, calls) in cases.iter_mut().zip(&mut calls) {
                let burst_began = Instant::now();
                sampler.burst(case, *calls)?;
                if burst_began.elapsed() < SHORTEST_BURST {
                    *calls = (*calls * 2).min(MOST_CALLS);
                }
            }
        }
        Ok(Self { calls })
    }

    /// Runs one burst of the case at this index. Samples alone would let the card recover.
    pub(super) fn keep_hot<E>(
        &self,
        sampler: &Sampler<'_>,
        index: usize,
        case: &mut Case<'_, E>,
    ) -> Result<(), RunError<E>> {
        self.calls.get(index).map_or(Ok(()), |calls| sampler.burst(case, *calls))
    }
}
