//! A profiler's streams and contexts, and collecting from all of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use cudarc::driver::{CudaContext, CudaStream};

use super::device::Device;
use super::graphs::Graphs;
use super::ledger::{Ledger, Miss};
use super::queue::{Queue, Source};
use super::settings::Settings;
use super::tree::Tree;
use super::{Limit, Report, Row};
use crate::backend::cuda::stream::is_per_thread;
use crate::backend::host::thread_number;
use crate::error::Result;
use crate::sync::{lock, read, write};

/// How often, in nanoseconds, a closing scope also collects from other streams and from graphs.
const SWEEP: i64 = 2_000_000;

pub(crate) struct State {
    pub(super) ledger: Ledger,
    pub(super) tree: Tree,
    next_sweep: AtomicI64,
    registry: RwLock<Registry>,
    /// The tree is read in turns, and never across a wait for the device.
    reading: Mutex<()>,
}

#[derive(PartialEq)]
pub(super) enum Read {
    Finished,
    Wait,
    WaitAndReset,
}

/// The addresses of the context and of the stream or queue. Then, for the per-thread stream, the
/// thread, and for OpenCL the device.
type Key = (usize, usize, Option<u64>);

#[derive(Default)]
struct Registry {
    queues: BTreeMap<Key, Arc<Queue>>,
    devices: Vec<Arc<Device>>,
    streams_seen: usize,
}

