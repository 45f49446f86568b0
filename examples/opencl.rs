//! Times a kernel on the first OpenCL device: `cargo run --features opencl --example opencl`.

use gpu_timer::opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use gpu_timer::opencl3::context::Context;
use gpu_timer::opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use gpu_timer::opencl3::kernel::{ExecuteKernel, Kernel};
use gpu_timer::opencl3::program::Program;
use gpu_timer::{GpuTimer, Stage, Tag, Timeline, display};

const SOURCE: &str = "kernel void count() { for (volatile int i = 0; i < 10000; i++) {} }";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let devices = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
    let device = Device::new(*devices.first().ok_or("this needs an OpenCL device")?);
    let context = Context::from_device(&device)?;
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    let program = Program::create_and_build_from_source(&context, SOURCE, "")?;
    let kernel = Kernel::create(&program, "count")?;
    // SAFETY: the kernel takes no argument and touches no memory.
    let launch = || unsafe {
        ExecuteKernel::new(&kernel).set_global_work_size(1024).enqueue_nd_range(&queue)
    };
    println!("{}", device.name()?);

    // A driver may compile the kernel at its first launch.
    launch()?.wait()?;

    let timeline = Timeline::from_opencl(&queue)?;
    let timer = GpuTimer::start(&timeline);
    // Some drivers give wrong times if a command's event is released before the command ends.
    let events = [launch()?, launch()?];
    println!("two launches: {}", display(timer.elapsed()?));

    // A command's own event times it alone, and adds nothing to the queue.
    let second = Tag::from_opencl_event(&events[1])?;
    let start = second.profiling_info(Stage::Start)?;
    let end = second.profiling_info(Stage::End)?;
    println!("the second:   {}", display(end - start));
    Ok(())
}
