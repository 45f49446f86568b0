//! One profiled scope, from its beginning to its end.
//!
//! A record blocks while the driver's queue is full, so none is made under a lock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::device::Stream;
use super::frames::TimedOn;
use super::kernels::OpenScope;
use super::labels::with_text;
use super::queue::{Look, Marks, Pending, Queue};
use super::recorder::{Recorder, State};
use super::totals::{Miss, Sample};
use super::{Kind, Limit};
use crate::backend::StreamRef;
use crate::backend::profile::{Capture, Stamped, StreamId};
use crate::error::Error;
use crate::timeline::Timeline;

/// A scope longer than this, in nanoseconds, has its end placed from an anchor of its own: CUDA's
/// `f32` length would be too coarse to keep its last child inside it.
const LONG: i64 = 1_000_000_000;

pub(crate) struct Span {
    frame: Option<u64>,
    timing: Option<Timing>,
    /// In kernel mode, this takes the place of both.
    launching: Option<OpenScope>,
    timeline: Timeline,
    recorder: Arc<Recorder>,
}

enum Timing {
    Host { start: i64 },
    Marks { start: i64, id: StreamId, marks: Marks },
    Stamps(Box<(Arc<Stream>, Stamped)>),
}

impl Span {
    #[inline]
    pub(crate) fn begin(
        recorder: Arc<Recorder>,
        timeline: Timeline,
        label: fmt::Arguments<'_>,
    ) -> Self {
        let mut span = Self { frame: None, timing: None, launching: None, timeline, recorder };
        let limit = span.recorder.collector.settings.limit(Limit::LabelLength);
        match with_text(label, limit, |label, is_cut| span.open(label, is_cut)) {
            Ok(timing) => span.timing = timing,
            Err(miss) => span.give_up(miss),
        }
        span
    }

    /// Ends the scope with no reading, where its true end is not known. Any thread may do so.
    #[cfg(feature = "tracing")]
    pub(crate) fn abandon(mut self) {
        self.launching.take().inspect(|scope| scope.close(&self.recorder, None));
        if self.timing.take().is_some() {
            self.give_up(Miss::LeftOut(super::Reason::NotExited));
        }
    }

    #[cold]
    fn give_up(&self, miss: Miss) {
        let mut state = self.recorder.lock();
        match self.frame {
            Some(frame) => state.give_up(frame, miss),
            None => state.batch.losses.miss(miss),
        }
    }

    #[inline]
    fn open(&mut self, label: &str, is_cut: bool) -> Result<Option<Timing>, Miss> {
        let (stream, collector) = (self.timeline.as_ref().stream, &*self.recorder.collector);
        if let Some(kernels) = collector.kernels_for(stream) {
            self.launching = Some(OpenScope::new(kernels, &self.recorder, stream, (label, is_cut)));
            return Ok(None);
        }
        let (id, capture) = (stream.id(), stream.capture()?);
        let place = match id {
            None => (Kind::Host, TimedOn::Host),
            Some(id) if capture == Capture::None => (Kind::Device, TimedOn::Stream(id)),
            Some(id) => (Kind::Graph, TimedOn::Stream(id)),
        };

        let mut state = self.recorder.lock();
        let queue = id.and_then(|id| state.queues.get(&id));
        queue.inspect(|queue| queue.stream.user.set(self.recorder.thread));
        let opened = state.open(collector, place, label);
        self.frame = opened.map(|(frame, _)| frame);
        let Some((frame, true)) = opened else { return Ok(None) };
        if is_cut {
            state.batch.losses.miss(Limit::LabelLength);
        }
        let mut start = collector.host.now();
        let Some(id) = id else { return Ok(Some(Timing::Host { start })) };
        let queue = state.queues.get(&id).filter(|_| capture == Capture::None);
        let at_hand = queue.and_then(|queue| queue.lend(stream, start, collector));
        drop(state);

        let mut marks = match (at_hand, capture) {
            (Some(marks), _) => marks,
            (None, Capture::None) => {
                let marks = self.fetch_marks(id, stream)?;
                start = collector.host.now();
                marks
            }
            (None, Capture::Active) => return self.first_stamp(id, frame).map(Some),
            (None, Capture::Unusable) => return Err(Error::Capturing.into()),
        };
        stream.record_uncaptured(&mut marks.pair[0])?;
        Ok(Some(Timing::Marks { start, id, marks }))
    }

    /// The profiler's record of the stream, for which this thread then has a queue.
    fn stream(&self, id: StreamId) -> Result<Arc<Stream>, Miss> {
        let (recorder, on) = (&self.recorder, self.timeline.as_ref().stream);
        let known = recorder.lock().queues.get(&id).map(|queue| queue.stream.clone());
        let stream = known.map_or_else(|| recorder.collector.stream(id, on), Ok)?;
        stream.device.backend.seen_through(on);
        stream.user.set(recorder.thread);
        recorder.add_queue(id, stream.clone());
        Ok(stream)
    }

