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
use super::{buffers, flusher, graphs};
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

/// From its beginning, a drop waits for [`PATIENCE`] in all.
pub(super) struct Patience(Instant);

impl Patience {
    pub(super) fn new() -> Self {
        Self(Instant::now())
    }

    pub(super) fn is_over(&self) -> bool {
        // After a panic, the device may be waiting for something that will never come.
        self.0.elapsed() >= PATIENCE || std::thread::panicking()
    }

    fn wait_for(&self, condition: impl Fn() -> bool) -> bool {
        loop {
            // Before the condition, so that a thread that was held up looks once more.
            let is_over = self.is_over();
            if condition() {
                return true;
            }
            if is_over {
                return false;
            }
            nap(self.0.elapsed() * 10);
        }
    }
}

/// The first reason is the one that is kept.
pub(super) fn forbid(reason: &'static str) {
    MUST_STAY.get_or_init(|| reason);
}

/// **Waits** for the work that is queued. An error is the reason why CUPTI stays.
pub(super) fn leave(
    cupti: &'static Cupti,
    subscriber: Subscriber,
    patience: &Patience,
) -> Result<(), &'static str> {
    if let Some(reason) = MUST_STAY.get() {
        return Err(reason);
    }
    if cupti.version < OLDEST_VERSION {
        return Err("it is older than CUDA 12.8");
    }
    // `cuptiFinalize` may wait for the device, with every thread that launches. The second round is
    // for what began during the first.
    for _ in 0..2 {
        let lent = buffers::ever_lent();
        let flush = || flusher::flush(cupti, || patience.is_over());
        if !patience.wait_for(|| flush() && buffers::delivered() >= lent) {
            return Err("a kernel has not ended");
        }
        if !patience.wait_for(|| !graphs::is_capturing()) {
            return Err("a graph is being captured");
        }
    }

    // SAFETY: the subscriber is live.
    let _ = unsafe { cupti!(cupti, cuptiEnableDomain(1, subscriber, DRIVER_DOMAIN)) };
    IS_ASKED.store(true, SeqCst);
    // SAFETY: the pointer is to a temporary. Any call would do, in case no other thread makes one.
    let _ = unsafe { call!(cuCtxGetCurrent(&mut null_mut())) };
    patience.wait_for(|| HAS_LEFT.load(SeqCst));
    IS_ASKED.store(false, SeqCst);
    // A late answer would end the next session.
    let began = Instant::now();
    while ANSWERING.load(SeqCst) > 0 {
        nap(began.elapsed());
    }
    if !HAS_LEFT.swap(false, SeqCst) {
        return Err("`cuptiFinalize` failed");
    }
    buffers::forget_all();
    Ok(())
}

#[inline]
pub(super) fn is_asked() -> bool {
    IS_ASKED.load(SeqCst)
}

/// What a thread does last as it returns from the driver.
#[inline]
pub(super) fn answer() {
    if !is_asked() {
        return;
    }
    ANSWERING.fetch_add(1, SeqCst);
    if let Some(cupti) = Cupti::get().filter(|_| is_asked()) {
        // SAFETY: this is the exit callback of a driver call.
        HAS_LEFT.fetch_or(unsafe { cupti!(cupti, cuptiFinalize()) }.is_ok(), SeqCst);
    }
    ANSWERING.fetch_sub(1, SeqCst);
}
