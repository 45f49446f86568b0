//! Timing a captured scope by a stamp kernel at each end. Each replay leaves a record in a ring,
//! under the scope's cell.

mod sites;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::{Closed, Drain, Source};
use crate::backend::nap;
use crate::backend::profile::{Device, StampRing, Stamped};
use crate::error::Result;
use crate::mute::Muted;
use crate::profile::model::{Batch, DeviceTrack, Limit, Miss, Shared};
use crate::sync::{lock, try_lock};
use crate::timeline::{AsTimeline, Timeline};
use sites::Sites;

/// The most batches that a scope takes from the ring.
const QUICK_BATCHES: usize = 16;
/// How long the driver may take to tell that a graph has been destroyed.
const GRAPH_END: Duration = Duration::from_secs(1);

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
    clock: Clock,
    ring: Arc<dyn StampRing>,
    shared: Arc<Shared>,
}

impl Source for Stamps {
    type Token = Token;

    fn open(&self, on: impl AsTimeline) -> Result<Token, Miss> {
        let limit = self.shared.settings.limit(Limit::GraphScopes);
        let take_cell = || lock(&self.sites).take_cell(limit);
        let cell = take_cell().or_else(|| {
            self.drain(Drain::Finished);
            take_cell()
        });
        let timeline = Timeline::new(on);
        let stamped = self.ring.begin(timeline.stream(), cell.ok_or(Limit::GraphScopes)?)?;
        Ok(Token { stamped, timeline })
    }

    fn close(&self, Token { stamped, timeline }: Token, scope: Closed<'_>) -> Result<(), Miss> {
        if scope.is_abandoned {
            return Ok(());
        }
        self.ring.end(timeline.stream(), &stamped)?;
        let renamed = timeline.name().map(|name| scope.track.renamed(format!("{name} graphs")));
        let track = renamed.unwrap_or_else(|| scope.track.clone());
        lock(&self.sites).add(
            stamped,
            scope,
            DeviceTrack::new(track, Some(self.clock.map.clone())),
        );
        Ok(())
    }

    fn drain(&self, how: Drain) {
        if how == Drain::Quick {
            let Some(mut sites) = try_lock(&self.sites) else { return };
            let batches = (0..QUICK_BATCHES).map(|_| sites.read(&*self.ring, &self.shared));
            let has_read_any = batches.take_while(|records| *records > 0).count() > 0;
            drop(sites);
            if has_read_any && self.shared.is_tracing() {
                self.clock.renew();
            }
            return;
        }
        let may_wait = how != Drain::Finished;
        if may_wait && let Some(waited_for_all) = self.shared.check(self.ring.wait()) {
            self.may_miss_replays.store(!waited_for_all, Relaxed);
        }
        let ended = lock(&self.sites).of_ended_graphs();
        // Once a whole ring of records has been taken, none from before this point is left.
        for _ in 0..self.shared.settings.limit(Limit::RingSlots).div_ceil(Batch::SIZE) {
            if lock(&self.sites).read(&*self.ring, &self.shared) < Batch::SIZE {
                break;
            }
        }
        lock(&self.sites).remove(&ended);
        self.clock.finish(may_wait);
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

    pub(super) fn may_miss_replays(&self) -> bool {
        self.may_miss_replays.load(Relaxed)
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
