//! What a profiler keeps for each context and each stream, whichever threads use them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::Limit;
use super::clock::{Anchor, Clock, HostClock};
use super::graphs::Graphs;
use super::last_user::LastUser;
use super::settings::Settings;
use super::trace::Tracks;
use crate::backend::Mark;
use crate::backend::profile::{self, ClockId, StreamId};
use crate::error::Result;
use crate::output::trace::Track;
use crate::sync::lock;

/// The marks at a scope's two ends, with what places them in the trace. It is boxed and used again.
pub(super) struct Marks {
    pub ends: [Mark; 2],
    /// `None` if the trace had no room as the scope began.
    pub tracks: Option<Arc<Tracks>>,
    /// What each end is placed from. With none for the end, the scope's length places it.
    pub anchors: [Option<Arc<Anchor>>; 2],
}

pub(super) type Pair = Box<Marks>;

impl Marks {
    pub(super) fn new(ends: [Mark; 2]) -> Pair {
        Box::new(Self { ends, tracks: None, anchors: [None, None] })
    }
}

/// The pool grows by this many pairs, which is more than a thread leaves uncollected.
pub(super) const POOL_STEP: usize = 48;
/// A stream with a backlog leaves this many pairs to the others, and grows the pool instead. Once
/// its queue is full, they could not grow it without blocking.
pub(super) const POOL_RESERVE: usize = 8;

pub(super) struct Device {
    pub id: ClockId,
    pub clock: Clock,
    /// No pair is destroyed before the device is: making or destroying an event blocks while any
    /// thread of the context is blocked on a full queue.
    pub pool: Mutex<Vec<Pair>>,
    made: AtomicUsize,
    /// Holds `None` where the back end has no graphs.
    graphs: OnceLock<Option<Graphs>>,
    loading: Mutex<()>,
    pub backend: Box<dyn profile::Device>,
}

impl Device {
    pub(super) fn new(id: ClockId, backend: Box<dyn profile::Device>, host: HostClock) -> Self {
        let (pool, made, graphs, loading) = Default::default();
        Self { id, clock: Clock::new(host), pool, made, graphs, loading, backend }
    }

    pub(super) fn anchor(&self) -> Result<Arc<Anchor>> {
        self.clock.anchor(&*self.backend)
    }

    /// A pair from the pool, if that holds more than `reserve`.
    #[inline]
    pub(super) fn pooled_pair(&self, reserve: usize) -> Option<Pair> {
        let mut pool = lock(&self.pool);
        if pool.len() > reserve { pool.pop() } else { None }
    }

    pub(super) fn is_short_of_pairs(&self) -> bool {
        lock(&self.pool).len() <= POOL_RESERVE
    }

    pub(super) fn take_back(&self, mut pair: Pair) {
        (pair.tracks, pair.anchors) = (None, [None, None]);
        lock(&self.pool).extend(self.backend.shares_marks().then_some(pair));
    }

    /// Where a finished pair, `nanos` long, lies on the device's clock, if that can be told.
    #[inline]
    pub(super) fn locate(&self, pair: &Marks, nanos: u64) -> Result<Option<[i64; 2]>> {
        let locate = |end: usize| match &pair.anchors[end] {
            Some(anchor) => self.clock.locate(&*self.backend, &pair.ends[end], anchor),
            None => Ok(None),
        };
        let Some(start) = locate(0)? else { return Ok(None) };
        Ok(Some([start, locate(1)?.unwrap_or(start + nanos as i64)]))
    }

    /// A pair from the pool, which grows if it holds no more than `reserve`.
    pub(super) fn pair(&self, reserve: usize) -> Result<Pair> {
        if let Some(pair) = self.pooled_pair(reserve) {
            return Ok(pair);
        }
        let pair = || Ok(Marks::new([self.backend.new_mark()?, self.backend.new_mark()?]));
        let new = (1..POOL_STEP).map(|_| pair()).collect::<Result<Vec<_>>>()?;
        let (made, mut pool) =
            (self.made.fetch_add(POOL_STEP, Relaxed) + POOL_STEP, lock(&self.pool));
        // Room for all, so that giving them back allocates nothing.
        let room = made.saturating_sub(pool.len());
        pool.reserve(room);
        pool.extend(new);
        drop(pool);
        pair()
    }

    /// The first call waits for the device. Only other callers of this wait with it.
    pub(super) fn load_graphs(
        &self,
        settings: &Settings,
        host: HostClock,
    ) -> Result<Option<&Graphs>> {
        let _loading = lock(&self.loading);
        if self.graphs.get().is_none() {
            let [cells, slots] = [Limit::GraphScopes, Limit::RingSlots].map(|l| settings.limit(l));
            let stamps = self.backend.load_stamps(cells, slots)?;
            self.graphs.get_or_init(|| stamps.map(|stamps| Graphs::new(stamps, host)));
        }
        Ok(self.graphs())
    }

    pub(super) fn graphs(&self) -> Option<&Graphs> {
        self.graphs.get()?.as_ref()
    }
}

/// It does not keep the program's stream alive.
pub(super) struct Stream {
    /// From 1, in the order first seen.
    pub number: u64,
    pub track: Arc<Track>,
    /// For the graphs captured on this stream, which may be launched on any.
    pub graph_track: Arc<Track>,
    pub user: Arc<LastUser>,
    pub device: Arc<Device>,
}

impl Stream {
    pub(super) fn new(id: StreamId, device: Arc<Device>, number: u64) -> Self {
        let name = format!("{} {number}", device.backend.stream_name());
        let (track, graph_track) = (Track::new(name.clone()), Track::new(name + " graphs"));
        Self { number, track, graph_track, user: LastUser::of(id), device }
    }
}
