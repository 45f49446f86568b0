//! One scope, from its beginning to its end.

use std::fmt;
use std::sync::{Arc, Weak};

use super::frames::{Key, Owner, Stack};
use super::position::Position;
use super::{Recorder, State, is_unsampled};
use crate::backend::StreamRef;
use crate::backend::kernels::CapturedScope;
use crate::backend::profile::StreamId;
use crate::profile::model::{
    Batch, LabelText, Launches, Limit, Miss, Nesting, Reason, Sample, Sampling, TraceEntry,
    UNTRACED,
};
use crate::profile::source::{Closed, Kernels, KnownStream, Method, Token};
use crate::timeline::AsTimeline;

/// It must be [closed](Self::close), on any thread.
pub(crate) struct OpenScope {
    recorder: Arc<Recorder>,
    frame: Option<Key>,
    /// By the host's clock, if it is timed.
    start: i64,
    timing: Option<Timing>,
}

enum Timing {
    /// With its timeline's name.
    Host(Option<Arc<str>>),
    Source(Token),
}

impl OpenScope {
    #[inline(always)]
    pub(in crate::profile) fn open(
        recorder: Arc<Recorder>,
        parent: Option<&Position>,
        on: impl AsTimeline,
        label: fmt::Arguments<'_>,
    ) -> Self {
        let mut scope = Self { recorder, frame: None, start: 0, timing: None };
        if let Err(miss) = scope.begin(parent, on, label) {
            scope.give_up(miss);
        }
        scope
    }

    #[inline(always)]
    fn begin(
        &mut self,
        parent: Option<&Position>,
        on: impl AsTimeline,
        label: fmt::Arguments<'_>,
    ) -> Result<(), Miss> {
        let recorder = &*self.recorder;
        let sources = &*recorder.sources;
        let stream = on.timeline_ref().stream;
        let method = sources.method(stream)?;
        let Admitted { key, start, known } = recorder.admit(method, parent, label);
        self.frame = Some(key);
        let Some(start) = start else { return Ok(()) };
        self.start = start;
        self.timing = Some(match method {
            Method::Host => Timing::Host(on.timeline_ref().name.cloned()),
            Method::Kernels(_) => Timing::Source(sources.open_kernels(on)?),
            Method::Events(id) => {
                let known = known.map_or_else(|| recorder.meet(id, stream, &mut self.start), Ok)?;
                Timing::Source(sources.open_events(known, on, &mut self.start)?)
            }
            Method::Stamps(id) => {
                let known = known.map_or_else(|| recorder.meet(id, stream, &mut self.start), Ok)?;
                Timing::Source(sources.open_stamps(known, on)?)
            }
        });
        Ok(())
    }

    /// Counts a scope that cannot be timed. Its frame stays, as its children's parent.
    #[cold]
    fn give_up(&self, miss: Miss) {
        let state = &mut *self.recorder.lock();
        state.batch.losses.miss(miss);
        self.frame.inspect(|key| state.frames.get_mut(*key).method = None);
    }

    /// Ends the scope, with no reading if it `is_abandoned`. Gives whether it is time to collect.
    #[inline(always)]
    pub(in crate::profile) fn close(&mut self, is_abandoned: bool) -> bool {
        let recorder = &*self.recorder;
        if recorder.is_inherited() {
            std::mem::forget((self.recorder.clone(), self.timing.take()));
            return false;
        }
        let Some(key) = self.frame.take() else { return false };
        let Some(timing) = self.timing.take() else {
            recorder.lock().frames.remove(key);
            return false;
        };
        let end = recorder.shared().now();
        recorder.close(key, timing, [self.start, end], is_abandoned);
        recorder.shared().is_collection_due(end)
    }
}

struct Admitted {
    key: Key,
    /// `None` if sampling or a limit leaves the scope out.
    start: Option<i64>,
    /// Its stream, if this thread has met it.
    known: Option<Arc<KnownStream>>,
}

