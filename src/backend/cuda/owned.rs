//! The one owner of what the crate makes in a context: modules, memory, streams and graphs.

use super::context::Context;
use crate::error::Result;

/// A driver's handle, which keeps its context alive and is freed as this drops.
#[derive(Debug)]
pub(super) struct Owned<T: Handle> {
    pub raw: T,
    pub context: Context,
    /// `None` once the handle has been given up.
    free: Option<fn(T) -> Result<()>>,
}

/// A pointer or a device address, whose default is null.
pub(super) trait Handle: Copy + Default + PartialEq {}
impl<T> Handle for *mut T {}
impl Handle for u64 {}

// SAFETY: the driver lets any thread use a handle.
unsafe impl<T: Handle> Send for Owned<T> {}
// SAFETY: as above. A graph is the exception, and its owner keeps it behind a lock.
unsafe impl<T: Handle> Sync for Owned<T> {}

impl<T: Handle> Owned<T> {
    /// Both calls run in [`Context::relaxed`]. A handle that `make` wrote is freed even if it fails.
    pub(super) fn new(
        context: Context,
        make: impl FnOnce(&mut T) -> Result<()>,
        free: fn(T) -> Result<()>,
    ) -> Result<Self> {
        let mut new = Self { raw: T::default(), context, free: Some(free) };
        new.context.relaxed(|| make(&mut new.raw))?;
        Ok(new)
    }

    /// Leaves it to the caller to free the handle.
    #[cfg(feature = "profile")]
    pub(super) fn give_up(&mut self) -> T {
        self.free = None;
        self.raw
    }
}

impl<T: Handle> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Some(free) = self.free.filter(|_| self.raw != T::default()) {
            // This fails only in a lost context, which tells the application so at its next call.
            let _ = self.context.relaxed(|| free(self.raw));
        }
    }
}
