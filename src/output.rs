//! Plain data in, text out. Nothing here touches a device.

pub(crate) mod duration;
pub(crate) mod summary;
pub(crate) mod table;
pub(crate) mod text;

#[cfg(feature = "profile")]
pub(crate) mod trace;
