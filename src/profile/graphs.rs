//! Scopes inside graphs: which scope each of a ring's records belongs to.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::clock::{Clock, HostClock};
use super::collector::Collector;
use super::device::{Device, Stream};
use super::frames::Closed;
use super::last_user::Turn;
use super::settings::Sampling;
use super::totals::{Batch, Miss, Sample, UNTRACED};
use super::trace::{Placement, Tracks};
use super::{Limit, Reason};
use crate::backend::host::thread_number;
use crate::backend::profile::{Record, Stamped, Stamps};
use crate::backend::{self, StreamRef, Wait, nap};
use crate::error::{Error, Result};
use crate::sync::{lock, try_lock};

/// How long a read waits for a graph whose stream is gone.
const ORPHAN_WAIT: Duration = Duration::from_secs(1);
const OVERWRITTEN: Reason = Reason::Over(Limit::RingSlots);

pub(super) struct Graphs {
    ring: Mutex<Ring>,
    clock: Clock,
    stamps: Box<dyn Stamps>,
}

#[derive(Default)]
struct Ring {
    /// By cell. A cell whose scope got only its first stamp is never used again, since that stamp
    /// leaves it looking busy.
    sites: HashMap<usize, Site>,
    free_cells: VecDeque<usize>,
    cells_made: usize,
    /// Records that have been taken or lost, and those lost.
    read: u64,
    lost: u64,
    /// For each capture and outermost label, the number of its first replay among that label's
    /// calls. Its scopes all count from there, so sampling keeps or drops a replay whole.
    first_calls: BTreeMap<(u64, u64), u64>,
    batch: Batch,
}

/// One scope in one captured graph.
struct Site {
    stamped: Arc<Stamped>,
    scope: Closed,
    /// The cell of the scope that it covers a part of.
    covers: Option<usize>,
    tracks: Arc<Tracks>,
    replays: u64,
    children: Children,
    /// That of the thread which captured it.
    turn: Turn,
    was_waited_for: bool,
}

/// The children that have arrived for a site's next record.
#[derive(Default)]
struct Children {
    count: u32,
    nanos: u64,
    /// [`Ring::lost`] as they arrived. After a loss they may be another replay's.
    lost: u64,
}

impl Graphs {
    pub(super) fn new(stamps: Box<dyn Stamps>, host: HostClock) -> Self {
        Self { ring: Mutex::default(), clock: Clock::new(host), stamps }
    }

    pub(super) fn begin(
        &self,
        stream: &backend::Stream,
        collector: &Collector,
    ) -> Result<Stamped, Miss> {
        let limit = collector.settings.limit(Limit::GraphScopes);
        let take_cell = || lock(&self.ring).take_cell(limit);
        let cell = take_cell().or_else(|| {
            self.catch_up(collector);
            take_cell()
        });
        if collector.wants_anchor(&self.clock) {
            let anchor = self.clock.anchor(&*self.stamps);
            lock(&self.ring).batch.losses.check(anchor);
        }
        Ok(self.stamps.begin(stream, cell.ok_or(Limit::GraphScopes)?)?)
    }

    pub(super) fn end(&self, stream: StreamRef<'_>, stamped: &Stamped) -> Result<()> {
        self.stamps.end(stream, stamped)
    }

    /// Takes a scope that has both its stamps.
    pub(super) fn add(
        &self,
        stamped: Stamped,
        (scope, covers): (Closed, Option<usize>),
        (stream, name): (&Stream, Option<&Arc<str>>),
    ) {
        let track = &stream.graph_track;
        let track =
            name.map_or_else(|| track.clone(), |name| track.renamed(format!("{name} graphs")));
        let device = Some((track, Some(self.clock.map.clone())));
        let site = Site {
            stamped: Arc::new(stamped),
            scope,
            covers,
            tracks: Arc::new(Tracks { thread: None, device }),
            replays: 0,
            children: Children::default(),
            turn: stream.user.current_turn(),
            was_waited_for: false,
        };
        lock(&self.ring).sites.insert(site.stamped.cell, site);
    }

