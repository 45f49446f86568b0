//! Plain data in, text out. Nothing here touches a device.

pub(crate) mod card;
pub(crate) mod duration;
pub(crate) mod rate;
pub(crate) mod summary;
pub(crate) mod table;
pub(crate) mod text;

#[cfg(any(feature = "profile", feature = "suite"))]
pub(crate) mod change;
#[cfg(feature = "suite")]
pub(crate) mod document;
#[cfg(any(feature = "profile", feature = "suite"))]
pub(crate) mod file;
#[cfg(feature = "suite")]
pub(crate) mod plot;
#[cfg(any(feature = "profile", feature = "suite"))]
pub(crate) mod saved;
#[cfg(feature = "profile")]
pub(crate) mod stderr;
#[cfg(feature = "profile")]
pub(crate) mod trace;
#[cfg(feature = "profile")]
pub(crate) mod tree;
