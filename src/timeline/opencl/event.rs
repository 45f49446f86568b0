//! A command's event as a point in its queue, and how to wait for it.

use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use opencl3::command_queue::{enqueue_barrier_with_wait_list, enqueue_marker_with_wait_list};
use opencl3::event::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_COMMAND_QUEUE, get_event_info,
    release_event, retain_event, wait_for_events,
};
use opencl3::types::{cl_command_queue, cl_event};

use super::failed;
use super::queue::Queue;
use super::stamps::Stamps;
use crate::error::{Error, OpenClError, Result};
use crate::timeline::{Wait, nap};

#[derive(Debug)]
pub(crate) struct Event {
    /// The command that gives the time. Null until it is recorded.
    raw: cl_event,
    /// Null on an in-order queue. It is kept because PoCL 3.1 aborts if a command fails once its
    /// event is released.
    barrier: cl_event,
    queue: Arc<Queue>,
}

// SAFETY: OpenCL lets any thread use an event.
unsafe impl Send for Event {}
// SAFETY: as above; every call made on it here is thread-safe.
unsafe impl Sync for Event {}

impl Event {
    pub(crate) fn new(queue: Arc<Queue>) -> Self {
        Self { raw: null_mut(), barrier: null_mut(), queue }
    }

    /// Shares the event of a user's command, if it can be timed.
    pub(crate) fn adopt(event: &opencl3::event::Event) -> Result<Self> {
        let raw = event.get();
        let queue =
            get_event_info(raw, CL_EVENT_COMMAND_QUEUE).map_err(failed("clGetEventInfo"))?;
        let queue = queue.to_ptr() as cl_command_queue;
        if queue.is_null() {
            let what = "a user event has no time; use the event of a command that waits for it";
            return Err(Error::Unsupported { what });
        }
        // SAFETY: an event keeps its queue alive.
        let queue = Arc::new(unsafe { Queue::retain(queue) }?);
        // SAFETY: the borrow keeps the event alive.
        unsafe { retain_event(raw) }.map_err(failed("clRetainEvent"))?;
        Ok(Self { raw, barrier: null_mut(), queue })
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// A marker gives the time: a barrier's own stamps are garbage on NVIDIA. But out of order,
    /// later work may overtake a marker, so there a barrier follows it.
    pub(crate) fn record(&mut self) -> Result<()> {
        self.release();
        let queue = self.queue.raw;
        // SAFETY: the queue is alive, and the wait list is empty.
        self.raw = unsafe { enqueue_marker_with_wait_list(queue, 0, null()) }
            .map_err(failed("clEnqueueMarkerWithWaitList"))?;
        if self.queue.out_of_order {
            // SAFETY: the queue is alive, and the wait list is the one marker.
            self.barrier = unsafe { enqueue_barrier_with_wait_list(queue, 1, &self.raw) }
                .map_err(failed("clEnqueueBarrierWithWaitList"))?;
        }
        Ok(())
    }

    /// Waits for both events.
    pub(crate) fn since(&self, start: &Self, wait: Wait) -> Result<Duration> {
        self.same_clock(start)?;
        self.wait(wait)?.since(&start.wait(wait)?)
    }

    /// `None` until the device has reached both events.
    pub(crate) fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        self.same_clock(start)?;
        self.poll()?.zip(start.poll()?).map(|(end, start)| end.since(&start)).transpose()
    }

    fn same_clock(&self, other: &Self) -> Result<()> {
        (self.queue.clock == other.queue.clock).then_some(()).ok_or(Error::DifferentClocks)
    }

    /// Unlike CUDA's, this does not begin by spinning: a CPU device may need the core.
    pub(crate) fn wait(&self, wait: Wait) -> Result<Stamps> {
        let mut began = None;
        loop {
            if let Some(stamps) = self.poll()? {
                return Ok(stamps);
            }
            if wait == Wait::Sleep {
                nap(began.get_or_insert_with(Instant::now).elapsed());
            } else if let Err(code) = wait_for_events(&[self.raw]) {
                // If the command failed, its status says more than the wait's answer.
                return self.poll()?.ok_or_else(|| failed("clWaitForEvents")(code));
            }
        }
    }

    /// `None` until the command has ended. A driver may hold commands back until the queue is
    /// flushed, so this does that, or polling would never end.
    pub(crate) fn poll(&self) -> Result<Option<Stamps>> {
        let status = get_event_info(self.raw, CL_EVENT_COMMAND_EXECUTION_STATUS);
        match status.map_err(failed("clGetEventInfo"))?.to_int() {
            CL_COMPLETE => Stamps::of(self.raw).map(Some),
            status @ ..0 => Err(Error::CommandFailed { source: OpenClError(status) }),
            _ => self.queue.flush().map(|()| None),
        }
    }

    fn release(&mut self) {
        for event in [&mut self.raw, &mut self.barrier].into_iter().filter(|raw| !raw.is_null()) {
            // SAFETY: this reference is ours. Nothing can be done about a failure.
            let _ = unsafe { release_event(std::mem::replace(event, null_mut())) };
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.release();
    }
}
