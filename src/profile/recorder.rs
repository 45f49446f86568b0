//! What a profiler keeps for one thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::collector::Collector;
use super::device::Stream;
use super::frames::{Covered, Frames, Nesting, TimedOn};
use super::kernels::Captured;
use super::labels::Index;
use super::queue::{Look, Queue};
use super::totals::{Batch, Miss, Sample, UNTRACED};
use super::trace::{Placement, Tracks};
use super::{Kind, Limit, Reason, install};
use crate::backend::host::{thread_name, thread_number};
use crate::backend::profile::StreamId;
use crate::mute::is_muted;
use crate::output::trace::Track;
use crate::sync::{lock, try_lock};

pub(crate) struct Recorder {
    pub(super) thread: u64,
    /// Its own thread locks it twice for a scope. Others do so only to collect, and briefly.
    state: Mutex<State>,
    /// Those of a scope on the host.
    pub(super) tracks: Arc<Tracks>,
    pub(super) track: Arc<Track>,
    pub(super) collector: Arc<Collector>,
}

pub(super) struct State {
    pub frames: Frames,
    pub covered: Covered,
    /// In kernel mode.
    pub captured: Captured,
    pub queues: BTreeMap<StreamId, Queue>,
    /// How many scopes have ever been put in them.
    pub queued: u64,
    pub batch: Batch,
    /// The labels that this thread has used since the last reset.
    pub labels: Index,
}

/// The profiler owns the recorder, so a thread that lives on keeps no context alive.
struct Local {
    generation: u64,
    recorder: Weak<Recorder>,
    /// The same in every profiler, and for a recorder that is made anew.
    track: Option<Arc<Track>>,
}

thread_local! {
    static LOCAL: RefCell<Local> =
        const { RefCell::new(Local { generation: 0, recorder: Weak::new(), track: None }) };
}

impl Recorder {
    /// This thread's recorder in the installed profiler, if there is one.
    #[inline]
    pub(crate) fn current() -> Option<Arc<Self>> {
        let generation = install::generation();
        if generation == 0 || is_muted() {
            return None;
        }
        let cached = LOCAL.try_with(|local| {
            let local = local.borrow();
            if local.generation == generation { local.recorder.upgrade() } else { None }
        });
        cached.ok().flatten().or_else(Self::look_up)
    }

    #[cold]
    fn look_up() -> Option<Arc<Self>> {
        let (generation, owner) = install::latest()?;
        let recorder =
            owner.collector.recorder(thread_number(), || Self::new(owner.collector.clone()));
        // This fails while the thread's locals are being destroyed, and each scope then looks again.
        let _ = LOCAL.try_with(|local| {
            let (recorder, track) = (Arc::downgrade(&recorder), Some(recorder.track.clone()));
            local.replace(Local { generation, recorder, track })
        });
        Some(recorder)
    }

