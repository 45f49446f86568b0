//! One scope, from its beginning to its end.

use std::fmt;
use std::iter::once_with;
use std::sync::{Arc, Weak};

use super::frames::{Key, Stack, TimedOn};
use super::position::Position;
use super::{Recorder, State};
use crate::backend::StreamRef;
use crate::backend::kernels::CapturedScope;
use crate::backend::profile::StreamId;
use crate::profile::model::{
    Batch, Label, LabelText, Limit, Miss, Nesting, Sample, Sampling, TraceEntry,
};
use crate::profile::source::{Call, Closed, Kernels, KnownStream, Method, Owner, Sources, Token};
use crate::timeline::AsTimeline;

/// It must be [closed](Self::close), on any thread.
pub(crate) struct OpenScope {
    recorder: Arc<Recorder>,
    frame: Option<Key>,
    /// `None` if it is not timed.
    token: Option<Token>,
    /// By the host's clock. It is later than its frame's by any set-up, which is no part of it.
    start: i64,
}

impl OpenScope {
    #[inline(always)]
    pub(in crate::profile) fn open(
        recorder: Arc<Recorder>,
        parent: Option<&Position>,
        on: impl AsTimeline,
        label: fmt::Arguments<'_>,
    ) -> Self {
        let stream = on.timeline_ref().stream;
        let method = match recorder.sources.method(stream) {
            Ok(method) => method,
            Err(error) => return Self::missed(recorder, None, error.into()),
        };
        let Admitted { key, start, known, is_skipped } = recorder.admit(&method, parent, label);
        let frame = Some(key);
        let Some(mut start) = start else {
            if let Some(id) = method.stream().filter(|_| is_skipped) {
                // A timed scope will meet any failure again, and count it.
                _ = recorder.sources.warm_up(*id, stream);
            }
            return Self { recorder, frame, token: None, start: 0 };
        };
        let Some(id) = method.stream() else {
            let token = recorder.sources.open_on_host(&method, on);
            return Self { recorder, frame, token, start };
        };
        let known = known.map_or_else(|| recorder.meet(id, stream, key, &mut start), Ok);
        match known.and_then(|known| recorder.sources.open(&method, known, on, &mut start)) {
            Ok(token) => Self { recorder, frame, token: Some(token), start },
            Err(miss) => Self::missed(recorder, frame, miss),
        }
    }

    /// Counts a scope that cannot be timed. Its frame stays, as its children's parent.
    #[cold]
    fn missed(recorder: Arc<Recorder>, frame: Option<Key>, miss: Miss) -> Self {
        let mut state = recorder.lock();
        state.batch.losses.miss(miss);
        frame.inspect(|key| state.frames.get_mut(*key).timed_on = TimedOn::Nothing);
        drop(state);
        Self { recorder, frame, token: None, start: 0 }
    }

    #[inline(always)]
    pub(in crate::profile) fn sources(&self) -> &Arc<Sources> {
        &self.recorder.sources
    }

    /// Ends the scope with no reading, and counts it as left out.
    #[cfg(feature = "tracing")]
    pub(in crate::profile) fn abandon(&mut self) {
        if self.token.is_some() && !self.recorder.is_inherited() {
            self.recorder.lock().batch.losses.count(crate::profile::model::Reason::NotExited, 1);
        }
        self.close(true);
    }

    /// Ends the scope, with no reading if it `is_abandoned`. Gives whether it is time to collect.
    #[inline(always)]
    pub(in crate::profile) fn close(&mut self, is_abandoned: bool) -> bool {
        let recorder = &*self.recorder;
        if recorder.is_inherited() {
            std::mem::forget((self.recorder.clone(), self.token.take()));
            return false;
        }
        let Some(key) = self.frame.take() else { return false };
        if self.token.is_none() {
            let mut state = recorder.lock();
            state.frames.remove(key);
            recorder.unlock(state, None);
            return false;
        }
        let end = recorder.shared().now();
        recorder.close(key, &mut self.token, [self.start, end], is_abandoned);
        recorder.shared().is_collection_due(end)
    }
}

struct Admitted {
    key: Key,
    /// `None` if sampling or a limit leaves the scope out.
    start: Option<i64>,
    /// Its stream, if it needs one and this thread has met it.
    known: Option<Arc<KnownStream>>,
    is_skipped: bool,
}

