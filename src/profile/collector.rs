//! What all of a profiler's threads share: its recorders, its streams and its totals.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::Limit;
use super::clock::{Clock, HostClock};
use super::device::{Device, Stream};
use super::kernels::Kernels;
use super::labels::Labels;
use super::recorder::Recorder;
use super::settings::Settings;
use super::totals::{Batch, Miss, Totals};
use super::trace::Trace;
use crate::backend::StreamRef;
use crate::backend::profile::{ClockId, StreamId, describe_card};
use crate::error::{Error, Result};
use crate::output::card::Card;
use crate::sync::{lock, try_lock};

/// How often, in nanoseconds, a closing scope also collects from other streams and from graphs.
const SWEEP: i64 = 2_000_000;
/// A scope does not wait for a reader to leave the totals, until it has this many samples.
const LONGEST_BATCH: usize = 65_536;

/// Every profiler of the process, since any of them may hold a context that the program dropped.
static ALL: Mutex<Vec<Weak<Collector>>> = Mutex::new(Vec::new());

pub(super) struct Collector {
    /// Unique in the process.
    pub id: u64,
    pub settings: Settings,
    pub host: HostClock,
    pub labels: Labels,
    /// Of the first CUDA device that it met.
    pub card: OnceLock<Card>,
    /// In kernel mode.
    pub kernels: Option<Arc<Kernels>>,
    /// Scopes that have closed and are not yet collected.
    pub pending: AtomicUsize,
    /// Whether the trace has room. While it has none, nothing is spent on placing slices.
    is_tracing: AtomicBool,
    next_sweep: AtomicI64,
    /// By thread.
    recorders: Mutex<BTreeMap<u64, Arc<Recorder>>>,
    registry: Mutex<Registry>,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Registry {
    streams: BTreeMap<StreamId, Arc<Stream>>,
    streams_seen: u64,
    devices: Vec<Arc<Device>>,
}

impl Collector {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        let trace = Trace::new(&settings);
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let new = Arc::new(Self {
            id: NEXT.fetch_add(1, Relaxed),
            card: OnceLock::new(),
            host: HostClock::new(),
            labels: Labels::new(settings.limit(Limit::Labels)),
            kernels: settings.is_kernel_mode.then(Arc::default),
            pending: 0.into(),
            is_tracing: trace.has_room().into(),
            next_sweep: 0.into(),
            recorders: Mutex::default(),
            registry: Mutex::default(),
            totals: Mutex::new(Totals::new(trace)),
            settings,
        });
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }

    #[inline]
    pub(super) fn is_tracing(&self) -> bool {
        self.is_tracing.load(Relaxed)
    }

    /// Whether a new scope should ask for an anchor. The first one makes events, which can block,
    /// so it is not put off until a reset has made room in the trace.
    pub(super) fn wants_anchor(&self, clock: &Clock) -> bool {
        self.is_tracing() || self.settings.limit(Limit::TraceEvents) > 0 && clock.is_unused()
    }

    /// Kernel mode, if it is what times the scopes on this stream. It times those on the host too.
    #[inline]
    pub(super) fn kernels_for(&self, stream: StreamRef<'_>) -> Option<&Kernels> {
        self.kernels.as_deref().filter(|_| stream.has_kernel_records() || stream.id().is_none())
    }

