//! From the buffer's words to a report. A kernel may have scribbled on them, so none is trusted.

mod intervals;

use std::array::from_fn;
use std::sync::Arc;

use super::layout::{
    COUNTERS, EXTRA_COUNTERS, LOSS_KINDS, Layout, MAX_REGIONS, Read, SCRATCH_SLOT, TOTALS,
    WARP_WORDS,
};
use super::{LeftOut, Reason, Report, Row, Spread};
use crate::error::Result;
use crate::output::summary::Summary;
use intervals::Records;

/// In the order of the header's `enum Loss`.
const LOSSES: [Reason; LOSS_KINDS] =
    [Reason::LeftOpen, Reason::NotBegun, Reason::Reentered, Reason::Diverged, Reason::Moved];
/// A warp's totals use its own rate once that rests on this many ticks, which puts it within 1%.
const ENOUGH_TICKS: u64 = 100;
/// Nanoseconds, assumed where no warp measured the tick.
const COARSE_TICK: u64 = 1024;
/// What the header gives for the tick of a `%globaltimer` that stood still.
const NO_TICK: u64 = u64::MAX;

/// One region's sums over all warps.
#[derive(Clone, Default)]
struct Sums {
    cycles: u64,
    calls: u64,
    picos: f64,
    nested: u64,
    inside: u64,
    unconverted: u64,
    partial: u64,
    /// Each warp's and each block's cycles.
    warps: Vec<f64>,
    blocks: Vec<f64>,
}

/// There is a name for each region.
pub(super) fn decode(layout: &Layout, names: &[Arc<str>], read: Read<'_>) -> Result<Report> {
    let mut counters = [0; SCRATCH_SLOT + EXTRA_COUNTERS];
    read(0, &mut counters)?;
    let [_, empty_cycles, tick, ..]: [u64; COUNTERS] = from_fn(|i| counters[i]);
    let [_, set_up, hand_over_cycles, hand_overs] = from_fn(|i| counters[SCRATCH_SLOT + i]);
    let empty_cycles = (tick > 0).then_some(empty_cycles);
    let tick = if tick > 0 { tick } else { COARSE_TICK };

    let mut regions = vec![Sums::default(); names.len()];
    let mut all_warps = [0; WARP_WORDS];
    let mut blocks = 0;
    let mut first_block_cycles = 0.0;
    layout.each_block(read, |number, block| {
        let warps = block.chunks(layout.slot_words());
        blocks += u64::from(warps.clone().any(|warp| warp[..WARP_WORDS] != [0; WARP_WORDS]));
        for warp in warps.clone() {
            all_warps.iter_mut().zip(warp).for_each(|(sum, word)| add(sum, *word));
        }
        for (region, sums) in regions.iter_mut().enumerate() {
            let totals = |warp: &[u64]| from_fn(|i| warp[WARP_WORDS + i * names.len() + region]);
            sums.add_block(warps.clone().map(|warp| (totals(warp), has_own_rate(warp, tick))));
        }
        if number == 0 {
            first_block_cycles = outermost_cycles(&regions);
        }
    })?;
    let [running, exits, life_cycles, life_nanos, _] = all_warps;
    // A clock that stood still for the calibration may have moved in jumps, which give no rate.
    let rate = nanos_per_cycle(life_nanos, life_cycles).filter(|_| tick != NO_TICK);
    let all_calls = regions.iter().map(|sums| sums.calls).fold(0, u64::saturating_add);
    let mut records = vec![Records::default(); names.len()];
    let intervals = match layout.intervals {
        0 => Vec::new(),
        _ => intervals::decode(layout, read, tick, rate, all_calls, &mut records)?,
    };

    let overhead =
        empty_cycles.filter(|_| set_up > 0 && hand_overs > 0 && life_cycles > 0).map(|empty| {
            // A warp's recorded life runs from the end of its set-up to the start of its hand-over.
            let hand_over = hand_over_cycles as f64 / hand_overs as f64;
            let around_life = (f64::from(!(set_up as u32)) + hand_over) * exits as f64;
            let within_life = (all_calls as f64 * empty as f64).min(life_cycles as f64);
            (around_life + within_life) / (around_life + life_cycles as f64)
        });
    let left_out = left_out(layout, names, &counters, running, &regions, &records);
    let whole = outermost_cycles(&regions).max(1.0);
    let rows = names.iter().zip(regions).map(|(name, sums)| {
        let inside = sums.inside & ((1 << names.len()) - 1);
        Sums { inside, ..sums }.into_row(name, rate, whole)
    });
    Ok(Report {
        rows: rows.collect(),
        intervals,
        left_out,
        one_in: layout.sample.one_in,
        blocks,
        first_block_share: first_block_cycles / whole,
        nanos_per_cycle: rate,
        rate_error: rate.map_or(0.0, |_| tick as f64 * exits as f64 / life_nanos as f64),
        clock_stood_still: tick == NO_TICK,
        empty_cycles,
        overhead,
    })
}

