//! A command's event as a point in its queue, and how to wait for it.

use std::mem;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use opencl3::command_queue::{
    enqueue_barrier_with_wait_list, enqueue_fill_buffer, enqueue_marker_with_wait_list,
};
use opencl3::event::{
    CL_COMPLETE, CL_EVENT_COMMAND_QUEUE, get_event_info, retain_event, wait_for_events,
};
use opencl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object};
use opencl3::types::{cl_command_queue, cl_event};

use super::commands::{Commands, sweep};
use super::failed;
use super::queue::Queue;
use super::stamps::Stamps;
use crate::backend::{BackendMark, Stage, Wait, nap};
use crate::error::{Error, OpenClError, Result};

/// NVIDIA's markers last about 1 µs. A longer one has another command's stamp: see `commands.rs`.
const LONGEST_NVIDIA_MARKER: u64 = 20_000;

#[derive(Debug)]
pub(crate) struct Event {
    commands: Commands,
    /// The most nanoseconds from the command's start to its end that can be believed.
    longest: u64,
    /// Whether the commands are known to need no keeping.
    ended: AtomicBool,
    queue: Arc<Queue>,
}

impl Event {
    pub(crate) fn new(queue: Arc<Queue>) -> Self {
        let longest = if queue.is_nvidia { LONGEST_NVIDIA_MARKER } else { u64::MAX };
        Self { commands: Commands::NONE, longest, ended: true.into(), queue }
    }

    fn of_work(event: cl_event, queue: Arc<Queue>) -> Self {
        Self { commands: Commands::of(event), longest: u64::MAX, ended: false.into(), queue }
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
        // SAFETY: the driver has just given this handle for a live event. NVIDIA and PoCL keep it
        // valid after the application has released the queue.
        let queue = Arc::new(unsafe { Queue::retain(queue) }?);
        // SAFETY: the borrow keeps the event alive.
        unsafe { retain_event(raw) }.map_err(failed("clRetainEvent"))?;
        Ok(Self::of_work(raw, queue))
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
        let marker = unsafe { enqueue_marker_with_wait_list(queue, 0, null()) }
            .map_err(failed("clEnqueueMarkerWithWaitList"))?;
        (self.commands, self.ended) = (Commands::of(marker), false.into());
        if self.queue.out_of_order {
            // SAFETY: the queue is alive, and the wait list is the one marker.
            self.commands.barrier = unsafe { enqueue_barrier_with_wait_list(queue, 1, &marker) }
                .map_err(failed("clEnqueueBarrierWithWaitList"))?;
        }
        Ok(())
    }

    /// Enqueues real work that takes no compiler: the fill of a scratch buffer.
    pub(crate) fn of_fill(queue: Arc<Queue>) -> Result<Self> {
        const BYTES: usize = 4 << 20;
        let (context, pattern) = (queue.clock.context as _, std::ptr::from_ref(&0u32).cast());
        // SAFETY: the queue keeps its context alive, and the fill stays within the buffer, which
        // the driver frees only once the fill has ended.
        let raw = unsafe {
            let buffer = create_buffer(context, CL_MEM_READ_WRITE, BYTES, null_mut())
                .map_err(failed("clCreateBuffer"))?;
            let fill = enqueue_fill_buffer(queue.raw, buffer, pattern, 4, 0, BYTES, 0, null());
            let _ = release_mem_object(buffer);
            fill.map_err(failed("clEnqueueFillBuffer"))?
        };
        Ok(Self::of_work(raw, queue))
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
            } else if let Err(code) = wait_for_events(&[self.commands.timed]) {
                // If the command failed, its status says more than the wait's answer.
                return self.poll()?.ok_or_else(|| failed("clWaitForEvents")(code));
            }
        }
    }

    /// `None` until the command has ended. A driver may hold commands back until the queue is
    /// flushed, so this does that, or polling would never end.
    pub(crate) fn poll(&self) -> Result<Option<Stamps>> {
        match self.commands.status()? {
            CL_COMPLETE => {
                self.ended.store(true, Relaxed);
                Stamps::of(self.commands.timed, self.longest).map(Some)
            }
            status @ ..0 => Err(Error::CommandFailed { source: OpenClError(status) }),
            _ => self.queue.flush().map(|()| None),
        }
    }

    fn release(&mut self) {
        let commands = mem::replace(&mut self.commands, Commands::NONE);
        if !mem::replace(self.ended.get_mut(), true) {
            commands.keep();
        } else if commands.timed.is_null() {
            return;
        }
        sweep();
    }
}

impl BackendMark for Event {
    fn sibling(&self) -> Result<Self> {
        Ok(Self::new(self.queue.clone()))
    }

    #[inline]
    fn since(&self, start: &Self, wait: Wait) -> Result<Duration> {
        Event::since(self, start, wait)
    }

    #[inline]
    fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        Event::try_since(self, start)
    }

    fn stamp(&self, stage: Stage, wait: Wait) -> Result<Duration> {
        Ok(Duration::from_nanos(self.wait(wait)?.at(stage)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.release();
    }
}
