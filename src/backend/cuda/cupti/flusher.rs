//! Flushing on a thread of its own, since a flush waits behind a driver call that waits for the
//! device with the driver locked, as `cuMemFree` does.

use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::library::Cupti;
use super::under_way::LOCKING_CALLS;
use crate::sync::lock;

const POLL: Duration = Duration::from_micros(50);
/// A flush is blocked once a thread has been in such a call for so many polls in a row,
const POLLS_BEHIND_A_CALL: u32 = 32;
/// or after so many in all, since not every call that can wait has a callback.
const MOST_POLLS: u32 = 2_000;

/// One for the process, so that none is left running as CUPTI leaves.
static LATEST: Mutex<Option<Flush>> = Mutex::new(None);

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
        self.polls_behind_a_call = match LOCKING_CALLS.any() {
            false => 0,
            true => self.polls_behind_a_call.saturating_add(1),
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