impl Recorder {
    /// Finds a scope's place in the tree, and opens a frame for it.
    fn admit(
        &self,
        method: &Method,
        parent: Option<&Position>,
        label: fmt::Arguments<'_>,
    ) -> Admitted {
        let shared = self.shared();
        let is_captured = matches!(method, Method::Stamps(_));
        let stack = if is_captured { Stack::Captured } else { Stack::Plain };
        let capture = self.sources.kernels.as_deref().map_or(0, Kernels::latest_capture);
        // A label is formatted outside the lock, so only an extra look can spare that.
        let may_be_unsampled = shared.settings.sampling != Sampling::ALL && parent.is_none();
        if may_be_unsampled && label.as_str().is_none() && !is_captured && capture == 0 {
            let frames = &mut self.lock().frames;
            if frames.top(stack).is_some_and(|top| matches!(top.nesting, Nesting::NotSampled)) {
                let key = frames.push(stack, Nesting::NotSampled);
                return Admitted { key, start: None, known: None, is_skipped: false };
            }
        }
        let since = self.sources.kernels.as_ref().map(|_| shared.now());
        let text = LabelText::new(label, shared.settings.limit(Limit::LabelLength));
        let parent = parent.map(|parent| parent.seen_by(self));

        let mut state = self.lock();
        let State { frames, labels, streams, batch, .. } = &mut *state;
        let inside = match parent {
            Some(parent) => parent.nesting(stack),
            None => frames.nesting(stack),
        };
        let label = (method.kind(), text.as_str());
        let nesting = shared.labels.admit(labels, inside, label, !is_captured);
        let key = frames.push(stack, nesting);
        parent.inspect(|parent| parent.adopt(frames, key, stack));
        let frame = frames.get_mut(key);
        // Even a scope that is not sampled, since the graph's replays may be.
        if capture > 0 && matches!(method, Method::Kernels { .. }) {
            let deepest = shared.settings.limit(Limit::Depth);
            CapturedScope::nest(&mut frame.captured, capture, text.as_str(), deepest);
        }
        let Nesting::Under(label) = &frame.nesting else {
            match frame.nesting.limit() {
                Some(limit) => batch.losses.miss(limit),
                None => frame.owner = Owner::LeftOut,
            }
            let is_skipped = matches!(frame.nesting, Nesting::Skipped);
            self.unlock(state, since);
            return Admitted { key, start: None, known: None, is_skipped };
        };
        if text.is_cut() {
            batch.losses.miss(Limit::LabelLength);
        }
        let known = method.stream().and_then(|id| streams.get(id)).and_then(Weak::upgrade);
        frame.timed_on = match method {
            Method::Host => TimedOn::Host,
            Method::Kernels { is_captured, .. } => {
                let outer = frame.owner.call().cloned();
                let call = Call::of_scope(label.clone(), outer, self.thread, *is_captured);
                frame.owner = Owner::Call(call);
                TimedOn::Kernels
            }
            _ => TimedOn::Stream(known.as_ref().map_or(0, |stream| stream.queue.number)),
        };
        frame.start = shared.now();
        let start = Some(frame.start);
        self.unlock(state, since);
        Admitted { key, start, known, is_skipped: false }
    }

    /// Asks the registry for the stream of the frame with this key. `start` moves past that.
    #[cold]
    fn meet(
        &self,
        id: &StreamId,
        on: StreamRef<'_>,
        key: Key,
        start: &mut i64,
    ) -> Result<Arc<KnownStream>, Miss> {
        let stream = self.sources.registry.stream(*id, on)?;
        let State { streams, frames, .. } = &mut *self.lock();
        if streams.len() == streams.capacity() {
            streams.retain(|_, stream| stream.strong_count() > 0);
        }
        streams.insert(*id, Arc::downgrade(&stream));
        frames.get_mut(key).timed_on = TimedOn::Stream(stream.queue.number);
        *start = self.shared().now();
        Ok(stream)
    }

    /// Takes out the frame of a scope that was timed, and makes its sample or has its source do so.
    #[inline(always)]
    fn close(&self, key: Key, token: &mut Option<Token>, host: [i64; 2], is_abandoned: bool) {
        let host_nanos = (host[1] - host[0]) as u64;
        let mut state = self.lock();
        let State { frames, batch, .. } = &mut *state;
        let mut inside = None;
        if !is_abandoned {
            batch.losses.out_of_order += u64::from(frames.is_buried(key));
            if let Some(outer) = frames.enclosing(key) {
                outer.children = outer.children.saturating_add(1);
                outer.children_nanos = outer.children_nanos.saturating_add(host_nanos);
                inside = Some((self.number, outer.number));
            }
        }
        let frame = frames.get_mut(key);
        let id = (self.number, frame.number);
        let children = frame.children;
        let self_nanos = host_nanos.saturating_sub(frame.children_nanos);
        let call = frame.owner.call().cloned();
        let nesting = std::mem::take(&mut frame.nesting);
        frames.remove(key);
        let Nesting::Under(label) = nesting else { return };

        match token {
            Some(Token::Host(name)) if !is_abandoned => {
                let sample = Sample { nanos: host_nanos, self_nanos, host_nanos, launches: None };
                self.add_sample(&mut state, label, sample, name.as_ref(), host);
            }
            _ => {
                self.unlock(state, Some(host[1]));
                let track = &self.track;
                let scope = Closed { id, label, host, is_abandoned, inside, children, call, track };
                if let Some(Err(miss)) = token.take().map(|token| self.sources.close(token, scope))
                {
                    self.lock().batch.losses.miss(miss);
                }
            }
        }
    }

    /// For a scope that is drawn only on its thread, under its timeline's `name`.
    #[inline(always)]
    fn add_sample(
        &self,
        State { renamed, batch, .. }: &mut State,
        label: Arc<Label>,
        sample: Sample,
        name: Option<&Arc<str>>,
        host: [i64; 2],
    ) {
        // `push` would copy each value once more, which costs so cheap a scope 5% of its time.
        if self.shared().is_tracing() {
            let track = match name {
                Some(name) => renamed.get(name, || self.track.renamed(name.to_string())),
                None => self.track.clone(),
            };
            let label = label.id;
            let host = Some((track, host));
            let nanos = sample.nanos;
            batch.entries.extend(once_with(|| TraceEntry { label, nanos, host, device: None }));
        } else {
            batch.losses.untraced += 1;
        }
        batch.samples.extend(once_with(|| (label, sample)));
        if batch.samples.len() >= Batch::SIZE {
            self.shared().post(batch);
        }
    }
}
