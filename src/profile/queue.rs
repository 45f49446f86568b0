//! One thread's closed scopes on one stream, in the order that the device will reach them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Reason;
use super::clock::Anchor;
use super::collector::Collector;
use super::device::{POOL_RESERVE, POOL_STEP, Pair, Stream};
use super::frames::{Closed, Covered};
use super::totals::{Batch, Sample, UNTRACED};
use super::trace::{NamedTracks, Placement, Tracks};
use crate::backend::profile::StreamId;
use crate::output::trace::Track;
use crate::sync::lock;
use crate::timeline::Timeline;

/// A stream is looked at after this many scopes, so that few polls find nothing.
const EVERY: usize = 32;

pub(super) struct Pending {
    pub scope: Closed,
    pub pair: Pair,
}

/// A thread's queues.
#[derive(Default)]
pub(super) struct Queues {
    pub all: Vec<Queue>,
    /// Where the last search ended. A thread mostly stays on a stream, or takes them in turn.
    last: usize,
}

impl Queues {
    #[inline]
    pub(super) fn find(&mut self, is_it: impl Fn(&Queue) -> bool) -> Option<&mut Queue> {
        if !self.all.get(self.last).is_some_and(&is_it) {
            let from = self.last.min(self.all.len());
            self.last =
                (from..self.all.len()).chain(0..from).find(|index| is_it(&self.all[*index]))?;
        }
        self.all.get_mut(self.last)
    }
}

pub(super) struct Queue {
    pub id: StreamId,
    /// Its stream's.
    pub number: u64,
    pub pending: VecDeque<Pending>,
    /// A copy of the device's, so that threads seldom meet at its lock.
    pub anchor: Option<Arc<Anchor>>,
    since_collection: usize,
    /// Pairs that have been read. The thread uses them again, unless a sweep pools them first.
    spare: Vec<Pair>,
    tracks: Arc<Tracks>,
    named: NamedTracks,
    pub stream: Arc<Stream>,
}

/// How hard a collection looks at the first scope that has not finished.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    /// With a poll, which is cheap.
    Quick,
    /// With a query too, which is sure to notice a fault.
    Sure,
}

impl Queue {
    pub(super) fn new(id: StreamId, stream: Arc<Stream>, thread: Arc<Track>) -> Self {
        let device = Some((stream.track.clone(), Some(stream.device.clock.map.clone())));
        let tracks = Arc::new(Tracks { thread: Some(thread), device });
        let (pending, spare) = (VecDeque::new(), Vec::new());
        Self {
            id,
            number: stream.number,
            pending,
            anchor: None,
            since_collection: 0,
            spare,
            tracks,
            named: NamedTracks::default(),
            stream,
        }
    }

    /// Marks for a new scope, if they are at hand. That takes no driver call.
    #[inline(always)]
    pub(super) fn lend(&mut self, on: &Timeline, now: i64, collector: &Collector) -> Option<Pair> {
        self.stream.device.backend.seen_through(on.as_ref().stream);
        let is_traced = collector.has_room().then(|| collector.is_tracing())?;
        if is_traced && self.anchor.as_ref().is_none_or(|anchor| anchor.expires <= now) {
            return None;
        }
        let mut pair =
            self.spare.pop().or_else(|| self.stream.device.pooled_pair(self.reserve()))?;
        let tracks = self.tracks(on);
        if is_traced {
            (pair.tracks, pair.anchors[0]) = (Some(tracks.clone()), self.anchor.clone());
        }
        Some(pair)
    }

    #[inline]
    pub(super) fn tracks(&mut self, on: &Timeline) -> &Arc<Tracks> {
        self.named.get(&self.tracks, on.name())
    }

    /// What the program last named the stream, or else its track.
    pub(super) fn name(&self) -> String {
        self.named.latest().unwrap_or(&self.stream.track.name).into()
    }

    /// How many pairs this stream must leave in the pool.
    #[inline]
    pub(super) fn reserve(&self) -> usize {
        if self.pending.len() < POOL_RESERVE { 0 } else { POOL_RESERVE }
    }

    /// Lets other streams have the spare pairs.
    pub(super) fn share_spares(&mut self) {
        if !self.spare.is_empty() {
            lock(&self.stream.device.pool).append(&mut self.spare);
        }
    }

    /// Says whether it is time to collect.
    #[inline(always)]
    pub(super) fn push(&mut self, scope: Closed, pair: Pair) -> bool {
        self.pending.push_back(Pending { scope, pair });
        self.since_collection += 1;
        self.since_collection >= EVERY
    }

    /// Moves finished scopes to the batch, and says whether it stopped only at the batch's size.
    pub(super) fn collect(
        &mut self,
        look: Look,
        covered: &mut Covered,
        batch: &mut Batch,
        collector: &Collector,
    ) -> bool {
        if std::mem::take(&mut self.since_collection) >= EVERY {
            // A busy stream gets its memory at once, so that its later scopes need not allocate.
            self.pending.reserve((2 * POOL_STEP).saturating_sub(self.pending.len()));
            self.spare.reserve(Batch::SIZE.saturating_sub(self.spare.len()));
            batch.samples.reserve((2 * Batch::SIZE).saturating_sub(batch.samples.len()));
        }
        let (device, mut collected) = (&*self.stream.device, 0);
        let shares_marks = device.backend.shares_marks();
        while collected < Batch::SIZE
            && let Some([begin, end]) = self.pending.front().map(|next| &next.pair.ends)
        {
            let reading = if look == Look::Sure { end.try_since(begin) } else { end.poll(begin) };
            let nanos = match reading {
                Ok(Some(duration)) => Some(duration.as_nanos() as u64),
                Ok(None) => break,
                Err(error) => {
                    batch.losses.miss(error);
                    None
                }
            };
            let Some(Pending { scope, mut pair }) = self.pending.pop_front() else { break };
            if nanos.is_none() {
                batch.losses.in_flight.add(self, &scope);
            }
            let self_nanos = covered.settle(&scope, nanos.unwrap_or(0));
            if let Some(nanos) = nanos {
                let placement = match pair.tracks.take() {
                    None => UNTRACED,
                    Some(tracks) => match batch.losses.check(device.locate(&pair, nanos)) {
                        Some(Some(device)) => {
                            Ok(Placement { tracks, host: scope.host, device, detail: None })
                        }
                        _ => Err(Reason::Unplaced),
                    },
                };
                batch.samples.push(Sample::new(scope, [nanos, self_nanos], placement));
            }
            pair.anchors = [None, None];
            if shares_marks {
                self.spare.push(pair);
            }
            collected += 1;
        }
        if collected > 0 {
            collector.pending.fetch_sub(collected, Relaxed);
        }
        collected == Batch::SIZE
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.share_spares();
    }
}
