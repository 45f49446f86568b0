//! A device as the profiler uses it.

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, OnceLock};

use super::Stream;
use super::event::{DISABLE_SYSTEM_FENCE, Event};
use super::runtime::{self, call};
use crate::backend::profile::{self, Capture, ClockId, SyncPoint, SyncSource};
use crate::backend::{Mark, ProfiledBackend};
use crate::error::{Error, Result};

impl ProfiledBackend for Stream {
    fn id(&self) -> Option<(ClockId, usize)> {
        // There is no context, and no other back end has a null one.
        Some(([0, self.device as usize], self.raw))
    }

    fn open_device(&self) -> Result<Option<Arc<dyn profile::Device>>> {
        Ok(Some(Arc::new(Device { ordinal: self.device, private: OnceLock::new() })))
    }

    /// There are no stamps to time a scope in a graph with, so no capture is usable.
    fn capture(&self) -> Result<Capture> {
        let is_capturing = self.using(|hip| self.is_capturing(hip))?;
        Ok(if is_capturing { Capture::Unusable } else { Capture::None })
    }
}

struct Device {
    ordinal: c_int,
    /// A stream on which nothing queues behind the application's work. It is made for the first
    /// sync point, and a failure to make it is theirs alone.
    private: OnceLock<Result<Stream>>,
}

impl Device {
    fn new_stream(&self) -> Result<Stream> {
        const NON_BLOCKING: c_uint = 1;
        // Streams share hardware queues only with those of their own priority.
        const HIGHEST: c_int = -1;
        let mut raw = 0;
        runtime::enter(|hip| {
            // SAFETY: the pointer is to a local.
            hip.on_device(self.ordinal, || unsafe {
                call!(hip, hipStreamCreateWithPriority(&mut raw, NON_BLOCKING, HIGHEST))
            })
        })?;
        Ok(Stream { raw, device: self.ordinal })
    }
}

impl profile::Device for Device {
    fn stream_name(&self) -> String {
        format!("HIP GPU {} stream", self.ordinal)
    }

    fn shares_marks(&self) -> bool {
        true
    }

    fn is_abandoned(&self) -> bool {
        false
    }
}

impl SyncSource for Device {
    /// Nobody reads results on the strength of a scope's mark, so it need not flush the caches.
    fn new_mark(&self) -> Result<Mark> {
        Event::new(self.ordinal, DISABLE_SYSTEM_FENCE).map(Mark::Hip)
    }

    fn sync_point(&self, mark: &mut Mark) -> Result<SyncPoint> {
        let Mark::Hip(event) = mark else { return Err(Error::DifferentClocks) };
        let private = self.private.get_or_init(|| self.new_stream()).clone()?;
        runtime::enter(|hip| {
            let poll = || Ok(event.poll(hip, event)?.is_some());
            SyncPoint::catch(|| private.queue(hip, event), poll, poll)
        })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some(Ok(private)) = self.private.get() {
            // SAFETY: the stream is ours. Nothing can be done about a failure.
            let _ = runtime::enter(|hip| unsafe { call!(hip, hipStreamDestroy(private.raw)) });
        }
    }
}