    pub(super) fn is_unused(&self) -> bool {
        lock(&self.ring).sites.is_empty()
    }

    /// Waits for living graphs' replays where that is safe, and says whether it was for all.
    ///
    /// The wait is a mark on the stream of the capture, where cudarc launches the graph. A record
    /// that races a capture can crash the process, so the stream must be this thread's own.
    pub(super) fn wait(&self, device: &Device) -> bool {
        let (mut own, mut orphans, mut others) = (BTreeMap::new(), Vec::new(), Vec::new());
        let (mut streams, mut own_captures) = (Vec::new(), BTreeSet::new());
        for site in lock(&self.ring).sites.values_mut().filter(|site| site.stamped.graph_lives()) {
            match site.stamped.stream() {
                Some(stream) if site.turn.is_held_by(thread_number()) => {
                    streams.extend(own.insert(stream.as_ref().id(), stream));
                    own_captures.insert(site.stamped.capture);
                    continue;
                }
                None if !std::mem::replace(&mut site.was_waited_for, true) => {
                    orphans.push(site.stamped.clone());
                }
                // This may have become the stream's last owner, so it is dropped outside the lock.
                stream => streams.extend(stream),
            }
            others.push(site.stamped.clone());
        }
        // A stream that was forked for the capture and then dropped is not where the graph runs.
        let is_fork =
            |scope: &Stamped| own_captures.contains(&scope.capture) && scope.stream().is_none();
        orphans.retain(|scope| !is_fork(scope));
        others.retain(|scope| !is_fork(scope));
        let mut waited_for_all = true;
        for stream in own.values() {
            match wait_for(stream.as_ref(), device) {
                Err(Error::Capturing) => waited_for_all = false,
                waited => _ = lock(&self.ring).batch.losses.check(waited),
            }
        }
        // A graph whose stream is gone has most likely been dropped too, and then ends with its
        // last replay. It may live on elsewhere, so each is waited for only once, and not long.
        let began = Instant::now();
        while orphans.iter().any(|scope| scope.graph_lives()) && began.elapsed() < ORPHAN_WAIT {
            nap(began.elapsed());
        }
        waited_for_all && !others.iter().any(|scope| scope.graph_lives())
    }

    /// Collects some batches, unless another thread is here.
    pub(super) fn sweep(&self, collector: &Collector) {
        const BATCHES: usize = 16;
        let Some(mut ring) = try_lock(&self.ring) else { return };
        for _ in 0..BATCHES {
            let is_full = self.collect(&mut ring, collector);
            collector.offer(&mut ring.batch);
            if !is_full {
                break;
            }
        }
    }

    /// Collects all that the ring holds, and frees the cells of graphs that are gone.
    pub(super) fn catch_up(&self, collector: &Collector) {
        let gone: Vec<_> = (lock(&self.ring).sites.values())
            .filter(|site| !site.stamped.graph_lives())
            .map(|site| site.stamped.clone())
            .collect();
        // Once a whole ring of records has been taken, none from before this point is left.
        for _ in 0..collector.settings.limit(Limit::RingSlots).div_ceil(Batch::SIZE) {
            let is_full = self.collect(&mut lock(&self.ring), collector);
            collector.flush(&self.ring, |ring| &mut ring.batch);
            if !is_full {
                break;
            }
        }
        let ring = &mut *lock(&self.ring);
        for stamped in gone {
            // Another thread may have freed the cell, and given it out again.
            if ring
                .sites
                .get(&stamped.cell)
                .is_some_and(|site| Arc::ptr_eq(&site.stamped, &stamped))
            {
                let site = ring.sites.remove(&stamped.cell);
                site.inspect(|site| {
                    _ = ring.first_calls.remove(&(stamped.capture, site.scope.node.root().id))
                });
                ring.free_cells.push_back(stamped.cell);
            }
        }
    }

    pub(super) fn finish_clock(&self, wait: bool) -> Result<()> {
        self.clock.finish(&*self.stamps, wait)
    }

