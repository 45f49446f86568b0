//! The behaviour suite.
//!
//! `cargo test` runs it against the stand-in driver in `tests/stand_in`.
//! `cargo test -- --ignored gpu::` runs the same tests against the real one, and fails without a
//! GPU. With the feature `opencl`, `-- --ignored opencl::` does the like on an OpenCL device,
//! and `.ci/hip` does on AMD's runtime.
#![cfg(target_os = "linux")]

#[path = "../../examples/common/mod.rs"]
mod common;
#[cfg_attr(not(feature = "profile"), allow(dead_code, reason = "some helpers are the profiler's"))]
#[macro_use]
mod rig;

mod bench;
mod captures;
mod check;
mod driver;
#[cfg(feature = "profile")]
mod env;
mod faults;
#[cfg(feature = "hip")]
mod hip;
mod imports;
mod kernel_clock;
#[cfg(feature = "cupti")]
mod kernels;
#[cfg(feature = "tracing")]
mod layer;
mod model;
mod modes;
#[cfg(feature = "nvtx")]
mod nvtx;
#[cfg(feature = "opencl")]
mod opencl;
#[cfg(feature = "profile")]
mod profile;
mod raw_streams;
mod recipes;
mod resources;
mod scope;
mod tag;
mod timer;
