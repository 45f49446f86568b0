//! Holding a stream back until the host has queued a sample's work.
//!
//! The gate is a kernel and not `cuStreamWaitValue32`, which has no deadline: behind that, work
//! that waits for its own stream would hang.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::launcher::{GATE_WORDS, Launcher};
use crate::backend::bench;
use crate::backend::cuda::module::Kernel;
use crate::error::Result;

/// Each gate has a ticket. These words hold the last that the host opened, and the last that
/// timed out.
const OPENED: usize = GATE_WORDS;
const TIMED_OUT: usize = GATE_WORDS + 1;

/// No read of host memory is quicker than this. So a count of polls ends the gate no sooner than
/// its deadline, and ends it even if the device's timer stands still.
const SHORTEST_POLL_NANOS: u64 = 200;

pub(super) struct Gate<'a> {
    on: Rc<Launcher<'a>>,
    kernel: Kernel<4>,
    ticket: Cell<u64>,
}

impl<'a> Gate<'a> {
    pub(super) fn new(on: &Rc<Launcher<'a>>) -> Result<Self> {
        Ok(Self { on: on.clone(), kernel: on.kernel(c"gpu_timer_gate")?, ticket: Cell::new(0) })
    }
}

impl bench::Gate for Gate<'_> {
    fn close(&self, deadline: Duration) -> Result<()> {
        let ticket = self.on.word(OPENED).load(Ordering::Relaxed) + 1;
        self.ticket.set(ticket);
        let nanos = deadline.as_nanos() as u64;
        let arguments = [self.on.address(OPENED), ticket, nanos, nanos / SHORTEST_POLL_NANOS];
        // SAFETY: the kernel touches the gate's two words.
        unsafe { self.on.launch(&self.kernel, [1, 1], arguments) }
    }

    fn open(&self) {
        self.on.word(OPENED).fetch_add(1, Ordering::Release);
    }

    fn timed_out(&self) -> bool {
        self.on.word(TIMED_OUT).load(Ordering::Acquire) == self.ticket.get()
    }
}
