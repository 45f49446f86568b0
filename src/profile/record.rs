//! One thread's scopes: the only place that admits, samples and closes one.

mod depth;
mod frames;
mod position;
mod scope;

use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

pub(crate) use depth::Counted;
use hashbrown::HashMap;
pub(crate) use position::{Adopted, Position};
pub(crate) use scope::OpenScope;

use super::model::{Batch, Label, LabelIndex, Nesting, Renamed, Shared};
use super::source::{KnownStream, Launcher, Owner, Sources};
use crate::backend::fork;
use crate::backend::kernels::Origin;
use crate::backend::profile::StreamId;
use crate::output::trace::Track;
use crate::sync::{lock, try_lock};
use frames::{Frames, Stack, TimedOn};

/// What a profiler keeps for one thread.
pub(crate) struct Recorder {
    /// Unique in the process.
    number: u64,
    thread: u64,
    forks: u64,
    track: Arc<Track>,
    /// Its own thread locks it twice for a scope. Others do so only to collect, and briefly.
    state: Mutex<State>,
    pub(super) sources: Arc<Sources>,
}

// The back ends' trait objects hide that all they share is behind locks or atomics.
impl RefUnwindSafe for Recorder {}

#[derive(Default)]
struct State {
    frames: Frames,
    /// The frames' owner, as kernel mode last heard of it.
    told: Owner,
    /// The labels that this thread has used since the last reset.
    labels: LabelIndex,
    /// The streams that it has used, which the registry may forget.
    streams: HashMap<StreamId, Weak<KnownStream>>,
    renamed: Renamed<Track>,
    /// What is known as soon as a scope ends: samples by the host's clock, and misses.
    batch: Batch,
}

impl Recorder {
    pub(super) fn new(sources: Arc<Sources>, thread: u64, track: Arc<Track>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Relaxed);
        Self { number, thread, forks: fork::count(), track, state: Mutex::default(), sources }
    }

    /// A child made by `fork` must not touch its parent's recorder, whose lock may be held.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.forks != fork::count()
    }

    #[inline]
    fn shared(&self) -> &Shared {
        &self.sources.shared
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// For a state whose frames have changed. Kernel mode follows each thread's innermost scope,
    /// and takes the time `since` as its own cost.
    #[inline(always)]
    fn unlock(&self, mut state: MutexGuard<'_, State>, since: Option<i64>) {
        if let Some(kernels) = &self.sources.kernels
            && *state.frames.owner() != state.told
        {
            state.told = state.frames.owner().clone();
            let is_due = kernels.moved(self.thread, state.told.clone(), since);
            drop(state);
            kernels.keep_up(is_due);
        }
    }

    pub(super) fn post(&self) {
        self.shared().post(&mut self.lock().batch);
    }

    /// [`post`](Self::post), unless another thread is here.
    pub(super) fn try_post(&self) {
        if let Some(mut state) = try_lock(&self.state) {
            self.shared().post(&mut state.batch);
        }
    }

    pub(super) fn forget_labels(&self) {
        self.lock().labels = LabelIndex::default();
    }

    /// The label and the start of the innermost scope on each stream, by the stream's number.
    pub(super) fn open_on_streams(&self) -> HashMap<u64, (Arc<Label>, i64)> {
        let mut innermost = HashMap::new();
        for (_, frame) in self.lock().frames.iter(Stack::Plain) {
            if let (TimedOn::Stream(stream), Nesting::Under(label)) =
                (frame.timed_on, &frame.nesting)
            {
                innermost.entry(stream).or_insert_with(|| (label.clone(), frame.start));
            }
        }
        innermost
    }

    /// For a launch that the thread makes now.
    pub(super) fn launcher(&self) -> Launcher<'_> {
        let frames = &self.lock().frames;
        let owner = frames.owner().clone();
        let is_stray = matches!(frames.nesting(Stack::Plain), Nesting::Unseen);
        if is_stray {
            self.shared().labels.has_stray_launch.store(true, Relaxed);
        }
        Launcher { is_in_scope: is_stray || owner != Owner::NoScope, owner, track: &self.track }
    }

    /// For a launch that the thread adds to this capture: the scopes around it that began after the
    /// capture did. The others are around the capture, and not in its replays.
    pub(super) fn origin(&self, capture: u64) -> Origin {
        let state = self.lock();
        let innermost = state.frames.top(Stack::Plain).and_then(|top| top.captured.as_ref());
        let around = std::iter::successors(innermost, |scope| scope.outer.as_ref());
        let inside: Vec<_> = around.filter(|scope| scope.capture >= capture).collect();
        inside.into_iter().rev().cloned().collect()
    }
}
