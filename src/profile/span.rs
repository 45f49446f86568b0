//! One profiled scope, from its beginning to its end.
//!
//! A record blocks while the driver's queue is full, so none is made under a lock.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::device::{Marks, POOL_RESERVE, POOL_STEP, Pair, Stream};
use super::frames::{FrameId, TimedOn};
use super::kernels::OpenScope;
use super::labels::Label;
use super::position::Position;
use super::queue::{Look, Queue};
use super::recorder::Recorder;
use super::settings::Sampling;
use super::totals::{Miss, Sample};
use super::{Kind, Limit};
use crate::backend::profile::{Capture, Stamped};
use crate::error::Error;
use crate::timeline::{AsTimeline, Timeline};

/// A scope longer than this, in nanoseconds, has its end placed from an anchor of its own: CUDA's
/// `f32` length would be too coarse to keep its last child inside it.
const LONG: i64 = 1_000_000_000;

pub(crate) struct Span {
    frame: Option<FrameId>,
    timing: Timing,
    timeline: Timeline,
    recorder: Arc<Recorder>,
}

// The back ends' trait objects hide that all they share is behind locks or atomics.
impl UnwindSafe for Span {}
impl RefUnwindSafe for Span {}

#[derive(Default)]
enum Timing {
    #[default]
    None,
    Host,
    Marks {
        stream: u64,
        start: i64,
        pair: Pair,
    },
    Stamps(Box<(Arc<Stream>, Stamped)>),
    /// In kernel mode.
    Launches(OpenScope),
}

impl Span {
    #[inline(always)]
    pub(crate) fn begin(
        recorder: Arc<Recorder>,
        parent: Option<&Position>,
        on: impl AsTimeline,
        label: fmt::Arguments<'_>,
    ) -> Self {
        if let Some(kernels) = recorder.collector.kernels_for(on.timeline_ref().stream) {
            let scope = OpenScope::new(kernels, &recorder, parent, on.timeline_ref(), label);
            // It has no more use for its stream, and keeping that would cost it two atomics.
            let (timing, timeline) = (Timing::Launches(scope), Timeline::host());
            return Self { frame: None, timing, timeline, recorder };
        }
        let timeline = Timeline::new(on);
        let mut span = Self { frame: None, timing: Timing::None, timeline, recorder };
        span.open(parent, label);
        span
    }

    /// Ends the scope with no reading, where its true end is not known. Any thread may do so.
    #[cfg(feature = "tracing")]
    pub(crate) fn abandon(mut self) {
        const NOT_EXITED: Miss = Miss::LeftOut(super::Reason::NotExited);
        match std::mem::take(&mut self.timing) {
            Timing::None => {}
            Timing::Launches(scope) => scope.close(&self.recorder, None),
            Timing::Marks { stream, pair, .. } => self.give_back(stream, pair, NOT_EXITED),
            Timing::Host | Timing::Stamps(_) => self.give_up(NOT_EXITED),
        }
    }

    #[cold]
    fn give_up(&self, miss: impl Into<Miss>) {
        let mut state = self.recorder.lock();
        match self.frame {
            Some(frame) => state.give_up(frame, miss.into()),
            None => state.batch.losses.miss(miss),
        }
    }

    fn open(&mut self, parent: Option<&Position>, label: fmt::Arguments<'_>) {
        let parent = parent.map(|parent| parent.seen_by(&self.recorder));
        let (on, collector) = (self.timeline.as_ref().stream, &*self.recorder.collector);
        let capture = match on.capture() {
            Ok(capture) => capture,
            Err(error) => return self.give_up(error),
        };
        // A label is formatted outside the lock, so only an extra look can spare that.
        let may_spare_label =
            collector.settings.sampling != Sampling::ALL && label.as_str().is_none();
        if may_spare_label && parent.is_none() && capture == Capture::None {
            self.frame = self.recorder.lock().open_unsampled(on.id(), self.recorder.thread);
            if self.frame.is_some() {
                return;
            }
        }
        let label = Label::new(label, collector.settings.limit(Limit::LabelLength));
        let (id, mut state) = (on.id(), self.recorder.lock());
        let queue = id.and_then(|id| state.queues.find(|queue| queue.id == id));
        let stream = queue.map_or(0, |queue| {
            queue.stream.user.set(self.recorder.thread);
            queue.number
        });
        let place = match (id, capture) {
            (None, _) => (Kind::Host, TimedOn::Host),
            (_, Capture::None) => (Kind::Device, TimedOn::Stream(stream)),
            _ => (Kind::Graph, TimedOn::Stream(stream)),
        };
        let frame = state.open(collector, place, parent, &label);
        let (start, timed_on) = (frame.start, frame.timed_on);
        self.frame = Some(frame.id);
        match timed_on {
            TimedOn::Stream(_) => {}
            TimedOn::Host => return self.timing = Timing::Host,
            _ => return,
        }
        let queue = state.queues.find(|queue| queue.number == stream && capture == Capture::None);
        let at_hand = queue.and_then(|queue| queue.lend(&self.timeline, start, collector));
        drop(state);

        match at_hand {
            Some(pair) => self.record_begin(stream, start, pair),
            None => self.open_slowly(capture).unwrap_or_else(|miss| self.give_up(miss)),
        }
    }