    /// Takes up to a batch of records, not counting lost ones, and says whether there were so many.
    fn collect(&self, ring: &mut Ring, collector: &Collector) -> bool {
        let (mut taken, is_tracing) = (0, collector.is_tracing());
        while taken < Batch::SIZE
            && let Some(record) = self.stamps.next(&mut ring.read)
        {
            match record {
                Record::Lost(count) => {
                    ring.lost += count;
                    ring.batch.losses.count(OVERWRITTEN, count);
                    continue;
                }
                Record::Overlapped { cell } => ring.take(cell, Err(Reason::Overlapped), collector),
                Record::Replay { cell, begin, end } if begin <= end => {
                    ring.take(cell, Ok([begin as i64, end as i64]), collector);
                }
                Record::Replay { cell, .. } => ring.take(cell, Err(Reason::Failed), collector),
            }
            taken += 1;
        }
        if taken > 0 && is_tracing {
            ring.batch.losses.check(self.clock.anchor(&*self.stamps));
        }
        taken == Batch::SIZE
    }
}

fn wait_for(stream: StreamRef<'_>, device: &Device) -> Result<()> {
    let mut pair = device.pair(0)?;
    let [mark, _] = &mut pair.ends;
    let waited = stream.record(mark).and_then(|()| mark.since(mark, Wait::Sleep));
    device.take_back(pair);
    waited.map(drop)
}

impl Ring {
    fn take_cell(&mut self, limit: usize) -> Option<usize> {
        self.free_cells.pop_front().or_else(|| {
            let cell = (self.cells_made..limit).next()?;
            self.cells_made += 1;
            Some(cell)
        })
    }

    /// Which of its replays a cell's next record is from. A loss takes more records from some scopes
    /// than from others, so it goes by the outermost one on its stream, whose record comes last.
    fn replay_of(&self, cell: usize) -> u64 {
        let outer = |site: &&Site| self.sites.get(&site.covers?);
        std::iter::successors(self.sites.get(&cell), outer).last().map_or(0, |site| site.replays)
    }

    /// Turns one record into a sample or a loss, or into nothing if sampling drops it.
    fn take(&mut self, cell: usize, interval: Result<[i64; 2], Reason>, collector: &Collector) {
        let sampling = collector.settings.sampling;
        let replay = (sampling != Sampling::ALL).then(|| self.replay_of(cell));
        let Some(site) = self.sites.get_mut(&cell) else {
            return self.batch.losses.count(Reason::Failed, 1);
        };
        let children = std::mem::take(&mut site.children);
        site.replays += 1;
        let device = match interval {
            Ok(interval) => interval,
            Err(reason) => return self.batch.losses.count(reason, 1),
        };
        let (nanos, Closed { node, covered_by, .. }) =
            ((device[1] - device[0]) as u64, &site.scope);
        let is_sampled = replay.is_none_or(|replay| {
            let root = node.root();
            let call = *self
                .first_calls
                .entry((site.stamped.capture, root.id))
                .or_insert_with(|| root.calls.load(Relaxed))
                + replay;
            root.calls.fetch_max(call + 1, Relaxed);
            root.is_sampled(call, sampling)
        });
        if *covered_by > 0
            && self.lost > 0
            && (children.lost != self.lost || children.count < *covered_by)
        {
            // Without all its children, its self time would be false.
            self.batch.losses.count(OVERWRITTEN, 1);
        } else if is_sampled {
            let placement = match collector.is_tracing() {
                true => Ok(Placement {
                    tracks: site.tracks.clone(),
                    host: [0; 2],
                    device,
                    detail: None,
                }),
                false => UNTRACED,
            };
            let (node, self_nanos) = (node.clone(), nanos.saturating_sub(children.nanos));
            self.batch.samples.push(Sample {
                node,
                nanos,
                self_nanos,
                host_nanos: 0,
                launches: None,
                placement,
            });
        }
        if let Some(Site { children, .. }) =
            site.covers.and_then(|outer| self.sites.get_mut(&outer))
        {
            if children.lost != self.lost {
                *children = Children { lost: self.lost, ..Children::default() };
            }
            (children.count, children.nanos) = (children.count + 1, children.nanos + nanos);
        }
    }
}
