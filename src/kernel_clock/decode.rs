//! From the buffer's words to a report. A kernel may have scribbled on them, so none is trusted.

mod intervals;
mod words;

use std::sync::Arc;

use super::layout::{
    CALL_BITS, FIRST_SHARED_SLOT, LOSS_KINDS, Layout, MAX_REGIONS, Read, SHARED_SLOT_WORDS,
    SHARED_SLOTS, TOTALS, WARP_WORDS,
};
use super::{LeftOut, Reason, Report, Row, Spread};
use crate::error::Result;
use crate::output::summary::Summary;
use intervals::Records;
use words::{Counters, Lives, add, totals};

/// In the order of the header's `enum Loss`.
const LOSSES: [Reason; LOSS_KINDS] =
    [Reason::LeftOpen, Reason::NotBegun, Reason::Reentered, Reason::Diverged, Reason::Moved];
/// Nanoseconds, assumed where no warp measured the tick.
const COARSE_TICK: u64 = 1024;
/// What the header gives for the tick of a `%globaltimer` that stood still.
const NO_TICK: u64 = u64::MAX;

/// The header's `enum Total`, for one region over all warps.
#[derive(Clone, Default)]
struct Sums {
    cycles: u64,
    calls: u64,
    nested: u64,
    inside: u64,
    partial: u64,
    converted: f64,
    picos: f64,
    /// Each warp's and each block's cycles.
    warps: Vec<f64>,
    blocks: Vec<f64>,
}

/// There is a name for each region.
pub(super) fn decode(layout: &Layout, names: &[Arc<str>], read: Read<'_>) -> Result<Report> {
    let mut counters = Counters::read(read)?;
    let empty_cycles = (counters.tick > 0).then_some(counters.empty_cycles);
    let tick = if counters.tick > 0 { counters.tick } else { COARSE_TICK };

    let mut regions = vec![Sums::default(); names.len()];
    let mut lives = Lives::default();
    let mut blocks = 0;
    let mut first_block_cycles = 0.0;
    layout.each_block(read, |number, block| {
        let slots = block.chunks(layout.slot_words());
        blocks += u64::from(slots.clone().any(|slot| slot[..WARP_WORDS] != [0; WARP_WORDS]));
        slots.clone().for_each(|slot| lives.add(Lives::of(slot)));
        for (region, sums) in regions.iter_mut().enumerate() {
            let warp = |slot| (totals(slot, names.len(), region), Lives::of(slot).has_rate(tick));
            sums.add_block(slots.clone().map(warp));
        }
        if number == 0 {
            first_block_cycles = outermost_cycles(&regions);
        }
    })?;
    let own_calls = calls(&regions);
    if layout.shares {
        add_shared_slots(read, &mut regions, &mut lives, &mut counters)?;
    }

    let own_part = own_calls.max(1) as f64 / calls(&regions).max(1) as f64;
    let is_spread_sampled = own_calls < calls(&regions);

    // A clock that stood still for the calibration may have moved in jumps, which give no rate.
    let has_rate = lives.nanos > 0 && lives.cycles > 0 && tick != NO_TICK;
    let rate = has_rate.then(|| lives.nanos as f64 / lives.cycles as f64);
    let mut records = vec![Records::default(); names.len()];
    let intervals = match layout.intervals {
        0 => Vec::new(),
        _ => intervals::decode(layout, read, tick, rate, own_calls, &mut records)?,
    };

    let left_out = left_out(layout, names, &counters, lives.running, &regions, &records);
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
        is_spread_sampled,
        blocks,
        first_block_share: first_block_cycles / whole,
        nanos_per_cycle: rate,
        rate_error: rate.map_or(0.0, |_| tick as f64 * lives.exits as f64 / lives.nanos as f64),
        clock_stood_still: tick == NO_TICK,
        empty_cycles,
        overhead: empty_cycles
            .and_then(|each| lives.overhead(own_calls as f64 * each as f64, own_part)),
    })
}