impl State {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            ledger: Ledger::new(settings),
            tree: Tree::default(),
            next_sweep: AtomicI64::new(0),
            registry: RwLock::default(),
            reading: Mutex::default(),
        }
    }

    pub(super) fn limit(&self, limit: Limit) -> usize {
        self.ledger.settings.limit(limit)
    }

    #[inline]
    pub(super) fn queue(&self, stream: &CudaStream) -> Result<Arc<Queue>, Miss> {
        let context = stream.context();
        let thread = is_per_thread(stream).then(thread_number);
        let key = (context.cu_ctx().addr(), stream.cu_stream().addr(), thread);
        let queue = self.queue_at(key, |limit| {
            let device = self.device(context, limit)?.ok_or(Limit::Streams)?;
            Ok((Source::Cuda(device), format!("GPU {} stream", context.ordinal())))
        })?;
        queue.device()?.context.add_handle(context);
        Ok(queue)
    }

    #[cfg(feature = "opencl")]
    pub(super) fn opencl_queue(
        &self,
        queue: &crate::backend::opencl::queue::Queue,
    ) -> Result<Arc<Queue>, Miss> {
        let key = (queue.clock.context as usize, queue.raw.addr(), Some(queue.clock.device as u64));
        self.queue_at(key, |_| {
            let (queues, _) = self.everything();
            let others = queues.iter().filter_map(|other| other.watched());
            Ok((Source::OpenCl(super::opencl::Watched::new(queue, others)?), "OpenCL queue".into()))
        })
    }

    /// For a new key, `open` gets the limit on streams, and gives the source and the track's name.
    fn queue_at(
        &self,
        key: Key,
        open: impl FnOnce(usize) -> Result<(Source, String), Miss>,
    ) -> Result<Arc<Queue>, Miss> {
        if let Some(queue) = read(&self.registry).queues.get(&key) {
            return Ok(queue.clone());
        }
        let limit = self.limit(Limit::Streams);
        if read(&self.registry).queues.len() >= limit {
            self.sweep();
            drop(self.remove_idle_queues(|_| true));
        }
        let (source, name) = open(limit)?;
        let Registry { queues, streams_seen, .. } = &mut *write(&self.registry);
        if queues.len() >= limit && !queues.contains_key(&key) {
            return Err(Limit::Streams.into());
        }
        let queue = queues.entry(key).or_insert_with(|| {
            *streams_seen += 1;
            Arc::new(Queue::new(source, format!("{name} {streams_seen}")))
        });
        Ok(queue.clone())
    }

    /// `None` if it would be one more than `limit`.
    fn device(&self, context: &Arc<CudaContext>, limit: usize) -> Result<Option<Arc<Device>>> {
        let find = |devices: &[Arc<Device>]| {
            devices.iter().find(|device| device.context.is(context)).cloned()
        };
        if let Some(device) = find(&read(&self.registry).devices) {
            return Ok(Some(device));
        }
        let new = Arc::new(Device::new(context)?);
        let devices = &mut write(&self.registry).devices;
        if find(devices).is_none() && devices.len() < limit {
            devices.push(new.clone());
        }
        Ok(find(devices))
    }

    /// Gives them back, so that they are dropped outside the lock.
    fn remove_idle_queues(&self, only: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        let idle = |queue: &Arc<Queue>| Arc::strong_count(queue) == 1 && queue.pending() == 0;
        let queues = &mut write(&self.registry).queues;
        let (removed, kept): (BTreeMap<_, _>, _) =
            std::mem::take(queues).into_iter().partition(|(_, queue)| only(queue) && idle(queue));
        *queues = kept;
        removed.into_values().collect()
    }

    pub(super) fn prepare(&self, stream: &CudaStream) -> Result<()> {
        self.device(stream.context(), usize::MAX)?.map_or(Ok(()), |device| {
            device.context.add_handle(stream.context());
            device.graphs(&self.ledger).map(drop)
        })
    }

    pub(super) fn has_stamps(&self) -> bool {
        read(&self.registry).devices.iter().any(|device| device.loaded_graphs().is_some())
    }

    /// Fails if there is no room for another pending scope.
    pub(super) fn make_room(&self) -> Result<(), Limit> {
        let is_full = || self.ledger.pending.load(Relaxed) >= self.limit(Limit::Pending);
        if is_full() {
            self.sweep();
        }
        if is_full() { Err(Limit::Pending) } else { Ok(()) }
    }

    pub(super) fn collect_in_passing(&self, now: i64) {
        let claim = |due| (due <= now).then_some(now + SWEEP);
        if self.next_sweep.fetch_update(Relaxed, Relaxed, claim).is_ok() {
            self.sweep();
        }
    }

    fn sweep(&self) {
        let (queues, devices) = self.everything();
        queues.iter().for_each(|queue| queue.collect_in_passing(&self.ledger));
        for graphs in devices.iter().filter_map(|device| device.loaded_graphs()) {
            graphs.collect_in_passing(&self.ledger);
        }
    }

    fn everything(&self) -> (Vec<Arc<Queue>>, Vec<Arc<Device>>) {
        let registry = read(&self.registry);
        (registry.queues.values().cloned().collect(), registry.devices.clone())
    }

    /// Collects from every stream and ring, and gives the number of scopes still pending.
    fn catch_up(&self, wait: bool) -> usize {
        let (queues, devices) = self.everything();
        let closed: Vec<usize> = queues.iter().map(|queue| queue.closed()).collect();
        for (queue, closed) in queues.iter().zip(closed) {
            queue.catch_up(closed, wait, &self.ledger);
        }
        #[cfg(feature = "opencl")]
        for watched in queues.iter().filter_map(|queue| queue.watched()) {
            watched
                .clock
                .close(wait, &self.ledger)
                .unwrap_or_else(|error| self.ledger.fault(error));
        }
        for device in devices {
            if let Some(graphs) = device.loaded_graphs() {
                if wait {
                    graphs.wait(&self.ledger);
                }
                graphs.catch_up(&self.ledger);
            }
            if let Err(error) = device.anchors.close(&device.context, &self.ledger) {
                self.ledger.fault(error);
            }
        }
        queues.iter().map(|queue| queue.pending()).sum()
    }

    /// Lets go of the contexts that the application has dropped. Releasing one waits.
    fn release_abandoned(&self) {
        // A graph may live on through a handle that the profiler has not seen.
        let abandoned = |device: &Device| {
            device.context.is_abandoned() && device.loaded_graphs().is_none_or(Graphs::is_unused)
        };
        drop(self.remove_idle_queues(Queue::is_abandoned));
        let unused = |device: &mut Arc<Device>| Arc::strong_count(device) == 1 && abandoned(device);
        let removed: Vec<_> = write(&self.registry).devices.extract_if(.., unused).collect();
        for graphs in removed.iter().filter_map(|device| device.loaded_graphs()) {
            graphs.catch_up(&self.ledger);
        }
    }

    pub(super) fn report(&self, read: Read) -> Report {
        let (wait, reset) = (read != Read::Finished, read == Read::WaitAndReset);
        let pending = self.catch_up(wait);
        if wait {
            self.release_abandoned();
        }
        let (slices, left_out, fault) = self.ledger.read(reset);
        // A reset keeps every label whose node is held, so no other reader may hold one.
        let _turn = lock(&self.reading);
        let mut rows = self.tree.read(reset);
        Row::share_out(&mut rows);
        Report { rows, slices, left_out, fault, pending, one_in: self.ledger.settings.one_in }
    }
}
