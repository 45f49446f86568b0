//! Catching the device at a known host time.

use std::ptr::null_mut;
use std::time::Instant;

use cudarc::driver::sys::{CUresult, CUstream, CUstream_flags, cuStreamQuery};

use super::context::Context;
use super::driver::{call, failed};
use super::event::Event;
use super::retired::Resource;
use crate::backend::profile::SyncPoint;
use crate::backend::{Mark, nap};
use crate::error::{Error, Result};

/// A stream on which nothing queues behind the application's work.
pub(super) struct PrivateStream {
    raw: CUstream,
    context: Context,
}

// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for PrivateStream {}
// SAFETY: as above; nothing captures this one.
unsafe impl Sync for PrivateStream {}

impl PrivateStream {
    pub(super) fn new(context: Context) -> Result<Self> {
        let mut new = Self { raw: null_mut(), context };
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local. The driver clamps the priority to its highest.
        let create = || unsafe { call!(cuStreamCreateWithPriority(&mut new.raw, flags, -100)) };
        new.context.relaxed(create)?;
        Ok(new)
    }

    pub(super) fn raw(&self) -> CUstream {
        self.raw
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is ours.
        match self.context.relaxed(|| Ok(unsafe { cuStreamQuery(self.raw) }))? {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            answer => answer.result().map(|()| true).map_err(failed("cuStreamQuery")),
        }
    }

    pub(super) fn wait_asleep(&self) -> Result<()> {
        let began = Instant::now();
        while !self.is_idle()? {
            nap(began.elapsed());
        }
        Ok(())
    }

    /// Records the event behind what `queue` puts on the stream, and polls it briefly.
    pub(super) fn sync_point(
        &self,
        event: &Event,
        queue: impl Fn() -> Result<()>,
    ) -> Result<SyncPoint> {
        let record = || {
            queue()?;
            // SAFETY: both handles are alive.
            unsafe { call!(cuEventRecord(event.raw, self.raw)) }
        };
        // On Windows and WSL the driver holds work back until a query, which a poll is not.
        SyncPoint::catch(record, || event.query(event), || Ok(event.poll(event)?.is_some()))
    }

    pub(super) fn retire(&mut self) -> Resource {
        Resource::Stream(std::mem::replace(&mut self.raw, null_mut()))
    }
}

impl Drop for PrivateStream {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the stream is ours. What is queued on it still runs.
            let _ = self.context.relaxed(|| unsafe { call!(cuStreamDestroy_v2(self.raw)) });
        }
    }
}

pub(super) fn event_of(mark: &Mark) -> Result<&Event> {
    if let Mark::Cuda(event) = mark { Ok(event) } else { Err(Error::DifferentClocks) }
}
