//! Making a timeline from an OpenCL queue.
#![allow(unsafe_code, reason = "a raw handle is the caller's promise")]

use opencl3::command_queue::CommandQueue;
use opencl3::types::cl_command_queue;

use super::Timeline;
use crate::backend::Stream;
use crate::backend::opencl::queue::Queue;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;

impl Timeline {
    /// The timeline of an OpenCL queue, in order or out of order. Does not wait.
    ///
    /// It retains the queue, as does each timer and tag made from it. With several queues on NVIDIA,
    /// keep each command's event until the command has ended, or reads fail with
    /// [`Error::InvalidStamp`].
    ///
    /// **On an out-of-order queue each tag adds a barrier**, as does each scope that is logged or
    /// profiled. Later commands then wait for all earlier ones, and may fail with them. A host that
    /// waits for a later command before it sets an earlier one's user event deadlocks.
    /// [`Tag::from_opencl_event`](crate::Tag::from_opencl_event) adds no barrier.
    ///
    /// Recording a tag does not flush the queue; reading an unfinished one does. Out of order, a
    /// read always sleeps. A dropped tag's unfinished event, which can keep its queue alive, is
    /// released by a later drop of any OpenCL tag, timer or timeline. To place a trace, a profiler
    /// enqueues three markers every 25 ms on a private queue. It releases that at the first waiting
    /// report after the device's last timeline, timer and tag is dropped.
    ///
    /// ```no_run
    /// use gpu_timer::opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
    /// use gpu_timer::opencl3::context::Context;
    /// use gpu_timer::opencl3::device::{CL_DEVICE_TYPE_ALL, get_all_devices};
    /// use gpu_timer::{GpuTimer, Timeline};
    ///
    /// let context = Context::from_device(&get_all_devices(CL_DEVICE_TYPE_ALL)?[0].into())?;
    /// let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    /// let s = Timeline::from_opencl(&queue)?;
    ///
    /// let t = GpuTimer::start(&s);
    /// // enqueue kernels, and keep their events
    /// println!("{t}");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::TimingDisabled`] if the queue was made without `CL_QUEUE_PROFILING_ENABLE`, or a
    /// failed [call](Error::OpenCl).
    pub fn from_opencl(queue: &CommandQueue) -> Result<Self> {
        // SAFETY: the borrow keeps the queue alive.
        unsafe { Self::from_raw_opencl(queue.get()) }
    }

    /// [`from_opencl`](Self::from_opencl), for a queue from another binding. The caller keeps its
    /// own reference, and may release it at any time afterwards. Does not wait.
    ///
    /// # Errors
    /// As for [`from_opencl`](Self::from_opencl). A null queue, or the lack of an OpenCL library,
    /// is an [`Error::OpenCl`].
    ///
    /// # Safety
    /// `queue` is null, or stays a valid command queue until this returns.
    pub unsafe fn from_raw_opencl(queue: cl_command_queue) -> Result<Self> {
        // SAFETY: the caller's promise carries over.
        let queue = unsafe { Queue::retain(queue) }?;
        Ok(Self::of(Stream::OpenCl(queue)))
    }
}