    fn new(collector: Arc<Collector>) -> Self {
        let thread = thread_number();
        let known = LOCAL.try_with(|local| local.borrow().track.clone()).ok().flatten();
        let track = known
            .unwrap_or_else(|| Track::new(thread_name().unwrap_or(format!("thread {thread}"))));
        let tracks = Arc::new(Tracks { thread: Some(track.clone()), device: None });
        let (frames, covered, captured, queues, labels) = Default::default();
        let state = Mutex::new(State {
            frames,
            covered,
            captured,
            queues,
            queued: 0,
            batch: Batch::new(),
            labels,
        });
        Self { thread, state, tracks, track, collector }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Where a scope that has only a host slice lies in the trace.
    #[inline]
    pub(super) fn place_on_host(&self, host: [i64; 2]) -> Result<Placement, Reason> {
        match self.collector.is_tracing() {
            true => Ok(Placement::on_host(self.tracks.clone(), host)),
            false => UNTRACED,
        }
    }

    pub(super) fn add_queue(&self, id: StreamId, stream: Arc<Stream>) {
        self.lock().queues.entry(id).or_insert_with(|| Queue::new(stream, self.track.clone()));
    }

    /// Collects a batch from each stream, unless another thread is here.
    pub(super) fn sweep(&self, now: i64) {
        let Some(mut state) = try_lock(&self.state) else { return };
        let State { queues, covered, batch, .. } = &mut *state;
        for queue in queues.values_mut() {
            // An idle stream must not keep an old anchor from being used again.
            queue.anchor.take_if(|anchor| anchor.expires <= now);
            if !queue.pending.is_empty() {
                queue.collect(Look::Quick, covered, batch, &self.collector);
                self.collector.offer(batch);
            }
        }
        self.collector.offer(batch);
    }

    /// Collects all that has finished on the chosen streams, of the first `queued` scopes. Gives
    /// whether any of those is left.
    pub(super) fn catch_up(&self, queued: u64, chosen: impl Fn(&Queue) -> bool) -> bool {
        let is_behind = |queue: &Queue| {
            queue.pending.front().is_some_and(|next| next.place < queued) && chosen(queue)
        };
        let behind = |(id, queue): (&StreamId, &Queue)| is_behind(queue).then_some(*id);
        let streams: Vec<_> = self.lock().queues.iter().filter_map(behind).collect();
        for id in &streams {
            let step = || {
                let State { queues, covered, batch, .. } = &mut *self.lock();
                let queue = queues.get_mut(id).filter(|queue| is_behind(queue));
                queue
                    .is_some_and(|queue| queue.collect(Look::Sure, covered, batch, &self.collector))
            };
            while step() {
                self.flush();
            }
        }
        self.flush();
        self.lock().queues.values().any(is_behind)
    }

    fn flush(&self) {
        self.collector.flush(&self.state, |state| &mut state.batch);
    }

    /// Drops the chosen queues, unless a scope is open or pending there.
    pub(super) fn drop_idle_queues(&self, chosen: impl Fn(&Queue) -> bool) {
        let State { queues, frames, .. } = &mut *self.lock();
        queues.retain(|id, queue| {
            let is_open =
                || frames.iter().any(|frame| frame.timed_on == Some(TimedOn::Stream(*id)));
            !queue.pending.is_empty() || !chosen(queue) || is_open()
        });
    }

    pub(super) fn is_drained(&self) -> bool {
        let state = self.lock();
        state.batch.is_empty() && state.queues.values().all(|queue| queue.pending.is_empty())
    }
}

impl State {
    /// Finds a scope's place in the tree, and opens a frame for it. Gives the frame's number, and
    /// whether the scope is to be timed. A scope with no frame leaves its parent the innermost.
    #[inline]
    pub(super) fn open(
        &mut self,
        collector: &Collector,
        (kind, timed_on): (Kind, TimedOn),
        label: &str,
    ) -> Option<(u64, bool)> {
        let (settings, is_captured) = (&collector.settings, kind == Kind::Graph);
        let parent = match self.frames.innermost(is_captured) {
            None => None,
            Some(Nesting::Under(node)) if node.depth < settings.limit(Limit::Depth) => Some(node),
            Some(Nesting::Under(_)) => return self.leave_out(Limit::Depth),
            Some(Nesting::Unlabelled) => return self.leave_out(Limit::Labels),
            Some(Nesting::NotSampled) => return None,
        };
        let node = self.labels.get(parent, kind, label).or_else(|| {
            let node = collector.labels.node(parent, kind, label)?;
            self.labels.insert(node.clone());
            Some(node)
        });
        let nesting = match node {
            // A graph is captured once, so it is its replays that are sampled.
            Some(node) if parent.is_some() || is_captured || node.sample_next(settings.one_in) => {
                return Some((
                    self.frames.push(is_captured, Nesting::Under(node), Some(timed_on)),
                    true,
                ));
            }
            Some(_) => Nesting::NotSampled,
            None => {
                self.batch.losses.miss(Limit::Labels);
                Nesting::Unlabelled
            }
        };
        Some((self.frames.push(is_captured, nesting, None), false))
    }

    /// Takes a sample that is known as soon as its scope closes.
    #[inline]
    pub(super) fn add(&mut self, sample: Sample, collector: &Collector) {
        self.batch.samples.push(sample);
        if self.batch.samples.len() >= Batch::SIZE {
            collector.offer(&mut self.batch);
        }
    }

    fn leave_out<T>(&mut self, limit: Limit) -> Option<T> {
        self.batch.losses.miss(limit);
        None
    }

    /// Counts a scope that was to be timed and cannot be. Its frame stays, as its children's parent.
    #[cold]
    pub(super) fn give_up(&mut self, number: u64, miss: Miss) {
        self.batch.losses.miss(miss);
        let timed_on = self.frames.get_mut(number).and_then(|frame| frame.timed_on.take());
        // Nobody will ask what its children covered.
        if let Some(TimedOn::Stream(id)) = timed_on
            && let Some(queue) = self.queues.get_mut(&id)
        {
            for child in &mut queue.pending {
                child.scope.covers.take_if(|outer| *outer == number);
            }
        }
        self.covered.take(number);
    }
}