    #[inline(always)]
    fn record_begin(&mut self, stream: u64, start: i64, mut pair: Pair) {
        match self.timeline.as_ref().stream.record_uncaptured(&mut pair.ends[0]) {
            Ok(()) => self.timing = Timing::Marks { stream, start, pair },
            Err(error) => self.give_back(stream, pair, error),
        }
    }

    /// Gives up a scope that has marks. They go back to the pool, since destroying them can block.
    #[cold]
    fn give_back(&self, stream: u64, pair: Pair, miss: impl Into<Miss>) {
        if let Some(queue) = self.recorder.lock().queues.find(|queue| queue.number == stream) {
            queue.stream.device.take_back(pair);
        }
        self.give_up(miss);
    }

    /// The slow way to begin: in a capture, on a new stream, or when marks or an anchor are due.
    #[cold]
    fn open_slowly(&mut self, capture: Capture) -> Result<(), Miss> {
        let (collector, on) = (&self.recorder.collector, self.timeline.stream());
        if capture == Capture::Unusable {
            return Err(Error::Capturing.into());
        }
        let stream = self.stream()?;
        if capture == Capture::None {
            let (start, pair) = self.fetch_marks(&stream)?;
            self.record_begin(stream.number, start, pair);
            return Ok(());
        }
        let graphs = stream.device.load_graphs(&collector.settings, collector.host)?;
        let stamped = graphs.ok_or(Error::Capturing)?.begin(on, collector)?;
        let state = &mut *self.recorder.lock();
        if let Some(frame) = self.frame.and_then(|id| state.frames.get_mut(id)) {
            frame.cell = Some(stamped.cell as u32);
        }
        self.timing = Timing::Stamps(Box::new((stream, stamped)));
        Ok(())
    }

    /// The profiler's record of the stream. This thread then has a queue for it, and the frame its
    /// number.
    fn stream(&self) -> Result<Arc<Stream>, Miss> {
        let (recorder, on) = (&self.recorder, self.timeline.as_ref().stream);
        let id = on.id().ok_or(Error::DifferentClocks)?;
        let known =
            recorder.lock().queues.find(|queue| queue.id == id).map(|queue| queue.stream.clone());
        let stream = known.map_or_else(|| recorder.collector.stream(id, on), Ok)?;
        stream.device.backend.seen_through(on);
        stream.user.set(recorder.thread);
        let state = &mut *recorder.lock();
        if state.queues.find(|queue| queue.id == id).is_none() {
            state.queues.all.push(Queue::new(id, stream.clone(), recorder.track.clone()));
        }
        if let Some(frame) = self.frame.and_then(|id| state.frames.get_mut(id)) {
            frame.timed_on = TimedOn::Stream(stream.number);
        }
        Ok(stream)
    }

