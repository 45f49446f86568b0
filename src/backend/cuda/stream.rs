//! What kind of stream a handle is, and whether it is capturing.

use cudarc::driver::sys::{CUresult, CUstreamCaptureStatus as Status};
use cudarc::driver::{CudaStream, DriverError};

use super::context::bound;
use super::driver::call;
use crate::error::{Error, Result};

/// Handles up to this one are not streams, but name one of the current context's own.
const CU_STREAM_PER_THREAD: usize = 2;

pub(crate) fn is_per_thread(stream: &CudaStream) -> bool {
    stream.cu_stream().addr() == CU_STREAM_PER_THREAD
}

/// Runs `calls` where the stream's handle means that stream.
#[inline]
pub(super) fn using<T>(stream: &CudaStream, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    match stream.cu_stream().addr() {
        ..=CU_STREAM_PER_THREAD => bound(stream.context(), calls),
        _ => calls(),
    }
}

#[inline]
pub(super) fn capture_status(stream: &CudaStream) -> Result<Status> {
    let mut status = Status::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the stream is alive, and the pointer is to a local.
    match using(stream, || unsafe { call!(cuStreamIsCapturing(stream.cu_stream(), &mut status)) }) {
        // This is the null stream's answer while a blocking stream captures.
        Err(Error::Driver {
            source: DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
            ..
        }) => Ok(Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED),
        answer => answer.map(|()| status),
    }
}

/// Fails if work queued on the stream now would join a graph, or break one.
#[inline]
pub(crate) fn refuse_capture(stream: &CudaStream) -> Result<()> {
    let is_free = capture_status(stream)? == Status::CU_STREAM_CAPTURE_STATUS_NONE;
    is_free.then_some(()).ok_or(Error::Capturing)
}
