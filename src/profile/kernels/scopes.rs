//! A scope in kernel mode, on its own thread.

use std::fmt;
use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Kernels;
use super::calls::{Call, Closing};
use super::notes::Note;
use crate::backend::kernels::{CapturedScope, Origin, Stream};
use crate::backend::profile::Capture;
use crate::profile::frames::{Frame, FrameId, Frames, Nesting, TimedOn};
use crate::profile::labels::Label;
use crate::profile::position::Position;
use crate::profile::recorder::Recorder;
use crate::profile::totals::{Launches, Sample};
use crate::profile::{Kind, Limit, Reason};
use crate::timeline::TimelineRef;

/// What a scope keeps until it closes.
pub(in crate::profile) struct OpenScope {
    frame: FrameId,
    /// Its own stream is capturing, so it is its replays that are calls.
    is_on_capturing_stream: bool,
}

impl OpenScope {
    pub(in crate::profile) fn new(
        kernels: &Kernels,
        recorder: &Recorder,
        parent: Option<&Position>,
        timeline: TimelineRef<'_>,
        label: fmt::Arguments<'_>,
    ) -> Self {
        let (collector, capture) = (&*recorder.collector, kernels.latest_capture.load(Relaxed));
        let (on, parent) = (timeline.stream, parent.map(|parent| parent.seen_by(recorder)));
        let label = &Label::new(label, collector.settings.limit(Limit::LabelLength));
        let is_on_capturing_stream = capture > 0 && on.capture() == Ok(Capture::Active);
        if let Some(name) =
            timeline.name.filter(|_| collector.is_tracing() && !is_on_capturing_stream)
            && let Some(stream) = Stream::of(on)
        {
            kernels.note(collector, Note::Named { stream, name: name.clone() });
        }
        let kind = if on.id().is_none() { Kind::Host } else { Kind::Device };

        let state = &mut *recorder.lock();
        let frame = state.open(collector, (kind, TimedOn::Launches), parent, label).id;
        parent.inspect(|parent| state.captured.adopt(frame, parent.in_capture()));
        // Even a scope that is not sampled, since the graph's replays may be.
        if capture > 0 && state.captured.around().count() < collector.settings.limit(Limit::Depth) {
            state.captured.push(frame, capture, label.text());
        }
        Self { frame, is_on_capturing_stream }
    }

    /// Ends the scope at `end`, or with no reading where its end is not known.
    #[inline]
    pub(in crate::profile) fn close(&self, recorder: &Recorder, end: Option<i64>) {
        let (collector, mut state) = (&*recorder.collector, recorder.lock());
        let id = self.frame;
        state.captured.remove(id);
        let is_buried = state.frames.is_buried(id);
        let timed = state.frames.get_mut(id).filter(|frame| frame.timed_on == TimedOn::Launches);
        let timed = timed.map(|frame| {
            (replace(&mut frame.nesting, Nesting::NotSampled), frame.start, frame.call.take())
        });
        state.frames.remove(id);
        let Some((Nesting::Under(node), start, call)) = timed else { return };
        let host = end.map(|end| [start, end]);
        match host {
            Some(_) => state.batch.losses.out_of_order += u64::from(is_buried),
            None => state.batch.losses.count(Reason::NotExited, 1),
        }
        match (call, &collector.kernels, host) {
            (Some(call), Some(kernels), _) => {
                drop(state);
                let closing = host.map_or(Closing::Abandoned, |host| Closing::Scope {
                    host,
                    tracks: recorder.tracks.clone(),
                    counts_if_empty: !self.is_on_capturing_stream,
                });
                kernels.note(collector, Note::Closed { call, closing });
            }
            (_, _, Some(host)) if !self.is_on_capturing_stream => {
                let placement = state.place_on_host(recorder, None, host);
                let sample = Sample {
                    node,
                    nanos: 0,
                    self_nanos: 0,
                    host_nanos: (host[1] - start) as u64,
                    launches: Some(Launches::default()),
                    placement,
                };
                state.add(sample, collector);
            }
            _ => {}
        }
    }
}

impl Frames {
    /// Whose launch it would be now: a call's, or `Some(None)` in no scope. `None` in a call that
    /// is not sampled.
    pub(in crate::profile) fn launching_call(&mut self) -> Option<Option<Arc<Call>>> {
        let is_sampled =
            !matches!(self.innermost(false), Some(Frame { nesting: Nesting::NotSampled, .. }));
        is_sampled.then(|| innermost_call(self.as_mut_slice()))
    }
}

/// A frame gets its call only at its first launch, so a scope with none costs no more than a plain
/// sample. A scope with no row, or with markers of its own, leaves its launches to its parent.
fn innermost_call(frames: &mut [Frame]) -> Option<Arc<Call>> {
    let (frame, outer) = frames.split_last_mut()?;
    if let (None, TimedOn::Launches, Nesting::Under(node)) =
        (&frame.call, frame.timed_on, &frame.nesting)
    {
        frame.call = Some(Call::new(node.clone(), around(frame, outer)));
    }
    frame.call.clone().or_else(|| around(frame, outer))
}

/// The call around a frame: its `Parent`'s, or else that of the frames below it.
fn around(frame: &Frame, below: &mut [Frame]) -> Option<Arc<Call>> {
    if frame.is_adopted { frame.parent_call.clone() } else { innermost_call(below) }
}

/// A scope that began during a capture, with the number of the latest capture.
pub(in crate::profile) type InCapture = (u64, Arc<CapturedScope>);

/// What is around a thread's captured launches.
#[derive(Default)]
pub(in crate::profile) struct Captured {
    own: Vec<(FrameId, InCapture)>,
    /// From each of these frames on, a `Parent`'s scopes stand in for the thread's earlier ones.
    adopted: Vec<(FrameId, Vec<InCapture>)>,
}

impl Captured {
    #[cold]
    fn push(&mut self, frame: FrameId, capture: u64, label: &str) {
        self.own.push((frame, (capture, Arc::new(CapturedScope { label: label.into() }))));
    }

    #[inline]
    pub(in crate::profile) fn adopt(&mut self, frame: FrameId, scopes: &[InCapture]) {
        if !scopes.is_empty() || !self.is_empty() {
            self.adopted.push((frame, scopes.into()));
        }
    }

    #[inline]
    pub(in crate::profile) fn remove(&mut self, frame: FrameId) {
        if !self.is_empty() {
            self.own.retain(|(id, _)| *id != frame);
            self.adopted.retain(|(id, _)| *id != frame);
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.own.is_empty() && self.adopted.is_empty()
    }

    /// Outermost first.
    pub(in crate::profile) fn around(&self) -> impl Iterator<Item = &InCapture> {
        let (from, adopted) =
            self.adopted.last().map_or((FrameId::MIN, &[][..]), |(id, all)| (*id, all));
        let own = self.own.iter().filter(move |(id, _)| *id >= from);
        adopted.iter().chain(own.map(|(_, scope)| scope))
    }

    /// Those that began after this capture did. The others are around it, and not in its replays.
    pub(super) fn since(&self, capture: u64) -> Origin {
        let inside = self.around().filter(|(latest, _)| *latest >= capture);
        inside.map(|(_, scope)| scope.clone()).collect()
    }
}
