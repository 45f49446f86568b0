//! Waiting for queued work before freeing what it uses.
//!
//! `cuda.h` does not promise that a free or an unload waits for kernels. Synchronizing the context
//! is no way out, since that breaks a graph capture on any of its streams.

use std::ptr::null_mut;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{CUevent, CUevent_flags};

use super::context::{Context, Retained};
use super::driver::call;
use super::stream::{refuse_capture, using};
use crate::error::Result;

/// Dropping one waits for its stream. A stream that is capturing cannot be waited for, and then it
/// waits for the work before the last [`advance`](Self::advance).
///
/// Declare it before the fields that the work uses, so that it drops first.
#[derive(Debug)]
pub(super) struct Fence<S: AsStream> {
    stream: S,
    event: CUevent,
    context: Context,
}

/// A stream, borrowed or kept alive.
pub(super) trait AsStream {
    fn as_stream(&self) -> &CudaStream;
}

impl AsStream for &CudaStream {
    fn as_stream(&self) -> &CudaStream {
        self
    }
}

impl AsStream for Retained<CudaStream> {
    fn as_stream(&self) -> &CudaStream {
        self
    }
}

// SAFETY: the driver lets any thread use an event.
unsafe impl<S: AsStream + Send> Send for Fence<S> {}
// SAFETY: as above.
unsafe impl<S: AsStream + Sync> Sync for Fence<S> {}

impl<S: AsStream> Fence<S> {
    pub(super) fn new(context: Context, stream: S) -> Result<Self> {
        // A timed event would order the streams that share a hardware queue.
        let untimed = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let mut new = Self { stream, event: null_mut(), context };
        // SAFETY: the pointer is to a local.
        new.context.relaxed(|| unsafe { call!(cuEventCreate(&mut new.event, untimed)) })?;
        Ok(new)
    }

    pub(super) fn stream(&self) -> &CudaStream {
        self.stream.as_stream()
    }

    /// Moves the fence behind the work queued so far. The stream must not be capturing.
    pub(super) fn advance(&self) -> Result<()> {
        let stream = self.stream();
        // SAFETY: both handles are alive.
        using(stream, || unsafe { call!(cuEventRecord(self.event, stream.cu_stream())) })
    }
}

impl<S: AsStream> Drop for Fence<S> {
    fn drop(&mut self) {
        if self.event.is_null() {
            return;
        }
        let stream = self.stream();
        // These fail only in a lost context, where no kernel runs any more.
        // SAFETY: the stream is alive, and the event is ours.
        let _ = self.context.relaxed(|| unsafe {
            if refuse_capture(stream).is_ok() {
                let _ = call!(cuStreamSynchronize(stream.cu_stream()));
            }
            let _ = call!(cuEventSynchronize(self.event));
            call!(cuEventDestroy_v2(self.event))
        });
    }
}