fn left_out(
    layout: &Layout,
    names: &[Arc<str>],
    counters: &[u64],
    running: u64,
    regions: &[Sums],
    records: &[Records],
) -> Vec<LeftOut> {
    let [.., outside, unknown, highest]: [u64; COUNTERS] = from_fn(|i| counters[i]);
    let [sample_outside, ..]: [u64; EXTRA_COUNTERS] = from_fn(|i| counters[SCRATCH_SLOT + i]);
    let mut left_out = Vec::new();
    let mut lose = |reason, label: Option<&Arc<str>>, count| {
        left_out.extend((count > 0).then(|| LeftOut { reason, label: label.cloned(), count }));
    };
    if layout.sample.one_in > 1 {
        lose(Reason::OldHeader, None, outside);
        lose(Reason::OutsideGrid, None, sample_outside);
    } else {
        lose(Reason::OutsideGrid, None, outside);
    }
    lose(Reason::UnknownRegion { highest: highest as u32 }, None, unknown);
    lose(Reason::Unfinished, None, running);
    for (region, (name, sums)) in names.iter().zip(regions).enumerate() {
        for (kind, reason) in LOSSES.into_iter().enumerate() {
            lose(reason, Some(name), counters[COUNTERS + kind * MAX_REGIONS + region]);
        }
        if layout.intervals > 0 {
            let Records { found, unplaced } = records[region];
            lose(Reason::IntervalsFull, Some(name), sums.calls.saturating_sub(found));
            lose(Reason::Unplaced, Some(name), unplaced);
        }
    }
    left_out
}

impl Sums {
    fn add_block(&mut self, warps: impl Iterator<Item = ([u64; TOTALS], bool)>) {
        let mut slowest = None;
        for ([cycles, calls, picos, nested, inside, unconverted, partial], own_rate) in warps {
            if calls > 0 {
                let (picos, unconverted) =
                    if own_rate { (picos, unconverted) } else { (0, cycles) };
                add(&mut self.cycles, cycles);
                add(&mut self.calls, calls);
                add(&mut self.nested, nested);
                add(&mut self.unconverted, unconverted);
                add(&mut self.partial, partial);
                self.picos += picos as f64;
                self.inside |= inside;
                self.warps.push(cycles as f64);
                slowest = slowest.max(Some(cycles));
            }
        }
        self.blocks.extend(slowest.map(|cycles| cycles as f64));
    }

    fn into_row(self, name: &Arc<str>, rate: Option<f64>, whole: f64) -> Row {
        // Warps turn their own cycles into time. The mean rate serves those that never got to, and
        // those that lived for too few ticks.
        let nanos = rate.filter(|_| self.calls > 0).map(|rate| match self.picos {
            0.0 => self.cycles as f64 * rate,
            picos => picos / 1e3 + self.unconverted as f64 * rate,
        });
        // One rate for the whole spread, or the coarse ticks would show as imbalance.
        let spread = |mut totals: Vec<f64>| {
            let rate = nanos? / self.cycles.max(1) as f64;
            totals.iter_mut().for_each(|total| *total *= rate);
            Some(Spread { count: totals.len(), summary: Summary::of(&mut totals)? })
        };
        Row {
            label: name.clone(),
            calls: self.calls,
            partial_calls: self.partial,
            cycles: self.cycles,
            nanos,
            share: self.cycles as f64 / whole,
            inside: self.inside as u32,
            warps: spread(self.warps),
            blocks: spread(self.blocks),
        }
    }
}

fn has_own_rate(warp: &[u64], tick: u64) -> bool {
    let [_, exits, _, life_nanos, _]: [u64; WARP_WORDS] = from_fn(|i| warp[i]);
    life_nanos / ENOUGH_TICKS >= exits.saturating_mul(tick)
}

/// Calls inside regions that were all left out count as outermost.
fn outermost_cycles(regions: &[Sums]) -> f64 {
    let timed: u64 =
        regions.iter().enumerate().map(|(n, sums)| u64::from(sums.calls > 0) << n).sum();
    let nested = |sums: &Sums| if sums.inside & timed == 0 { 0 } else { sums.nested };
    regions.iter().map(|sums| sums.cycles.saturating_sub(nested(sums)) as f64).sum()
}

fn nanos_per_cycle(nanos: u64, cycles: u64) -> Option<f64> {
    (nanos > 0 && cycles > 0).then(|| nanos as f64 / cycles as f64)
}

fn add(sum: &mut u64, word: u64) {
    *sum = sum.saturating_add(word);
}

#[cfg(test)]
mod tests;
