//! OpenCL work to time, shared by the rig and the tests.

use std::sync::Mutex;
use std::time::Duration;

use gpu_timer::opencl3::command_queue::{
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE, CommandQueue,
};
use gpu_timer::opencl3::context::Context;
use gpu_timer::opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use gpu_timer::opencl3::event::Event;
use gpu_timer::opencl3::kernel::{ExecuteKernel, Kernel};
use gpu_timer::opencl3::program::Program;
use gpu_timer::opencl3::types::cl_event;
use gpu_timer::{Stage, Tag, Timeline};

use crate::common::{AnyResult, us};

pub const IN_ORDER: u64 = CL_QUEUE_PROFILING_ENABLE;
pub const OUT_OF_ORDER: u64 = CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;

/// Every device of every platform, for a program that is pointless without one.
pub fn required() -> AnyResult<Vec<Device>> {
    match get_all_devices(CL_DEVICE_TYPE_ALL) {
        Ok(ids) if !ids.is_empty() => Ok(ids.into_iter().map(Device::new).collect()),
        answer => Err(format!("this needs an OpenCL device, and found {answer:?}").into()),
    }
}

/// A context with the kernel of `spin.cl` built.
pub struct Spinner {
    pub context: Context,
    /// Setting a kernel's arguments is not thread-safe.
    spin: Mutex<Kernel>,
}

impl Spinner {
    pub fn open(device: &Device) -> AnyResult<Self> {
        let context = Context::from_device(device)?;
        let has_clock = device.extensions()?.contains("cl_khr_kernel_clock");
        let source = include_str!("spin.cl");
        let options = if has_clock { "-cl-std=CL3.0" } else { "" };
        let program = Program::create_and_build_from_source(&context, source, options)?;
        let spinner = Self { spin: Kernel::create(&program, "spin")?.into(), context };
        // The first launch may compile the kernel again.
        spinner.spin(&spinner.queue(IN_ORDER)?, us(1), &[])?.wait()?;
        Ok(spinner)
    }

    pub fn queue(&self, properties: u64) -> AnyResult<CommandQueue> {
        Ok(CommandQueue::create_default(&self.context, properties)?)
    }

    /// Enqueues a kernel that runs for `time`, once the events in `after` have happened.
    pub fn spin(&self, on: &CommandQueue, time: Duration, after: &[cl_event]) -> AnyResult<Event> {
        let kernel = self.spin.lock().unwrap();
        let nanos = time.as_nanos() as u64;
        let mut launch = ExecuteKernel::new(&kernel);
        launch.set_global_work_size(1).set_event_wait_list(after);
        // SAFETY: the kernel takes one `ulong` and touches no memory.
        Ok(unsafe { launch.set_arg(&nanos).enqueue_nd_range(on) }?)
    }

    /// How much longer than a kernel's own start to end two tags around it read. `None` if their
    /// interval misses any of the kernel.
    pub fn excess(&self, queue: &CommandQueue, time: Duration) -> AnyResult<Option<Duration>> {
        let timeline = Timeline::from_opencl(queue)?;
        // Work in flight, which a marker waits for and the next kernel could overtake.
        let _earlier = self.spin(queue, time, &[])?;
        let before = Tag::record(&timeline)?;
        let kernel = Tag::from_opencl_event(&self.spin(queue, time, &[])?)?;
        let after = Tag::record(&timeline)?;

        let reading = (&after - &before)?;
        let start = kernel.profiling_info(Stage::Start)?;
        let end = kernel.profiling_info(Stage::End)?;
        let begins = before.profiling_info(Stage::End)?;
        Ok((begins <= start && end <= begins + reading).then(|| reading - (end - start)))
    }
}
