//! A context and a device as the profiler uses them.
//!
//! NVIDIA and PoCL refuse `clGetDeviceAndHostTimer`. But a command's queued stamp is the device's
//! clock during the call that enqueued it, which makes a sync point. Intel's CPU runtime leaves that
//! stamp zero for a marker, but submits the marker during the same call.

use std::sync::Arc;

use super::Stream;
use super::event::Event;
use super::queue::Queue;
use crate::backend::host::nanos;
use crate::backend::profile::{self, ClockId, SyncPoint, SyncSource};
use crate::backend::{Mark, ProfiledBackend, Stage};
use crate::error::{Error, Result};

/// An enqueue that takes more nanoseconds says too little about when its marker was stamped.
const LONGEST_CALL: i64 = 50_000;
/// The first call after an idle spell is slow.
const TRIES: usize = 3;

impl ProfiledBackend for Stream {
    fn id(&self) -> Option<(ClockId, usize)> {
        Some(([self.clock.context as usize, self.clock.device as usize], self.raw.addr()))
    }

    fn open_device(&self) -> Result<Option<Arc<dyn profile::Device>>> {
        Ok(Some(Arc::new(Device { private: self.sibling(), context: self.clock.context })))
    }
}

struct Device {
    /// A queue on which nothing waits behind the application's work. Only sync points need it, so a
    /// failure to make it is theirs.
    private: Result<Arc<Queue>>,
    context: isize,
}

impl Device {
    fn marker(&self) -> Result<Event> {
        self.private.clone().map(Event::new)
    }
}

impl profile::Device for Device {
    fn stream_name(&self) -> String {
        "OpenCL queue".into()
    }

    /// OpenCL makes an event for each command, and each keeps its own queue.
    fn shares_marks(&self) -> bool {
        false
    }

    fn is_abandoned(&self) -> bool {
        !Queue::any_in(self.context)
    }
}

impl SyncSource for Device {
    fn new_mark(&self) -> Result<Mark> {
        self.marker().map(Mark::OpenCl)
    }

    fn sync_point(&self, mark: &mut Mark) -> Result<SyncPoint> {
        let once = || -> Result<_> {
            let mut marker = self.marker()?;
            let before = nanos();
            marker.record()?;
            let at = nanos();
            Ok((at - before, at, marker))
        };
        let quicker = |best, _| once().map(|next| std::cmp::min_by_key(best, next, |one| one.0));
        let (call, at, marker) = (1..TRIES).try_fold(once()?, quicker)?;
        *mark = Mark::OpenCl(marker);
        Ok(SyncPoint { at, is_precise: call <= LONGEST_CALL })
    }

    fn device_time(&self, mark: &Mark, _: Option<(&Mark, i64)>) -> Result<Option<i64>> {
        let Mark::OpenCl(marker) = mark else { return Err(Error::DifferentClocks) };
        let Some(stamps) = marker.poll()? else { return Ok(None) };
        Ok(Some(stamps.at(Stage::Queued).or_else(|_| stamps.at(Stage::Submitted))? as i64))
    }
}
