//! One call of a scope, from its first launch until its last record.
//!
//! Launches and closings have a place in one order, that of the log. A launch is part of its own
//! call and of each one around that, except those that had closed before it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashMap;

use super::busy::{Busy, Lengths};
use crate::backend::kernels::StreamNumber;
use crate::output::trace::Track;
use crate::profile::model::Label;

/// A call draws itself on at most this many streams' tracks.
const MOST_STREAMS: usize = 64;

/// Holding one does not keep the call open: only its launches do that.
pub(crate) struct Call {
    pub(super) label: Arc<Label>,
    parent: Option<Arc<Call>>,
    /// The one that opened it. A replay's has none, which is 0.
    pub(super) thread: u64,
    /// Its own stream was capturing, so it is its replays that are calls.
    pub(super) is_captured: bool,
    /// Its closing's place, or the greatest while it is open. Only the attribution uses it.
    closed_at: AtomicU64,
}

impl Call {
    pub(super) fn new(label: Arc<Label>, parent: Option<Arc<Self>>) -> Arc<Self> {
        Self::of_scope(label, parent, 0, false)
    }

    pub(crate) fn of_scope(
        label: Arc<Label>,
        parent: Option<Arc<Self>>,
        thread: u64,
        is_captured: bool,
    ) -> Arc<Self> {
        Arc::new(Self { label, parent, thread, is_captured, closed_at: u64::MAX.into() })
    }

    /// This call, and those around it.
    pub(super) fn outwards(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |call| call.parent.as_ref())
    }

    pub(super) fn is_open(&self) -> bool {
        self.closed_at.load(Relaxed) == u64::MAX
    }

    /// The calls that its launch at `place` is part of, from this one outwards.
    fn owners(self: &Arc<Self>, place: u64) -> impl Iterator<Item = &Arc<Self>> {
        self.outwards().filter(move |call| place < call.closed_at.load(Relaxed))
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Whose a thread's launches and time are.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Owner {
    #[default]
    NoScope,
    Call(Arc<Call>),
    /// A call that sampling or skipping leaves out.
    LeftOut,
}

impl Owner {
    #[inline]
    pub(crate) fn call(&self) -> Option<&Arc<Call>> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }
}

/// How a call ended.
pub(super) enum Ending {
    Scope {
        host: [i64; 2],
        track: Arc<Track>,
    },
    /// A captured scope's part of one replay.
    Replay,
    /// Its end is not known, and it has been counted as left out.
    Abandoned,
}

/// What a call's operations come to, its children's included.
#[derive(Default)]
pub(super) struct Tally {
    pub operations: u64,
    pub last_end: u64,
    /// A record was lost, so the times would be too short.
    pub is_incomplete: bool,
    /// Its slice on each stream, from the first start to the last end.
    pub streams: Vec<(StreamNumber, Range<u64>)>,
    all: Busy,
    own: Busy,
}

/// Where and when an operation ran.
pub(super) struct Placed {
    pub stream: StreamNumber,
    pub time: Range<u64>,
    /// Its slice, which may begin a little later.
    pub drawn: Range<u64>,
}

impl Tally {
    /// Of all its operations, and of those that no child launched.
    pub(super) fn times(&mut self) -> [Lengths; 2] {
        [self.all.times(), self.own.times()]
    }

    fn add(&mut self, Placed { stream, time, drawn }: &Placed, is_own: bool) {
        self.operations += 1;
        self.last_end = self.last_end.max(time.end);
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
    pub call: Arc<Call>,
    pub ending: Ending,
    pub tally: Tally,
}

/// The calls that have had a launch and are not finished, by their addresses.
#[derive(Default)]
pub(super) struct Calls(HashMap<usize, Progress>);

struct Progress {
    /// Held so that no other has its address.
    _call: Arc<Call>,
    /// Its launches whose records may still come.
    unsettled: usize,
    ending: Option<Ending>,
    tally: Tally,
}

impl Calls {
    fn progress(&mut self, call: &Arc<Call>) -> &mut Progress {
        let new = || Progress {
            _call: call.clone(),
            unsettled: 0,
            ending: None,
            tally: Tally::default(),
        };
        self.0.entry(Arc::as_ptr(call).addr()).or_insert_with(new)
    }

