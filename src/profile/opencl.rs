//! Where an OpenCL queue's scopes lie in time.
//!
//! Its stamps are whole nanoseconds on one clock, so they need no anchors to be measured from, only
//! moments that are known on the host's clock too.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::anchors::LIFETIME;
use super::fit::Fit;
use super::ledger::Ledger;
use crate::backend::opencl::holders::Handles;
use crate::backend::opencl::probe::{Probe, Sighting};
use crate::backend::opencl::queue::Queue;
use crate::error::Result;
use crate::sync::lock;

/// How often a waiting report looks for its last sighting, and how long it naps in between. A CPU
/// device may be too busy to give it at all.
const LOOKS: usize = 20;
const NAP: Duration = Duration::from_micros(100);

/// What a profiler keeps for one OpenCL queue.
pub(super) struct Watched {
    /// Only its name, so that the profiler does not keep the application's queue alive.
    queue: Handles,
    pub clock: Arc<Clock>,
}

/// Shared by the queues of one context and device, so that their slices line up.
pub(super) struct Clock {
    pub fit: Arc<Fit>,
    probe: Probe,
    sightings: Mutex<Sightings>,
}

#[derive(Default)]
struct Sightings {
    /// The latest, until the device has given its time.
    unread: Option<Sighting>,
    /// When to make the next. `None` before the first.
    due: Option<i64>,
}

impl Watched {
    pub(super) fn new<'a>(
        queue: &Queue,
        mut others: impl Iterator<Item = &'a Self>,
    ) -> Result<Self> {
        let clock = match others.find(|other| other.clock.probe.clock() == queue.clock) {
            Some(other) => other.clock.clone(),
            None => {
                let probe = Probe::beside(queue)?;
                Arc::new(Clock { fit: Arc::default(), probe, sightings: Mutex::default() })
            }
        };
        Ok(Self { queue: queue.holder.0, clock })
    }

    pub(super) fn is_abandoned(&self) -> bool {
        !self.queue.are_held()
    }
}

impl Clock {
    /// Makes a sighting if one is due, unless another thread is here.
    pub(super) fn renew(&self, ledger: &Ledger) -> Result<()> {
        let Ok(mut sightings) = self.sightings.try_lock() else { return Ok(()) };
        let now = ledger.now();
        if sightings.due.is_none_or(|due| due <= now) && self.settle(&mut sightings, ledger)? {
            *sightings = Sightings { unread: Some(self.probe.sight()?), due: Some(now + LIFETIME) };
            self.settle(&mut sightings, ledger)?;
        }
        Ok(())
    }

    /// Adds a sighting after the last slice, which gives the rate to place that slice by.
    pub(super) fn close(&self, wait: bool, ledger: &Ledger) -> Result<()> {
        if lock(&self.sightings).due.is_none() {
            return Ok(());
        }
        self.renew(ledger)?;
        for _ in 0..LOOKS {
            if self.settle(&mut lock(&self.sightings), ledger)? || !wait {
                break;
            }
            std::thread::sleep(NAP);
        }
        Ok(())
    }

    /// Says whether no sighting is left unread.
    fn settle(&self, sightings: &mut Sightings, ledger: &Ledger) -> Result<bool> {
        if let Some(seen) = sightings.unread.take() {
            match seen.device_time()? {
                Some(time) => self.fit.add(time as i64, ledger.host_time(seen.at), seen.is_sharp()),
                None => sightings.unread = Some(seen),
            }
        }
        Ok(sightings.unread.is_none())
    }
}
