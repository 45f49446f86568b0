//! Keeping a device's clock tied to the host's.
//!
//! While there is a trace to fill, a sync point is made every [`PERIOD`] and goes to the
//! [`ClockMap`]. Its mark stays as an anchor for the scopes that begin soon after. CUDA tells only
//! the distance between two events, as `f32` milliseconds, whose step is 250 µs after an hour. So a
//! scope is measured from a recent anchor, and each anchor from the one before it.
//! A sync point is an event on a private, empty stream, polled for 50 µs up to three times.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crate::backend::Mark;
use crate::backend::profile::{SyncPoint, SyncSource};
use crate::error::Result;
use crate::mute::Muted;
use crate::profile::model::{ClockMap, Shared};
use crate::sync::lock;

/// In nanoseconds. Clocks 400 ppm apart drift 10 µs in this time.
const PERIOD: i64 = 25_000_000;
/// Anchors are made this many at a time and used again, since making an event can block.
const ANCHORS: usize = 32;
/// While no new anchor can be had, the latest serves this long. Its step is then 2 µs.
const LONGEST_SERVICE: i64 = 30_000_000_000;
/// How long finished scopes wait for a busy device to reach the first sync point.
const FIRST_WAIT: i64 = 250_000_000;
/// How often a waiting read looks for its last sync point, and how long it sleeps in between. A
/// CPU device may be too busy to reach it at all.
const LOOKS: usize = 20;
const NAP: Duration = Duration::from_micros(100);

pub(super) struct Anchor {
    mark: Mark,
    /// The device's clock at the mark, once the device has reached it.
    time: OnceLock<i64>,
    /// By the host's clock.
    made: i64,
}

impl Anchor {
    fn serves(&self, at: i64) -> bool {
        at < self.made + LONGEST_SERVICE
    }
}

/// Its failures are posted. They cost a scope only its place in the trace.
pub(super) struct Clock {
    pub map: Arc<ClockMap>,
    /// When the next sync point is, by the host's clock.
    due: AtomicI64,
    chain: Mutex<Chain>,
    device: Arc<dyn SyncSource>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Chain {
    anchors: Vec<Arc<Anchor>>,
    /// A thread is making a sync point, outside the lock.
    is_renewing: bool,
    /// The latest anchor, until the device has reached it.
    unread: Option<(Arc<Anchor>, SyncPoint)>,
    /// The latest anchor that has its time.
    read: Option<Arc<Anchor>>,
}

fn is_free(anchor: &mut Arc<Anchor>) -> bool {
    Arc::get_mut(anchor).is_some()
}

impl Clock {
    /// Makes its anchors now, even if the trace is full, so that no later scope has to.
    pub(super) fn new(device: Arc<dyn SyncSource>, shared: Arc<Shared>) -> Self {
        let new =
            Self { map: Arc::default(), due: 0.into(), chain: Mutex::default(), device, shared };
        if new.shared.settings.has_trace() {
            new.renew_or_grow();
        }
        new
    }

    #[inline]
    pub(super) fn is_due(&self, now: i64) -> bool {
        self.due.load(Relaxed) <= now
    }

    /// The anchor to measure from now.
    #[inline]
    pub(super) fn anchor(&self) -> Option<Arc<Anchor>> {
        let chain = lock(&self.chain);
        // After an idle spell, one that another thread is replacing may be too old.
        let is_fit = |last: &&Arc<Anchor>| !chain.is_renewing || last.serves(self.shared.now());
        let unread = chain.unread.as_ref().map(|(anchor, _)| anchor);
        unread.or(chain.read.as_ref().filter(is_fit)).cloned()
    }

    /// [`anchor`](Self::anchor), with no lock while `cache` holds the latest. The caller empties
    /// that whenever the clock [is due](Self::is_due).
    #[inline]
    pub(super) fn cached_anchor(&self, cache: &mut Option<Arc<Anchor>>) -> Option<Arc<Anchor>> {
        // A later one came at least a period after it, and put the next off by another.
        if cache.as_ref().is_none_or(|anchor| anchor.made + 2 * PERIOD <= self.due.load(Relaxed)) {
            *cache = self.anchor();
        }
        cache.clone()
    }