    pub(super) fn begin_launch(&mut self, call: &Arc<Call>, place: u64) {
        call.owners(place).for_each(|owner| self.progress(owner).unsettled += 1);
    }

    pub(super) fn add(&mut self, call: &Arc<Call>, place: u64, operation: &Placed) {
        for owner in call.owners(place) {
            self.progress(owner).tally.add(operation, Arc::ptr_eq(owner, call));
        }
    }

    /// Notes that the launch at `place` has lost a record.
    pub(super) fn lose(&mut self, call: &Arc<Call>, place: u64) {
        call.owners(place).for_each(|owner| self.progress(owner).tally.is_incomplete = true);
    }

    /// Notes that the launch at `place` has no more records, and hands on the calls that this finishes.
    pub(super) fn settle_launch(
        &mut self,
        call: &Arc<Call>,
        place: u64,
        mut finish: impl FnMut(Finished),
    ) {
        for owner in call.owners(place) {
            self.progress(owner).unsettled -= 1;
            self.take_if_finished(owner).map(&mut finish);
        }
    }

    /// `None` while it has launches to wait for.
    pub(super) fn close(
        &mut self,
        call: &Arc<Call>,
        place: u64,
        ending: Ending,
    ) -> Option<Finished> {
        call.closed_at.store(place, Relaxed);
        self.progress(call).ending = Some(ending);
        self.take_if_finished(call)
    }

    /// So far, for a call that never closes.
    pub(super) fn tally(&mut self, call: &Arc<Call>) -> &mut Tally {
        &mut self.progress(call).tally
    }

    pub(super) fn remove(&mut self, call: &Arc<Call>) -> Option<Tally> {
        self.0.remove(&Arc::as_ptr(call).addr()).map(|progress| progress.tally)
    }

    fn take_if_finished(&mut self, call: &Arc<Call>) -> Option<Finished> {
        let progress = self.progress(call);
        let ending = progress.ending.take_if(|_| progress.unsettled == 0)?;
        Some(Finished { call: call.clone(), ending, tally: self.remove(call)? })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::profile::model::{Kind, Labels, Settings};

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
            let mut random = fastrand::Rng::with_seed(seed);
            let labels = Labels::new(&Settings::default());
            let mut models = Vec::<Model>::new();
            let mut in_flight = Vec::new();
            let mut finished = Vec::new();
            let mut calls = Calls::default();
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
                        calls.begin_launch(&models[own].call, place);
                        in_flight.push((models[own].call.clone(), place, time));
                    }
                    (2, Some(index)) if std::mem::take(&mut models[index].is_open) => {
                        finished.extend(calls.close(&models[index].call, place, Ending::Replay));
                    }
                    (3, _) if !in_flight.is_empty() => {
                        finished.extend(deliver(
                            &mut calls,
                            in_flight.swap_remove(random.usize(..in_flight.len())),
                        ));
                    }
                    (_, parent) => {
                        let label = labels.unlimited(None, Kind::Device, &models.len().to_string());
                        let call = Call::new(label, parent.map(|at| models[at].call.clone()));
                        let marks = Default::default();
                        models.push(Model { call, parent, is_open: true, marks, operations: 0 });
                    }
                }
            }
            finished.extend(in_flight.into_iter().flat_map(|one| deliver(&mut calls, one)));

            let closed = models.iter().filter(|model| !model.is_open).count();
            assert_eq!(finished.len(), closed, "seed {seed}");
            assert!(calls.0.values().all(|progress| progress._call.is_open()), "seed {seed}");
            for Finished { call, mut tally, .. } in finished {
                let model = &models[call.label.text.parse::<usize>().unwrap()];
                let busy = model.marks.each_ref().map(|marks| marks.len() as u64);
                assert_eq!(tally.times().map(|times| times.busy), busy, "seed {seed}");
                assert_eq!(tally.operations, model.operations, "seed {seed}");
            }
        }
    }

    fn deliver(
        calls: &mut Calls,
        (call, place, time): (Arc<Call>, u64, Range<u64>),
    ) -> Vec<Finished> {
        let stream = StreamNumber { device: 0, id: 7 };
        calls.add(&call, place, &Placed { stream, drawn: time.clone(), time });
        let mut finished = Vec::new();
        calls.settle_launch(&call, place, |one| finished.push(one));
        finished
    }
}
