//! Times regions inside a kernel, which events cannot see.
//!
//! The kernel marks its regions with the CUDA [`HEADER`]. A [`Recorder`] names them, goes to the
//! kernel as an argument, and gives a [`Report`]. The [manual](crate::manual::kernel_clock) has the
//! method and its limits.
//!
//! ```no_run
//! use gpu_timer::cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
//! use gpu_timer::cudarc::nvrtc::compile_ptx; // cudarc's feature `nvrtc`
//! use gpu_timer::kernel_clock::{HEADER, Recorder};
//!
//! const KERNEL: &str = r#"
//! enum { LOAD, COMPUTE };
//! extern "C" __global__ void iterate(float *data, gpu_timer::Recorder recorder) {
//!     gpu_timer::Timer timer(recorder);
//!     float x, *mine = data + blockIdx.x * blockDim.x + threadIdx.x;
//!     { GPU_TIMER_SCOPE(timer, LOAD); x = *mine; }
//!     { GPU_TIMER_SCOPE(timer, COMPUTE); for (int i = 0; i < 999; i++) x = cosf(x); gpu_timer::pin(x); }
//!     *mine = x;
//! }"#;
//!
//! let context = CudaContext::new(0)?;
//! let stream = context.default_stream();
//! let module = context.load_module(compile_ptx(format!("{HEADER}{KERNEL}"))?)?;
//! let kernel = module.load_function("iterate")?;
//! let mut data = stream.alloc_zeros::<f32>(1 << 16)?;
//! let config = LaunchConfig::for_num_elems(1 << 16);
//!
//! let mut recorder = Recorder::new(&stream, ["load", "compute"], config)?;
//! unsafe { stream.launch_builder(&kernel).arg(&mut data).arg(&recorder).launch(config) }?;
//! println!("{}", recorder.report()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode;
mod footer;
mod interval;
mod layout;
mod left_out;
mod recorder;
mod report;
mod sample;
mod table;
#[cfg(feature = "profile")]
mod trace;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use interval::Interval;
pub use left_out::{LeftOut, Reason};
pub use recorder::{Builder, Recorder};
pub use report::{Report, Row, Spread};

/// The CUDA header, which includes no other. For NVRTC, put it before the kernel's source, which
/// keeps its own line numbers in the compiler's messages.
///
/// # Read the clocks yourself
/// In CUDA, `gpu_timer::cycles()` and `gpu_timer::nanos()` are plain reads of the two clocks. NVIDIA's
/// OpenCL has no `cl_khr_kernel_clock`, but takes the same inline PTX. In SYCL, where this has not been
/// tried, write `uint64_t` and `uint32_t`, and guard the code with `#ifdef __NVPTX__`.
///
/// ```c
/// ulong cycles(void) { ulong t; asm volatile("mov.u64 %0, %%clock64;" : "=l"(t) : : "memory"); return t; }
/// ulong nanos(void) { ulong t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t) : : "memory"); return t; }
/// uint sm(void) { uint id; asm volatile("mov.u32 %0, %%smid;" : "=r"(id)); return id; }
/// ```
///
/// Subtract two `cycles()` only within one thread, and only if `sm()` is the same at both. For the rate,
/// read both clocks at the kernel's start and end.
pub const HEADER: &str = concat!(
    include_str!("kernel_clock/header/basics.cuh"),
    include_str!("kernel_clock/header/buffer.cuh"),
    include_str!("kernel_clock/header/intervals.cuh"),
    include_str!("kernel_clock/header/timer.cuh"),
);

/// Writes [`HEADER`] to `gpu_timer.cuh` in `folder`, for a build script, and gives the file's path.
/// It makes the folder, and leaves a file that is up to date alone. Touches no device.
///
/// ```no_run
/// let include = std::env::var("OUT_DIR")?;
/// gpu_timer::kernel_clock::write_header(&include)?; // then: nvcc -I <include>
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// Those of the file system.
pub fn write_header(folder: impl AsRef<Path>) -> io::Result<PathBuf> {
    let path = folder.as_ref().join("gpu_timer.cuh");
    if !fs::read(&path).is_ok_and(|old| old == HEADER.as_bytes()) {
        fs::create_dir_all(folder)?;
        fs::write(&path, HEADER)?;
    }
    Ok(path)
}
