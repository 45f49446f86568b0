#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

pub mod bench;
pub mod check;
#[cfg(feature = "profile")]
mod env;
mod error;
pub mod kernel_clock;
#[cfg(feature = "profile")]
pub mod profile;
mod report;
mod scope;
mod sync;
mod tag;
#[allow(unsafe_code)]
mod timeline;
mod timer;
#[cfg(feature = "tracing")]
mod tracing;

pub use cudarc;
#[cfg(feature = "opencl")]
pub use opencl3;

#[cfg(feature = "profile")]
pub use env::{EnvGuard, init_from_env};
#[cfg(feature = "opencl")]
pub use error::OpenClError;
pub use error::{Error, Result};
pub use report::duration::display;
pub use scope::Scope;
pub use tag::Tag;
pub use timeline::{AsTimeline, Capabilities, Stage, TagTarget, Timeline, cuda_available};
pub use timer::GpuTimer;
#[cfg(feature = "tracing")]
pub use tracing::GpuLayer;

/// What [`scope!`] expands to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::scope::site::{Site, function_name};
    pub use log::Level;
}
