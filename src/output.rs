//! Plain data in, text out. Nothing here touches a device.

#[allow(dead_code)]
pub(crate) mod card;
pub(crate) mod duration;
pub(crate) mod summary;
pub(crate) mod table;
pub(crate) mod text;

#[cfg(any(feature = "profile", feature = "suite"))]
#[allow(dead_code)]
pub(crate) mod file;
#[cfg(any(feature = "profile", feature = "suite"))]
#[allow(dead_code)]
pub(crate) mod saved;
#[cfg(feature = "profile")]
pub(crate) mod trace;
