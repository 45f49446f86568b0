//! Where threads are held while CUPTI leaves: at the end of a driver call. One that is at the start of
//! a call for that long crashes as it goes on.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::graphs;
use crate::backend::host::thread_number;
use crate::sync::lock;

/// Each can hold up a replay.
const MOST_RETRIES: u32 = 3;
/// For a thread that has replayed nothing, and so may go on. Leaving waits for any kernel that it has
/// launched at the last moment, which may in turn wait for that thread.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// The next replay closes it, and starts a thread to end the session. So does any call, once no
    /// graph is left to wait for.
    Set,
    Closed,
}

struct Gate {
    state: State,
    /// The thread that is making CUPTI leave. CUPTI's own calls on it always pass.
    keeper: Option<u64>,
    held: Vec<u64>,
    retries: u32,
}

static GATE: Mutex<Gate> =
    Mutex::new(Gate { state: State::Open, keeper: None, held: Vec::new(), retries: 0 });
static CHANGED: Condvar = Condvar::new();
/// For driver calls, which otherwise take no lock.
static IS_OPEN: AtomicBool = AtomicBool::new(true);

impl Gate {
    fn set(&mut self, state: State) {
        self.state = state;
        IS_OPEN.store(state == State::Open, SeqCst);
        CHANGED.notify_all();
    }
}

/// For a session that has a listener again.
pub(super) fn reset() {
    let gate = &mut lock(&GATE);
    gate.retries = 0;
    gate.set(State::Open);
}

/// For the end of a driver call. **Waits** while the gate is closed.
#[inline]
pub(super) fn pass(is_replay: bool) {
    if !IS_OPEN.load(SeqCst) {
        wait(is_replay);
    }
}

#[cold]
fn wait(is_replay: bool) {
    let (thread, replayers) = (thread_number(), graphs::replayers());
    let is_capturing = graphs::is_capturing();
    // A capture must be able to end, and a thread that replays must get to its next replay.
    if !is_replay && (is_capturing || replayers.contains(&thread)) {
        return;
    }
    let mut gate = lock(&GATE);
    if gate.keeper == Some(thread) {
        return;
    }
    let is_due = gate.state == State::Set && !is_capturing && (is_replay || replayers.is_empty());
    if is_due && thread::Builder::new().spawn(super::end_session).is_ok() {
        gate.set(State::Closed);
    }
    gate.held.push(thread);
    let patience = if is_replay { Duration::MAX } else { LONGEST_HOLD };
    let opened = CHANGED.wait_timeout_while(gate, patience, |gate| gate.state == State::Closed);
    opened.unwrap_or_else(PoisonError::into_inner).0.held.retain(|held| *held != thread);
}

/// Lets the threads go as it drops.
pub(super) struct Keeper(State);

impl Keeper {
    pub(super) fn new() -> Self {
        lock(&GATE).keeper = Some(thread_number());
        Self(State::Open)
    }

    /// It is at first, where a driver call has closed it.
    pub(super) fn is_closed(&self) -> bool {
        lock(&GATE).state == State::Closed
    }

    pub(super) fn set_closed(&self, is_closed: bool) {
        lock(&GATE).set(if is_closed { State::Closed } else { State::Open });
    }

    pub(super) fn holds(&self, threads: &[u64]) -> bool {
        let gate = lock(&GATE);
        threads.iter().all(|thread| gate.held.contains(thread))
    }

    /// Sets the gate for the next replay, unless that has been tried too often.
    pub(super) fn try_again_later(mut self) -> bool {
        let gate = &mut lock(&GATE);
        gate.retries += 1;
        if gate.retries <= MOST_RETRIES {
            self.0 = State::Set;
        }
        self.0 == State::Set
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let gate = &mut lock(&GATE);
        gate.keeper = None;
        gate.set(self.0);
    }
}
