//! Flushing on a thread of its own, since a flush waits behind a driver call that waits for the
//! device with the driver locked, as `cuMemFree` does.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::library::Cupti;
use crate::sync::lock;

const POLL: Duration = Duration::from_micros(50);
/// A flush is blocked once a thread has been in such a call for so many polls in a row,
const POLLS_BEHIND_A_CALL: u32 = 32;
/// or after so many in all, since not every call that can wait has a callback.
const MOST_POLLS: u32 = 2_000;

/// One for the process, so that none is left running as CUPTI leaves.
static LATEST: Mutex<Option<Flush>> = Mutex::new(None);
/// The threads that are in a call which may be of that kind.
static CALLERS: AtomicU64 = AtomicU64::new(0);

struct Flush {
    thread: JoinHandle<()>,
    /// One more than that of the flush before.
    number: u64,
    polls: u32,
    polls_behind_a_call: u32,
}

impl Flush {
    fn is_blocked(&mut self) -> bool {
        self.polls = self.polls.saturating_add(1);
        self.polls_behind_a_call = match CALLERS.load(Relaxed) {
            0 => 0,
            _ => self.polls_behind_a_call.saturating_add(1),
        };
        self.polls_behind_a_call > POLLS_BEHIND_A_CALL || self.polls > MOST_POLLS
    }
}

/// Gives whether the buffers whose work had ended have been handed back. If not, a flush is blocked
/// and `may_give_up`, and they come later.
pub(super) fn flush(cupti: &'static Cupti, may_give_up: impl Fn() -> bool) -> bool {
    // One that runs already may have passed over work that has ended since.
    let wanted = lock(&LATEST).as_ref().map_or(0, |earlier| earlier.number + 1);
    loop {
        match &mut *lock(&LATEST) {
            Some(flush) if flush.number > wanted => return true,
            Some(flush) if !flush.thread.is_finished() => {
                if flush.is_blocked() && may_give_up() {
                    return false;
                }
            }
            Some(flush) if flush.number == wanted => return true,
            latest => {
                let builder = thread::Builder::new().name("gpu-timer flush".into());
                let Ok(thread) = builder.spawn(|| _ = cupti.flush()) else { return false };
                *latest = Some(Flush { thread, number: wanted, polls: 0, polls_behind_a_call: 0 });
            }
        }
        thread::sleep(POLL);
    }
}

/// This thread is about to make a call that may block a flush.
pub(super) fn enter_call() {
    CALLERS.fetch_add(1, Relaxed);
}

pub(super) fn exit_call() {
    // A call that began before the session was never counted.
    let _ = CALLERS.fetch_update(Relaxed, Relaxed, |callers| callers.checked_sub(1));
}

/// For when some may have ended unseen.
pub(super) fn forget_calls() {
    CALLERS.store(0, Relaxed);
}
