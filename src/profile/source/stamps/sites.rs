//! The scopes in a context's graphs, and making samples of their records.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;

use super::progress::Progress;
use crate::backend::profile::{Record, StampRing, Stamped};
use crate::profile::model::{
    Batch, DeviceTrack, Label, Limit, Reason, Sample, Sampling, Shared, TraceEntry,
};
use crate::profile::source::{Closed, ScopeId};

const OVERWRITTEN: Reason = Reason::Over(Limit::RingSlots);

#[derive(Default)]
pub(super) struct Sites {
    by_scope: HashMap<ScopeId, Site>,
    /// A cell whose scope got only its first stamp is never used again, since that stamp leaves it
    /// looking busy.
    by_cell: HashMap<usize, ScopeId>,
    /// By capture.
    graphs: HashMap<u64, Progress>,
    free_cells: VecDeque<usize>,
    cells_made: usize,
    /// Records that have been taken or lost, and those lost.
    read: u64,
    lost: u64,
    /// For each capture and outermost label, the number of its first replay among that label's
    /// calls. Its scopes all count from there, so sampling keeps or drops a replay whole.
    first_calls: HashMap<(u64, u64), u64>,
    /// Empty between reads, and kept for its memory.
    batch: Batch,
}

/// One scope in one captured graph.
struct Site {
    stamped: Stamped,
    /// Among its graph's scopes.
    index: u64,
    label: Arc<Label>,
    inside: Option<ScopeId>,
    children: u32,
    track: Arc<DeviceTrack>,
    replays: u64,
    arrived: Arrived,
}

/// The children whose records have come before a site's next one.
#[derive(Default)]
struct Arrived {
    children: u32,
    nanos: u64,
    /// [`Sites::lost`] as they came. After a loss they may be another replay's.
    lost: u64,
}

impl Sites {
    pub(super) fn take_cell(&mut self, limit: usize) -> Option<usize> {
        self.free_cells.pop_front().or_else(|| {
            let cell = (self.cells_made..limit).next()?;
            self.cells_made += 1;
            Some(cell)
        })
    }

    /// Takes a scope that has both its stamps.
    pub(super) fn add(&mut self, stamped: Stamped, scope: Closed<'_>, track: Arc<DeviceTrack>) {
        let Closed { id, label, inside, children, .. } = scope;
        self.by_cell.insert(stamped.cell, id);
        let graph = self.graphs.entry(stamped.capture);
        let stream = scope.track.id;
        let index = graph.or_insert_with(|| Progress::new(stream, self.lost)).add_scope(stream);
        let arrived = Arrived::default();
        self.by_scope.insert(
            id,
            Site { stamped, index, label, inside, children, track, replays: 0, arrived },
        );
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_scope.is_empty()
    }

    pub(super) fn any_graph_lives(&self) -> bool {
        self.by_scope.values().any(|site| site.stamped.graph_lives())
    }

    /// How many replays of each capture have begun.
    pub(super) fn replays_begun(&self) -> Vec<(u64, u64)> {
        self.graphs.iter().map(|(capture, graph)| (*capture, graph.begun)).collect()
    }

    /// Whether any of those is known to be running still.
    pub(super) fn any_runs(&self, begun: &[(u64, u64)]) -> bool {
        begun.iter().any(|(capture, begun)| {
            self.graphs.get(capture).is_some_and(|graph| {
                graph.ended() < *begun && graph.is_in_replay(self.lost) == Some(true)
            })
        })
    }

    pub(super) fn distrust_order(&mut self) {
        self.graphs.values_mut().for_each(Progress::distrust_order);
    }

    /// Copies share their graph's event, so one that is still queued leaves no sign.
    pub(super) fn may_miss_replays(&self) -> bool {
        self.graphs
            .values()
            .any(|graph| graph.has_copies || graph.is_in_replay(self.lost).is_none())
    }

    /// The scopes that will write no more records.
    pub(super) fn of_ended_graphs(&self) -> Vec<ScopeId> {
        let ended = self.by_scope.iter().filter(|(_, site)| !site.stamped.graph_lives());
        ended.map(|(id, _)| *id).collect()
    }

