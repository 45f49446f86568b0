//! Catching the device at a known host time.

use std::time::Instant;

use cudarc::driver::sys::{CUresult, CUstream, CUstream_flags, cuStreamQuery};

use super::context::Context;
use super::driver::{call, failed};
use super::owned::Owned;
use super::retired::Resource;
use crate::backend::profile::SyncPoint;
use crate::backend::{Mark, nap};
use crate::error::{Error, Result};

/// A stream on which nothing queues behind the application's work.
pub(super) struct PrivateStream(Owned<CUstream>);

impl PrivateStream {
    pub(super) fn new(context: Context) -> Result<Self> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local. The driver clamps the priority to its highest.
        let make = |raw: &mut _| unsafe { call!(cuStreamCreateWithPriority(raw, flags, -100)) };
        // SAFETY: the stream is ours. What is queued on it still runs.
        Owned::new(context, make, |raw| unsafe { call!(cuStreamDestroy_v2(raw)) }).map(Self)
    }

    pub(super) fn raw(&self) -> CUstream {
        self.0.raw
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is ours.
        match self.0.context.relaxed(|| Ok(unsafe { cuStreamQuery(self.raw()) }))? {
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

    /// Records the mark behind what `queue` puts on the stream, and polls it briefly.
    pub(super) fn sync_point(
        &self,
        mark: &Mark,
        queue: impl Fn() -> Result<()>,
    ) -> Result<SyncPoint> {
        let Mark::Cuda(event) = mark else { return Err(Error::DifferentClocks) };
        let record = || {
            queue()?;
            // SAFETY: both handles are alive.
            unsafe { call!(cuEventRecord(event.raw, self.raw())) }
        };
        // On Windows and WSL the driver holds work back until a query, which a poll is not.
        SyncPoint::catch(record, || event.query(event), || Ok(event.poll(event)?.is_some()))
    }

    pub(super) fn retire(&mut self) -> Resource {
        Resource::Stream(self.0.give_up())
    }
}
