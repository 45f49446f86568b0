//! A command's event as a point in its queue, and how to wait for it.

use std::borrow::Cow;
use std::mem;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use opencl3::command_queue::{
    enqueue_barrier_with_wait_list, enqueue_fill_buffer, enqueue_marker_with_wait_list,
};
use opencl3::error_codes::CL_PROFILING_INFO_NOT_AVAILABLE;
use opencl3::event::{
    CL_COMMAND_BARRIER, CL_COMMAND_USER, CL_COMPLETE, CL_EVENT_COMMAND_QUEUE,
    CL_EVENT_COMMAND_TYPE, CL_EVENT_CONTEXT, get_event_info, retain_event, wait_for_events,
};
use opencl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object};

use super::commands::{Commands, release_finished};
use super::failed;
use super::queue::{Handles, Queue, no_platform_has_two_devices};
use super::stamps::{Stamps, Validation};
use crate::backend::{BackendMark, Stage, Wait, nap};
use crate::error::{Error, OpenClError, Result};

#[derive(Debug)]
pub(crate) struct Event {
    commands: Commands,
    validation: Validation,
    /// Whether the commands are known to have ended, so that they can be released at once.
    ended: AtomicBool,
    handles: Handles,
    /// `None` for a user's command on a queue that had no timeline.
    queue: Option<Arc<Queue>>,
}

impl Event {
    /// A marker that is not yet recorded.
    pub(crate) fn new(queue: Arc<Queue>) -> Self {
        Self::unrecorded(queue, Validation::NvidiaMarker)
    }

    fn unrecorded(queue: Arc<Queue>, on_nvidia: Validation) -> Self {
        Self {
            commands: Commands::NONE,
            validation: if queue.is_nvidia { on_nvidia } else { Validation::EachStamp },
            ended: true.into(),
            handles: queue.handles(),
            queue: Some(queue),
        }
    }

    /// Shares the event of a user's command, unless it is known that it cannot be timed.
    ///
    /// An event keeps neither its queue nor its context valid, so only the event itself is asked.
    pub(crate) fn adopt(event: &opencl3::event::Event) -> Result<Self> {
        let raw = event.get();
        let info = |name| get_event_info(raw, name).map_err(failed("clGetEventInfo"));
        let command = info(CL_EVENT_COMMAND_TYPE)?.to_uint();
        if command == CL_COMMAND_USER {
            let what = "a user event has no time; use the event of a command that waits for it";
            return Err(Error::Unsupported { what });
        }
        let handles = Handles {
            context: info(CL_EVENT_CONTEXT)?.to_ptr(),
            queue: info(CL_EVENT_COMMAND_QUEUE)?.to_ptr() as usize,
        };
        let queue = handles.upgrade();
        // A barrier's stamps are stale on NVIDIA, and without the queue the vendor is not known.
        let may_be_stale = queue.as_ref().map_or(command == CL_COMMAND_BARRIER, |q| q.is_nvidia);
        let validation = if may_be_stale { Validation::AllStamps } else { Validation::EachStamp };
        // SAFETY: the borrow keeps the event alive.
        unsafe { retain_event(raw) }.map_err(failed("clRetainEvent"))?;
        let commands = Commands::of(raw);
        let event = Self { commands, validation, ended: false.into(), handles, queue };
        // The command's own failure is left for a read to report.
        if event.commands.status()? == CL_COMPLETE
            && matches!(event.stamps(), Err(Error::TimingDisabled))
        {
            return Err(Error::TimingDisabled);
        }
        Ok(event)
    }

    /// Whether this can be recorded on `queue`.
    pub(super) fn is_for(&self, queue: &Arc<Queue>) -> bool {
        self.queue.as_ref().is_some_and(|own| Arc::ptr_eq(own, queue))
    }

