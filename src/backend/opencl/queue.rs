//! A queue that can be timed.

use std::sync::Arc;
use std::time::Duration;

use opencl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, flush, get_command_queue_info,
    release_command_queue, retain_command_queue,
};
use opencl3::device::{CL_DEVICE_PROFILING_TIMER_RESOLUTION, CL_DEVICE_VENDOR_ID, get_device_info};
use opencl3::types::cl_command_queue;

use super::commands::release_finished;
use super::failed;
use super::holders::{Handles, Holder, register};
use crate::error::{Error, Result};

const NVIDIA: u32 = 0x10de;

/// A retained queue with profiling on.
#[derive(Debug)]
pub(crate) struct Queue {
    pub raw: cl_command_queue,
    pub clock: Clock,
    pub(super) out_of_order: bool,
    pub(super) is_nvidia: bool,
    /// Whether the crate made it for its own use.
    #[cfg(feature = "profile")]
    pub(super) is_private: bool,
    pub resolution: Option<Duration>,
    pub holder: Holder,
}

// SAFETY: OpenCL lets any thread use a queue.
unsafe impl Send for Queue {}
// SAFETY: as above; every call made on it here is thread-safe.
unsafe impl Sync for Queue {}

/// The handles that two stamps must share to be subtracted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Clock {
    pub context: isize,
    pub device: isize,
}

impl Queue {
    /// # Safety
    /// `raw` is null or a valid queue.
    pub(crate) unsafe fn retain(raw: cl_command_queue) -> Result<Arc<Self>> {
        let info =
            |name| get_command_queue_info(raw, name).map_err(failed("clGetCommandQueueInfo"));
        // A read would tell only later, and with the code that also means "not finished".
        let properties = info(CL_QUEUE_PROPERTIES)?.to_ulong();
        if properties & CL_QUEUE_PROFILING_ENABLE == 0 {
            return Err(Error::TimingDisabled);
        }
        let out_of_order = properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0;
        let context = info(CL_QUEUE_CONTEXT)?.to_ptr();
        let device = info(CL_QUEUE_DEVICE)?.to_ptr();
        let about = |name| get_device_info(device as _, name).map_err(failed("clGetDeviceInfo"));
        let is_nvidia = about(CL_DEVICE_VENDOR_ID)?.to_uint() == NVIDIA;
        let step = about(CL_DEVICE_PROFILING_TIMER_RESOLUTION)?.to_size();
        let resolution = (step > 0).then(|| Duration::from_nanos(step as u64));
        // SAFETY: the caller vouches for the queue.
        unsafe { retain_command_queue(raw) }.map_err(failed("clRetainCommandQueue"))?;
        Ok(register(Self {
            raw,
            clock: Clock { context, device },
            out_of_order,
            is_nvidia,
            #[cfg(feature = "profile")]
            is_private: false,
            resolution,
            holder: Holder(Handles { context, queue: raw.addr() }),
        }))
    }

    /// A new in-order queue on the same clock.
    #[cfg(feature = "profile")]
    pub(super) fn sibling(&self) -> Result<Arc<Self>> {
        let context = self.clock.context as _;
        let device = self.clock.device as _;
        // Its successor came with OpenCL 2.0, which not every driver has.
        #[allow(deprecated)]
        // SAFETY: this queue keeps its context and device alive.
        let raw = unsafe {
            opencl3::command_queue::create_command_queue(context, device, CL_QUEUE_PROFILING_ENABLE)
        };
        let raw = raw.map_err(failed("clCreateCommandQueue"))?;
        let holder = Holder(Handles { queue: raw.addr(), ..self.holder.0 });
        Ok(register(Self { raw, out_of_order: false, is_private: true, holder, ..*self }))
    }

    pub(super) fn flush(&self) -> Result<()> {
        flush(self.raw).map_err(failed("clFlush"))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this reference is ours. Nothing can be done about a failure.
        let _ = unsafe { release_command_queue(self.raw) };
        release_finished();
    }
}
