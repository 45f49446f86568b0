//! Holding a stream back until the host has queued a sample's work.
//!
//! The gate is a kernel and not `cuStreamWaitValue32`, which has no deadline: behind that, work
//! that waits for its own stream would hang.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::bench::{GATE_WORDS, Launcher};
use super::module::Kernel;
use crate::error::Result;

/// Each gate has a ticket. These words hold the last that the host opened, and the last that
/// timed out.
const OPENED: usize = GATE_WORDS;
const TIMED_OUT: usize = GATE_WORDS + 1;

/// No read of host memory is quicker than this. So a count of polls ends the gate no sooner than
/// its deadline, and ends it even if the device's timer stands still.
const SHORTEST_POLL_NANOS: u64 = 200;

pub(super) struct Gate {
    gate: Kernel<4>,
    empty: Kernel<0>,
    ticket: Cell<u64>,
}

impl Gate {
    pub(super) fn new(on: &Launcher<'_>) -> Result<Self> {
        Ok(Self {
            gate: on.module.kernel(c"gpu_timer_gate")?,
            empty: on.module.kernel(c"gpu_timer_empty")?,
            ticket: Cell::new(0),
        })
    }

    /// Holds back what is queued after this, until [`open`](Self::open) or the deadline.
    pub(super) fn close(&self, on: &Launcher<'_>, deadline: Duration) -> Result<()> {
        self.ticket.set(on.word(OPENED).load(Ordering::Relaxed) + 1);
        let nanos = deadline.as_nanos() as u64;
        let arguments = [on.address(OPENED), self.ticket.get(), nanos, nanos / SHORTEST_POLL_NANOS];
        // SAFETY: the module and the words are freed only after the fence.
        unsafe { self.gate.launch(&on.context, on.stream.cu_stream(), arguments) }
    }

    pub(super) fn open(on: &Launcher<'_>) {
        on.word(OPENED).fetch_add(1, Ordering::Release);
    }

    /// Whether the last gate has opened by itself.
    pub(super) fn timed_out(&self, on: &Launcher<'_>) -> bool {
        on.word(TIMED_OUT).load(Ordering::Acquire) == self.ticket.get()
    }

    pub(super) fn launch_empty(&self, on: &Launcher<'_>) -> Result<()> {
        // SAFETY: the module is unloaded only after the fence.
        unsafe { self.empty.launch(&on.context, on.stream.cu_stream(), []) }
    }
}
