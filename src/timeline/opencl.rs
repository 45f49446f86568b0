//! The OpenCL back end.
//!
//! It calls opencl3's free functions and owns the handles itself, because opencl3's objects panic
//! where their release fails.

mod commands;
pub(crate) mod event;
#[cfg(feature = "profile")]
pub(crate) mod holders;
#[cfg(feature = "profile")]
pub(crate) mod probe;
pub(crate) mod queue;
mod stamps;

use std::sync::Arc;

use opencl3::command_queue::CommandQueue;
use opencl3::types::cl_command_queue;

use super::{Backend, Timeline, Wait};
use crate::error::{Error, OpenClError, Result};
use queue::Queue;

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
        Ok(Self { backend: Backend::OpenCl(Arc::new(queue)), wait: Wait::Driver })
    }
}

/// Names the call in its error.
fn failed(call: &'static str) -> impl Fn(i32) -> Error {
    move |code| Error::OpenCl { call, source: OpenClError(code) }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/opencl.md")]
struct Manual;
