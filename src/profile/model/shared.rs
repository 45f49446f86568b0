//! What one profiler's recorders, sources and collector all see.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use super::{Batch, Labels, Limit, Settings};
use crate::backend::host::nanos;
use crate::error::Error;
use crate::sync::lock;

/// How often, in nanoseconds, a closing scope also drains other threads, streams and graphs.
const SWEEP: i64 = 2_000_000;

pub(crate) struct Shared {
    /// Unique in the process.
    pub id: u64,
    pub settings: Settings,
    pub labels: Labels,
    /// The wall clock at the zero of [`now`](Self::now).
    pub began: SystemTime,
    zero: i64,
    /// Whether the trace has room. While it has none, nothing is spent on placing slices.
    is_tracing: AtomicBool,
    next_sweep: AtomicI64,
    /// Batches that have been posted, until the collector takes them.
    inbox: Mutex<Batch>,
    /// They are enough to merge, and no thread has set about it.
    is_merge_due: AtomicBool,
    /// Scopes on streams that have closed and are not yet posted.
    pending: AtomicUsize,
}

impl Shared {
    pub(crate) fn new(settings: Settings) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT.fetch_add(1, Relaxed),
            labels: Labels::new(&settings),
            began: SystemTime::now(),
            zero: nanos(),
            is_tracing: settings.has_trace().into(),
            next_sweep: 0.into(),
            inbox: Mutex::default(),
            is_merge_due: false.into(),
            pending: 0.into(),
            settings,
        }
    }

    /// The host's clock, in nanoseconds since the profiler was made.
    #[inline]
    pub(crate) fn now(&self) -> i64 {
        self.time_at(nanos())
    }

    /// [`now`](Self::now), when the back end's clock showed `nanos`.
    #[inline]
    pub(crate) fn time_at(&self, nanos: i64) -> i64 {
        nanos - self.zero
    }

    #[inline]
    pub(crate) fn is_tracing(&self) -> bool {
        self.is_tracing.load(Relaxed)
    }

    pub(crate) fn set_tracing(&self, has_room: bool) {
        self.is_tracing.store(has_room, Relaxed);
    }

    /// Whether another scope may be pending.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.pending.load(Relaxed) < self.settings.limit(Limit::Pending)
    }

    #[inline]
    pub(crate) fn add_pending(&self) {
        self.pending.fetch_add(1, Relaxed);
    }

    /// Hands a batch's contents to the collector. It never waits for a reader.
    pub(crate) fn post(&self, batch: &mut Batch) {
        self.post_finished(batch, 0);
    }

    /// [`post`](Self::post), for a batch that accounts for so many pending scopes.
    pub(crate) fn post_finished(&self, batch: &mut Batch, were_pending: usize) {
        let mut inbox = lock(&self.inbox);
        inbox.append(batch);
        self.is_merge_due.store(inbox.samples.len() >= Batch::SIZE, Relaxed);
        self.pending.fetch_sub(were_pending, Relaxed);
    }

    pub(crate) fn fail(&self, error: Error) {
        lock(&self.inbox).losses.fail(error);
    }

    /// The value, or else `None` with the failure posted.
    pub(crate) fn check<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.fail(error)).ok()
    }

    /// Trades all that has been posted for an empty batch, so that both keep their memory. Gives how
    /// many scopes are pending at that moment.
    pub(crate) fn take_posted(&self, empty: &mut Batch) -> usize {
        let mut inbox = lock(&self.inbox);
        std::mem::swap(&mut *inbox, empty);
        self.pending.load(Relaxed)
    }

    pub(crate) fn posted(&self) -> usize {
        lock(&self.inbox).samples.len()
    }

    /// Whether the calling thread is to collect.
    #[inline]
    pub(crate) fn is_collection_due(&self, now: i64) -> bool {
        self.next_sweep.load(Relaxed) <= now
            || self.is_merge_due.load(Relaxed) && self.is_merge_due.swap(false, Relaxed)
    }

    /// True for one caller each time that a sweep is due.
    pub(crate) fn claim_sweep(&self) -> bool {
        let now = self.now();
        let claim = |due| (due <= now).then_some(now + SWEEP);
        self.next_sweep.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }
}
