//! The contexts and streams that a profiler has met, each with its sources.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::events::{Pool, Queue};
use super::stamps::Stamps;
use super::{Drain, Source};
use crate::backend::StreamRef;
use crate::backend::fork::PerProcess;
use crate::backend::profile::{ClockId, Device, StreamId};
use crate::error::Result;
use crate::output::card::Card;
use crate::output::trace::Track;
use crate::profile::model::{Batch, Limit, Miss, Shared};
use crate::sync::lock;

/// Every profiler's, since any of them may hold a context that the program has dropped.
static ALL: PerProcess<Mutex<Vec<Weak<Registry>>>> = PerProcess::new();

pub(crate) struct Registry {
    /// Of the first context that has one.
    pub card: OnceLock<Card>,
    known: Mutex<Known>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Known {
    streams: BTreeMap<StreamId, Arc<KnownStream>>,
    streams_seen: u64,
    contexts: Vec<Arc<KnownContext>>,
}

/// It does not keep the program's stream alive.
pub(crate) struct KnownStream {
    pub queue: Queue,
    /// For the graphs captured on this stream, which may be launched on any.
    pub(super) graph_track: Arc<Track>,
    pub(super) context: Arc<KnownContext>,
}

/// It keeps the context alive, so dropping one may wait.
pub(super) struct KnownContext {
    id: ClockId,
    pool: Arc<Pool>,
    /// Holds `None` where the back end has no graphs.
    stamps: OnceLock<Option<Stamps>>,
    loading: Mutex<()>,
    pub device: Arc<dyn Device>,
    shared: Arc<Shared>,
}

impl KnownContext {
    /// The first call waits for the device. Only other callers of this wait with it.
    pub(super) fn load_stamps(&self) -> Result<Option<&Stamps>> {
        let _loading = lock(&self.loading);
        if self.stamps.get().is_none() {
            let stamps = Stamps::load(&*self.device, &self.shared)?;
            self.stamps.get_or_init(|| stamps);
        }
        Ok(self.stamps())
    }

    fn finish_clocks(&self, may_wait: bool) {
        self.pool.clock.finish(may_wait);
        self.stamps().inspect(|stamps| stamps.clock.finish(may_wait));
    }

    fn post_overlap(&self, resets: bool) {
        let mut batch = Batch::default();
        batch.losses.overlap = self.pool.overlap(resets);
        self.shared.post(&mut batch);
    }

    pub(super) fn stamps(&self) -> Option<&Stamps> {
        self.stamps.get()?.as_ref()
    }
}

impl Registry {
    pub(super) fn new(shared: Arc<Shared>) -> Arc<Self> {
        let new = Arc::new(Self { card: OnceLock::new(), known: Mutex::default(), shared });
        let mut all = lock(ALL.get());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }

    /// Finds or opens the stream's context. Opening one waits, if the program has dropped another.
    fn context(&self, id: ClockId, on: StreamRef<'_>) -> Result<Option<Arc<KnownContext>>> {
        let find = |known: &Known| known.contexts.iter().find(|context| context.id == id).cloned();
        if let Some(context) = find(&lock(&self.known)) {
            return Ok(Some(context));
        }
        let Some(device) = on.open_device()? else { return Ok(None) };
        let profilers: Vec<_> = lock(ALL.get()).iter().filter_map(Weak::upgrade).collect();
        // With a timeline made for each scope, two borrowed contexts would each release the other.
        let is_gone = |device: &dyn Device| device.is_abandoned() && !device.is_borrowed();
        profilers.iter().for_each(|registry| registry.release(is_gone));
        let has_room = |known: &Known| known.contexts.len() < self.limit();
        if !has_room(&lock(&self.known)) {
            return Ok(find(&lock(&self.known)));
        }
        if self.card.get().is_none() {
            _ = on.card()?.map(|card| self.card.set(card));
        }
        let new = Arc::new(KnownContext {
            id,
            pool: Arc::new(Pool::new(device.clone(), self.shared.clone())),
            stamps: OnceLock::new(),
            loading: Mutex::default(),
            device,
            shared: self.shared.clone(),
        });
        let known = &mut *lock(&self.known);
        if find(known).is_none() && has_room(known) {
            known.contexts.push(new.clone());
        }
        Ok(find(known))
    }

    /// Finds or adds a stream.
    #[cold]
    pub(crate) fn stream(&self, id: StreamId, on: StreamRef<'_>) -> Result<Arc<KnownStream>, Miss> {
        let context = self.context(id.clock, on)?.ok_or(Limit::Streams)?;
        let is_full =
            |known: &Known| known.streams.len() >= self.limit() && !known.streams.contains_key(&id);
        if is_full(&lock(&self.known)) {
            self.drain(Drain::Quick);
            self.forget_idle_streams(|_| true);
        }
        let known = &mut *lock(&self.known);
        if is_full(known) {
            return Err(Limit::Streams.into());
        }
        let stream = known.streams.entry(id).or_insert_with(|| {
            known.streams_seen += 1;
            let number = known.streams_seen;
            let name = format!("{} {number}", context.device.stream_name());
            let graph_track = Track::new(format!("{name} graphs"));
            let queue = Queue::new(number, name, context.pool.clone(), self.shared.clone());
            Arc::new(KnownStream { queue, graph_track, context: context.clone() })
        });
        Ok(stream.clone())
    }

