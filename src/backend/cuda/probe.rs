//! Catching the device at a known host time.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUstream, CUstream_flags};

use super::context::Context;
use super::driver::call;
use super::event::Event;
use crate::error::Result;

/// How long to watch for an event before giving up on seeing it happen.
const PATIENCE: Duration = Duration::from_micros(50);
/// The longest gap between "not yet" and "done" that still dates an event.
const SHARP: Duration = Duration::from_micros(10);
/// The first calls after an idle spell are slow, which blurs the first try.
const TRIES: usize = 3;

/// A private stream, on which nothing queues behind the application's work.
pub(crate) struct Probe {
    stream: CUstream,
    context: Context,
}

// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for Probe {}

/// When the device reached an event.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub at: Instant,
    /// False if the event was not seen to happen, and `at` is only when it was queued.
    pub sharp: bool,
}

impl Probe {
    pub(crate) fn new(context: Context) -> Result<Self> {
        let mut probe = Self { stream: null_mut(), context };
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local. The driver clamps the priority to its highest.
        probe.context.relaxed(|| unsafe {
            call!(cuStreamCreateWithPriority(&mut probe.stream, flags, -100))
        })?;
        Ok(probe)
    }

    /// Records the event, and watches it for at most [`PATIENCE`].
    pub(crate) fn sight(&self, event: &Event) -> Result<Sighting> {
        self.sight_after(event, |_| Ok(()))
    }

    /// [`sight`](Self::sight), behind what `queue` puts on the stream.
    pub(super) fn sight_after(
        &self,
        event: &Event,
        queue: impl Fn(CUstream) -> Result<()>,
    ) -> Result<Sighting> {
        let mut queued = Instant::now();
        for _ in 0..TRIES {
            let mut not_yet = Instant::now();
            queue(self.stream)?;
            // SAFETY: both handles are alive.
            unsafe { call!(cuEventRecord(event.raw, self.stream)) }?;
            queued = Instant::now();
            let mut asked = queued;
            // On Windows and WSL the driver holds work back until a query, which a poll is not.
            let mut reached = event.query(event)?;
            while !reached {
                (not_yet, asked) = (asked, Instant::now());
                if asked - queued > PATIENCE {
                    return Ok(Sighting { at: queued, sharp: false });
                }
                reached = event.poll(event)?.is_some();
            }
            let at = Instant::now();
            if at - not_yet <= SHARP {
                return Ok(Sighting { at, sharp: true });
            }
        }
        Ok(Sighting { at: queued, sharp: false })
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if !self.stream.is_null() {
            // SAFETY: the stream is ours. What is queued on it still runs.
            let _ = self.context.relaxed(|| unsafe { call!(cuStreamDestroy_v2(self.stream)) });
        }
    }
}
