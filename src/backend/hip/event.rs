//! Timed events, which are read and waited for with `hipEventElapsedTime` alone.
//!
//! `hipEventQuery` and `hipEventSynchronize` break a capture on the event's stream, and read that
//! stream after it has been destroyed. The second also blocks every other thread's poll.

use std::ffi::{c_int, c_uint};
use std::time::{Duration, Instant};

use super::runtime::{self, Handle, NOT_READY, Runtime, call};
use crate::backend::reading::Reading;
use crate::backend::{BackendMark, POLL, Wait, nap};
use crate::error::{Error, Result};

/// Once the device has reached such an event, the host sees what the work before it wrote.
pub(super) const DEFAULT: c_uint = 0;
/// Such an event does not flush the caches, and so costs less.
pub(super) const DISABLE_SYSTEM_FENCE: c_uint = 0x2000_0000;

#[derive(Debug)]
pub(crate) struct Event {
    pub(super) raw: Handle,
    pub(super) device: c_int,
}

impl Event {
    pub(super) fn new(device: c_int, flags: c_uint) -> Result<Self> {
        let mut raw = 0;
        runtime::enter(|hip| {
            // SAFETY: the pointer is to a local.
            hip.on_device(device, || unsafe {
                call!(hip, hipEventCreateWithFlags(&mut raw, flags))
            })
        })?;
        Ok(Self { raw, device })
    }

    /// `None` until the device has reached both events.
    pub(super) fn poll(&self, hip: &Runtime, start: &Self) -> Result<Option<Reading>> {
        if self.device != start.device {
            return Err(Error::DifferentClocks);
        }
        // The call locks its two events in turn, so opposite orders on two threads would deadlock.
        let first = start.raw.min(self.raw);
        let second = start.raw.max(self.raw);
        let sign = if first == start.raw { 1.0 } else { -1.0 };
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the pointer is to a local.
        match unsafe { call!(hip, hipEventElapsedTime(&mut milliseconds, first, second)) } {
            Err(Error::Hip { code: NOT_READY, .. }) => Ok(None),
            answer => answer.and_then(|()| Reading::new(sign * milliseconds).map(Some)),
        }
    }
}

impl BackendMark for Event {
    fn sibling(&self) -> Result<Self> {
        Self::new(self.device, DEFAULT)
    }

    /// The runtime's own wait is not safe, so every wait sleeps.
    fn since(&self, start: &Self, _: Wait) -> Result<Duration> {
        let began = Instant::now();
        runtime::enter(|hip| {
            loop {
                match self.poll(hip, start)? {
                    Some(reading) => return reading.forward(),
                    None if began.elapsed() < POLL => {}
                    None => nap(began.elapsed()),
                }
            }
        })
    }

    fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        runtime::enter(|hip| self.poll(hip, start))?.map(Reading::forward).transpose()
    }

    #[cfg(feature = "profile")]
    fn locate(&self, anchor: &Self, anchor_time: Option<i64>) -> Result<Option<i64>> {
        let Some(time) = anchor_time else { return Ok(None) };
        Ok(runtime::enter(|hip| self.poll(hip, anchor))?.map(|offset| time + offset.nanos))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. Nothing can be done about a failure.
        let _ = runtime::enter(|hip| unsafe { call!(hip, hipEventDestroy(self.raw)) });
    }
}
