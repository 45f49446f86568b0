//! Work to time, shared by the examples and the tests.
#![allow(dead_code, reason = "each example uses a part")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DriverError, LaunchConfig,
    PushKernelArg,
};
use cudarc::nvrtc::Ptx;

pub type AnyResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const PTX: &str = include_str!("kernels.ptx");
pub const ONE_THREAD: LaunchConfig = grid(1, 1);

pub const fn grid(blocks: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

/// A context with the kernels of `kernels.ptx` loaded.
pub struct Gpu {
    pub context: Arc<CudaContext>,
    empty: CudaFunction,
    spin: CudaFunction,
    saxpy: CudaFunction,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self, DriverError> {
        Self::load(CudaContext::new(ordinal)?)
    }

    pub fn load(context: Arc<CudaContext>) -> Result<Self, DriverError> {
        // Tracking adds waits and records around launches, and breaks captures.
        // SAFETY: no buffer here is used on two streams.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(Ptx::from_src(PTX))?;
        Ok(Self {
            empty: module.load_function("empty")?,
            spin: module.load_function("spin")?,
            saxpy: module.load_function("saxpy")?,
            context,
        })
    }

    /// The first GPU, for a program that is pointless without one.
    pub fn required() -> AnyResult<Self> {
        if !gpu_timer::cuda_available() {
            return Err("this needs a CUDA driver and a device, and found none".into());
        }
        Ok(Self::open(0)?)
    }

    pub fn empty(&self, stream: &CudaStream) -> Result<(), DriverError> {
        // SAFETY: the kernel takes no argument.
        unsafe { stream.launch_builder(&self.empty).launch(ONE_THREAD) }.map(drop)
    }

    /// Launches a kernel that runs for `time`.
    pub fn spin(&self, stream: &CudaStream, time: Duration) -> Result<(), DriverError> {
        let nanos = time.as_nanos() as u64;
        // SAFETY: the kernel takes one `u64` and touches no memory.
        unsafe { stream.launch_builder(&self.spin).arg(&nanos).launch(ONE_THREAD) }.map(drop)
    }

    /// Launches `y += 2x`.
    pub fn saxpy(
        &self,
        stream: &CudaStream,
        x: &CudaSlice<f32>,
        y: &mut CudaSlice<f32>,
    ) -> Result<(), DriverError> {
        let count = x.len().min(y.len()) as u64;
        let config = LaunchConfig::for_num_elems(count as u32);
        // SAFETY: the kernel stays within the first `count` elements of both.
        unsafe { stream.launch_builder(&self.saxpy).arg(x).arg(y).arg(&count).launch(config) }
            .map(drop)
    }
}

/// Captures what `work` queues, in the strictest mode.
pub fn capture(stream: &Arc<CudaStream>, work: impl FnOnce() -> AnyResult) -> AnyResult<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    work()?;
    Ok(stream.end_capture(CUgraphInstantiate_flags(0))?.ok_or("the capture gave no graph")?)
}

/// Keeps the CPU busy for `time`.
pub fn spin_cpu(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

pub const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The CPU time that this thread has used.
#[cfg(unix)]
pub fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
