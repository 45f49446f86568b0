//! A `cudaStream_t` that C++ code owns.

use std::ffi::c_void;
use std::sync::Arc;

use gpu_timer::cudarc::driver::{CudaContext, CudaStream, DriverError};

/// # Safety
/// `raw` is a stream of this device's primary context, which is the one that the runtime API uses.
/// Its owner keeps it until the result, and every timer, scope and layer made from it, is dropped.
pub unsafe fn borrow(raw: *mut c_void, device: usize) -> Result<Arc<CudaStream>, DriverError> {
    let context = CudaContext::new(device)?;
    // SAFETY: the caller's promises carry over.
    Ok(unsafe { context.wrap_borrowed_stream(raw.cast()) })
}
