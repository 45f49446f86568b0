//! What tests ask of the stand-in itself: its log, its books, its clock and its failures.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;

use crate::device::FROZEN;
use crate::{Answer, Code, Driver, Handle, activity, callbacks, driver};

const LOG_LIMIT: usize = 100_000;

#[derive(Default)]
pub struct Controls {
    /// How many more calls succeed, and the answer of the one after them.
    failure: Option<(u64, Code)>,
    /// The id of the one stream that takes work, if the others are to fail.
    pub only_stream: Option<Handle>,
    /// The id of a stream, and the nanoseconds by which it holds up work on the others.
    pub greedy_stream: Option<(Handle, u64)>,
    pub has_one_device: bool,
    pub version: Option<i32>,
    pub reading: Option<f32>,
    /// The driver does not promise that `cuEventElapsedTime` reports a fault.
    pub elapsed_hides_faults: bool,
    /// On Windows and WSL, the driver holds work back until a query or a wait.
    pub batches: bool,
    /// The driver does not promise that freeing memory or unloading a module waits for kernels.
    pub frees_at_once: bool,
    /// The next capture is into a conditional node's body.
    pub captures_a_body: bool,
    /// How many threads are inside a call that waits.
    pub waiting: usize,
    /// How often a thread has queued work on a stream that another thread was the last to capture.
    /// If that thread goes on capturing, the real driver can crash.
    pub intrusions: usize,
}

impl Driver {
    pub fn enter(&mut self, call: &'static str) -> Answer {
        if self.log.len() == LOG_LIMIT {
            self.log.pop_front();
        }
        self.log.push_back(call);
        self.clock.tick();
        self.advance();
        match self.controls.failure.take() {
            Some((0, code)) => return Err(code),
            Some((calls, code)) => self.controls.failure = Some((calls - 1, code)),
            None => {}
        }
        Ok(())
    }
}

/// The oldest logged call not yet taken, as its address and length; null if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stand_in_next_call(length: *mut usize) -> *const u8 {
    driver().log.pop_front().map_or(std::ptr::null(), |call| {
        *length = call.len();
        call.as_ptr()
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn stand_in_control(command: *const c_char, a: i64, b: i64) -> i64 {
    let command = CStr::from_ptr(command).to_str().unwrap();
    if command == "now" && FROZEN.load(Relaxed) > 0 {
        return FROZEN.load(Relaxed) as i64;
    }
    let mut d = driver();
    d.advance();
    match command {
        "fail" => d.controls.failure = Some((a as u64, b as Code)),
        "disarm" => return d.controls.failure.take().is_some().into(),
        "only stream" => d.controls.only_stream = d.stream(a as Handle).ok(),
        "greedy stream" => {
            d.controls.greedy_stream = d.stream(a as Handle).ok().zip(Some(b as u64))
        }
        "one device" => d.controls.has_one_device = true,
        "version" => d.controls.version = Some(a as i32),
        "cupti version" => callbacks::VERSION.store(a as u32, Relaxed),
        "stall a callback" => callbacks::STALL.store(a as u32, Relaxed),
        "a callback is stalled" => return (callbacks::STALL.load(Relaxed) == 2).into(),
        "stall turning off" => activity::STALL_TURNING_OFF.store(a as u32, Relaxed),
        "turning off is stalled" => return (activity::STALL_TURNING_OFF.load(Relaxed) == 2).into(),
        "drop records" => d.activity.to_drop = a as usize,
        "launch from device" => d.activity.launched_by_device = a as usize,
        "give wrong ids" => d.activity.with_wrong_ids = a as usize,
        "spoil records" => d.activity.to_spoil = a as usize,
        "record early" => d.activity.early_by = a,
        "cupti is attached" => return d.activity.is_attached.into(),
        "end copies late" => d.activity.copies_late_by = a,
        "reading" => d.controls.reading = (a != 0).then(|| f32::from_bits(b as u32)),
        "hide faults" => d.controls.elapsed_hides_faults = true,
        "batch" => d.controls.batches = true,
        "free at once" => d.controls.frees_at_once = true,
        "capture a body" => d.controls.captures_a_body = true,
        "waiting" => return d.controls.waiting as i64,
        "intrusions" => return d.controls.intrusions as i64,
        "freeze" => d.clock.freeze(a),
        "skip" => d.clock.skip(a as u64),
        "now" => return d.clock.host() as i64,
        "events" => return d.events.len() as i64,
        "contexts" => return d.retained.len() as i64,
        "streams" => return d.stream_ids.len() as i64,
        "modules" => return d.modules.len() as i64,
        "allocations" => return d.allocations.len() as i64,
        "bytes set" => {
            return d.allocations.values().map(|a| a.bytes_set).max().unwrap_or(0) as i64;
        }
        other => return d.control_card(other, a, b),
    }
    0
}