    fn limit(&self) -> usize {
        self.shared.settings.limit(Limit::Streams)
    }

    /// Loads the stamps into the stream's context, which waits the first time.
    pub(crate) fn prepare(&self, id: ClockId, on: StreamRef<'_>) -> Result<()> {
        let Some(context) = self.context(id, on)? else { return Ok(()) };
        context.device.seen_through(on);
        context.load_stamps().map(drop)
    }

    pub(crate) fn streams(&self) -> BTreeMap<StreamId, Arc<KnownStream>> {
        lock(&self.known).streams.clone()
    }

    fn contexts(&self) -> Vec<Arc<KnownContext>> {
        lock(&self.known).contexts.clone()
    }

    pub(crate) fn has_stamps(&self) -> bool {
        self.contexts().iter().any(|context| context.stamps().is_some())
    }

    /// Whether a graph lives whose replays no read can wait for.
    pub(crate) fn may_miss_replays(&self) -> bool {
        self.contexts().iter().any(|context| context.stamps().is_some_and(Stamps::may_miss_replays))
    }

    pub(super) fn wait(&self, until: i64) {
        self.contexts().iter().for_each(|context| self.wait_for(context, until));
    }

    fn wait_for(&self, context: &KnownContext, until: i64) {
        let mut busy = self.streams();
        busy.retain(|id, stream| id.clock == context.id && !stream.queue.is_empty());
        busy.into_values().for_each(|stream| stream.queue.wait(until));
        context.stamps().inspect(|stamps| stamps.wait(until));
    }

    pub(super) fn drain(&self, how: Drain) -> bool {
        let drain = |has_more, stream: &Arc<KnownStream>| stream.queue.drain(how) | has_more;
        // A scope allocates nothing, and a reader holds the list only briefly.
        let mut has_more = match how {
            Drain::Quick => lock(&self.known).streams.values().fold(false, drain),
            Drain::Thorough => self.streams().values().fold(false, drain),
        };
        for index in 0.. {
            let Some(context) = lock(&self.known).contexts.get(index).cloned() else { break };
            has_more |= context.stamps().is_some_and(|stamps| stamps.drain(how));
        }
        has_more
    }

    pub(crate) fn finish_clocks(&self, may_wait: bool) {
        self.contexts().iter().for_each(|context| context.finish_clocks(may_wait));
    }

    /// Posts whether the scopes collected so far overlapped. If it `resets`, it forgets them.
    pub(crate) fn post_overlap(&self, resets: bool) {
        self.contexts().iter().for_each(|context| context.post_overlap(resets));
    }

    /// Forgets the chosen streams, unless a scope is open or pending there. Gives whether all went.
    pub(crate) fn forget_idle_streams(&self, chosen: impl Fn(&StreamId) -> bool) -> bool {
        let streams = &mut lock(&self.known).streams;
        let ids: Vec<_> = streams.keys().copied().filter(&chosen).collect();
        for id in ids {
            // Recorders have weak references, so only its sole owner can be sure that it stays idle.
            let in_use = match streams.remove(&id).map(Arc::try_unwrap) {
                Some(Ok(stream)) => (!stream.queue.is_empty()).then(|| Arc::new(stream)),
                Some(Err(held)) => Some(held),
                None => None,
            };
            streams.extend(in_use.map(|stream| (id, stream)));
        }
        !streams.keys().any(chosen)
    }

    /// Lets go of the contexts that the program has dropped, and waits for their last scopes.
    pub(crate) fn release_abandoned(&self) {
        self.release(|device| device.is_abandoned());
    }

    fn release(&self, chosen: fn(&dyn Device) -> bool) {
        for context in self.contexts().into_iter().filter(|context| chosen(&*context.device)) {
            let id = context.id;
            self.wait_for(&context, self.shared.now());
            if let Some(stamps) = context.stamps() {
                stamps.wait_for_graphs_to_end();
                stamps.drain_all();
            }
            context.finish_clocks(true);
            context.post_overlap(true);
            self.forget_idle_streams(|stream| stream.clock == id);
            drop(context);
            // A graph may live on through a handle that the profiler has not seen.
            let is_unused = |context: &mut Arc<KnownContext>| {
                Arc::get_mut(context).is_some_and(|sole| {
                    sole.id == id && sole.stamps().is_none_or(Stamps::is_unused)
                })
            };
            let _outside_the_lock: Vec<_> =
                lock(&self.known).contexts.extract_if(.., is_unused).collect();
        }
    }
}
