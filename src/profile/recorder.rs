//! What a profiler keeps for one thread.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::collector::Collector;
use super::frames::{Closed, Covered, Frame, FrameId, Frames, Nesting, TimedOn};
use super::kernels::Captured;
use super::labels::{Index, Label, Node};
use super::position::Adoption;
use super::queue::{Look, Queue, Queues};
use super::totals::{Batch, Miss, Sample, UNTRACED};
use super::trace::{NamedTracks, Placement, Tracks};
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

#[derive(Default)]
pub(super) struct State {
    pub frames: Frames,
    pub covered: Covered,
    /// In kernel mode.
    pub captured: Captured,
    pub queues: Queues,
    pub batch: Batch,
    pub host_tracks: NamedTracks,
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
        Self { thread, state: Mutex::default(), tracks, track, collector }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Collects a batch from each stream, unless another thread is here.
    pub(super) fn sweep(&self, now: i64) {
        let Some(mut state) = try_lock(&self.state) else { return };
        let State { queues, covered, batch, .. } = &mut *state;
        for queue in &mut queues.all {
            // An idle stream must not keep an old anchor from being used again.
            queue.anchor.take_if(|anchor| anchor.expires <= now);
            if !queue.pending.is_empty() {
                queue.collect(Look::Quick, covered, batch, &self.collector);
                self.collector.offer(batch);
            }
            queue.share_spares();
        }
        self.collector.offer(batch);
    }

    /// Collects all that has finished on the chosen streams, of the scopes that had closed by the
    /// host time `until`. Gives whether any of those is left.
    pub(super) fn catch_up(&self, until: i64, chosen: impl Fn(&Queue) -> bool) -> bool {
        let is_behind = |queue: &Queue| {
            queue.pending.front().is_some_and(|next| next.scope.host[1] <= until) && chosen(queue)
        };
        let behind = |queue: &Queue| is_behind(queue).then_some(queue.number);
        let streams: Vec<_> = self.lock().queues.all.iter().filter_map(behind).collect();
        for number in streams {
            let step = || {
                let State { queues, covered, batch, .. } = &mut *self.lock();
                let queue = queues.find(|queue| queue.number == number && is_behind(queue));
                queue
                    .is_some_and(|queue| queue.collect(Look::Sure, covered, batch, &self.collector))
            };
            while step() {
                self.flush();
            }
        }
        self.lock().queues.all.iter_mut().for_each(Queue::share_spares);
        let is_any_left = self.lock().queues.all.iter().any(is_behind);
        // Last, because another thread may have collected the rest and found the totals locked.
        self.flush();
        is_any_left
    }

    fn flush(&self) {
        self.collector.flush(&self.state, |state| &mut state.batch);
    }

    /// Drops the chosen queues, unless a scope is open or pending there.
    pub(super) fn drop_idle_queues(&self, chosen: impl Fn(&Queue) -> bool) {
        let State { queues, frames, .. } = &mut *self.lock();
        queues.all.retain(|queue| {
            let is_open =
                || frames.iter().any(|frame| frame.timed_on == TimedOn::Stream(queue.number));
            !queue.pending.is_empty() || !chosen(queue) || is_open()
        });
    }

    pub(super) fn is_drained(&self) -> bool {
        let state = self.lock();
        state.batch.is_empty() && state.queues.all.iter().all(|queue| queue.pending.is_empty())
    }
}

impl State {
    /// Finds a scope's place in the tree, and opens a frame for it, which is timed unless sampling
    /// or a limit rules that out.
    #[inline(always)]
    pub(super) fn open(
        &mut self,
        collector: &Collector,
        place: (Kind, TimedOn),
        adoption: Option<Adoption<'_>>,
        label: &Label,
    ) -> &mut Frame {
        let is_captured = place.0 == Kind::Graph;
        let is_away = adoption.is_some_and(|adoption| adoption.is_away(&self.frames, is_captured));
        let (nesting, is_timed) = self.find_node(collector, place.0, adoption, label);
        let frame = self.frames.push(is_captured, nesting);
        adoption.inspect(|adoption| adoption.mark(frame, is_away));
        if is_timed {
            (frame.timed_on, frame.start) = (place.1, collector.host.now());
        }
        frame
    }

