//! Keeping a device's clock tied to the host's.
//!
//! While there is a trace to fill, a sync point is made every [`PERIOD`] and goes to the
//! [`ClockMap`]. Its mark stays as an anchor for the scopes that begin soon after. CUDA tells only
//! the distance between two events, as `f32` milliseconds, whose step is 250 µs after an hour. So a
//! scope is measured from a recent anchor, and each anchor from the one before it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use super::clock_map::ClockMap;
use crate::backend::Mark;
use crate::backend::host::nanos;
use crate::backend::profile::{SyncPoint, SyncSource};
use crate::error::Result;
use crate::sync::lock;

/// In nanoseconds. Clocks 400 ppm apart drift 10 µs in this time.
const PERIOD: i64 = 25_000_000;
/// Anchors are made this many at a time and used again, since making an event can block.
const ANCHORS: usize = 32;
/// While no new anchor can be had, the latest serves this long. Its step is then 2 µs.
const LONGEST_SERVICE: i64 = 30_000_000_000;
/// How often a waiting read looks for its last sync point, and how long it sleeps in between. A
/// CPU device may be too busy to reach it at all.
const LOOKS: usize = 20;
const NAP: Duration = Duration::from_micros(100);

/// The host's clock, in nanoseconds since the profiler was made.
#[derive(Clone, Copy)]
pub(super) struct HostClock {
    zero: i64,
    /// The wall clock at its zero.
    pub wall: SystemTime,
}

impl HostClock {
    pub(super) fn new() -> Self {
        Self { zero: nanos(), wall: SystemTime::now() }
    }

    #[inline]
    pub(super) fn now(self) -> i64 {
        self.at(nanos())
    }

    #[inline]
    pub(super) fn at(self, nanos: i64) -> i64 {
        nanos - self.zero
    }
}

pub(super) struct Anchor {
    mark: Mark,
    /// The device's clock at the mark, once the device has reached it.
    time: OnceLock<i64>,
    /// When the next is due, by the host's clock.
    pub expires: i64,
}

pub(super) struct Clock {
    pub map: Arc<ClockMap>,
    host: HostClock,
    chain: Mutex<Chain>,
}

#[derive(Default)]
struct Chain {
    anchors: Vec<Arc<Anchor>>,
    /// The latest anchor, until the device has reached it.
    unread: Option<(Arc<Anchor>, SyncPoint)>,
    /// The latest anchor that has its time.
    read: Option<Arc<Anchor>>,
}

impl Clock {
    pub(super) fn new(host: HostClock) -> Self {
        Self { map: Arc::default(), host, chain: Mutex::default() }
    }

    pub(super) fn is_unused(&self) -> bool {
        lock(&self.chain).anchors.is_empty()
    }

    /// The anchor to measure from now. It makes a sync point if one is due and the last is read.
    pub(super) fn anchor(&self, source: &dyn SyncSource) -> Result<Arc<Anchor>> {
        let chain = &mut *lock(&self.chain);
        self.read(chain, source)?;
        let now = self.host.now();
        let current = chain.read.as_ref().filter(|last| {
            let mut all = chain.anchors.iter_mut();
            now < last.expires
                || now < last.expires + LONGEST_SERVICE
                    && all.all(|one| Arc::get_mut(one).is_none())
        });
        if let Some(anchor) = chain.unread.as_ref().map(|(anchor, _)| anchor).or(current) {
            return Ok(anchor.clone());
        }
        let (anchor, point) = self.renew(&mut chain.anchors, source)?;
        chain.unread = Some((anchor.clone(), point));
        self.read(chain, source).map(|()| anchor)
    }

    /// Makes a sync point on an anchor that nobody holds.
    fn renew(
        &self,
        anchors: &mut Vec<Arc<Anchor>>,
        source: &dyn SyncSource,
    ) -> Result<(Arc<Anchor>, SyncPoint)> {
        loop {
            for shared in anchors.iter_mut() {
                if let Some(anchor) = Arc::get_mut(shared) {
                    let point = source.sync_point(&mut anchor.mark)?;
                    (anchor.time, anchor.expires) =
                        (OnceLock::new(), self.host.at(point.at) + PERIOD);
                    return Ok((shared.clone(), point));
                }
            }
            for _ in 0..ANCHORS {
                let mark = source.new_mark()?;
                anchors.push(Arc::new(Anchor { mark, time: OnceLock::new(), expires: 0 }));
            }
        }
    }

    /// Adds the latest sync point to the map, if the device has reached it. One that fails is dropped.
    fn read(&self, chain: &mut Chain, source: &dyn SyncSource) -> Result<()> {
        let Some((anchor, point)) = chain.unread.take() else { return Ok(()) };
        let previous = chain.read.as_ref().and_then(|last| Some((&last.mark, *last.time.get()?)));
        match source.device_time(&anchor.mark, previous)? {
            Some(time) => {
                anchor.time.get_or_init(|| time);
                self.map.add(time, self.host.at(point.at), point.is_precise);
                chain.read = Some(anchor);
            }
            None => chain.unread = Some((anchor, point)),
        }
        Ok(())
    }

    /// Where a finished mark lies on the device's clock. `None` if that cannot be told yet.
    #[inline]
    pub(super) fn locate(
        &self,
        source: &dyn SyncSource,
        mark: &Mark,
        anchor: &Anchor,
    ) -> Result<Option<i64>> {
        if anchor.time.get().is_none() {
            let chain = &mut *lock(&self.chain);
            self.read(chain, source)?;
            // A stream that is never idle can keep the device from an anchor for seconds.
            let serves = |last: &&Arc<Anchor>| anchor.expires < last.expires + LONGEST_SERVICE;
            if anchor.time.get().is_none()
                && let Some(last) = chain.read.as_ref().filter(serves)
            {
                return mark.locate(&last.mark, last.time.get().copied());
            }
        }
        mark.locate(&anchor.mark, anchor.time.get().copied())
    }

    /// Adds a sync point after the last slice, which gives the rate to place that slice by.
    pub(super) fn finish(&self, source: &dyn SyncSource, wait: bool) -> Result<()> {
        if self.is_unused() {
            return Ok(());
        }
        let anchor = self.anchor(source)?;
        for _ in 0..if wait { LOOKS } else { 0 } {
            if anchor.time.get().is_none() {
                std::thread::sleep(NAP);
                self.read(&mut lock(&self.chain), source)?;
            }
        }
        Ok(())
    }
}
