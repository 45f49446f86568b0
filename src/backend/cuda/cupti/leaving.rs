//! Taking CUPTI out of the process, so that launches cost what they did before.
//!
//! Only `cuptiFinalize` does that. It runs for a few ms, in which callbacks have stopped, and a
//! graph that is replayed meanwhile faults the context:
//! - any graph, if the records are still on. So they are turned off first.
//! - one that was replayed while they were on, from the moment that they are turned off. So the
//!   [gate](super::gate) must first hold its thread inside a replay: CUDA allows no second call on a graph
//!   meanwhile. That covers one graph for each thread, and no upload or update makes the others safe.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::gate::Keeper;
use super::library::{Cupti, DRIVER_DOMAIN, Subscriber, cupti};
use super::under_way::CALLS;
use super::{buffers, disable_records, flusher, graphs};
use crate::backend::cuda::driver::call;
use crate::backend::host::thread_number;
use crate::backend::nap;

/// CUDA 12.8. Older ones have crashed as they left a process that has graphs.
const OLDEST_VERSION: u32 = 26;
/// For the work that is queued, and the captures that are open.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// For the threads that replay graphs to reach the gate, while others may be held there.
const GATHERING: Duration = Duration::from_millis(100);
/// For the work that the held threads have queued.
const HOLD: Duration = Duration::from_secs(1);
/// The callback id of `cuCtxGetCurrent`.
const GET_CURRENT: u32 = 304;
const BUSY: &str = "the program has kept the driver or the device busy";
const SEVERAL: &str = "a thread replays several graphs; set GPU_TIMER_NO_GRAPH_HANDOFF=1 if no other \
                       thread ever replays them";

/// Why CUPTI can never leave this process.
static MUST_STAY: OnceLock<&str> = OnceLock::new();
static IS_FINALIZING: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_ASKED: Cell<bool> = const { Cell::new(false) });

pub(super) enum Stays {
    Because(&'static str),
    /// The same, but the session cannot go on.
    WithRecordsOff(&'static str),
    /// The gate will try again then.
    UntilAReplay,
}

pub(super) struct Patience(Instant, Duration);

impl Patience {
    pub(super) fn new(length: Duration) -> Self {
        Self(Instant::now(), length)
    }

    pub(super) fn is_over(&self) -> bool {
        // After a panic, the device may be waiting for something that will never come.
        self.0.elapsed() >= self.1 || std::thread::panicking()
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

/// **Waits** for the work that is queued.
pub(super) fn leave(
    cupti: &'static Cupti,
    subscriber: Subscriber,
    patience: &Patience,
) -> Result<(), Stays> {
    let keeper = Keeper::new();
    if let Some(reason) = MUST_STAY.get() {
        return Err(Stays::Because(reason));
    }
    if cupti.version < OLDEST_VERSION {
        return Err(Stays::Because("it is older than CUDA 12.8"));
    }
    let keeper = hold_threads(cupti, keeper, patience)?;
    if graphs::has_replayer_of_several() && may_hand_graphs_on() {
        return Err(Stays::Because(SEVERAL));
    }
    disable_records(cupti);
    // Another thread may have begun a call meanwhile.
    if !Patience::new(HOLD).wait_for(|| is_quiet(&keeper)) {
        forbid(BUSY);
    }
    match MUST_STAY.get() {
        Some(reason) => Err(Stays::WithRecordsOff(reason)),
        None => finalize(cupti, subscriber),
    }
}

fn may_hand_graphs_on() -> bool {
    let promise = std::env::var("GPU_TIMER_NO_GRAPH_HANDOFF").unwrap_or_default();
    !["1", "on", "true"].iter().any(|yes| promise.trim().eq_ignore_ascii_case(yes))
}

fn is_quiet(keeper: &Keeper) -> bool {
    keeper.holds(&graphs::replayers()) && !graphs::is_capturing() && !CALLS.any()
}

/// Closes the gate, and waits until the device is idle and no thread is in the driver.
/// `cuptiFinalize` would wait for the device with no limit.
fn hold_threads(
    cupti: &'static Cupti,
    keeper: Keeper,
    patience: &Patience,
) -> Result<Keeper, Stays> {
    let flush = |patience: &Patience| flusher::flush(cupti, || patience.is_over());
    let are_held = || keeper.holds(&graphs::replayers());
    // Then nothing waits for this thread, so it must not go on once it has let the others go.
    let is_retry = keeper.is_closed();
    loop {
        // First with the gate open, so that threads are held only for the work that they queue meanwhile.
        if !is_retry {
            let lent = buffers::ever_lent();
            if !patience.wait_for(|| flush(patience) && buffers::delivered() >= lent) {
                return Err(Stays::Because("a kernel has not ended"));
            }
            if !patience.wait_for(|| !graphs::is_capturing()) {
                return Err(Stays::Because("a graph is being captured"));
            }
        }
        if graphs::replayers().contains(&thread_number()) {
            break;
        }
        keeper.set_closed(true);
        let hold = Patience::new(HOLD);
        let is_idle =
            || flush(&hold) && is_quiet(&keeper) && buffers::delivered() == buffers::ever_lent();
        if Patience::new(GATHERING).wait_for(are_held) && hold.wait_for(is_idle) {
            return Ok(keeper);
        }
        if is_retry || !are_held() {
            break;
        }
        if patience.is_over() {
            return Err(Stays::Because(BUSY));
        }
        keeper.set_closed(false);
        // The program gets at least half of the time.
        std::thread::sleep(hold.0.elapsed());
    }
    let reason = if are_held() { BUSY } else { "threads that replay graphs never did so at once" };
    Err(if keeper.try_again_later() { Stays::UntilAReplay } else { Stays::Because(reason) })
}

fn finalize(cupti: &Cupti, subscriber: Subscriber) -> Result<(), Stays> {
    // SAFETY: the subscriber is live.
    let _ =
        unsafe { cupti!(cupti, cuptiEnableCallback(1, subscriber, DRIVER_DOMAIN, GET_CURRENT)) };
    IS_ASKED.set(true);
    // SAFETY: the pointer is to a temporary.
    let _ = unsafe { call!(cuCtxGetCurrent(&mut null_mut())) };
    if IS_ASKED.replace(false) {
        return Err(Stays::WithRecordsOff("`cuptiFinalize` failed"));
    }
    buffers::forget_all();
    Ok(())
}

#[inline]
pub(super) fn is_finalizing() -> bool {
    IS_FINALIZING.load(SeqCst)
}

/// For the exit callback of a driver call, which is where CUPTI expects to be finalized.
#[inline]
pub(super) fn finalize_if_asked() {
    if let Some(cupti) = IS_ASKED.get().then(Cupti::get).flatten()
        && !IS_FINALIZING.swap(true, SeqCst)
    {
        // SAFETY: the call takes no pointer.
        IS_ASKED.set(unsafe { cupti!(cupti, cuptiFinalize()) }.is_err());
        IS_FINALIZING.store(false, SeqCst);
    }
}
