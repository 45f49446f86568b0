//! Timing a scope by a mark at each end. Closed scopes wait in their stream's queue, in the order
//! that the device will reach them.

mod overlap;
mod pool;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use hashbrown::HashMap;
pub(super) use pool::Pool;

use super::clock::Anchor;
use super::{Closed, DRAIN_BATCHES, Drain, ScopeId, Source};
use crate::backend::nap;
use crate::error::Error;
use crate::output::trace::Track;
use crate::profile::model::{
    Batch, DeviceTrack, Label, Limit, Miss, Reason, Renamed, Sample, Shared, TraceEntry,
};
use crate::sync::{lock, try_lock};
use crate::timeline::{AsTimeline, Timeline};
use pool::Pair;

/// A stream is polled after this many scopes, so that few polls find nothing.
const POLL_EVERY: usize = 32;
/// A stream with this many scopes pending leaves as many pairs to the others, and grows the pool
/// instead. Once its queue is full, they could not grow it without blocking.
const RESERVE: usize = 8;
/// A scope longer than this, in nanoseconds, has its end placed from an anchor of its own: CUDA's
/// `f32` length would be too coarse to keep its last child inside it.
const LONG: i64 = 1_000_000_000;

pub(crate) struct Token {
    pair: Pair,
    timeline: Timeline,
}

struct Pending {
    pair: Pair,
    /// Its thread's track, if it is to be drawn.
    thread: Option<Arc<Track>>,
    id: ScopeId,
    label: Arc<Label>,
    host: [i64; 2],
    inside: Option<ScopeId>,
    has_children: bool,
}

/// The source for one stream.
pub(crate) struct Queue {
    /// From 1, in the order first seen.
    pub number: u64,
    track: Arc<DeviceTrack>,
    state: Mutex<State>,
    /// [`State::needs`], for a look without the lock.
    needs: AtomicUsize,
    pool: Arc<Pool>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct State {
    pending: VecDeque<Pending>,
    since_poll: usize,
    /// For each scope, the time that its children took. They finish first, and add to it.
    covered: HashMap<ScopeId, u64>,
    renamed: Renamed<DeviceTrack>,
    /// Both are empty between polls, and kept for their memory.
    batch: Batch,
    used: Vec<Pair>,
    /// What its next scopes use, so that threads seldom meet at the context's locks. A drain gives
    /// both back.
    spare: Vec<Pair>,
    anchor: Option<Arc<Anchor>>,
}

impl State {
    /// How many pairs the pool must hold for a scope to open here.
    #[inline]
    fn needs(&self) -> usize {
        let reserve = if self.pending.len() >= RESERVE { RESERVE } else { 0 };
        reserve + usize::from(self.spare.is_empty())
    }
}

impl Source for Queue {
    type Token = Token;

    #[inline(always)]
    fn open(&self, on: impl AsTimeline) -> Result<Token, Miss> {
        let timeline = Timeline::new(on);
        let renamed = timeline.name().map(|name| self.renamed(name));
        let stream = timeline.as_ref().stream;
        let is_tracing = self.shared.is_tracing();
        let mut state = lock(&self.state);
        let spare = state.spare.pop();
        let anchor = is_tracing.then(|| self.pool.clock.cached_anchor(&mut state.anchor));
        self.needs.store(state.needs(), Relaxed);
        drop(state);
        let mut pair = spare.map_or_else(|| self.pool.take(stream), Ok)?;
        if let Some(anchor) = anchor {
            pair.track = renamed.or_else(|| Some(self.track.clone()));
            pair.anchors[0] = anchor;
        }
        if let Err(error) = stream.record_uncaptured(&mut pair.ends[0]) {
            self.pool.give_back(&mut vec![pair]);
            return Err(error.into());
        }
        Ok(Token { pair, timeline })
    }