    /// Frees their cells. All their records must have been read.
    pub(super) fn remove(&mut self, scopes: &[ScopeId]) {
        for Site { stamped, label, .. } in scopes.iter().filter_map(|id| self.by_scope.remove(id)) {
            self.first_calls.remove(&(stamped.capture, label.root().id));
            self.graphs.remove(&stamped.capture);
            self.by_cell.remove(&stamped.cell);
            self.free_cells.push_back(stamped.cell);
        }
    }

    /// Posts up to a batch of records, and gives their number, not counting lost ones.
    pub(super) fn read(&mut self, ring: &dyn StampRing, shared: &Shared) -> usize {
        let before = self.read;
        let mut taken = 0;
        while taken < Batch::SIZE
            && let Some(record) = ring.next(&mut self.read)
        {
            let (cell, time) = match record {
                Record::Lost(count) => {
                    self.lost += count;
                    self.batch.losses.count(OVERWRITTEN, count);
                    continue;
                }
                Record::Overlapped { cell } => (cell, Err(Reason::Overlapped)),
                Record::Replay { cell, begin, end } if begin > end => (cell, Err(Reason::Failed)),
                Record::Replay { cell, begin, end } => (cell, Ok([begin as i64, end as i64])),
            };
            if let Err(reason) = self.take(cell, time, shared) {
                self.batch.losses.count(reason, 1);
            }
            taken += 1;
        }
        if self.read != before {
            shared.post(&mut self.batch);
        }
        taken
    }

    /// Makes a sample of one record, unless sampling drops it.
    fn take(
        &mut self,
        cell: usize,
        time: Result<[i64; 2], Reason>,
        shared: &Shared,
    ) -> Result<(), Reason> {
        let id = *self.by_cell.get(&cell).ok_or(Reason::Failed)?;
        let is_sampled = self.is_sampled(id, shared.settings.sampling);
        let site = self.by_scope.get_mut(&id).ok_or(Reason::Failed)?;
        let arrived = std::mem::take(&mut site.arrived);
        site.replays += 1;
        if let Some(graph) = self.graphs.get_mut(&site.stamped.capture) {
            graph.add_record(site.index, site.replays, self.lost);
            graph.has_copies |= time == Err(Reason::Overlapped);
        }
        let time = time?;
        let nanos = (time[1] - time[0]) as u64;
        // Without all its children, its self time would be false.
        let lacks_children = site.children > 0
            && self.lost > 0
            && (arrived.lost != self.lost || arrived.children < site.children);
        if is_sampled && !lacks_children {
            match shared.is_tracing() {
                true => self.batch.entries.push(site.entry(nanos, time)),
                false => self.batch.losses.untraced += 1,
            }
            let self_nanos = nanos.saturating_sub(arrived.nanos);
            let sample = Sample { nanos, self_nanos, ..Sample::default() };
            self.batch.samples.push((site.label.clone(), sample));
        }
        if let Some(Site { arrived, .. }) = site.inside.and_then(|id| self.by_scope.get_mut(&id)) {
            if arrived.lost != self.lost {
                *arrived = Arrived { lost: self.lost, ..Arrived::default() };
            }
            arrived.children += 1;
            arrived.nanos += nanos;
        }
        if lacks_children { Err(OVERWRITTEN) } else { Ok(()) }
    }

    /// Whether the replay that a scope's next record is from is timed. A loss takes more records from
    /// some scopes than from others, so it goes by the outermost on its stream, whose record is last.
    fn is_sampled(&mut self, id: ScopeId, sampling: Sampling) -> bool {
        if sampling == Sampling::ALL {
            return true;
        }
        let outer = |site: &&Site| self.by_scope.get(&site.inside?);
        let Some(site) = std::iter::successors(self.by_scope.get(&id), outer).last() else {
            return false;
        };
        let root = site.label.root();
        let first = self.first_calls.entry((site.stamped.capture, root.id));
        let call = *first.or_insert_with(|| root.calls.load(Relaxed)) + site.replays;
        root.calls.fetch_max(call + 1, Relaxed);
        root.is_sampled(call, sampling)
    }
}

impl Site {
    fn entry(&self, nanos: u64, time: [i64; 2]) -> TraceEntry {
        let device = Some((self.track.clone(), time));
        TraceEntry { label: self.label.id, nanos, host: None, device }
    }
}
