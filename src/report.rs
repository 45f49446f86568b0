//! Plain data in, text out. Nothing here touches a device.

pub(crate) mod duration;
pub(crate) mod text;
