//! Where threads are held while CUPTI leaves: at the end of a driver call. One that is at the start of
//! a call for that long crashes as it goes on.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use super::graphs;
use crate::backend::host::thread_number;
use crate::sync::lock;

/// Each can hold up a replay.
const MOST_RETRIES: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// The next replay closes it, and starts a thread to end the session.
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
/// The threads that have begun a call, and have not reached the gate.
static ON_THEIR_WAY: AtomicU64 = AtomicU64::new(0);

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

/// For when some may have ended unseen.
pub(super) fn forget_calls() {
    ON_THEIR_WAY.store(0, SeqCst);
}

#[inline]
pub(super) fn begin_call() {
    ON_THEIR_WAY.fetch_add(1, SeqCst);
}

/// **Waits** while the gate is closed.
#[inline]
pub(super) fn end_call(has_replayed: bool) {
    // A call that began before the session was never counted.
    let _ = ON_THEIR_WAY.fetch_update(SeqCst, SeqCst, |threads| threads.checked_sub(1));
    // A capture must be able to end.
    if IS_OPEN.load(SeqCst) || graphs::is_capturing() {
        return;
    }
    let (mut gate, thread) = (lock(&GATE), thread_number());
    if gate.keeper == Some(thread) {
        return;
    }
    let is_due = gate.state == State::Set && has_replayed;
    if is_due && thread::Builder::new().spawn(super::end_session).is_ok() {
        gate.set(State::Closed);
    }
    gate.held.push(thread);
    let opened = CHANGED.wait_while(gate, |gate| gate.state == State::Closed);
    opened.unwrap_or_else(PoisonError::into_inner).held.retain(|held| *held != thread);
}

/// Lets the threads go as it drops.
pub(super) struct Keeper(State);

impl Keeper {
    pub(super) fn new() -> Self {
        lock(&GATE).keeper = Some(thread_number());
        Self(State::Open)
    }

    /// It is at first, where a replay has closed it.
    pub(super) fn is_closed(&self) -> bool {
        lock(&GATE).state == State::Closed
    }

    pub(super) fn set_closed(&self, is_closed: bool) {
        lock(&GATE).set(if is_closed { State::Closed } else { State::Open });
    }

    /// Whether each of these threads is held, or is the keeper.
    pub(super) fn holds(&self, threads: &[u64]) -> bool {
        let gate = lock(&GATE);
        threads.iter().all(|thread| gate.held.contains(thread) || gate.keeper == Some(*thread))
    }

    pub(super) fn awaits_a_call(&self) -> bool {
        ON_THEIR_WAY.load(SeqCst) > 0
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
