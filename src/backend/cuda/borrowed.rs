//! A stream that another library owns, in cudarc's types.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUcontext, CUdevice, CUstream};
use cudarc::driver::{CudaContext, CudaStream};

use super::context::{Retained, pushed, relaxed};
use super::driver::{call, cuda_available, failed};
use crate::error::{Error, Result};
use crate::sync::lock;

/// cudarc destroys a context that is not a primary one with its last handle. So this holds a
/// reference to each borrowed one, and forgets those that are the last when it takes another.
static NEVER_DROPPED: Mutex<Vec<Arc<CudaContext>>> = Mutex::new(Vec::new());

/// # Safety
/// `raw` is a stream, which stays alive while the result is used.
pub(crate) unsafe fn stream(raw: CUstream) -> Result<Retained<CudaStream>> {
    if !cuda_available() {
        let what = "a CUDA stream needs a CUDA driver and a device; without them, time the host";
        return Err(Error::Unsupported { what });
    }
    let mut context = null_mut();
    // SAFETY: the caller's promise, and a stream's context is alive.
    unsafe {
        call!(cuStreamGetCtx(raw, &mut context))?;
        pushed(context, || {
            relaxed(|| Ok(Retained::new(wrap_current(context)?.wrap_borrowed_stream(raw))))
        })
    }
}

/// cudarc makes the context of a new handle current, so it has to be that already.
fn wrap_current(raw: CUcontext) -> Result<Arc<CudaContext>> {
    let mut device = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuCtxGetDevice(&mut device)) }?;
    if primary(device)? == Some(raw) {
        return CudaContext::new(device as usize).map_err(failed("cuDevicePrimaryCtxRetain"));
    }
    // SAFETY: the context is alive and of this device, and the handle is never dropped.
    let context = unsafe { CudaContext::from_raw_context(device as usize, device, raw) }
        .map_err(failed("cuDeviceGetAttribute"))?;
    let mut kept = lock(&NEVER_DROPPED);
    // A `CudaContext` owns no memory, so forgetting one leaks nothing.
    let in_use =
        kept.drain(..).filter_map(|kept| Arc::try_unwrap(kept).map(std::mem::forget).err());
    *kept = in_use.chain([context.clone()]).collect();
    Ok(context)
}

/// The device's primary context, if it has one. Retaining it would otherwise make one.
fn primary(device: CUdevice) -> Result<Option<CUcontext>> {
    let mut is_active = 0;
    let mut context = null_mut();
    // SAFETY: the pointers are to locals, and the reference that is released is ours.
    unsafe {
        call!(cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active))?;
        if is_active == 0 {
            return Ok(None);
        }
        call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        call!(cuDevicePrimaryCtxRelease_v2(device))?;
    }
    Ok(Some(context))
}

/// How many references to the handle there are, besides one that only keeps it from being dropped.
#[cfg(feature = "profile")]
pub(super) fn holders(handle: &std::sync::Weak<CudaContext>) -> usize {
    let kept = lock(&NEVER_DROPPED);
    let is_kept = kept.iter().any(|kept| Arc::as_ptr(kept) == handle.as_ptr());
    handle.strong_count() - usize::from(is_kept)
}
