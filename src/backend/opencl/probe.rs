//! Reading an OpenCL device's clock at a known host time.
//!
//! NVIDIA and PoCL refuse `clGetDeviceAndHostTimer`. But a command's queued stamp is the device's
//! clock during the call that enqueued it. Intel's CPU runtime leaves that stamp zero for a marker,
//! but submits the marker during the same call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::event::Event;
use super::queue::{Clock, Queue};
use crate::backend::Stage;
use crate::error::Result;

/// An enqueue that takes longer than this says too little about when its marker was stamped.
const LONGEST_CALL: Duration = Duration::from_micros(50);
/// The first call after an idle spell is slow.
const TRIES: usize = 3;

/// A private queue, on which nothing waits behind the application's work.
pub(crate) struct Probe(Arc<Queue>);

/// A marker, and the end of the call that enqueued it.
pub(crate) struct Sighting {
    marker: Event,
    pub at: Instant,
    call: Duration,
}

impl Probe {
    pub(crate) fn beside(queue: &Queue) -> Result<Self> {
        queue.sibling().map(Self)
    }

    pub(crate) fn clock(&self) -> Clock {
        self.0.clock
    }

    pub(crate) fn sight(&self) -> Result<Sighting> {
        let once = || -> Result<Sighting> {
            let (mut marker, before) = (Event::new(self.0.clone()), Instant::now());
            marker.record()?;
            let at = Instant::now();
            Ok(Sighting { marker, at, call: at - before })
        };
        (1..TRIES).try_fold(once()?, |best, _| Ok(std::cmp::min_by_key(best, once()?, |s| s.call)))
    }
}

impl Sighting {
    pub(crate) fn is_sharp(&self) -> bool {
        self.call <= LONGEST_CALL
    }

    /// What the device's clock showed. `None` until the marker has ended.
    pub(crate) fn device_time(&self) -> Result<Option<u64>> {
        let Some(stamps) = self.marker.poll()? else { return Ok(None) };
        stamps.at(Stage::Queued).or_else(|_| stamps.at(Stage::Submitted)).map(Some)
    }
}
