//! Timing a sample of the calls on events.
//!
//! cudarc makes four for each buffer, and a callback costs more than such a call does. So once there
//! have been many, their callbacks are on for only one stretch of launches in [`ONE_IN`].

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::library::{Cupti, DRIVER_DOMAIN, Subscriber, cupti};
use super::roles::{self, Role};
use crate::backend::host;
use crate::sync::{lock, try_lock};

/// So many calls of a session are all timed.
const EXACT: u64 = 4_096;
const ONE_IN: u64 = 8;
/// The launches in a stretch, at random so that it keeps step with no loop.
const STRETCH: std::ops::Range<u32> = 32..96;

static TIMED: AtomicU64 = AtomicU64::new(0);
/// How many calls each one that is timed stands for, or 0 between the samples.
static WEIGHT: AtomicU64 = AtomicU64::new(1);
/// How many there have been. CUPTI lets one thread at a time switch callbacks.
static STRETCHES: Mutex<u64> = Mutex::new(0);

thread_local! {
    /// The correlation id of the call that the thread began last, and when that was.
    static BEGAN: Cell<Option<(u32, i64)>> = const { Cell::new(None) };
    static LAUNCHES_LEFT: Cell<u32> = const { Cell::new(STRETCH.start) };
}

/// For when all the callbacks have been turned on.
pub(super) fn reset() {
    *lock(&STRETCHES) = 0;
    TIMED.store(0, Relaxed);
    WEIGHT.store(1, Relaxed);
}

pub(super) fn begin_call(id: u32) {
    BEGAN.set(Some((id, host::nanos())));
}

/// Its nanoseconds and its weight, if it is in the sample.
pub(super) fn end_call(id: u32) -> Option<(u64, u64)> {
    let (_, began) = BEGAN.take().filter(|(begun, _)| *begun == id)?;
    let nanos = (host::nanos() - began) as u64;
    TIMED.fetch_add(1, Relaxed);
    Some((nanos, WEIGHT.load(Relaxed))).filter(|(_, weight)| *weight > 0)
}

/// Gives whether this thread's launch has ended a stretch.
#[inline]
pub(super) fn count_launch() -> bool {
    let left = LAUNCHES_LEFT.get();
    LAUNCHES_LEFT.set(
        left.checked_sub(1)
            .unwrap_or_else(|| STRETCH.start + host::nanos() as u32 % STRETCH.len() as u32),
    );
    left == 0 && TIMED.load(Relaxed) >= EXACT
}

pub(super) fn begin_stretch(cupti: &Cupti, subscriber: Subscriber) {
    let Some(mut stretches) = try_lock(&STRETCHES) else { return };
    *stretches += 1;
    let is_on = stretches.is_multiple_of(ONE_IN);
    let was_on = WEIGHT.swap(if is_on { ONE_IN } else { 0 }, Relaxed) > 0;
    if is_on != was_on {
        for id in roles::ids(cupti).filter(|id| matches!(roles::of(*id), Some((_, Role::Event)))) {
            // SAFETY: the subscriber is live.
            let _ = unsafe {
                cupti!(cupti, cuptiEnableCallback(is_on.into(), subscriber, DRIVER_DOMAIN, id))
            };
        }
    }
}
