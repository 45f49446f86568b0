//! Taking CUPTI out of the process, so that launches cost what they did before.
//!
//! Only `cuptiFinalize` does that. It must find the records still on: a graph that was replayed
//! after they were turned off faults on its next replay. And no thread may launch while it runs, so
//! the others are held at the start of their driver calls.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use super::library::{Cupti, DRIVER_DOMAIN, Subscriber, cupti};
use super::{buffers, flusher, graphs};
use crate::backend::cuda::driver::call;
use crate::backend::nap;
use crate::sync::lock;

/// CUDA 12.8. Older ones have crashed as they left a process that has graphs.
const OLDEST_VERSION: u32 = 26;
/// For the work that is queued, and the captures that are open.
const PATIENCE: Duration = Duration::from_secs(5);

/// Why CUPTI can never leave this process.
static MUST_STAY: OnceLock<&str> = OnceLock::new();
/// The threads that are in a call that has a role.
static CALLERS: AtomicU64 = AtomicU64::new(0);
/// While it is set, no other thread begins a driver call. They wait for the lock.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static GATE: Mutex<()> = Mutex::new(());
/// How often CUPTI has left.
static DEPARTURES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static HOLDS_GATE: Cell<bool> = const { Cell::new(false) };
    static IS_ASKED: Cell<bool> = const { Cell::new(false) };
}

struct Closed {
    _gate: MutexGuard<'static, ()>,
}

impl Closed {
    fn new() -> Self {
        let closed = Self { _gate: lock(&GATE) };
        HOLDS_GATE.set(true);
        IS_CLOSED.store(true, SeqCst);
        closed
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        IS_CLOSED.store(false, SeqCst);
        HOLDS_GATE.set(false);
    }
}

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
    let has_run =
        |lent| flusher::flush(cupti, || patience.is_over()) && buffers::delivered() >= lent;
    let _closed = loop {
        // With the gate open, so that it holds the threads only for the work that they queue meanwhile.
        let lent = buffers::ever_lent();
        if !patience.wait_for(|| has_run(lent)) {
            return Err("a kernel has not ended");
        }
        if !patience.wait_for(|| !graphs::is_capturing()) {
            return Err("a graph is being captured");
        }
        // SAFETY: the subscriber is live.
        let _ = unsafe { cupti!(cupti, cuptiEnableDomain(1, subscriber, DRIVER_DOMAIN)) };
        let closed = Closed::new();
        // `cuptiFinalize` would wait for the device with no limit.
        if !patience.wait_for(|| CALLERS.load(SeqCst) == 0 && has_run(buffers::ever_lent())) {
            return Err("a kernel has not ended");
        }
        if !graphs::is_capturing() {
            break closed;
        }
    };
    let before = DEPARTURES.load(SeqCst);
    IS_ASKED.set(true);
    // SAFETY: the pointer is to a temporary. Any call with no role would do.
    let _ = unsafe { call!(cuCtxGetCurrent(&mut null_mut())) };
    IS_ASKED.set(false);
    if DEPARTURES.load(SeqCst) == before {
        return Err("`cuptiFinalize` failed");
    }
    buffers::forget_all();
    Ok(())
}

/// As a call with no role returns.
pub(super) fn finalize_if_asked() {
    if let Some(cupti) = Cupti::get().filter(|_| IS_ASKED.replace(false)) {
        // SAFETY: this is the exit callback of a driver call.
        let has_left = unsafe { cupti!(cupti, cuptiFinalize()) }.is_ok();
        DEPARTURES.fetch_add(has_left.into(), SeqCst);
    }
}

pub(super) fn is_under_way() -> bool {
    IS_CLOSED.load(SeqCst)
}

/// **Waits** while the gate is closed. Gives whether CUPTI is still there.
pub(super) fn wait_outside() -> bool {
    let before = DEPARTURES.load(SeqCst);
    if IS_CLOSED.load(SeqCst) && !HOLDS_GATE.get() {
        drop(lock(&GATE));
    }
    DEPARTURES.load(SeqCst) == before
}

/// The same, for a call that has a role. If CUPTI is still there, it will not leave during the call.
#[inline]
pub(super) fn enter_call() -> bool {
    loop {
        CALLERS.fetch_add(1, SeqCst);
        if !IS_CLOSED.load(SeqCst) || HOLDS_GATE.get() {
            return true;
        }
        exit_call();
        if !wait_outside() {
            return false;
        }
    }
}

#[inline]
pub(super) fn exit_call() {
    // A call that began before the session was never counted.
    let _ = CALLERS.fetch_update(SeqCst, SeqCst, |callers| callers.checked_sub(1));
}

/// For when some may have ended unseen.
pub(super) fn forget_calls() {
    CALLERS.store(0, SeqCst);
}
