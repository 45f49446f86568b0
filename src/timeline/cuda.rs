//! The CUDA back end.
//!
//! It calls `cudarc::driver::sys` and not the safe layer, whose calls change the thread's current
//! context and take the error that the application has parked there. It cannot see cudarc's
//! features, so it uses only items that exist under all of them.

pub(crate) mod buffer;
pub(crate) mod context;
pub(crate) mod driver;
pub(crate) mod event;
pub(crate) mod flush;
pub(crate) mod gate;
mod memory;
mod module;
pub(crate) mod stream;

#[cfg(feature = "profile")]
pub(crate) mod capture;
#[cfg(feature = "profile")]
pub(crate) mod probe;
#[cfg(feature = "profile")]
pub(crate) mod stamp;