    /// Whether another scope may be pending.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.pending.load(Relaxed) < self.settings.limit(Limit::Pending)
    }

    pub(super) fn recorder(&self, thread: u64, new: impl FnOnce() -> Recorder) -> Arc<Recorder> {
        let known = lock(&self.recorders).get(&thread).cloned();
        known.unwrap_or_else(|| {
            let new = Arc::new(new());
            lock(&self.recorders).insert(thread, new.clone());
            new
        })
    }

    pub(super) fn recorders(&self) -> Vec<Arc<Recorder>> {
        lock(&self.recorders).values().cloned().collect()
    }

    /// Each recorder holds the collector, so the profiler's end must let go of them.
    pub(super) fn drop_recorders(&self) {
        let _outside_the_lock = std::mem::take(&mut *lock(&self.recorders));
    }

    pub(super) fn devices(&self) -> Vec<Arc<Device>> {
        lock(&self.registry).devices.clone()
    }

    /// Finds or opens the stream's device. Opening one waits, if the program has dropped another.
    pub(super) fn device(&self, id: ClockId, on: StreamRef<'_>) -> Result<Option<Arc<Device>>> {
        let find = |registry: &Registry| registry.devices.iter().find(|one| one.id == id).cloned();
        if let Some(known) = find(&lock(&self.registry)) {
            return Ok(Some(known));
        }
        let Some(backend) = on.open_device()? else { return Ok(None) };
        if let Some(ordinal) = backend.ordinal().filter(|_| self.card.get().is_none()) {
            _ = self.card.set(describe_card(ordinal)?);
        }
        let new = Arc::new(Device::new(id, backend, self.host));
        let profilers: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
        profilers.iter().for_each(|profiler| profiler.release_abandoned());

        let registry = &mut *lock(&self.registry);
        if find(registry).is_none() && registry.devices.len() < self.settings.limit(Limit::Streams)
        {
            registry.devices.push(new.clone());
        }
        Ok(find(registry))
    }

    pub(super) fn stream(&self, id: StreamId, on: StreamRef<'_>) -> Result<Arc<Stream>, Miss> {
        let (device, limit) = (
            self.device(id.clock, on)?.ok_or(Limit::Streams)?,
            self.settings.limit(Limit::Streams),
        );
        let is_full =
            |streams: &BTreeMap<_, _>| streams.len() >= limit && !streams.contains_key(&id);
        if is_full(&lock(&self.registry).streams) {
            self.sweep();
            self.drop_idle_streams(|_| true);
        }
        let Registry { streams, streams_seen, .. } = &mut *lock(&self.registry);
        if is_full(streams) {
            return Err(Limit::Streams.into());
        }
        let stream = streams.entry(id).or_insert_with(|| {
            *streams_seen += 1;
            Arc::new(Stream::new(id, device.clone(), *streams_seen))
        });
        Ok(stream.clone())
    }

    /// Forgets the chosen streams, unless a scope is open or pending there.
    pub(super) fn drop_idle_streams(&self, chosen: impl Fn(&Stream) -> bool) {
        for recorder in self.recorders() {
            recorder.drop_idle_queues(|queue| chosen(&queue.stream));
        }
        let streams = &mut lock(&self.registry).streams;
        streams.retain(|_, stream| Arc::get_mut(stream).is_none_or(|unused| !chosen(unused)));
    }

    /// Forgets the device, unless somebody else is using it. Its context may go with it, which waits.
    pub(super) fn drop_device(&self, device: Arc<Device>) {
        let id = device.id;
        drop(device);
        let is_unused = |one: &mut Arc<Device>| Arc::get_mut(one).is_some_and(|one| one.id == id);
        let _outside_the_lock: Vec<_> =
            lock(&self.registry).devices.extract_if(.., is_unused).collect();
    }

    #[inline]
    pub(super) fn sweep_if_due(&self, now: i64) {
        let claim = |due| (due <= now).then_some(now + SWEEP);
        if self.next_sweep.fetch_update(Relaxed, Relaxed, claim).is_ok() {
            self.sweep();
        }
    }

    /// Collects some of what has finished on every thread and in every ring, without waiting.
    #[cold]
    pub(super) fn sweep(&self) {
        let (now, mut recorders) = (self.host.now(), lock(&self.recorders));
        let before = recorders.len();
        recorders.retain(|_, recorder| {
            recorder.sweep(now);
            // Once its thread has gone, this is a recorder's only reference.
            Arc::get_mut(recorder).is_none_or(|orphan| !orphan.is_drained())
        });
        let has_dropped_any = recorders.len() < before;
        drop(recorders);
        if has_dropped_any {
            // A per-thread stream goes with its thread.
            let streams = &mut lock(&self.registry).streams;
            streams.retain(|id, stream| id.thread.is_none() || Arc::get_mut(stream).is_none());
        }
        for index in 0.. {
            let Some(device) = lock(&self.registry).devices.get(index).cloned() else { break };
            device.graphs().inspect(|graphs| graphs.sweep(self));
        }
    }

    /// Merges a batch into the totals, unless a reader is there.
    #[inline]
    pub(super) fn offer(&self, batch: &mut Batch) {
        if batch.is_empty() {
            return;
        }
        let must = batch.samples.len() >= LONGEST_BATCH;
        if let Some(mut totals) =
            if must { Some(lock(&self.totals)) } else { try_lock(&self.totals) }
        {
            self.merge_into(&mut totals, batch);
        }
    }

    /// Merges a batch into the totals, after any reader that is there.
    pub(super) fn merge(&self, batch: &mut Batch) {
        self.merge_into(&mut lock(&self.totals), batch);
    }

    fn merge_into(&self, totals: &mut Totals, batch: &mut Batch) {
        totals.merge(batch);
        if !totals.trace.has_room() && self.is_tracing() {
            self.is_tracing.store(false, Relaxed);
        }
    }

    /// Merges the batch under `owner`'s lock. It waits for the totals outside that lock, so that it
    /// holds up no scope.
    pub(super) fn flush<T>(&self, owner: &Mutex<T>, batch_of: impl Fn(&mut T) -> &mut Batch) {
        loop {
            let mut owner = lock(owner);
            let batch = batch_of(&mut owner);
            self.offer(batch);
            if batch.is_empty() {
                return;
            }
            drop(owner);
            drop(lock(&self.totals));
        }
    }

    pub(super) fn fail(&self, error: Error) {
        lock(&self.totals).losses.fail(error);
    }

    /// Gives `read` the totals. With `reset`, new ones take their place.
    pub(super) fn with_totals<T>(&self, reset: bool, read: impl FnOnce(&Totals) -> T) -> T {
        if !reset {
            return read(&lock(&self.totals));
        }
        let mut taken = Totals::new(Trace::new(&self.settings));
        let mut totals = lock(&self.totals);
        std::mem::swap(&mut *totals, &mut taken);
        self.is_tracing.store(totals.trace.has_room(), Relaxed);
        drop(totals);
        read(&taken)
    }
}
