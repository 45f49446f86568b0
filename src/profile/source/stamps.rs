//! Timing a captured scope by a stamp kernel at each end. Each replay leaves a record in a ring,
//! under the scope's cell.

mod progress;
mod sites;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::{Closed, DRAIN_BATCHES, Drain, Source, most_drains};
use crate::backend::nap;
use crate::backend::profile::{Device, StampRing, Stamped};
use crate::error::Result;
use crate::mute::Muted;
use crate::profile::model::{Batch, DeviceTrack, Limit, Miss, Shared};
use crate::sync::{lock, try_lock};
use crate::timeline::{AsTimeline, Timeline};
use sites::Sites;

/// How long the driver may take to tell that a graph has been destroyed.
const GRAPH_END: Duration = Duration::from_secs(1);
/// How long a read waits for a replay that only the order of its scopes shows to be running. That
/// order can mislead, as when a new stream has the handle of one that was destroyed in the capture.
const TRUST_IN_ORDER: Duration = Duration::from_secs(2);

pub(crate) struct Token {
    stamped: Stamped,
    timeline: Timeline,
}

/// The source for one context's graphs.
pub(super) struct Stamps {
    sites: Mutex<Sites>,
    /// As of the last wait.
    may_miss_replays: AtomicBool,
    has_waited_for_graphs: AtomicBool,
    pub clock: Clock,
    ring: Arc<dyn StampRing>,
    shared: Arc<Shared>,
}

impl Source for Stamps {
    type Token = Token;

    fn open(&self, on: impl AsTimeline) -> Result<Token, Miss> {
        let limit = self.shared.settings.limit(Limit::GraphScopes);
        let take_cell = || lock(&self.sites).take_cell(limit);
        let cell = take_cell().or_else(|| {
            self.drain_all();
            take_cell()
        });
        let timeline = Timeline::new(on);
        let stamped = self.ring.begin(timeline.as_ref().stream, cell.ok_or(Limit::GraphScopes)?)?;
        Ok(Token { stamped, timeline })
    }

    fn close(&self, Token { stamped, timeline }: Token, scope: Closed<'_>) -> Result<(), Miss> {
        if scope.is_abandoned {
            return Ok(());
        }
        self.ring.end(timeline.as_ref().stream, &stamped)?;
        let renamed = timeline.name().map(|name| scope.track.renamed(format!("{name} graphs")));
        let track = renamed.unwrap_or_else(|| scope.track.clone());
        lock(&self.sites).add(
            stamped,
            scope,
            DeviceTrack::new(track, Some(self.clock.map.clone())),
        );
        Ok(())
    }

    fn wait(&self, _: i64) {
        let Some(waited_for_all) = self.shared.check(self.ring.wait()) else { return };
        self.may_miss_replays.store(!waited_for_all, Relaxed);
        self.drain_all();
        let begun = lock(&self.sites).replays_begun();
        let began = Instant::now();
        while lock(&self.sites).any_runs(&begun) && self.shared.check(self.ring.health()).is_some()
        {
            nap(began.elapsed());
            self.drain_all();
            if began.elapsed() > TRUST_IN_ORDER {
                lock(&self.sites).distrust_order();
            }
        }
    }

    fn drain(&self, how: Drain) -> bool {
        let read = |sites: &mut Sites| sites.read(&*self.ring, &self.shared);
        if how == Drain::Thorough {
            let ended = lock(&self.sites).of_ended_graphs();
            let has_more = (0..DRAIN_BATCHES).all(|_| read(&mut lock(&self.sites)) == Batch::SIZE);
            if !has_more {
                lock(&self.sites).remove(&ended);
            }
            return has_more;
        }
        let Some(mut sites) = try_lock(&self.sites) else { return false };
        let batches = (0..DRAIN_BATCHES).take_while(|_| read(&mut sites) > 0).count();
        drop(sites);
        if batches > 0 && self.shared.is_tracing() {
            self.clock.renew();
        }
        batches == DRAIN_BATCHES
    }
}

impl Stamps {
    /// Waits for the device. `None` where the back end has no graphs.
    pub(super) fn load(device: &dyn Device, shared: &Arc<Shared>) -> Result<Option<Self>> {
        // It launches a kernel, which another profiler must not take for the program's.
        let _muted = Muted::new();
        let cells = shared.settings.limit(Limit::GraphScopes);
        let slots = shared.settings.limit(Limit::RingSlots);
        Ok(device.load_stamps(cells, slots)?.map(|ring| Self {
            sites: Mutex::default(),
            may_miss_replays: false.into(),
            has_waited_for_graphs: false.into(),
            clock: Clock::new(ring.clone(), shared.clone()),
            ring,
            shared: shared.clone(),
        }))
    }

    /// Reads the ring as far as it has come, which frees the cells of graphs that are gone.
    pub(super) fn drain_all(&self) {
        (0..most_drains(&self.shared.settings)).all(|_| self.drain(Drain::Thorough));
    }

    pub(super) fn may_miss_replays(&self) -> bool {
        self.may_miss_replays.load(Relaxed) || lock(&self.sites).may_miss_replays()
    }

    pub(super) fn is_unused(&self) -> bool {
        lock(&self.sites).is_empty()
    }

    /// For a context that the program has dropped, most likely with its graphs. One may live on
    /// elsewhere, so this waits only once, and not long.
    pub(super) fn wait_for_graphs_to_end(&self) {
        if !self.has_waited_for_graphs.swap(true, Relaxed) {
            let began = Instant::now();
            while lock(&self.sites).any_graph_lives() && began.elapsed() < GRAPH_END {
                nap(began.elapsed());
            }
        }
    }
}
