//! From the slots' records to intervals on one clock. `header/intervals.cuh` writes the records.

use std::array::from_fn;

use crate::error::Result;
use crate::kernel_clock::Interval;
use crate::kernel_clock::layout::{Layout, RECORD_WORDS, Read, WARP_WORDS};

/// A warp's intervals use its own rate once that rests on this many ticks, and else the mean rate.
const ENOUGH_TICKS: u64 = 1000;
/// Beyond any real clock, and low enough for a trace's signed nanoseconds.
const LATEST: u64 = i64::MAX as u64;

/// What a record says, in either of its forms. The origin is when the warp made its `Timer`.
#[derive(Clone, Copy)]
struct Call {
    /// On `%globaltimer`.
    origin: u64,
    /// Nanoseconds from the origin to the call's end.
    age: u64,
    /// Cycles from the origin to the call's start, and to its end.
    start: u64,
    end: u64,
    sm: u32,
    hardware_warp: u16,
    region: u8,
}

/// How many records a region has, and how many of them could not be put on the clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Records {
    pub found: u64,
    pub unplaced: u64,
}

/// Each call counts cycles from its own warp's origin, so no two SMs' counters ever meet.
pub(super) fn decode(
    layout: &Layout,
    read: Read<'_>,
    tick: u64,
    mean_rate: Option<f64>,
    all_calls: u64,
    regions: &mut [Records],
) -> Result<Vec<Interval>> {
    let room = layout.blocks * layout.warps * layout.intervals;
    let mut intervals = Vec::with_capacity(all_calls.min(room.into()) as usize);
    let mut calls = Vec::new();
    layout.each_block(read, |block, slots| {
        for (warp, slot) in (0..).zip(slots.chunks(layout.slot_words())) {
            read_calls(layout, slot, &mut calls);
            for launch in calls.chunk_by(|a, b| a.origin == b.origin) {
                let rate = own_rate(launch, tick).or(mean_rate);
                for call in launch {
                    let Some(records) = regions.get_mut(usize::from(call.region)) else { continue };
                    records.found += 1;
                    match rate.and_then(|rate| call.place(rate, block, warp)) {
                        Some(interval) => intervals.push(interval),
                        None => records.unplaced += 1,
                    }
                }
            }
        }
    })?;
    let earliest = intervals.iter().map(|interval| interval.start_nanos).min().unwrap_or(0);
    intervals.iter_mut().for_each(|interval| interval.start_nanos -= earliest);
    Ok(intervals)
}

/// Replaces `calls` with those of one slot, by launch and end.
fn read_calls(layout: &Layout, slot: &[u64], calls: &mut Vec<Call>) {
    let [_, _, life_cycles, _, used]: [u64; WARP_WORDS] = from_fn(|i| slot[i]);
    let front = used as u32 as usize;
    let back = (used << 1 >> 33) as usize;
    let (records, _) = slot[layout.first_record()..].as_chunks::<RECORD_WORDS>();
    // Two launches that run at once can fill a slot from both ends, and write over each other.
    let shared = records.len().saturating_sub(back)..front;
    let mut first_of_launch = None;
    calls.clear();
    for (index, record) in records.iter().enumerate() {
        let [_, origin_cycles, _, region_and_length, rate_and_place] = *record;
        let is_short = region_and_length >> 56 > 0;
        if origin_cycles > 0 && rate_and_place as u8 == 0 {
            first_of_launch = Some(record);
        } else if index == shared.start || !(is_short || shared.contains(&index)) {
            // A launch's first record may have been here before it was overwritten.
            first_of_launch = None;
        }
        let call = match is_short {
            true if index < front => {
                first_of_launch.and_then(|first| Call::from_short(record, first))
            }
            true => None,
            false => Call::from_full(record),
        };
        // A start from one writer and a length from the other end far outside the warp's life.
        calls.extend(call.filter(|call| !shared.contains(&index) || call.end <= life_cycles));
    }
    if back > 0 {
        calls.sort_by_key(|call| (call.origin, call.end));
    }
}

/// Nanoseconds per cycle. All calls of a launch take the same, so that nested ones stay nested.
fn own_rate(launch: &[Call], tick: u64) -> Option<f64> {
    let last = launch.iter().max_by_key(|call| call.age)?;
    (last.end > 0 && last.age / tick >= ENOUGH_TICKS).then(|| last.age as f64 / last.end as f64)
}

impl Call {
    /// `None` for an empty record.
    fn from_full(&[origin, age, start, length, tag]: &[u64; RECORD_WORDS]) -> Option<Self> {
        Some(Self {
            origin,
            age,
            start,
            end: start.saturating_add(length),
            sm: (tag >> 32) as u32,
            hardware_warp: (tag >> 16) as u16,
            region: (tag as u8).checked_sub(1)?,
        })
    }

    fn from_short(
        &[_, _, start_cycles, region_and_length, _]: &[u64; RECORD_WORDS],
        &[origin, origin_cycles, _, _, rate_and_place]: &[u64; RECORD_WORDS],
    ) -> Option<Self> {
        let picos_per_cycle = f64::from(f32::from_bits((rate_and_place >> 32) as u32));
        let start = start_cycles.checked_sub(origin_cycles)?;
        let end = start.saturating_add(region_and_length << 8 >> 8);
        Some(Self {
            origin,
            age: (end as f64 * picos_per_cycle / 1e3) as u64,
            start,
            end,
            sm: u32::from((rate_and_place >> 16) as u16),
            hardware_warp: u16::from((rate_and_place >> 8) as u8),
            region: (region_and_length >> 56) as u8 - 1,
        })
    }

    fn place(&self, nanos_per_cycle: f64, block: u32, warp: u8) -> Option<Interval> {
        let at = |cycles: u64| {
            let since = (cycles as f64 * nanos_per_cycle) as u64;
            self.origin.checked_add(since).filter(|nanos| *nanos <= LATEST)
        };
        let Self { start, end, sm, hardware_warp, region, .. } = *self;
        let start_nanos = at(start)?;
        let cycles = end - start;
        let nanos = at(end)? - start_nanos;
        Some(Interval { start_nanos, nanos, cycles, block, sm, hardware_warp, warp, region })
    }
}
