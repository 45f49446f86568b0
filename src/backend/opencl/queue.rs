//! The queues that the crate has retained.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use opencl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, flush, get_command_queue_info,
    release_command_queue, retain_command_queue,
};
use opencl3::context::context::{CL_CONTEXT_NUM_DEVICES, get_context_info};
use opencl3::device::{
    CL_DEVICE_PROFILING_TIMER_RESOLUTION, CL_DEVICE_TYPE_ALL, CL_DEVICE_VENDOR_ID, get_device_info,
};
use opencl3::platform::{Platform, get_platforms};
use opencl3::types::cl_command_queue;

use super::commands::release_finished;
use super::failed;
use crate::error::{Error, Result};
use crate::sync::lock;

const NVIDIA: u32 = 0x10de;

/// A program may make any number of timelines for one queue.
static RETAINED: Mutex<BTreeMap<Handles, Vec<Weak<Queue>>>> = Mutex::new(BTreeMap::new());

/// A retained queue with profiling on.
#[derive(Debug)]
pub(crate) struct Queue {
    pub raw: cl_command_queue,
    pub clock: Clock,
    pub(super) out_of_order: bool,
    pub(super) is_nvidia: bool,
    /// Whether the crate made it for its own use.
    #[cfg(feature = "profile")]
    is_private: bool,
    pub resolution: Option<Duration>,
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

/// The addresses of a context and of a queue in it. Either may have been released, so they are
/// only ever compared, and never given to the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Handles {
    pub context: isize,
    pub queue: usize,
}

impl Handles {
    /// The queue at these addresses, if the crate has retained it.
    pub(super) fn upgrade(self) -> Option<Arc<Queue>> {
        lock(&RETAINED).get(&self)?.iter().find_map(Weak::upgrade)
    }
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
        Ok(Self::share(Self {
            raw,
            clock: Clock { context, device },
            out_of_order,
            is_nvidia,
            #[cfg(feature = "profile")]
            is_private: false,
            resolution,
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
        Ok(Self { raw, out_of_order: false, is_private: true, ..*self }.share())
    }

    /// Lists it for as long as it lives.
    fn share(self) -> Arc<Self> {
        let queue = Arc::new(self);
        lock(&RETAINED).entry(queue.handles()).or_default().push(Arc::downgrade(&queue));
        queue
    }

    /// Whether the crate has retained a queue in the context, other than a profiler's private one.
    #[cfg(feature = "profile")]
    pub(super) fn any_in(context: isize) -> bool {
        let all = Handles { context, queue: 0 }..=Handles { context, queue: usize::MAX };
        let queues: Vec<_> =
            lock(&RETAINED).range(all).flat_map(|(_, all)| all).filter_map(Weak::upgrade).collect();
        queues.iter().any(|queue| !queue.is_private)
    }

    /// Whether every queue of its context is on its device.
    pub(super) fn has_the_only_device(&self) -> Result<bool> {
        let devices = get_context_info(self.clock.context as _, CL_CONTEXT_NUM_DEVICES);
        Ok(devices.map_err(failed("clGetContextInfo"))?.to_uint() == 1)
    }

    pub(super) fn handles(&self) -> Handles {
        Handles { context: self.clock.context, queue: self.raw.addr() }
    }

    pub(super) fn flush(&self) -> Result<()> {
        flush(self.raw).map_err(failed("clFlush"))
    }
}

/// Then no context has. Parts of one device share its clock.
pub(super) fn no_platform_has_two_devices() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let has_one =
            |it: &Platform| it.get_devices(CL_DEVICE_TYPE_ALL).is_ok_and(|all| all.len() < 2);
        get_platforms().is_ok_and(|platforms| platforms.iter().all(has_one))
    });
    *ANSWER
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this reference is ours. Nothing can be done about a failure.
        let _ = unsafe { release_command_queue(self.raw) };
        release_finished();
        let mut retained = lock(&RETAINED);
        let Some(queues) = retained.get_mut(&self.handles()) else { return };
        queues.retain(|queue| queue.strong_count() > 0);
        if queues.is_empty() {
            retained.remove(&self.handles());
        }
    }
}