    #[inline(always)]
    fn close(&self, token: Token, scope: Closed<'_>) -> Result<(), Miss> {
        let Token { mut pair, timeline } = token;
        if scope.is_abandoned {
            return self.give_up(pair, &scope, None);
        }
        if let Err(error) = timeline.as_ref().stream.record(&mut pair.ends[1]) {
            return self.give_up(pair, &scope, Some(error));
        }
        let Closed { id, label, host, inside, children, track, .. } = scope;
        let thread = pair.track.as_ref().map(|_| track.clone());
        if thread.is_some() && host[1] - host[0] > LONG {
            self.pool.clock.renew_or_grow();
            pair.anchors[1] = self.pool.clock.anchor();
        }
        let has_children = children > 0;

        let state = &mut *lock(&self.state);
        self.shared.add_pending();
        state.pending.push_back(Pending { pair, thread, id, label, host, inside, has_children });
        self.needs.store(state.needs(), Relaxed);
        state.since_poll += 1;
        if state.since_poll >= POLL_EVERY {
            self.poll(state, Drain::Quick);
        }
        Ok(())
    }

    fn wait(&self, until: i64) {
        let began = Instant::now();
        while self.oldest(|scope| scope.host[1] <= until) == Some(true) {
            if self.poll_and_share(lock(&self.state), Drain::Thorough) == 0 {
                nap(began.elapsed());
            }
        }
    }

    fn drain(&self, how: Drain) -> bool {
        let is_full = |state| self.poll_and_share(state, how) == Batch::SIZE;
        match how {
            Drain::Quick => try_lock(&self.state).is_some_and(is_full),
            Drain::Thorough => (0..DRAIN_BATCHES).all(|_| is_full(lock(&self.state))),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.pool.give_back(&mut lock(&self.state).spare);
    }
}

impl Queue {
    pub(super) fn new(number: u64, name: String, pool: Arc<Pool>, shared: Arc<Shared>) -> Self {
        lock(&pool.recent).add_stream();
        let track = DeviceTrack::new(Track::new(name), Some(pool.clock.map.clone()));
        Self { number, track, state: Mutex::default(), needs: 1.into(), pool, shared }
    }

    /// Whether a scope can open with no set-up.
    #[inline]
    pub(super) fn is_ready(&self, now: i64) -> bool {
        self.has_marks() && !(self.shared.is_tracing() && self.pool.clock.is_due(now))
    }

    #[inline]
    fn has_marks(&self) -> bool {
        self.shared.has_room() && self.pool.holds(self.needs.load(Relaxed))
    }

    /// `drain_all` collects from every stream, which may free enough. That holds up their threads,
    /// so this stream's own scopes come first.
    #[cold]
    pub(super) fn make_ready(&self, drain_all: impl FnOnce()) -> Result<(), Miss> {
        let mut state = lock(&self.state);
        state.anchor = None;
        if !self.has_marks() {
            self.poll(&mut state, Drain::Quick);
        }
        drop(state);
        if !self.has_marks() {
            drain_all();
            if !self.shared.has_room() {
                return Err(Limit::Pending.into());
            }
            // Well clear of the reserve, or nearly every scope would come this slow way.
            let needs = self.needs.load(Relaxed);
            if !self.pool.holds(if needs >= RESERVE { pool::STEP - RESERVE + 1 } else { needs }) {
                self.pool.grow()?;
            }
        }
        if self.shared.is_tracing() {
            self.pool.clock.renew_or_grow();
        }
        Ok(())
    }

    fn renamed(&self, name: &Arc<str>) -> Arc<DeviceTrack> {
        let DeviceTrack { track, clock, .. } = &*self.track;
        let make = || DeviceTrack::new(track.renamed(name.to_string()), clock.clone());
        lock(&self.state).renamed.get(name, make)
    }

    /// What the program last named the stream, or else its track.
    pub(crate) fn name(&self) -> String {
        self.name_among(&lock(&self.state).renamed).into()
    }

    fn name_among<'a>(&'a self, renamed: &'a Renamed<DeviceTrack>) -> &'a str {
        renamed.latest_name().unwrap_or(&self.track.track.name)
    }

    fn oldest<T>(&self, read: impl FnOnce(&Pending) -> T) -> Option<T> {
        lock(&self.state).pending.front().map(read)
    }

