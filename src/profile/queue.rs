//! One thread's closed scopes on one stream, in the order that the device will reach them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Reason;
use super::clock::Anchor;
use super::collector::Collector;
use super::device::{POOL_RESERVE, POOL_STEP, Pair, Stream};
use super::frames::{Closed, Covered};
use super::totals::{Batch, Losses, Sample, UNTRACED};
use super::trace::{Placement, Tracks};
use crate::backend::StreamRef;
use crate::output::trace::Track;
use crate::sync::lock;

/// A stream is looked at after this many scopes, so that few polls find nothing.
const EVERY: usize = 32;

/// What times an open scope on a stream.
pub(super) struct Marks {
    pub pair: Pair,
    /// What each end is placed from. With none for the end, the scope's length places it.
    pub anchors: [Option<Arc<Anchor>>; 2],
    /// Whether the trace had room as the scope began.
    pub is_traced: bool,
}

pub(super) struct Pending {
    pub scope: Closed,
    pub marks: Marks,
    /// By the host's clock.
    pub host: [i64; 2],
    /// How many scopes the thread had queued before this one.
    pub place: u64,
}

pub(super) struct Queue {
    pub pending: VecDeque<Pending>,
    /// A copy of the device's, so that threads seldom meet at its lock.
    pub anchor: Option<Arc<Anchor>>,
    since_collection: usize,
    /// Pairs on their way back to the pool.
    finished: Vec<Pair>,
    tracks: Arc<Tracks>,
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
    pub(super) fn new(stream: Arc<Stream>, thread: Arc<Track>) -> Self {
        let device = Some((stream.track.clone(), Some(stream.device.clock.map.clone())));
        let tracks = Arc::new(Tracks { thread: Some(thread), device });
        let (pending, finished) = (VecDeque::new(), Vec::new());
        Self { pending, anchor: None, since_collection: 0, finished, tracks, stream }
    }

    /// Marks for a new scope, if they are at hand. That takes no driver call.
    #[inline]
    pub(super) fn lend(&self, on: StreamRef<'_>, now: i64, collector: &Collector) -> Option<Marks> {
        self.stream.device.backend.seen_through(on);
        let is_traced = collector.has_room().then(|| collector.is_tracing())?;
        let anchor = match is_traced {
            true => Some(self.anchor.as_ref().filter(|anchor| now < anchor.expires)?.clone()),
            false => None,
        };
        let pair = self.stream.device.pooled_pair(self.reserve())?;
        Some(Marks { pair, anchors: [anchor, None], is_traced })
    }

    /// How many pairs this stream must leave in the pool.
    #[inline]
    pub(super) fn reserve(&self) -> usize {
        if self.pending.len() < POOL_RESERVE { 0 } else { POOL_RESERVE }
    }

    /// Says whether it is time to collect.
    #[inline]
    pub(super) fn push(&mut self, scope: Pending) -> bool {
        if self.pending.len() == 1 {
            // At once, so that a scope need not allocate later. A stream with a single scope, as
            // for one request, is spared it.
            self.pending.reserve(POOL_STEP);
            self.finished.reserve(Batch::SIZE);
        }
        self.pending.push_back(scope);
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
        let (before, shares_marks) =
            (self.pending.len(), self.stream.device.backend.shares_marks());
        self.since_collection = 0;
        while before - self.pending.len() < Batch::SIZE
            && let Some([begin, end]) = self.pending.front().map(|next| &*next.marks.pair)
        {
            let reading = if look == Look::Sure { end.try_since(begin) } else { end.poll(begin) };
            let Some(reading) = reading.transpose() else { break };
            let Some(next) = self.pending.pop_front() else { break };
            match reading {
                Ok(duration) => {
                    let nanos = duration.as_nanos() as u64;
                    let placement = self.place(&next, nanos, &mut batch.losses);
                    let self_nanos = covered.settle(&next.scope, nanos);
                    let (node, host_nanos) =
                        (next.scope.node, (next.host[1] - next.host[0]) as u64);
                    batch.samples.push(Sample {
                        node,
                        nanos,
                        self_nanos,
                        host_nanos,
                        launches: None,
                        placement,
                    });
                }
                Err(error) => {
                    covered.settle(&next.scope, 0);
                    batch.losses.miss(error);
                }
            }
            self.finished.extend(shares_marks.then_some(next.marks.pair));
        }
        let collected = before - self.pending.len();
        if collected > 0 {
            lock(&self.stream.device.pool).append(&mut self.finished);
            collector.pending.fetch_sub(collected, Relaxed);
        }
        collected == Batch::SIZE
    }

    #[inline]
    fn place(&self, scope: &Pending, nanos: u64, losses: &mut Losses) -> Result<Placement, Reason> {
        let (Marks { pair, anchors, is_traced }, device) = (&scope.marks, &self.stream.device);
        if !is_traced {
            return UNTRACED;
        }
        let [start, end] = [0, 1].map(|end| {
            let found = device.clock.locate(&*device.backend, &pair[end], anchors[end].as_ref()?);
            losses.check(found)?
        });
        let start = start.ok_or(Reason::Unplaced)?;
        let device = [start, end.unwrap_or(start + nanos as i64)];
        Ok(Placement { tracks: self.tracks.clone(), host: scope.host, device, detail: None })
    }
}
