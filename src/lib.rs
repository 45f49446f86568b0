//! How long did the GPU work take?
//!
//! A kernel launch returns before the kernel has run, so [`Instant`](std::time::Instant) cannot tell
//! you. This crate reads the GPU's own clock, on a [cudarc](https://docs.rs/cudarc) stream,
//! [another library's](manual::other_streams) or an OpenCL queue. Where there is no GPU, the same
//! code times the CPU.
//!
//! ```
//! use gpu_timer::cudarc::driver::CudaContext;
//! use gpu_timer::{GpuTimer, cuda_available, scope};
//!
//! // `None` stands for the CPU.
//! let s = if cuda_available() { Some(CudaContext::new(0)?.default_stream()) } else { None };
//!
//! let t = GpuTimer::start(&s);
//! // launch kernels
//! println!("{t}"); // waits for them, and prints 1.23 ms
//!
//! scope!(&s, "ntt"); // times the rest of the block, for your `log` logger or a profiler
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! If GPU timing is new to you, read [Time something](manual::events) first. The [`manual`] has a
//! page on each tool, and the measured [figures](manual::figures).
//!
//! # Which tool
//!
//! | Question | Tool |
//! |---|---|
//! | How long did this work take? | [`GpuTimer`], or two [`Tag`]s |
//! | Which step is slow, while I develop? | [`scope!`], with `RUST_LOG=gpu_timer=debug` |
//! | Where does the time go in production? | The same scopes and a [profiler](manual::profiler) |
//! | What holds a step up: which kernels, or what left the GPU idle? | The same scopes and [kernel mode](manual::wall_time) |
//! | The same, for a program that has `tracing` spans? | A [layer](manual::existing_programs) |
//! | How fast is this kernel, and is B faster than A? | [`Bench`](bench::Bench) |
//! | Which part of this kernel is slow? | [`kernel_clock`] |
//! | Can I trust this device's clock? | [`check`] |
//!
//! The profiler also writes a trace, shown here in Perfetto:
//!
//! ![Two streams, a graph's replays and the host thread][trace.png]
//!
//! # Features
//!
//! By default the crate depends only on `cudarc`, `humantime` and `log`.
//!
//! | Feature | Adds |
//! |---|---|
//! | `profile` | The profiler, and its set-up from the environment variable [`GPU_TIMER`](manual::environment) |
//! | `cupti` | The profiler's kernel mode, which times every kernel and copy |
//! | `tracing` | A layer that gives `tracing` spans their GPU time |
//! | `nvtx` | Scopes as named ranges in NVIDIA's Nsight tools; needs libclang to build |
//! | `suite` | A [runner](manual::suite) for a set of benchmarks, with saved baselines and plots |
//! | `hip` | Timing on [AMD's HIP streams](manual::other_streams#hip) |
//! | `opencl` | Timing on [OpenCL queues](manual::opencl) |
//! | `detect-cuda-version` (default) | Builds cudarc for `nvcc`'s version, or its latest without `nvcc` |
//!
//! If the build stops with "Unsupported cuda toolkit version", your `nvcc` is newer than cudarc
//! knows. Enable one of cudarc's `cuda-*` features, or set `CUDARC_CUDA_VERSION=12020` for CUDA 12.2.
//!
//! # Waiting and errors
//!
//! Starting a timer does not wait for the GPU, and reading it does. Each function says whether it
//! waits, and a `try_` read never does. A measurement that fails gives an [`Error`] that names the
//! cause and the fix, and never a zero.
//!
#![cfg_attr(doc, doc = include_str!("manual/links.md"))]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod backend;
pub mod bench;
pub mod check;
mod error;
pub mod kernel_clock;
#[cfg(doc)]
pub mod manual;
mod mute;
mod output;
#[cfg(feature = "profile")]
pub mod profile;
mod scope;
mod sync;
mod tag;
mod timeline;
mod timer;

pub use cudarc;
#[cfg(feature = "opencl")]
pub use opencl3;

pub use backend::Stage;
pub use backend::cuda::driver::cuda_available;
#[cfg(feature = "opencl")]
pub use error::OpenClError;
pub use error::{Error, Result};
pub use output::duration::display;
#[cfg(feature = "profile")]
pub use profile::env::{EnvGuard, init_from_env};
pub use scope::Scope;
pub use scope::parent::{Parent, ParentGuard};
#[cfg(feature = "tracing")]
pub use scope::tracing::GpuLayer;
pub use tag::Tag;
pub use timeline::{AsTimeline, Capabilities, TagTarget, Timeline};
pub use timer::GpuTimer;

/// What [`scope!`] expands to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::scope::Presence;
    pub use crate::scope::site::{Site, function_name};
    pub use log::Level;
}
