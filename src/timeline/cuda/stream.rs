//! What kind of stream a handle is, and whether it is capturing.

use cudarc::driver::sys::{CUresult, CUstream, CUstreamCaptureStatus};
use cudarc::driver::{CudaStream, DriverError};

use super::driver::call;
use crate::error::{Error, Result};

pub(crate) fn is_per_thread(stream: &CudaStream) -> bool {
    const CU_STREAM_PER_THREAD: usize = 2;
    stream.cu_stream().addr() == CU_STREAM_PER_THREAD
}

/// Fails if work queued on the stream now would join a graph, or break one. The stream's context
/// must be current.
pub(super) fn refuse_capture(stream: CUstream) -> Result<()> {
    const NONE: CUstreamCaptureStatus = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut status = NONE;
    // SAFETY: the caller's stream is alive, and the pointer is to a local.
    match unsafe { call!(cuStreamIsCapturing(stream, &mut status)) } {
        Ok(()) if status == NONE => Ok(()),
        // The second is the null stream's answer while a blocking stream captures.
        Ok(())
        | Err(Error::Driver {
            source: DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
            ..
        }) => Err(Error::Capturing),
        Err(error) => Err(error),
    }
}