    /// The slow way to a scope's marks: for a new stream, an empty pool or an anchor that is due.
    #[cold]
    fn fetch_marks(&self, id: StreamId, on: StreamRef<'_>) -> Result<Marks, Miss> {
        let (collector, device) = (&self.recorder.collector, &self.stream(id)?.device);
        let shares_marks = device.backend.shares_marks();
        if !collector.has_room() || shares_marks && device.is_short_of_pairs() {
            collector.sweep();
        }
        if !collector.has_room() {
            return Err(Limit::Pending.into());
        }
        let reserve = self.recorder.lock().queues.get(&id).map_or(0, Queue::reserve);
        let pair =
            if shares_marks { device.pair(reserve)? } else { Box::new(on.pair([None, None])?) };
        // Without an anchor the scope is still timed, and only its slice is lost.
        let anchor = collector.is_tracing().then(|| device.anchor());
        let (is_traced, state) = (anchor.is_some(), &mut *self.recorder.lock());
        let anchor = anchor.and_then(|anchor| state.batch.losses.check(anchor));
        if let Some(queue) = state.queues.get_mut(&id) {
            queue.anchor.clone_from(&anchor);
        }
        Ok(Marks { pair, anchors: [anchor, None], is_traced })
    }

    #[cold]
    fn first_stamp(&self, id: StreamId, frame: u64) -> Result<Timing, Miss> {
        let (collector, stream) = (&self.recorder.collector, self.stream(id)?);
        let graphs = stream.device.load_graphs(&collector.settings, collector.host)?;
        let stamped = graphs.ok_or(Error::Capturing)?.begin(self.timeline.stream(), collector)?;
        if let Some(frame) = self.recorder.lock().frames.get_mut(frame) {
            frame.cell = Some(stamped.cell);
        }
        Ok(Timing::Stamps(Box::new((stream, stamped))))
    }

    #[inline]
    fn close(&self, frame: u64, timing: Timing, end: i64) -> Result<(), Miss> {
        let (on, collector) = (self.timeline.as_ref().stream, &*self.recorder.collector);
        let take_frame = |state: &mut State| {
            state.batch.losses.out_of_order += u64::from(state.frames.is_buried(frame));
            state.frames.close(frame).ok_or(Error::NotStarted)
        };
        match timing {
            Timing::Host { start } => {
                let state = &mut *self.recorder.lock();
                let (scope, nanos) = (take_frame(state)?, (end - start) as u64);
                let placement = self.recorder.place_on_host([start, end]);
                let self_nanos = state.covered.settle(&scope, nanos);
                let sample = Sample {
                    node: scope.node,
                    nanos,
                    self_nanos,
                    host_nanos: nanos,
                    launches: None,
                    placement,
                };
                state.add(sample, collector);
            }
            Timing::Marks { start, id, mut marks } => {
                if let Err(error) = on.record(&mut marks.pair[1]) {
                    self.stream(id)?.device.take_back(marks.pair);
                    return Err(error.into());
                }
                if marks.is_traced && end - start > LONG {
                    let anchor = self.stream(id)?.device.anchor();
                    marks.anchors[1] = self.recorder.lock().batch.losses.check(anchor);
                }
                let state = &mut *self.recorder.lock();
                let scope = Pending {
                    scope: take_frame(state)?,
                    marks,
                    host: [start, end],
                    place: state.queued,
                };
                let queue = state.queues.get_mut(&id).ok_or(Error::NotStarted)?;
                state.queued += 1;
                collector.pending.fetch_add(1, Relaxed);
                if queue.push(scope) {
                    queue.collect(Look::Quick, &mut state.covered, &mut state.batch, collector);
                    collector.offer(&mut state.batch);
                }
            }
            Timing::Stamps(timing) => {
                let (stream, stamped) = *timing;
                let graphs = stream.device.graphs().ok_or(Error::Capturing)?;
                graphs.end(on, &stamped)?;
                let scope = take_frame(&mut self.recorder.lock())?;
                graphs.add(stamped, scope, &stream, self.recorder.thread);
            }
        }
        Ok(())
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(scope) = &self.launching {
            let now = self.recorder.collector.host.now();
            scope.close(&self.recorder, Some(now));
            return self.recorder.collector.sweep_if_due(now);
        }
        let Some(frame) = self.frame else { return };
        let Some(timing) = self.timing.take() else {
            return drop(self.recorder.lock().frames.remove(frame));
        };
        let now = self.recorder.collector.host.now();
        if let Err(miss) = self.close(frame, timing, now) {
            self.give_up(miss);
            self.recorder.lock().frames.remove(frame);
        }
        self.recorder.collector.sweep_if_due(now);
    }
}
