//! Waiting for queued work before freeing what it uses.
//!
//! `cuda.h` does not promise that a free or an unload waits for kernels. Synchronizing the context
//! is no way out, since that breaks a graph capture on any of its streams.

use std::borrow::Borrow;

use cudarc::driver::CudaStream;

use super::context::{Context, Retained};
use super::driver::call;
use super::event::Event;
use super::stream::refuse_capture;
use crate::error::Result;

/// Dropping one waits for its stream. A stream that is capturing cannot be waited for, and then it
/// waits for the work before the last [`advance`](Self::advance).
///
/// Declare it before the fields that the work uses, so that it drops first.
#[derive(Debug)]
pub(super) struct Fence<S: Borrow<CudaStream>> {
    event: Event,
    stream: S,
}

impl Borrow<CudaStream> for Retained<CudaStream> {
    fn borrow(&self) -> &CudaStream {
        self
    }
}

impl<S: Borrow<CudaStream>> Fence<S> {
    pub(super) fn new(context: Context, stream: S) -> Result<Self> {
        // A timed event would order the streams that share a hardware queue.
        Ok(Self { event: Event::untimed(context)?, stream })
    }

    pub(super) fn stream(&self) -> &CudaStream {
        self.stream.borrow()
    }

    /// Moves the fence behind the work queued so far. The stream must not be capturing.
    pub(super) fn advance(&self) -> Result<()> {
        self.event.record_uncaptured(self.stream())
    }
}

impl<S: Borrow<CudaStream>> Drop for Fence<S> {
    fn drop(&mut self) {
        let stream = self.stream();
        // These fail only in a lost context, where no kernel runs any more.
        // SAFETY: both handles are alive.
        let _ = self.event.context().relaxed(|| unsafe {
            if refuse_capture(stream).is_ok() {
                let _ = call!(cuStreamSynchronize(stream.cu_stream()));
            }
            call!(cuEventSynchronize(self.event.raw))
        });
    }
}
