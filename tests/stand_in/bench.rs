//! What only the benchmark uses: its kernels, and the device's properties.

use std::sync::atomic::Ordering::SeqCst;

use crate::kernels::Launch;
use crate::*;

const UNSUPPORTED_LIMIT: Code = 215;
const RATED_MHZ: u64 = 2_000;
/// How long the gate takes to read the host's word once.
const POLL: u64 = 1_000;
/// A spinning kernel of this length or more draws enough power to throttle the card.
const HEAVY: u64 = 500_000;
/// How long a cache that is all dirty takes to write back.
const WRITE_BACK: f64 = 6_000.0;
const STALL: u64 = 1_300;

#[derive(Default)]
pub struct Card {
    /// How much longer, in nanoseconds per millisecond gone by, a launch takes.
    slowdown: u64,
    slowdown_from: u64,
    /// How far below its rating the clock is, always and under a heavy kernel, in MHz.
    locked_below: u64,
    throttled_below: u64,
    lost_cycles: u64,
    /// How long a grid that needs the whole device waits for other work.
    crowding: u64,
    /// How long another process's turn lasts. The host sees it, and the marks do not.
    other_process: u64,
    timer_stands_still: bool,
    /// Work on memory stalls once in so many nanoseconds.
    stall_period: u64,
    /// Whether a launch returns only once its kernel has run.
    pub launches_block: bool,
    /// The streams' access policy windows, as four words each.
    windows: BTreeMap<Handle, [u64; 4]>,
    /// The room for persisting lines, if the program has set it.
    set_aside: Option<usize>,
    has_no_limit: bool,
    is_integrated: bool,
    flushes_read: i64,
    /// The share of L2 that is dirty. Whatever evicts it pays to write it back.
    dirty: f64,
}

impl Driver {
    /// How much longer than usual a launch at `start` takes.
    pub fn slowdown(&self, start: u64) -> u64 {
        start.saturating_sub(self.card.slowdown_from) * self.card.slowdown / 1_000_000
    }

    /// When work on memory ends that would take `length` in a clean cache.
    pub fn end_on_memory(&self, start: u64, length: u64) -> u64 {
        let end = start + length + (self.card.dirty * WRITE_BACK) as u64;
        let stalls = |time: u64| time.checked_div(self.card.stall_period).unwrap_or(0);
        end + STALL * (stalls(end) - stalls(start))
    }

    fn gate_limit(&self, nanos: u64, polls: u64) -> u64 {
        if self.card.timer_stands_still { polls * POLL } else { nanos.min(polls * POLL) }
    }

    pub fn end_of_bench_kernel(&self, launch: &Launch, start: u64, now: u64) -> u64 {
        match (launch.name.as_str(), &launch.arguments[..]) {
            ("gpu_timer_gate", &[flag, ticket, nanos, polls]) => {
                self.end_of_hold([flag, ticket, self.gate_limit(nanos, polls)], start, now)
            }
            ("gpu_timer_occupy", &[nanos]) => start + nanos + self.card.crowding,
            ("gpu_timer_flush", _) => self.end_on_memory(start, 8_000),
            _ => start,
        }
    }

    pub fn finish_bench_kernel(&mut self, launch: &Launch, start: u64, end: u64) -> Answer {
        match (launch.name.as_str(), &launch.arguments[..]) {
            ("gpu_timer_gate", &[words, ticket, nanos, polls]) => {
                let timed_out = self.word(words + 8)?;
                if end - start >= self.gate_limit(nanos, polls) {
                    timed_out.store(ticket, SeqCst);
                }
            }
            ("gpu_timer_cycles", &[words]) => {
                let cycles = end * (RATED_MHZ - self.card.locked_below) / 1_000;
                let now = if self.card.timer_stands_still { 0 } else { self.clock.device(end) };
                for (index, value) in (0..).zip([0, cycles - self.card.lost_cycles, now]) {
                    self.word(words + 8 * index)?.store(value, SeqCst);
                }
            }
            ("gpu_timer_occupy", _) => self.clock.skip(self.card.other_process),
            ("gpu_timer_flush", &[buffer, written]) => {
                self.word(buffer)?;
                self.card.flushes_read += 1;
                self.card.dirty = written as f64 / 2f64.powi(32);
            }
            // It fills the cache with x and y, and writes y.
            ("saxpy", _) => self.card.dirty = 0.5,
            ("spin", &[nanos @ HEAVY..=u64::MAX]) => {
                self.card.lost_cycles += nanos * self.card.throttled_below / 1_000;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn control_card(&mut self, command: &str, a: i64, _: i64) -> i64 {
        let card = &mut self.card;
        let a = a as u64;
        match command {
            "slow down" => (card.slowdown, card.slowdown_from) = (a, self.clock.host()),
            "lock clock" => card.locked_below = RATED_MHZ - a,
            "throttle" => card.throttled_below = RATED_MHZ - a,
            "stall every" => card.stall_period = a,
            "crowd" => card.crowding = a,
            "other process" => card.other_process = a,
            "integrate" => card.is_integrated = true,
            "no limit" => card.has_no_limit = true,
            "stop timer" => card.timer_stands_still = true,
            "block launches" => card.launches_block = true,
            "flushes read" => return std::mem::take(&mut card.flushes_read),
            unknown => panic!("the stand-in has no command {unknown:?}"),
        }
        0
    }
}

entry_points! {
    fn cuDeviceGetAttribute(d, value: *mut i32, attribute: u32, device: i32) {
        *value = match attribute {
            13 => RATED_MHZ as i32 * 1_000, // the SM clock, in kHz
            16 => 4, // SMs
            18 => d.card.is_integrated.into(),
            36 => 2_000_000, // the memory clock, in kHz
            37 => 4_000, // the memory bus, in bits, for a peak of 2 TB/s
            38 => 4 << 20, // the L2 cache
            39 => 2_048, // threads on an SM
            108 => 2 << 20, // the most of L2 that can persist
            _ => 0,
        }
    }
    fn cuCtxSetLimit(d, limit: u32, value: usize) { d.card.set_aside = Some(value) }
    fn cuCtxGetLimit(d, value: *mut usize, limit: u32) {
        if d.card.has_no_limit {
            return Err(UNSUPPORTED_LIMIT);
        }
        *value = d.card.set_aside.unwrap_or(3 << 18)
    }
    fn cuStreamSetAttribute(d, stream: Handle, id: u32, window: *const [u64; 4]) {
        let stream = d.stream(stream)?;
        d.card.windows.insert(stream, *window)
    }
    fn cuStreamGetAttribute(d, stream: Handle, id: u32, window: *mut [u64; 4]) {
        let stream = d.stream(stream)?;
        *window = d.card.windows.get(&stream).copied().unwrap_or_default()
    }
}