    /// Also gives the scope a new start, since the set-up is no part of it.
    fn fetch_marks(&self, stream: &Stream) -> Result<(i64, Pair), Miss> {
        let (collector, device) = (&self.recorder.collector, &stream.device);
        let (shares_marks, is_ours) =
            (device.backend.shares_marks(), |queue: &Queue| queue.number == stream.number);
        let was_short = shares_marks && device.is_short_of_pairs();
        if was_short || !collector.has_room() {
            collector.sweep();
        }
        if !collector.has_room() {
            return Err(Limit::Pending.into());
        }
        // A stream with a backlog grows the pool well clear of the reserve. If the sweep left it only
        // just enough, nearly every scope would come this slow way.
        let has_backlog =
            self.recorder.lock().queues.find(is_ours).is_some_and(|queue| queue.reserve() > 0);
        let reserve = if has_backlog && was_short { POOL_STEP - POOL_RESERVE } else { 0 };
        let mut pair = match shares_marks {
            true => device.pair(reserve)?,
            false => Marks::new(self.timeline.as_ref().stream.pair([None, None])?),
        };
        // Without an anchor the scope is still timed, and only its slice is lost.
        let anchor = collector.wants_anchor(&device.clock).then(|| device.anchor());
        let (is_traced, state) = (anchor.is_some(), &mut *self.recorder.lock());
        let anchor = anchor.and_then(|anchor| state.batch.losses.check(anchor));
        if let Some(queue) = state.queues.find(is_ours) {
            queue.anchor.clone_from(&anchor);
            pair.tracks = Some(queue.tracks(&self.timeline)).filter(|_| is_traced).cloned();
        }
        let start = collector.host.now();
        self.frame
            .and_then(|id| state.frames.get_mut(id))
            .into_iter()
            .for_each(|frame| frame.start = start);
        pair.anchors[0] = anchor;
        Ok((start, pair))
    }

    #[inline(always)]
    fn close_on_host(&self, frame: FrameId, end: i64) {
        let state = &mut *self.recorder.lock();
        let Some(scope) = state.close(frame, end) else { return };
        let (nanos, placement) = (
            (end - scope.host[0]) as u64,
            state.place_on_host(&self.recorder, self.timeline.name(), scope.host),
        );
        let self_nanos = state.covered.settle(&scope, nanos);
        state.add(Sample::new(scope, [nanos, self_nanos], placement), &self.recorder.collector);
    }

    #[inline(always)]
    fn close_marks(&self, frame: FrameId, stream: u64, mut pair: Pair, [start, end]: [i64; 2]) {
        if let Err(error) = self.timeline.as_ref().stream.record(&mut pair.ends[1]) {
            let is_fault = error != Error::Capturing;
            self.give_back(stream, pair, error);
            let state = &mut *self.recorder.lock();
            let queue = state.queues.find(|queue| queue.number == stream && is_fault);
            if let Some((scope, queue)) = state.frames.close(frame, end).zip(queue) {
                state.batch.losses.in_flight.add(queue, &scope);
            }
            return;
        }
        if pair.tracks.is_some() && end - start > LONG {
            let anchor = self.stream().ok().map(|stream| stream.device.anchor());
            pair.anchors[1] =
                anchor.and_then(|anchor| self.recorder.lock().batch.losses.check(anchor));
        }
        let (collector, state) = (&*self.recorder.collector, &mut *self.recorder.lock());
        if let Some(scope) = state.close(frame, end)
            && let Some(queue) = state.queues.find(|queue| queue.number == stream)
        {
            collector.pending.fetch_add(1, Relaxed);
            if queue.push(scope, pair) {
                queue.collect(Look::Quick, &mut state.covered, &mut state.batch, collector);
                collector.offer(&mut state.batch);
            }
        }
    }

    #[cold]
    fn close_stamps(&self, frame: FrameId, (stream, stamped): (Arc<Stream>, Stamped)) {
        let (graphs, on) = (stream.device.graphs(), self.timeline.as_ref().stream);
        let Some(graphs) = graphs else { return self.close_untimed(frame) };
        if let Err(error) = graphs.end(on, &stamped) {
            self.give_up(error);
            return self.close_untimed(frame);
        }
        let mut state = self.recorder.lock();
        let Some(scope) = state.close(frame, 0) else { return };
        let covers =
            scope.covers.and_then(|outer| Some(state.frames.get_mut(outer)?.cell? as usize));
        drop(state);
        graphs.add(stamped, (scope, covers), (&stream, self.timeline.name()));
    }

    #[inline(always)]
    fn close_untimed(&self, frame: FrameId) {
        self.recorder.lock().frames.remove(frame);
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let (collector, timing) = (&*self.recorder.collector, std::mem::take(&mut self.timing));
        let end = if matches!(timing, Timing::None) { i64::MIN } else { collector.host.now() };
        match (timing, self.frame) {
            (Timing::Marks { stream, start, pair }, Some(frame)) => {
                self.close_marks(frame, stream, pair, [start, end]);
            }
            (Timing::Stamps(timing), Some(frame)) => self.close_stamps(frame, *timing),
            (Timing::Host, Some(frame)) => self.close_on_host(frame, end),
            (Timing::Launches(scope), _) => scope.close(&self.recorder, Some(end)),
            (Timing::None, Some(frame)) => self.close_untimed(frame),
            (_, None) => {}
        }
        collector.sweep_if_due(end);
    }
}