    /// Opens a frame outside any capture, if it is inside a call that sampling leaves out.
    pub(super) fn open_unsampled(&mut self, on: Option<StreamId>, thread: u64) -> Option<FrameId> {
        let Nesting::NotSampled = self.frames.innermost(false)?.nesting else { return None };
        if let Some(queue) = on.and_then(|id| self.queues.find(|queue| queue.id == id)) {
            queue.stream.user.set(thread);
        }
        Some(self.frames.push(false, Nesting::NotSampled).id)
    }

    /// Also gives whether the scope is to be timed.
    #[inline(always)]
    fn find_node(
        &mut self,
        collector: &Collector,
        kind: Kind,
        adoption: Option<Adoption<'_>>,
        label: &Label,
    ) -> (Nesting, bool) {
        let (settings, is_captured) = (&collector.settings, kind == Kind::Graph);
        let around = match adoption {
            Some(adoption) => Some(adoption.nesting(is_captured)),
            None => self.frames.innermost(is_captured).map(|frame| &frame.nesting),
        };
        let parent = match around {
            None | Some(Nesting::Outermost) => None,
            Some(Nesting::Under(node)) if node.depth < settings.limit(Limit::Depth) => Some(node),
            Some(Nesting::Under(_)) => return self.leave_out(Limit::Depth),
            Some(&Nesting::Over(limit)) => return self.leave_out(limit),
            Some(Nesting::NotSampled) => return (Nesting::NotSampled, false),
        };
        let known = self.labels.get(parent, kind, label.text());
        let Some(node) =
            known.or_else(|| look_up(&mut self.labels, collector, parent, kind, label))
        else {
            return self.leave_out(Limit::Labels);
        };
        // A graph is captured once, so it is its replays that are sampled.
        if parent.is_none() && !is_captured && !node.sample_next(settings.sampling) {
            return (Nesting::NotSampled, false);
        }
        if label.is_cut() {
            self.batch.losses.miss(Limit::LabelLength);
        }
        (Nesting::Under(node), true)
    }

    /// Takes out the frame of a scope that was timed until `end`.
    #[inline(always)]
    pub(super) fn close(&mut self, frame: FrameId, end: i64) -> Option<Closed> {
        self.batch.losses.out_of_order += u64::from(self.frames.is_buried(frame));
        self.frames.close(frame, end)
    }

    /// Takes a sample that is known as soon as its scope closes.
    #[inline(always)]
    pub(super) fn add(&mut self, sample: Sample, collector: &Collector) {
        self.batch.samples.push(sample);
        if self.batch.samples.len() >= Batch::SIZE {
            collector.offer(&mut self.batch);
        }
    }

    #[cold]
    fn leave_out(&mut self, limit: Limit) -> (Nesting, bool) {
        self.batch.losses.miss(limit);
        (Nesting::Over(limit), false)
    }

    /// Where a scope that has only a host slice lies in the trace.
    #[inline]
    pub(super) fn place_on_host(
        &mut self,
        recorder: &Recorder,
        name: Option<&Arc<str>>,
        host: [i64; 2],
    ) -> Result<Placement, Reason> {
        match recorder.collector.is_tracing() {
            true => {
                Ok(Placement::on_host(self.host_tracks.get(&recorder.tracks, name).clone(), host))
            }
            false => UNTRACED,
        }
    }

    /// Counts a scope that was to be timed and cannot be. Its frame stays, as its children's parent.
    #[cold]
    pub(super) fn give_up(&mut self, id: FrameId, miss: Miss) {
        self.batch.losses.miss(miss);
        let Some(frame) = self.frames.get_mut(id) else { return };
        let timed_on = std::mem::replace(&mut frame.timed_on, TimedOn::Nothing);
        // Nobody will ask what its children covered.
        let queue = self.queues.find(|queue| TimedOn::Stream(queue.number) == timed_on);
        for child in queue.into_iter().flat_map(|queue| &mut queue.pending) {
            child.scope.covers.take_if(|outer| *outer == id);
        }
        self.covered.take(id);
    }
}

/// Asks the profiler for a node that this thread has not used yet.
#[cold]
fn look_up(
    own: &mut Index,
    collector: &Collector,
    parent: Option<&Arc<Node>>,
    kind: Kind,
    label: &Label,
) -> Option<Arc<Node>> {
    collector.labels.node(parent, kind, label.text()).inspect(|node| own.insert(node.clone()))
}
