//! One call of a scope, from its first launch until its last record.
//!
//! Launches and closings have a place in one order, that of their notes. A launch is part of its
//! own call and of each one around that, except those that had closed before it.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::busy::{Busy, Cover};
use crate::backend::kernels::Stream;
use crate::profile::labels::Node;
use crate::profile::trace::Tracks;
use crate::sync::lock;

/// A call draws itself on at most this many streams' tracks.
const MOST_STREAMS: usize = 64;

/// Holding one does not keep the call open: only its launches do that.
pub(in crate::profile) struct Call {
    pub(super) node: Arc<Node>,
    parent: Option<Arc<Call>>,
    /// Only the attribution uses it, and makes it. The launching thread then allocates one cache
    /// line, which the attribution's thread can free without taking the allocator's lock.
    progress: OnceLock<Box<Mutex<Progress>>>,
}

#[derive(Default)]
struct Progress {
    /// Its launches whose records may still come.
    unsettled: usize,
    closed_at: Option<u64>,
    /// From its closing until it is finished.
    closing: Option<Closing>,
    work: Work,
}

/// How a call ended.
pub(super) enum Closing {
    Scope {
        host: [i64; 2],
        tracks: Arc<Tracks>,
        counts_if_empty: bool,
    },
    /// A captured scope's part of one replay.
    Replay,
    /// Its end is not known, and it has been counted as left out.
    Abandoned,
}

/// What a call's operations come to, its children's included.
#[derive(Default)]
pub(super) struct Work {
    pub operations: u64,
    /// A record was lost, so the times would be too short.
    pub is_incomplete: bool,
    /// Its slice on each stream, from the first start to the last end.
    pub streams: Vec<(Stream, Range<u64>)>,
    all: Busy,
    own: Busy,
}

/// Where and when an operation ran.
pub(super) struct Placed {
    pub stream: Stream,
    pub time: Range<u64>,
    /// Its slice, which may begin a little later.
    pub drawn: Range<u64>,
}

impl Work {
    /// Of all its operations, and of those that no child launched.
    pub(super) fn covers(&mut self) -> [Cover; 2] {
        [self.all.cover(), self.own.cover()]
    }

    fn add(&mut self, Placed { stream, time, drawn }: &Placed, is_own: bool) {
        self.operations += 1;
        self.all.add(stream.device, time.clone());
        if is_own {
            self.own.add(stream.device, time.clone());
        }
        let has_room = self.streams.len() < MOST_STREAMS;
        match self.streams.iter_mut().find(|(known, _)| known == stream) {
            Some((_, span)) => *span = span.start.min(drawn.start)..span.end.max(drawn.end),
            None => self.streams.extend(has_room.then(|| (*stream, drawn.clone()))),
        }
    }
}

/// A call that has closed, and all of whose records have come.
pub(super) struct Finished {
    pub node: Arc<Node>,
    pub closing: Closing,
    pub work: Work,
}