    /// Makes a sync point, if one is due and an anchor is free. It never waits.
    pub(super) fn renew(&self) {
        self.shared.check(self.try_renew());
    }

    /// [`renew`](Self::renew), but first makes more anchors if none is free and none still serves.
    /// That can block, so no reader does it.
    pub(super) fn renew_or_grow(&self) {
        let is_served = self.anchor().is_some_and(|latest| latest.serves(self.shared.now()));
        if !is_served && !lock(&self.chain).anchors.iter_mut().any(is_free) {
            let anchor = |mark| Arc::new(Anchor { mark, time: OnceLock::new(), made: 0 });
            let new: Result<Vec<_>> =
                (0..ANCHORS).map(|_| self.device.new_mark().map(anchor)).collect();
            let new = self.shared.check(new).unwrap_or_default();
            lock(&self.chain).anchors.extend(new);
        }
        self.renew();
    }

    fn try_renew(&self) -> Result<()> {
        let mut chain = lock(&self.chain);
        self.read(&mut chain)?;
        if chain.is_renewing || chain.unread.is_some() || !self.is_due(self.shared.now()) {
            return Ok(());
        }
        let Some(mut free) = chain.anchors.extract_if(.., is_free).next() else { return Ok(()) };
        chain.is_renewing = true;
        drop(chain);
        let point = Arc::get_mut(&mut free).map(|anchor| self.sync_point(anchor));

        let chain = &mut *lock(&self.chain);
        chain.is_renewing = false;
        chain.anchors.push(free.clone());
        self.due.store(self.shared.now() + PERIOD, Relaxed);
        chain.unread = point.transpose()?.map(|point| (free, point));
        self.read(chain)
    }

    fn sync_point(&self, anchor: &mut Anchor) -> Result<SyncPoint> {
        // It may launch a kernel, which another profiler must not take for the program's.
        let _muted = Muted::new();
        let point = self.device.sync_point(&mut anchor.mark)?;
        anchor.time = OnceLock::new();
        anchor.made = self.shared.time_at(point.at);
        Ok(point)
    }

    /// Adds the latest sync point to the map, if the device has reached it. One that fails is dropped.
    fn read(&self, chain: &mut Chain) -> Result<()> {
        let Some((anchor, point)) = chain.unread.take() else { return Ok(()) };
        let previous = chain.read.as_ref().and_then(|last| Some((&last.mark, *last.time.get()?)));
        match self.device.device_time(&anchor.mark, previous)? {
            Some(time) => {
                anchor.time.get_or_init(|| time);
                self.map.add(time, anchor.made, point.is_precise);
                chain.read = Some(anchor);
            }
            None => chain.unread = Some((anchor, point)),
        }
        Ok(())
    }

    /// Whether the first sync point is still expected. Until it comes, no mark can be located.
    pub(super) fn is_starting(&self, anchor: &Anchor) -> bool {
        anchor.time.get().is_none() && self.shared.now() < anchor.made + FIRST_WAIT && {
            let chain = &mut *lock(&self.chain);
            self.shared.check(self.read(chain));
            chain.read.is_none() && chain.unread.is_some()
        }
    }

    /// Where a finished mark lies on the device's clock. `None` if that cannot be told yet.
    #[inline]
    pub(super) fn locate(&self, mark: &Mark, anchor: &Anchor) -> Option<i64> {
        let from = |anchor: &Anchor| {
            self.shared.check(mark.locate(&anchor.mark, anchor.time.get().copied()))?
        };
        if anchor.time.get().is_none() {
            let chain = &mut *lock(&self.chain);
            self.shared.check(self.read(chain))?;
            // A stream that is never idle can keep the device from an anchor for seconds.
            let last = chain.read.as_ref().filter(|last| last.serves(anchor.made));
            if let Some(last) = last.filter(|_| anchor.time.get().is_none()) {
                return from(last);
            }
        }
        from(anchor)
    }

    /// Adds a sync point after the last slice, which gives the rate to place that slice by.
    pub(super) fn finish(&self, may_wait: bool) {
        self.renew();
        for _ in 0..LOOKS {
            if !may_wait || lock(&self.chain).unread.is_none() {
                return;
            }
            std::thread::sleep(NAP);
            self.shared.check(self.read(&mut lock(&self.chain)));
        }
    }
}
