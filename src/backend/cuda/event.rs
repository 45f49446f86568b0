//! Events, and how to wait for them.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult};
use cudarc::driver::{CudaEvent, CudaStream, DriverError, result};

use super::context::{Context, Retained, bound};
use super::driver::{call, failed, under_sanitizer};
use super::stream::{refuse_capture, using};
use super::versioned;
use crate::backend::reading::Reading;
use crate::backend::{BackendMark, POLL, Wait, nap};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct Event {
    pub(super) raw: CUevent,
    /// The owner of `raw`, if the user made it.
    adopted: Option<Retained<CudaEvent>>,
    context: Context,
}

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for Event {}
// SAFETY: as above; the driver locks around each call.
unsafe impl Sync for Event {}

impl Event {
    pub(crate) fn new(context: Context) -> Result<Self> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    /// One that can only be waited for.
    pub(super) fn untimed(context: Context) -> Result<Self> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn with_flags(context: Context, flags: CUevent_flags) -> Result<Self> {
        let mut event = Self { raw: null_mut(), adopted: None, context };
        let flags = flags as u32;
        // SAFETY: the pointer is to a local.
        bound(event.context.handle(), || unsafe { call!(cuEventCreate(&mut event.raw, flags)) })?;
        Ok(event)
    }

    /// Takes over an event that the user recorded, if it can be timed.
    pub(crate) fn adopt(event: CudaEvent) -> Result<Self> {
        let owner = Retained::new(Arc::new(event));
        let context = Context::new(owner.context())?;
        let event = Self { raw: owner.cu_event(), adopted: Some(owner), context };
        // Not `poll`, which may query: a query of a captured event breaks its capture.
        match event.elapsed(&event) {
            Ok(_) => Ok(event),
            Err(error @ Error::Driver { source, .. }) => Err(match source.0 {
                CUresult::CUDA_ERROR_INVALID_HANDLE => Error::TimingDisabled,
                // An event from a capture that has since ended.
                CUresult::CUDA_ERROR_INVALID_VALUE => Error::Capturing,
                _ => error,
            }),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// Records on a stream of this event's context, unless that stream is capturing.
    #[inline(always)]
    pub(crate) fn record(&self, stream: &CudaStream) -> Result<()> {
        refuse_capture(stream)?;
        self.record_uncaptured(stream)
    }

    /// [`record`](Self::record), for a caller that has just seen that there is no capture.
    #[inline]
    pub(crate) fn record_uncaptured(&self, stream: &CudaStream) -> Result<()> {
        // SAFETY: both handles are alive.
        using(stream, || unsafe { call!(cuEventRecord(self.raw, stream.cu_stream())) })
    }

    /// The cheapest look at a pair, a tenth of the cost of [`query`](Self::query). The driver does
    /// not promise that it notices a fault in pending work.
    #[inline]
    pub(crate) fn poll(&self, start: &Self) -> Result<Option<Reading>> {
        if !self.context.is(start.context.handle()) {
            return Err(Error::DifferentClocks);
        }
        if under_sanitizer() && !self.query(start)? {
            return Ok(None);
        }
        self.elapsed(start)
    }

    #[inline]
    fn elapsed(&self, start: &Self) -> Result<Option<Reading>> {
        let elapsed_time = versioned::calls()?.elapsed_time;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the pointer is to a local.
        match unsafe { elapsed_time(&mut milliseconds, start.raw, self.raw) }.result() {
            Ok(()) => Reading::new(milliseconds).map(Some),
            Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(None),
            Err(DriverError(CUresult::CUDA_ERROR_CAPTURED_EVENT)) => Err(Error::Capturing),
            Err(error) => Err(failed("cuEventElapsedTime")(error)),
        }
    }

    /// Whether the device has reached both events. This does report a fault.
    pub(super) fn query(&self, start: &Self) -> Result<bool> {
        self.context.relaxed(|| {
            for event in [self, start] {
                // SAFETY: the event is alive.
                match unsafe { result::event::query(event.raw) } {
                    Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => return Ok(false),
                    answer => answer.map_err(failed("cuEventQuery"))?,
                }
            }
            Ok(true)
        })
    }
}

impl BackendMark for Event {
    fn sibling(&self) -> Result<Self> {
        Self::new(self.context.clone())
    }

    fn since(&self, start: &Self, wait: Wait) -> Result<Duration> {
        let began = Instant::now();
        loop {
            if let Some(reading) = self.poll(start)? {
                return reading.forward();
            }
            let waited = began.elapsed();
            match wait {
                _ if waited < POLL => {}
                // SAFETY: both events are alive.
                Wait::Driver => self.context.relaxed(|| unsafe {
                    call!(cuEventSynchronize(self.raw))?;
                    call!(cuEventSynchronize(start.raw))
                })?,
                Wait::Sleep => {
                    self.query(start)?;
                    nap(waited);
                }
            }
        }
    }

    fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        match self.poll(start)? {
            Some(reading) => reading.forward().map(Some),
            None => self.query(start).map(|_| None),
        }
    }

    #[cfg(feature = "profile")]
    #[inline]
    fn poll_since(&self, start: &Self) -> Result<Option<Duration>> {
        self.poll(start)?.map(Reading::forward).transpose()
    }

    #[cfg(feature = "profile")]
    #[inline]
    fn locate(&self, anchor: &Self, anchor_time: Option<i64>) -> Result<Option<i64>> {
        let Some(time) = anchor_time else { return Ok(None) };
        Ok(self.poll(anchor)?.map(|offset| time + offset.nanos))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.adopted.is_none() && !self.raw.is_null() {
            // This fails only in a lost context, which tells the application so at its next call.
            // SAFETY: the event is ours, and `self.context` is still alive.
            let _ = unsafe { call!(cuEventDestroy_v2(self.raw)) };
        }
    }
}
