#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod backend;
pub mod bench;
pub mod check;
mod error;
pub mod kernel_clock;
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
#[cfg(feature = "tracing")]
pub use scope::tracing::GpuLayer;
pub use tag::Tag;
pub use timeline::{AsTimeline, Capabilities, TagTarget, Timeline};
pub use timer::GpuTimer;

/// What [`scope!`] expands to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::scope::site::{Site, function_name};
    pub use log::Level;
}