    /// The label and the start of the first scope that has closed and is not collected.
    pub(crate) fn oldest_pending(&self) -> Option<(Arc<Label>, i64)> {
        self.oldest(|scope| (scope.label.clone(), scope.host[0]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.oldest(|_| ()).is_none()
    }

    /// Ends a scope that has no second mark.
    #[cold]
    fn give_up(&self, pair: Pair, scope: &Closed<'_>, error: Option<Error>) -> Result<(), Miss> {
        self.pool.give_back(&mut vec![pair]);
        let state = &mut *lock(&self.state);
        // Nobody will ask what its children covered.
        if scope.children > 0 {
            state.pending.iter_mut().for_each(|child| _ = child.inside.take_if(|i| *i == scope.id));
            state.covered.remove(&scope.id);
        }
        if error.as_ref().is_some_and(|error| *error != Error::Capturing) {
            self.name_in_flight(state, &scope.label, scope.host[1]);
            self.shared.post(&mut state.batch);
        }
        error.map_or(Ok(()), |error| Err(error.into()))
    }

    fn name_in_flight(&self, state: &mut State, label: &Label, closed: i64) {
        let name = self.name_among(&state.renamed);
        state.batch.losses.name_in_flight(self.number, name, label, closed);
    }

    /// [`poll`](Self::poll), and then lets other streams have all that this one does not use.
    fn poll_and_share(&self, mut state: MutexGuard<'_, State>, how: Drain) -> usize {
        let finished = self.poll(&mut state, how);
        state.anchor = None;
        self.pool.give_back(&mut state.spare);
        self.needs.store(state.needs(), Relaxed);
        finished
    }

    /// Posts up to a batch of finished scopes, and gives their number.
    fn poll(&self, state: &mut State, how: Drain) -> usize {
        state.since_poll = 0;
        // At the limit, scopes lose their place in the trace rather than keep others from being timed.
        let anchor = state.pending.front().and_then(|first| first.pair.anchors[0].as_ref());
        if anchor.is_some_and(|at| self.shared.has_room() && self.pool.clock.is_starting(at)) {
            return 0;
        }
        while state.used.len() < Batch::SIZE
            && let Some([begin, end]) = state.pending.front().map(|next| &next.pair.ends)
        {
            let reading = if how == Drain::Quick { end.poll(begin) } else { end.try_since(begin) };
            let Some(reading) = reading.transpose() else { break };
            let Some(scope) = state.pending.pop_front() else { break };
            self.finish(state, scope, reading.map(|time| time.as_nanos() as u64));
        }
        let finished = state.used.len();
        if finished > 0 {
            state.batch.losses.overlap = self.pool.compare(self.number, &mut state.used);
            self.pool.recycle(&mut state.used);
            state.spare.append(&mut state.used);
            self.needs.store(state.needs(), Relaxed);
            self.shared.post_finished(&mut state.batch, finished);
        }
        finished
    }

    #[inline]
    fn finish(&self, state: &mut State, scope: Pending, reading: Result<u64, Error>) {
        let Pending { mut pair, thread, id, label, host, inside, has_children } = scope;
        let covered = if has_children { state.covered.remove(&id).unwrap_or(0) } else { 0 };
        pair.reading = reading.as_ref().ok().map(|nanos| (host[0], *nanos));
        match reading {
            Ok(nanos) => {
                if let Some(outer) = inside {
                    *state.covered.entry(outer).or_default() += nanos;
                }
                if let Some((thread, track)) = thread.zip(pair.track.take()) {
                    match self.locate(&pair, nanos) {
                        Some(time) => state.batch.entries.push(TraceEntry {
                            label: label.id,
                            nanos,
                            host: Some((thread, host)),
                            device: Some((track, time)),
                        }),
                        None => state.batch.losses.count(Reason::Unplaced, 1),
                    }
                } else {
                    state.batch.losses.untraced += 1;
                }
                let sample = Sample {
                    nanos,
                    self_nanos: nanos.saturating_sub(covered),
                    host_nanos: (host[1] - host[0]) as u64,
                    launches: None,
                };
                state.batch.samples.push((label, sample));
            }
            Err(error) => {
                state.batch.losses.miss(error);
                self.name_in_flight(state, &label, host[1]);
            }
        }
        state.used.push(pair);
    }

    /// Where a finished pair, `nanos` long, lies on the device's clock, if that can be told.
    #[inline]
    fn locate(&self, pair: &Pair, nanos: u64) -> Option<[i64; 2]> {
        let locate =
            |end: usize| self.pool.clock.locate(&pair.ends[end], pair.anchors[end].as_ref()?);
        let start = locate(0)?;
        Some([start, locate(1).unwrap_or(start + nanos as i64)])
    }
}
