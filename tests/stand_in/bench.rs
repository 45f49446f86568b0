//! What only the benchmark uses: its kernels, and the device's properties.

use std::sync::atomic::Ordering::SeqCst;

use crate::kernels::Launch;
use crate::*;

const L2_CACHE_SIZE: u32 = 38;

#[derive(Default)]
pub struct Card {
    /// How much longer, in nanoseconds per millisecond gone by, a launch takes.
    slowdown: u64,
    slowdown_from: u64,
}

impl Driver {
    /// How much longer than usual a launch at `start` takes.
    pub fn slowdown(&self, start: u64) -> u64 {
        start.saturating_sub(self.card.slowdown_from) * self.card.slowdown / 1_000_000
    }

    pub fn end_of_bench_kernel(&self, launch: &Launch, start: u64, now: u64) -> u64 {
        match (launch.name.as_str(), &launch.arguments[..]) {
            ("gpu_timer_gate", &[flag, ticket, limit]) => {
                self.end_of_hold([flag, ticket, limit], start, now)
            }
            _ => start,
        }
    }

    pub fn finish_bench_kernel(&mut self, launch: &Launch, start: u64, end: u64) -> Answer {
        if let ("gpu_timer_gate", &[words, ticket, limit]) =
            (launch.name.as_str(), &launch.arguments[..])
        {
            let gave_up = self.word(words + 8)?;
            if end - start >= limit {
                gave_up.store(ticket, SeqCst);
            }
        }
        Ok(())
    }

    pub fn control_card(&mut self, command: &str, a: i64, _: i64) -> i64 {
        match command {
            "slow down" => {
                self.card = Card { slowdown: a as u64, slowdown_from: self.clock.host() }
            }
            unknown => panic!("the stand-in has no command {unknown:?}"),
        }
        0
    }
}

entry_points! {
    fn cuDeviceGetAttribute(d, value: *mut i32, attribute: u32, device: i32) {
        *value = if attribute == L2_CACHE_SIZE { 4 << 20 } else { 0 }
    }
}