    /// The command's queue, if the crate has retained it and so may use it.
    fn retained_queue(&self) -> Option<Cow<'_, Arc<Queue>>> {
        self.queue.as_ref().map(Cow::Borrowed).or_else(|| self.handles.upgrade().map(Cow::Owned))
    }

    /// A marker gives the time: a barrier's own stamps are garbage on NVIDIA. But out of order,
    /// later work may overtake a marker, so there a barrier follows it. Without one, a short kernel
    /// that overtakes a long one reads as almost zero; with a start that does not wait, it reads as
    /// the long one. Nor can the barrier be left out only where it would deadlock: a marker has the
    /// same status behind an unset user event as behind a running kernel. A barrier that the host
    /// could lift would have to wait for the host, whose delay would then be in every reading.
    pub(crate) fn record(&mut self) -> Result<()> {
        self.release();
        let Queue { raw: queue, out_of_order, .. } =
            **self.queue.as_ref().ok_or(Error::DifferentClocks)?;
        // SAFETY: the queue is alive, and the wait list is empty.
        let marker = unsafe { enqueue_marker_with_wait_list(queue, 0, null()) }
            .map_err(failed("clEnqueueMarkerWithWaitList"))?;
        (self.commands, self.ended) = (Commands::of(marker), false.into());
        if out_of_order {
            // SAFETY: the queue is alive, and the wait list is the one marker.
            self.commands.barrier = unsafe { enqueue_barrier_with_wait_list(queue, 1, &marker) }
                .map_err(failed("clEnqueueBarrierWithWaitList"))?;
        }
        Ok(())
    }

    /// Enqueues real work that takes no compiler: the fill of a scratch buffer.
    pub(crate) fn of_fill(queue: Arc<Queue>) -> Result<Self> {
        const BYTES: usize = 4 << 20;
        let context = queue.clock.context as _;
        let pattern = std::ptr::from_ref(&0u32).cast();
        // SAFETY: the queue keeps its context alive, and the fill stays within the buffer, which
        // the driver frees only once the fill has ended.
        let raw = unsafe {
            let buffer = create_buffer(context, CL_MEM_READ_WRITE, BYTES, null_mut())
                .map_err(failed("clCreateBuffer"))?;
            let fill = enqueue_fill_buffer(queue.raw, buffer, pattern, 4, 0, BYTES, 0, null());
            let _ = release_mem_object(buffer);
            fill.map_err(failed("clEnqueueFillBuffer"))?
        };
        let mut event = Self::unrecorded(queue, Validation::AllStamps);
        (event.commands, event.ended) = (Commands::of(raw), false.into());
        Ok(event)
    }

    /// Only a retained queue may be asked for its device, or keeps its context there to be asked.
    fn same_clock(&self, other: &Self) -> Result<()> {
        if self.handles.context != other.handles.context {
            return Err(Error::DifferentClocks);
        }
        match (self.retained_queue(), other.retained_queue()) {
            _ if self.handles == other.handles => Ok(()),
            (Some(one), Some(other)) if one.clock == other.clock => Ok(()),
            (Some(_), Some(_)) => Err(Error::DifferentClocks),
            (Some(queue), None) | (None, Some(queue)) if queue.has_the_only_device()? => Ok(()),
            (None, None) if no_platform_has_two_devices() => Ok(()),
            _ => Err(Error::Unsupported {
                what: "these tags are of two OpenCL queues, which may be on two devices; \
                       keep a `Timeline` for each queue",
            }),
        }
    }

    /// Unlike CUDA's, this does not begin by spinning: a CPU device may need the core.
    ///
    /// On a retained out-of-order queue it always sleeps. Intel's CPU runtime has a waiting thread
    /// take on the waits of other threads there, and they can deadlock.
    pub(crate) fn wait(&self, wait: Wait) -> Result<Stamps> {
        let mut began = None;
        loop {
            if let Some(stamps) = self.poll()? {
                return Ok(stamps);
            }
            // Without a queue to flush, only the driver's own wait is sure to end.
            if self.retained_queue().is_some_and(|on| wait == Wait::Sleep || on.out_of_order) {
                nap(began.get_or_insert_with(Instant::now).elapsed());
            } else if let Err(code) = wait_for_events(&[self.commands.timed]) {
                // If the command failed, its status says more than the wait's answer.
                return self.poll()?.ok_or_else(|| failed("clWaitForEvents")(code));
            }
        }
    }

    /// `None` until the command has ended. A driver may hold commands back until the queue is
    /// flushed, so this does that where it can, or polling would never end.
    pub(crate) fn poll(&self) -> Result<Option<Stamps>> {
        match self.commands.status()? {
            CL_COMPLETE => self.stamps().map(Some),
            status @ ..0 => Err(Error::CommandFailed { source: OpenClError(status) }),
            _ => self.retained_queue().map_or(Ok(()), |queue| queue.flush()).map(|()| None),
        }
    }

    /// The stamps of a command that is complete.
    fn stamps(&self) -> Result<Stamps> {
        self.ended.store(true, Relaxed);
        let stamps =
            Stamps::of(self.commands.timed, self.validation).map_err(|error| match error {
                Error::OpenCl { source: OpenClError(CL_PROFILING_INFO_NOT_AVAILABLE), .. } => {
                    Error::TimingDisabled
                }
                other => other,
            })?;
        // Intel's CPU runtime calls a failed command complete, and admits the failure only to a
        // wait, which returns at once here.
        if !stamps.has_start()
            && let Err(code) = wait_for_events(&[self.commands.timed])
        {
            return Err(Error::CommandFailed { source: OpenClError(code) });
        }
        Ok(stamps)
    }

    fn release(&mut self) {
        let commands = mem::replace(&mut self.commands, Commands::NONE);
        if !mem::replace(self.ended.get_mut(), true) {
            commands.release_later();
        } else if commands.timed.is_null() {
            return;
        }
        release_finished();
    }
}

impl BackendMark for Event {
    fn sibling(&self) -> Result<Self> {
        self.queue.clone().map(Self::new).ok_or(Error::DifferentClocks)
    }

    fn since(&self, start: &Self, wait: Wait) -> Result<Duration> {
        self.same_clock(start)?;
        self.wait(wait)?.since(&start.wait(wait)?)
    }

    fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        self.same_clock(start)?;
        self.poll()?.zip(start.poll()?).map(|(end, start)| end.since(&start)).transpose()
    }

    #[cfg(feature = "profile")]
    fn locate(&self, _: &Self, _: Option<i64>) -> Result<Option<i64>> {
        self.poll()?.map(|stamps| Ok(stamps.at(Stage::End)? as i64)).transpose()
    }

    fn stamp(&self, stage: Stage, wait: Wait) -> Result<Duration> {
        Ok(Duration::from_nanos(self.wait(wait)?.at(stage)?))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.release();
    }
}
