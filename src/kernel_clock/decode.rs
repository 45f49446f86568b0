//! From the buffer's words to a report. A kernel may have scribbled on them, so none is trusted.

use std::array::from_fn;
use std::sync::Arc;

use super::layout::{
    self, COUNTERS, FIELDS, HEADER_WORDS, MAX_REGIONS, RECORD_WORDS, Read, WARP_WORDS, each_block,
};
use super::{Interval, LeftOut, Reason, Report, Row, Spread};
use crate::backend::cuda::buffer::Argument;
use crate::error::Result;
use crate::output::summary::Summary;

/// In the order of the header's `enum Loss`.
const LOSSES: [Reason; layout::LOSS_KINDS] =
    [Reason::LeftOpen, Reason::NotBegun, Reason::Reentered, Reason::Diverged, Reason::Moved];
/// A warp's intervals use its own rate once that rests on this many ticks, and else the mean rate.
const ENOUGH_TICKS: u64 = 1000;
/// The same for its totals, which are then within 1%.
const ENOUGH_TICKS_FOR_TOTALS: u64 = 100;
/// Nanoseconds, assumed where no warp measured the tick.
const COARSE_TICK: u64 = 1024;
/// Beyond any real clock, and low enough for a trace's signed nanoseconds.
const LATEST: u64 = i64::MAX as u64;

/// One region's sums over all warps.
#[derive(Clone, Default)]
struct Tally {
    cycles: u64,
    calls: u64,
    picos: f64,
    nested: u64,
    inside: u64,
    unrated: u64,
    partial: u64,
    /// Each warp's and each block's cycles.
    warps: Vec<f64>,
    blocks: Vec<f64>,
    records: u64,
    unplaced: u64,
}

/// There is a name for each region.
pub(super) fn decode(sizes: &Argument, names: &[Arc<str>], read: Read<'_>) -> Result<Report> {
    let mut header = [0; HEADER_WORDS];
    read(0, &mut header)?;
    let [_, empty_cycles, tick, outside, unknown, highest]: [u64; COUNTERS] =
        from_fn(|i| header[i]);
    let empty_cycles = (tick > 0).then_some(empty_cycles);
    let tick = if tick > 0 { tick } else { COARSE_TICK };
    let slot_words = layout::slot_words(sizes);

    let mut tallies = vec![Tally::default(); names.len()];
    let mut all_warps = [0; WARP_WORDS];
    each_block(sizes, read, |_, block| {
        let warps = block.chunks(slot_words);
        for warp in warps.clone() {
            all_warps.iter_mut().zip(warp).for_each(|(sum, word)| add(sum, *word));
        }
        for (region, tally) in tallies.iter_mut().enumerate() {
            let cell = |warp: &[u64]| from_fn(|i| warp[WARP_WORDS + i * names.len() + region]);
            tally.add_block(warps.clone().map(|warp| (cell(warp), has_own_rate(warp, tick))));
        }
    })?;
    let [running, passes, life_cycles, life_nanos, _] = all_warps;
    let rate = nanos_per_cycle(life_nanos, life_cycles);
    let intervals = match sizes.intervals {
        0 => Vec::new(),
        _ => intervals(sizes, read, tick, rate, &mut tallies)?,
    };

    let mut left_out = Vec::new();
    let mut lose = |reason, label: Option<&Arc<str>>, count| {
        left_out.extend((count > 0).then(|| LeftOut { reason, label: label.cloned(), count }));
    };
    lose(Reason::OutsideGrid, None, outside);
    lose(Reason::UnknownRegion { highest: highest as u32 }, None, unknown);
    lose(Reason::Unfinished, None, running);
    for (region, (name, tally)) in names.iter().zip(&tallies).enumerate() {
        for (kind, reason) in LOSSES.into_iter().enumerate() {
            lose(reason, Some(name), header[COUNTERS + kind * MAX_REGIONS + region]);
        }
        if sizes.intervals > 0 {
            lose(Reason::IntervalsFull, Some(name), tally.calls.saturating_sub(tally.records));
            lose(Reason::Unplaced, Some(name), tally.unplaced);
        }
    }

    let whole = outermost_cycles(&tallies).max(1.0);
    let rows = names.iter().zip(tallies).map(|(name, tally)| {
        let inside = tally.inside & ((1 << names.len()) - 1);
        Tally { inside, ..tally }.into_row(name, rate, whole)
    });
    Ok(Report {
        rows: rows.collect(),
        intervals,
        left_out,
        nanos_per_cycle: rate,
        rate_error: rate.map_or(0.0, |_| tick as f64 * passes as f64 / life_nanos as f64),
        empty_cycles,
    })
}

