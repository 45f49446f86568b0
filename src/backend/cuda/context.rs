//! Using and releasing a context while leaving the thread as it was found.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUcontext, CUdevice, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use super::driver::call;
use super::versioned;
use crate::error::Result;

/// A live context whose driver is new enough. Its clones share one cudarc handle.
#[derive(Clone, Debug)]
pub(crate) struct Context(Arc<Retained<CudaContext>>);

impl Context {
    pub(crate) fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let context = Self(Arc::new(Retained::new(context.clone())));
        versioned::calls().map(|_| context)
    }

    pub(crate) fn handle(&self) -> &Arc<CudaContext> {
        &self.0
    }

    /// Compares the driver's contexts: two cudarc handles may share one.
    pub(crate) fn is(&self, other: &CudaContext) -> bool {
        self.handle().cu_ctx() == other.cu_ctx()
    }

    /// [`bound`], for calls that would otherwise invalidate a graph capture on any thread: waits,
    /// queries, loads and allocations.
    pub(super) fn relaxed<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        bound(self.handle(), || relaxed(calls))
    }
}

/// Runs `calls` with the context current.
pub(super) fn bound<T>(context: &CudaContext, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    if current()? == context.cu_ctx() {
        return calls();
    }
    // SAFETY: the context is alive.
    unsafe { pushed(context.cu_ctx(), calls) }
}

/// # Safety
/// The context is alive.
pub(super) unsafe fn pushed<T>(context: CUcontext, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { call!(cuCtxPushCurrent_v2(context)) }?;
    let result = calls();
    let popped = pop();
    result.and_then(|value| popped.map(|()| value))
}

pub(super) fn relaxed<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer is to a local.
    let mut exchange = || unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    exchange()?;
    let result = calls();
    let restored = exchange();
    result.and_then(|value| restored.map(|()| value))
}

/// Whether the device has a primary context. Retaining it would otherwise make one.
pub(super) fn has_primary(device: CUdevice) -> Result<bool> {
    let mut is_active = 0;
    // SAFETY: the pointers are to locals.
    unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active)) }?;
    Ok(is_active != 0)
}

fn current() -> Result<CUcontext> {
    let mut context = null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuCtxGetCurrent(&mut context)) }.map(|()| context)
}

fn pop() -> Result<()> {
    // SAFETY: the pointer is to a temporary.
    unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) }
}

/// A cudarc object, whose `Drop` makes its context current and leaves it so.
pub(crate) trait Binds {
    fn binds(&self) -> CUcontext;
}

impl Binds for CudaContext {
    fn binds(&self) -> CUcontext {
        self.cu_ctx()
    }
}

impl Binds for CudaStream {
    fn binds(&self) -> CUcontext {
        self.context().cu_ctx()
    }
}

impl Binds for CudaEvent {
    fn binds(&self) -> CUcontext {
        self.context().cu_ctx()
    }
}

/// An `Arc` of a cudarc object that, if it turns out to be the last, restores the thread's context.
#[derive(Debug)]
pub(crate) struct Retained<T: Binds>(ManuallyDrop<Arc<T>>);

impl<T: Binds> Retained<T> {
    pub(crate) fn new(object: Arc<T>) -> Self {
        Self(ManuallyDrop::new(object))
    }
}

impl<T: Binds> Clone for Retained<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Binds> Deref for Retained<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T: Binds> Drop for Retained<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let Some(last) = Arc::into_inner(unsafe { ManuallyDrop::take(&mut self.0) }) else {
            return;
        };
        let context = last.binds();
        // SAFETY: `last` keeps the context alive.
        let pushed = unsafe { call!(cuCtxPushCurrent_v2(context)) }.is_ok();
        let _ = relaxed(|| {
            drop(last);
            Ok(())
        });
        // Destroying a context that is not a primary one has popped it already.
        if pushed && current().unwrap_or(context) == context {
            let _ = pop();
        }
    }
}
