//! A stream that another library owns, in cudarc's types.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::sys::{CUcontext, CUdevice, CUresult, CUstream};
use cudarc::driver::{CudaContext, CudaStream, DriverError};

use super::context::{Retained, has_primary, pushed, relaxed};
use super::driver::{call, cuda_available, failed};
use super::versioned;
use crate::error::{Error, Result};
use crate::sync::lock;

const CU_STREAM_LEGACY: usize = 1;

static BORROWED: Mutex<Vec<Borrowed>> = Mutex::new(Vec::new());

/// A cudarc handle that was made here.
struct Borrowed {
    handle: Weak<CudaContext>,
    /// cudarc destroys a context that is not primary with its last reference, so this is the last.
    never_dropped: Option<Arc<CudaContext>>,
}

/// # Safety
/// `raw` is a stream, which stays alive while the result is used.
pub(crate) unsafe fn stream(raw: CUstream) -> Result<Retained<CudaStream>> {
    if !cuda_available() {
        let what = "a CUDA stream needs a CUDA driver and a device; without them, time the host";
        return Err(Error::Unsupported { what });
    }
    // The two are one stream, which a profiler knows by its handle.
    let raw = if raw.addr() == CU_STREAM_LEGACY { null_mut() } else { raw };
    let mut context = null_mut();
    // SAFETY: the caller's promise, and a stream's context is alive. Unlike `cuStreamGetDevice`,
    // `cuStreamGetCtx` may be called during a capture.
    unsafe {
        match call!(cuStreamGetCtx(raw, &mut context)) {
            Err(Error::Driver {
                source: DriverError(CUresult::CUDA_ERROR_NOT_SUPPORTED), ..
            }) => context = versioned::green_context(raw)?,
            answer => answer?,
        }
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
    let context = if is_primary(raw, device)? {
        CudaContext::new(device as usize).map_err(failed("cuDevicePrimaryCtxRetain"))
    } else {
        // SAFETY: the context is alive and of this device, and the handle is never dropped.
        unsafe { CudaContext::from_raw_context(device as usize, device, raw) }
            .map_err(failed("cuDeviceGetAttribute"))
    }?;
    let mut all = lock(&BORROWED);
    all.retain_mut(|Borrowed { handle, never_dropped }| {
        // A `CudaContext` owns no memory, so forgetting one leaks nothing.
        let forget_if_last = |kept| Arc::try_unwrap(kept).map(std::mem::forget).err();
        *never_dropped = never_dropped.take().and_then(forget_if_last);
        handle.strong_count() > 0
    });
    let never_dropped = (!context.is_primary()).then(|| context.clone());
    all.push(Borrowed { handle: Arc::downgrade(&context), never_dropped });
    Ok(context)
}

fn is_primary(context: CUcontext, device: CUdevice) -> Result<bool> {
    let mut primary = null_mut();
    if has_primary(device)? {
        // SAFETY: the pointer is to a local, and the reference that is released is ours.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut primary, device))?;
            call!(cuDevicePrimaryCtxRelease_v2(device))?;
        }
    }
    Ok(context == primary)
}

#[cfg(feature = "profile")]
pub(super) fn is_borrowed(handle: &Arc<CudaContext>) -> bool {
    lock(&BORROWED).iter().any(|one| one.handle.as_ptr() == Arc::as_ptr(handle))
}

/// How many references to the handle there are, besides one that only keeps it from being dropped.
#[cfg(feature = "profile")]
pub(super) fn holders(handle: &Weak<CudaContext>) -> usize {
    let all = lock(&BORROWED);
    let is_kept = all.iter().any(|one| one.handle.ptr_eq(handle) && one.never_dropped.is_some());
    handle.strong_count() - usize::from(is_kept)
}
