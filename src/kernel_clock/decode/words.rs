//! The buffer's words under their names. `header/buffer.cuh` describes each.

use std::array::from_fn;

use crate::error::Result;
use crate::kernel_clock::layout::{
    COUNTERS, FIRST_SHARED_SLOT, LOSS_KINDS, MAX_REGIONS, Read, TOTALS, WARP_WORDS,
};

/// A warp's totals use its own rate once that rests on this many ticks, which puts it within 1%.
const ENOUGH_TICKS: u64 = 100;

/// The header's `enum Counter`, and its table of losses.
pub(super) struct Counters {
    pub empty_cycles: u64,
    pub tick: u64,
    pub other_release: u64,
    pub outside: u64,
    pub unknown_calls: u64,
    pub highest_unknown: u32,
    pub losses: [[u64; MAX_REGIONS]; LOSS_KINDS],
}

/// The header's `enum Warp`, for one slot or summed over many.
#[derive(Clone, Copy, Default)]
pub(super) struct Lives {
    pub running: u64,
    pub exits: u64,
    pub cycles: u64,
    pub nanos: u64,
    /// In cycles. A new warp can wait long for its first turns, which is no cost of the timer's.
    least_set_up: Option<u64>,
    hand_overs: u64,
}

impl Counters {
    pub fn read(read: Read<'_>) -> Result<Self> {
        let mut words = [0; FIRST_SHARED_SLOT];
        read(0, &mut words)?;
        Ok(Self {
            empty_cycles: words[1],
            tick: words[2],
            other_release: words[3],
            outside: words[4],
            unknown_calls: words[5],
            highest_unknown: words[6] as u32,
            losses: from_fn(|loss| from_fn(|region| words[COUNTERS + loss * MAX_REGIONS + region])),
        })
    }
}

impl Lives {
    pub fn of(slot: &[u64]) -> Self {
        let [running, exits, cycles, nanos, set_ups, hand_overs] = from_fn(|i| slot[i]);
        Self { running, exits, cycles, nanos, least_set_up: set_ups.checked_div(exits), hand_overs }
    }

    pub fn add(&mut self, other: Self) {
        add(&mut self.running, other.running);
        add(&mut self.exits, other.exits);
        add(&mut self.cycles, other.cycles);
        add(&mut self.nanos, other.nanos);
        add(&mut self.hand_overs, other.hand_overs);
        self.least_set_up = self.least_set_up.into_iter().chain(other.least_set_up).min();
    }

    pub fn has_rate(&self, tick: u64) -> bool {
        self.nanos / ENOUGH_TICKS >= self.exits.saturating_mul(tick)
    }

    /// The timer's part of these lives, which leave out its set-up and hand-over.
    ///
    /// All but `own_part` of the warps have a shared slot and measure nothing. Their set-up and
    /// hand-over together are about as many instructions as the set-up that the others measure.
    pub fn overhead(&self, in_regions: f64, own_part: f64) -> Option<f64> {
        let set_ups = self.least_set_up? as f64 * self.exits as f64;
        let around = set_ups + self.hand_overs as f64 * own_part;
        let life = self.cycles as f64;
        (life > 0.0).then(|| (around + in_regions.min(life)) / (around + life))
    }
}

/// One region's words, in a slot that has room for `regions`.
pub(super) fn totals(slot: &[u64], regions: usize, region: usize) -> [u64; TOTALS] {
    from_fn(|total| slot[WARP_WORDS + total * regions + region])
}

pub(super) fn add(sum: &mut u64, word: u64) {
    *sum = sum.saturating_add(word);
}
