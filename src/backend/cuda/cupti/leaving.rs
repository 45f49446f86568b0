//! Taking CUPTI out of the process, so that launches cost what they did before.
//!
//! Only `cuptiFinalize` does that. It must find the records still on: a graph that was replayed
//! after they were turned off faults on its next replay. And each thread that is in the driver must
//! call it, as it returns from there.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::library::{Cupti, DRIVER_DOMAIN, Subscriber, cupti};
use super::{buffers, graphs};
use crate::backend::cuda::driver::call;
use crate::backend::nap;

/// CUDA 12.8. Older ones have crashed as they left a process that has graphs.
const OLDEST_VERSION: u32 = 26;
/// For the work that is queued, and the captures that are open.
const PATIENCE: Duration = Duration::from_secs(5);

/// Why CUPTI can never leave this process.
static MUST_STAY: OnceLock<&str> = OnceLock::new();
static IS_ASKED: AtomicBool = AtomicBool::new(false);
static HAS_LEFT: AtomicBool = AtomicBool::new(false);
/// The threads that may have seen the request, and have not finished with it.
static ANSWERING: AtomicUsize = AtomicUsize::new(0);

/// Gives the first reason that there has been.
pub(super) fn forbid(reason: &'static str) -> &'static str {
    MUST_STAY.get_or_init(|| reason)
}

/// **Waits** for the work that is queued. After an error, which is the reason, CUPTI stays for good.
pub(super) fn leave(cupti: &Cupti, subscriber: Subscriber) -> Result<(), &'static str> {
    if let Some(reason) = MUST_STAY.get() {
        return Err(reason);
    }
    if cupti.version < OLDEST_VERSION {
        return Err(forbid("it is older than CUDA 12.8"));
    }
    // `cuptiFinalize` may wait for the device, with every thread that launches.
    let lent = buffers::ever_lent();
    if !comes_true(|| cupti.flush().is_ok() && buffers::delivered() >= lent) {
        return Err(forbid("a kernel has not ended"));
    }
    if !comes_true(|| !graphs::is_capturing()) {
        return Err(forbid("a graph is being captured"));
    }

    // SAFETY: the subscriber is live.
    let _ = unsafe { cupti!(cupti, cuptiEnableDomain(1, subscriber, DRIVER_DOMAIN)) };
    IS_ASKED.store(true, SeqCst);
    // SAFETY: the pointer is to a temporary. Any call would do, in case no other thread makes one.
    let _ = unsafe { call!(cuCtxGetCurrent(&mut null_mut())) };
    comes_true(|| HAS_LEFT.load(SeqCst));
    IS_ASKED.store(false, SeqCst);
    // A late answer would end the next session.
    let began = Instant::now();
    while ANSWERING.load(SeqCst) > 0 {
        nap(began.elapsed());
    }
    if !HAS_LEFT.swap(false, SeqCst) {
        return Err(forbid("`cuptiFinalize` failed"));
    }
    buffers::forget_all();
    Ok(())
}

/// What a thread does last as it returns from the driver.
#[inline]
pub(super) fn answer() {
    if !IS_ASKED.load(SeqCst) {
        return;
    }
    ANSWERING.fetch_add(1, SeqCst);
    if let Some(cupti) = Cupti::get().filter(|_| IS_ASKED.load(SeqCst)) {
        // SAFETY: this is the exit callback of a driver call.
        HAS_LEFT.fetch_or(unsafe { cupti!(cupti, cuptiFinalize()) }.is_ok(), SeqCst);
    }
    ANSWERING.fetch_sub(1, SeqCst);
}

fn comes_true(condition: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        // After a panic, the device may be waiting for something that will never come.
        if began.elapsed() >= PATIENCE || std::thread::panicking() {
            return false;
        }
        nap(began.elapsed() * 10);
    }
    true
}