/// A shared slot has room for every region, so that its warps need not check which have names.
fn add_shared_slots(
    read: Read<'_>,
    regions: &mut [Sums],
    lives: &mut Lives,
    counters: &mut Counters,
) -> Result<()> {
    let mut words = vec![0; SHARED_SLOTS * SHARED_SLOT_WORDS];
    read(FIRST_SHARED_SLOT, &mut words)?;
    for slot in words.chunks(SHARED_SLOT_WORDS) {
        // The count of exits wraps, so the threads that remain are known only modulo its range.
        let [_, first_calls, ..] = totals(slot, MAX_REGIONS, 0);
        let running = Lives::of(slot).running.wrapping_sub(32 * (first_calls >> CALL_BITS));
        add(&mut lives.running, running % (32 << (u64::BITS - CALL_BITS)));
        for region in 0..MAX_REGIONS {
            let mut totals = totals(slot, MAX_REGIONS, region);
            let calls = totals[1] % (1 << CALL_BITS);
            totals[1] = calls;
            if let Some(sums) = regions.get_mut(region) {
                sums.add(totals, false);
            } else if calls > 0 {
                add(&mut counters.unknown_calls, calls);
                counters.highest_unknown = counters.highest_unknown.max(region as u32);
            }
        }
    }
    Ok(())
}

fn left_out(
    layout: &Layout,
    names: &[Arc<str>],
    counters: &Counters,
    running: u64,
    regions: &[Sums],
    records: &[Records],
) -> Vec<LeftOut> {
    let mut left_out = Vec::new();
    let mut lose = |reason, label: Option<&Arc<str>>, count| {
        left_out.extend((count > 0).then(|| LeftOut { reason, label: label.cloned(), count }));
    };
    lose(Reason::OldHeader, None, counters.other_release);
    lose(Reason::OutsideGrid, None, counters.outside);
    lose(Reason::UnknownRegion { highest: counters.highest_unknown }, None, counters.unknown_calls);
    lose(Reason::Unfinished, None, running);
    for (region, (name, sums)) in names.iter().zip(regions).enumerate() {
        for (reason, losses) in LOSSES.into_iter().zip(&counters.losses) {
            lose(reason, Some(name), losses[region]);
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
    fn add(&mut self, totals: [u64; TOTALS], has_rate: bool) {
        let [cycles, calls, nested, inside, partial, converted, picos] = totals;
        add(&mut self.cycles, cycles);
        add(&mut self.calls, calls);
        add(&mut self.nested, nested);
        add(&mut self.partial, partial);
        self.inside |= inside;
        if has_rate {
            self.converted += converted as f64;
            self.picos += picos as f64;
        }
    }

    fn add_block(&mut self, warps: impl Iterator<Item = ([u64; TOTALS], bool)>) {
        let mut slowest = None;
        for (totals @ [cycles, calls, ..], has_rate) in warps {
            if calls > 0 {
                self.add(totals, has_rate);
                self.warps.push(cycles as f64);
                slowest = slowest.max(Some(cycles));
            }
        }
        self.blocks.extend(slowest.map(|cycles| cycles as f64));
    }

    fn into_row(self, name: &Arc<str>, mean_rate: Option<f64>, whole: f64) -> Row {
        // The warps that turned their own cycles into time give the rate for the region's others.
        let own_rate = (self.converted > 0.0).then(|| self.picos / 1e3 / self.converted);
        let rate = mean_rate.filter(|_| self.calls > 0).map(|mean| own_rate.unwrap_or(mean));
        let nanos = rate.map(|rate| self.cycles as f64 * rate);
        // One rate for the whole spread, or the coarse ticks would show as imbalance.
        let spread = |mut totals: Vec<f64>| {
            let rate = rate?;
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

fn calls(regions: &[Sums]) -> u64 {
    regions.iter().map(|sums| sums.calls).fold(0, u64::saturating_add)
}

/// Calls inside regions that were all left out count as outermost.
fn outermost_cycles(regions: &[Sums]) -> f64 {
    let timed: u64 =
        regions.iter().enumerate().map(|(n, sums)| u64::from(sums.calls > 0) << n).sum();
    let nested = |sums: &Sums| if sums.inside & timed == 0 { 0 } else { sums.nested };
    regions.iter().map(|sums| sums.cycles.saturating_sub(nested(sums)) as f64).sum()
}

#[cfg(test)]
mod tests;
