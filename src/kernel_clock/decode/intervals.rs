//! From the slots' records to intervals on one clock. `header/intervals.cuh` writes the records.

use std::array::from_fn;

use crate::error::Result;
use crate::kernel_clock::Interval;
use crate::kernel_clock::layout::{Layout, RECORD_WORDS, Read, WARP_WORDS};

/// A warp's intervals use its own rate once that rests on this many ticks, and else the mean rate.
const ENOUGH_TICKS: u64 = 1000;
/// Beyond any real clock, and low enough for a trace's signed nanoseconds.
const LATEST: u64 = i64::MAX as u64;

/// What a record says. The origin is when the warp made its `Timer`.
#[derive(Clone, Copy)]
struct Call {
    /// On `%globaltimer`.
    origin: u64,
    /// Since the origin, as measured at the call's end or later.
    nanos_per_cycle: f64,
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
    let room = layout.words() / (2 * RECORD_WORDS);
    let mut intervals = Vec::with_capacity(room.min(all_calls as usize));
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

/// Replaces `calls` with the earliest of one slot, by launch and end.
fn read_calls(layout: &Layout, slot: &[u64], calls: &mut Vec<Call>) {
    let [.., tickets, cursor]: [u64; WARP_WORDS] = from_fn(|i| slot[i]);
    let room = layout.intervals as usize;
    let (records, _) = slot[layout.first_record()..].as_chunks::<RECORD_WORDS>();
    calls.clear();
    // Bit 31 says that a launch has the cursor.
    for (list, used) in records.chunks(room).zip([tickets, cursor % (1 << 31)]) {
        let mut with_origin = None;
        for record @ [.., rate_and_place] in list.iter().take(used as usize) {
            with_origin = if *rate_and_place == 0 { with_origin } else { Some(record) };
            calls.extend(with_origin.map(|with_origin| Call::of(record, with_origin)));
        }
    }
    if tickets > 0 {
        calls.sort_by_key(|call| (call.origin, call.end));
        calls.truncate(room);
    }
}

/// Nanoseconds per cycle. All calls of a launch take the same, so that nested ones stay nested.
fn own_rate(launch: &[Call], tick: u64) -> Option<f64> {
    let last = launch.iter().max_by_key(|call| call.end)?;
    let age = (last.end as f64 * last.nanos_per_cycle) as u64;
    (age / tick >= ENOUGH_TICKS).then_some(last.nanos_per_cycle)
}

impl Call {
    fn of(
        &[start, region_and_length, ..]: &[u64; RECORD_WORDS],
        &[.., origin, rate_and_place]: &[u64; RECORD_WORDS],
    ) -> Self {
        Self {
            origin,
            nanos_per_cycle: f64::from(f32::from_bits((rate_and_place >> 32) as u32)) / 1e3,
            start,
            end: start.saturating_add(region_and_length << 8 >> 8),
            sm: u32::from((rate_and_place >> 16) as u16),
            hardware_warp: u16::from((rate_and_place >> 8) as u8),
            region: (region_and_length >> 56) as u8,
        }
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