impl Tally {
    fn add_block(&mut self, cells: impl Iterator<Item = ([u64; FIELDS], bool)>) {
        let mut slowest = None;
        for ([cycles, calls, picos, nested, inside, unrated, partial], own_rate) in cells {
            if calls > 0 {
                let (picos, unrated) = if own_rate { (picos, unrated) } else { (0, cycles) };
                add(&mut self.cycles, cycles);
                add(&mut self.calls, calls);
                add(&mut self.nested, nested);
                add(&mut self.unrated, unrated);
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
            picos => picos / 1e3 + self.unrated as f64 * rate,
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
    let [_, passes, _, life_nanos, _]: [u64; WARP_WORDS] = from_fn(|i| warp[i]);
    life_nanos / ENOUGH_TICKS_FOR_TOTALS >= passes.saturating_mul(tick)
}

/// Calls inside regions that were all left out count as outermost.
fn outermost_cycles(tallies: &[Tally]) -> f64 {
    let timed: u64 = tallies.iter().enumerate().map(|(n, t)| u64::from(t.calls > 0) << n).sum();
    let nested = |tally: &Tally| if tally.inside & timed == 0 { 0 } else { tally.nested };
    tallies.iter().map(|tally| tally.cycles.saturating_sub(nested(tally)) as f64).sum()
}

/// A record counts cycles from its own warp's start, which `%globaltimer` dates. So no two SMs'
/// counters ever meet.
fn intervals(
    sizes: &Argument,
    read: Read<'_>,
    tick: u64,
    mean_rate: Option<f64>,
    tallies: &mut [Tally],
) -> Result<Vec<Interval>> {
    let calls = tallies.iter().map(|tally| tally.calls).fold(0, u64::saturating_add);
    let room = sizes.blocks * sizes.warps * sizes.intervals;
    let mut intervals = Vec::with_capacity(calls.min(room.into()) as usize);
    let mut add_warp = |block, warp, slot: &[u64]| {
        let (records, _) = slot[WARP_WORDS + FIELDS * tallies.len()..].as_chunks::<RECORD_WORDS>();
        // The records of one launch share their origin.
        for launch in records.chunk_by(|a, b| a[0] == b[0]) {
            let own_rate = (launch.iter().max_by_key(|[_, age, ..]| age))
                .filter(|[_, age, ..]| age / tick >= ENOUGH_TICKS)
                .and_then(|&[_, age, from, length, _]| {
                    nanos_per_cycle(age, from.wrapping_add(length))
                });
            for &[origin, _, from, cycles, tag] in launch {
                let region = (tag as u8).wrapping_sub(1);
                let Some(tally) = tallies.get_mut(usize::from(region)) else { continue };
                tally.records += 1;
                let at = |cycles: u64| {
                    let since = (cycles as f64 * own_rate.or(mean_rate)?) as u64;
                    origin.checked_add(since).filter(|nanos| *nanos <= LATEST)
                };
                let Some((start_nanos, end)) = at(from).zip(at(from.saturating_add(cycles))) else {
                    tally.unplaced += 1;
                    continue;
                };
                let (nanos, sm, seat) = (end - start_nanos, (tag >> 32) as u32, (tag >> 16) as u16);
                intervals.push(Interval {
                    start_nanos,
                    nanos,
                    cycles,
                    block,
                    sm,
                    seat,
                    warp,
                    region,
                });
            }
        }
    };
    each_block(sizes, read, |block, slots| {
        let slots = slots.chunks(layout::slot_words(sizes));
        (0..).zip(slots).for_each(|(warp, slot)| add_warp(block, warp, slot));
    })?;
    let earliest = intervals.iter().map(|interval| interval.start_nanos).min().unwrap_or(0);
    intervals.iter_mut().for_each(|interval| interval.start_nanos -= earliest);
    Ok(intervals)
}

fn nanos_per_cycle(nanos: u64, cycles: u64) -> Option<f64> {
    (nanos > 0 && cycles > 0).then(|| nanos as f64 / cycles as f64)
}

fn add(sum: &mut u64, word: u64) {
    *sum = sum.saturating_add(word);
}

#[cfg(test)]
mod tests;