impl Call {
    pub(super) fn new(node: Arc<Node>, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { node, parent, progress: OnceLock::new() })
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(self.progress.get_or_init(Box::default))
    }

    /// The calls that the launch at `place` is part of, from this one outwards.
    fn owners(&self, place: u64) -> impl Iterator<Item = (&Self, MutexGuard<'_, Progress>)> {
        std::iter::successors(Some(self), |call| call.parent.as_deref())
            .map(|call| (call, call.progress()))
            .filter(move |(_, progress)| progress.closed_at.is_none_or(|closed| place < closed))
    }

    pub(super) fn begin_launch(&self, place: u64) {
        self.owners(place).for_each(|(_, mut progress)| progress.unsettled += 1);
    }

    pub(super) fn add(&self, place: u64, operation: &Placed) {
        for (call, mut progress) in self.owners(place) {
            progress.work.add(operation, std::ptr::eq(call, self));
        }
    }

    /// Notes that the launch at `place` has lost a record.
    pub(super) fn lose(&self, place: u64) {
        self.owners(place).for_each(|(_, mut progress)| progress.work.is_incomplete = true);
    }

    /// Notes that the launch at `place` has no more records, and gives the calls that this finishes.
    pub(super) fn settle_launch(&self, place: u64) -> impl Iterator<Item = Finished> {
        self.owners(place).filter_map(|(call, mut progress)| {
            progress.unsettled -= 1;
            call.finish(&mut progress)
        })
    }

    /// `None` while it has launches to wait for.
    pub(super) fn close(&self, place: u64, closing: Closing) -> Option<Finished> {
        let mut progress = self.progress();
        (progress.closed_at, progress.closing) = (Some(place), Some(closing));
        self.finish(&mut progress)
    }

    pub(super) fn is_open(&self) -> bool {
        self.progress().closed_at.is_none()
    }

    /// Gives `read` the work so far, of a call that never closes.
    pub(super) fn with_work<T>(&self, read: impl FnOnce(&mut Work) -> T) -> T {
        read(&mut self.progress().work)
    }

    fn finish(&self, progress: &mut Progress) -> Option<Finished> {
        let closing = progress.closing.take_if(|_| progress.unsettled == 0)?;
        Some(Finished {
            node: self.node.clone(),
            closing,
            work: std::mem::take(&mut progress.work),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::profile::Kind;
    use crate::profile::labels::Labels;

    /// A call, with each nanosecond of its work and of its own work marked.
    struct Model {
        call: Arc<Call>,
        parent: Option<usize>,
        is_open: bool,
        marks: [BTreeSet<u64>; 2],
        operations: u64,
    }

    /// Calls open under any other, closed or not, and launch and close in any order, as on several
    /// threads. Records come in any order too.
    #[test]
    fn each_call_finishes_once_with_what_was_launched_while_it_was_open() {
        for seed in 0..300 {
            let (mut random, labels) = (fastrand::Rng::with_seed(seed), Labels::new(1_000));
            let (mut models, mut in_flight) = (Vec::<Model>::new(), Vec::new());
            let mut finished = Vec::new();
            for place in 0..200 {
                let chosen = random.choice(0..models.len());
                match (random.u8(..4), chosen) {
                    (1, Some(own)) => {
                        let start = random.u64(..300);
                        let time = start..start + random.u64(1..20);
                        let mut next = Some(own);
                        while let Some(index) = next {
                            let model = &mut models[index];
                            if model.is_open {
                                model.operations += 1;
                                model.marks[0].extend(time.clone());
                                model.marks[1].extend(time.clone().filter(|_| index == own));
                            }
                            next = model.parent;
                        }
                        models[own].call.begin_launch(place);
                        in_flight.push((models[own].call.clone(), place, time));
                    }
                    (2, Some(index)) if std::mem::take(&mut models[index].is_open) => {
                        finished.extend(models[index].call.close(place, Closing::Replay));
                    }
                    (3, _) if !in_flight.is_empty() => {
                        finished.extend(deliver(
                            in_flight.swap_remove(random.usize(..in_flight.len())),
                        ));
                    }
                    (_, parent) => {
                        let node = labels.node(None, Kind::Device, &models.len().to_string());
                        let call =
                            Call::new(node.unwrap(), parent.map(|at| models[at].call.clone()));
                        let marks = Default::default();
                        models.push(Model { call, parent, is_open: true, marks, operations: 0 });
                    }
                }
            }
            finished.extend(in_flight.into_iter().flat_map(deliver));

            let closed = models.iter().filter(|model| !model.is_open).count();
            assert_eq!(finished.len(), closed, "seed {seed}");
            for Finished { node, mut work, .. } in finished {
                let model = &models[node.label.parse::<usize>().unwrap()];
                let busy = model.marks.each_ref().map(|marks| marks.len() as u64);
                assert_eq!(work.covers().map(|cover| cover.busy), busy, "seed {seed}");
                assert_eq!(work.operations, model.operations, "seed {seed}");
            }
        }
    }

    fn deliver((call, place, time): (Arc<Call>, u64, Range<u64>)) -> Vec<Finished> {
        call.add(place, &Placed { stream: Stream { device: 0, id: 7 }, drawn: time.clone(), time });
        call.settle_launch(place).collect()
    }
}