impl Recorder {
    /// Finds a scope's place in the tree, and opens a frame for it.
    fn admit(
        &self,
        method: Method,
        parent: Option<&Position>,
        label: fmt::Arguments<'_>,
    ) -> Admitted {
        let shared = self.shared();
        let is_captured = matches!(method, Method::Stamps(_));
        let stack = if is_captured { Stack::Captured } else { Stack::Plain };
        let capture = self.sources.kernels.as_deref().map_or(0, Kernels::latest_capture);
        let untimed = |key| Admitted { key, start: None, known: None };
        // A label is formatted outside the lock, so only an extra look can spare that.
        let may_be_unsampled = shared.settings.sampling != Sampling::ALL && parent.is_none();
        if may_be_unsampled && label.as_str().is_none() && !is_captured && capture == 0 {
            let frames = &mut self.lock().frames;
            if is_unsampled(frames) {
                return untimed(frames.push(stack, Nesting::NotSampled));
            }
        }
        let text = LabelText::new(label, shared.settings.limit(Limit::LabelLength));
        let parent = parent.map(|parent| parent.seen_by(self));

        let State { frames, labels, streams, batch, .. } = &mut *self.lock();
        let inside = match parent {
            Some(parent) => parent.nesting(stack),
            None => frames.top(stack).map_or(&Nesting::Outermost, |top| &top.nesting),
        };
        let nesting =
            shared.labels.admit(labels, inside, (method.kind(), text.as_str()), !is_captured);
        let key = match parent {
            Some(parent) => parent.push(frames, stack, nesting),
            None => frames.push(stack, nesting),
        };
        let frame = frames.get_mut(key);
        // Even a scope that is not sampled, since the graph's replays may be.
        if capture > 0 && matches!(method, Method::Kernels(_)) {
            let deepest = shared.settings.limit(Limit::Depth);
            CapturedScope::nest(&mut frame.launches.captured, capture, text.as_str(), deepest);
        }
        match frame.nesting {
            Nesting::Under(_) if text.is_cut() => batch.losses.miss(Limit::LabelLength),
            Nesting::Under(_) => {}
            Nesting::Over(limit) => {
                batch.losses.miss(limit);
                return untimed(key);
            }
            Nesting::NotSampled | Nesting::Outermost => return untimed(key),
        }
        frame.method = Some(method);
        frame.start = shared.now();
        let known = match method {
            Method::Events(id) | Method::Stamps(id) => streams.get(&id).and_then(Weak::upgrade),
            Method::Host | Method::Kernels(_) => None,
        };
        Admitted { key, start: Some(frame.start), known }
    }

    /// Asks the registry for a stream. `start` moves past that, which is no part of the scope.
    #[cold]
    fn meet(
        &self,
        id: StreamId,
        on: StreamRef<'_>,
        start: &mut i64,
    ) -> Result<Arc<KnownStream>, Miss> {
        let stream = self.sources.registry.stream(id, on)?;
        let streams = &mut self.lock().streams;
        if streams.len() == streams.capacity() {
            streams.retain(|_, stream| stream.strong_count() > 0);
        }
        streams.insert(id, Arc::downgrade(&stream));
        *start = self.shared().now();
        Ok(stream)
    }

    /// Takes out the frame of a scope that was timed, and makes its sample or has its source do so.
    fn close(&self, key: Key, timing: Timing, host: [i64; 2], is_abandoned: bool) {
        let host_nanos = (host[1] - host[0]) as u64;
        let mut state = self.lock();
        let State { frames, batch, .. } = &mut *state;
        let mut inside = None;
        if is_abandoned {
            batch.losses.count(Reason::NotExited, 1);
        } else {
            batch.losses.out_of_order += u64::from(frames.is_buried(key));
            if let Some(outer) = frames.enclosing(key) {
                outer.children = outer.children.saturating_add(1);
                outer.children_nanos = outer.children_nanos.saturating_add(host_nanos);
                inside = Some((self.number, outer.number));
            }
        }
        let frame = frames.remove(key);
        let Nesting::Under(label) = frame.nesting else { return };
        let call = if let Owner::Known(call) = frame.launches.owner { call } else { None };

        let (sample, name) = match timing {
            Timing::Host(name) => {
                let self_nanos = host_nanos.saturating_sub(frame.children_nanos);
                (Sample { nanos: host_nanos, self_nanos, host_nanos, launches: None }, name)
            }
            // It launched nothing.
            Timing::Source(Token::Kernels(token)) if call.is_none() && !token.is_captured => (
                Sample { host_nanos, launches: Some(Launches::default()), ..Sample::default() },
                None,
            ),
            Timing::Source(token) => {
                drop(state);
                let id = (self.number, frame.number);
                let children = frame.children;
                let track = &self.track;
                let scope = Closed { id, label, host, is_abandoned, inside, children, call, track };
                if let Err(miss) = self.sources.close(token, scope) {
                    self.lock().batch.losses.miss(miss);
                }
                return;
            }
        };
        if is_abandoned {
            return;
        }
        let State { renamed, batch, .. } = &mut *state;
        let entry = match self.shared().is_tracing() {
            true => {
                let track = match name {
                    Some(name) => renamed.get(&name, || self.track.renamed(name.to_string())),
                    None => self.track.clone(),
                };
                let label = label.text.clone();
                Ok(TraceEntry {
                    label,
                    nanos: sample.nanos,
                    host: Some((track, host)),
                    device: None,
                })
            }
            false => UNTRACED,
        };
        batch.add(label, sample, entry);
        if batch.samples.len() >= Batch::SIZE {
            self.shared().post(batch);
        }
    }
}
