//! Timing a sample of the calls on events.
//!
//! cudarc makes four for each buffer, and a callback costs more than such a call does. So in a long
//! run, their callbacks are on for only one stretch of launches in [`ONE_IN`].
//!
//! That is only where one thread makes such calls. With callbacks switched while other threads were in
//! those calls, most of their scopes' calls went missing from the report.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::library::{Cupti, DRIVER_DOMAIN, Subscriber, cupti};
use super::roles::{self, Role};
use crate::backend::host;
use crate::sync::lock;

/// The mean number of launches in a stretch. Each has its own, so as to keep step with no loop.
const STRETCH: u32 = 64;
const ONE_IN: u64 = 16;
/// In so many stretches all calls are timed. A report is then long before any of it is an estimate.
const EXACT: u64 = 64;

/// How many calls each one that is timed stands for, or 0 between the samples.
static WEIGHT: AtomicU64 = AtomicU64::new(1);
/// The number of this stretch. CUPTI lets one thread at a time switch callbacks.
static NUMBER: Mutex<u64> = Mutex::new(0);
/// The thread that makes the calls, or 0 before any has, or [`SEVERAL`].
static CALLER: AtomicU64 = AtomicU64::new(0);
const SEVERAL: u64 = u64::MAX;

thread_local!(static LAUNCHES_LEFT: Cell<u32> = const { Cell::new(STRETCH) });

/// How many calls the one that this thread has made stands for. 0 if it is not in the sample.
pub(super) fn weigh_call() -> u64 {
    let this = host::thread_number();
    let add = |caller| {
        (caller != this && caller != SEVERAL).then_some(if caller == 0 { this } else { SEVERAL })
    };
    let _ = CALLER.fetch_update(Relaxed, Relaxed, add);
    WEIGHT.load(Relaxed)
}

/// Gives whether this thread's launch has ended a stretch.
#[inline]
pub(super) fn count_launch() -> bool {
    let left = LAUNCHES_LEFT.get().checked_sub(1);
    let next = || STRETCH / 2 + fastrand::Rng::with_seed(host::nanos() as u64).u32(..STRETCH);
    LAUNCHES_LEFT.set(left.unwrap_or_else(next));
    left.is_none()
}

pub(super) fn next_stretch(cupti: &Cupti, subscriber: Subscriber) {
    match CALLER.load(Relaxed) == host::thread_number() {
        true => begin_stretch(cupti, subscriber, |number| number + 1),
        false => start_over(cupti, subscriber),
    }
}

/// For a new listener, once its set-up has made its own calls.
pub(super) fn reset(cupti: &Cupti, subscriber: Subscriber) {
    CALLER.store(0, Relaxed);
    start_over(cupti, subscriber);
}

/// For where a report may begin.
pub(super) fn start_over(cupti: &Cupti, subscriber: Subscriber) {
    begin_stretch(cupti, subscriber, |_| 0);
}

fn begin_stretch(cupti: &Cupti, subscriber: Subscriber, after: fn(u64) -> u64) {
    let mut number = lock(&NUMBER);
    *number = after(*number);
    let weight = match *number {
        ..EXACT => 1,
        number if number % ONE_IN == ONE_IN / 2 => ONE_IN,
        _ => 0,
    };
    let is_on = weight > 0;
    if is_on != (WEIGHT.swap(weight, Relaxed) > 0) {
        for id in roles::ids(cupti).filter(|id| matches!(roles::of(*id), Some((_, Role::Event)))) {
            // SAFETY: the subscriber is live.
            let _ = unsafe {
                cupti!(cupti, cuptiEnableCallback(is_on.into(), subscriber, DRIVER_DOMAIN, id))
            };
        }
    }
}
