//! Waiting for a graph's replays from any thread, with no use of the program's streams.
//!
//! Each capture that has a scope gets one node that records an untimed event, behind the last stamp
//! of each stream. An event after every scope would need no editing, but costs a replay 1 µs each.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{CUevent_flags, CUgraphNode};

use super::capture::Capture;
use super::context::Context;
use super::driver::call;
use super::event::Event;
use super::retired::Resource;
use super::stream::is_per_thread;
use super::sync_point::PrivateStream;
use crate::backend::host::thread_number;
use crate::error::Result;
use crate::sync::lock;

/// Events are made this many at a time and used again, since making one can block.
const EVENTS: usize = 16;

/// The captured graphs of one context that have stamps in them.
pub(super) struct Replays {
    graphs: Mutex<Graphs>,
    /// How many of them live.
    pub leases: Arc<AtomicUsize>,
    /// Where a reader's wait is queued.
    waiter: PrivateStream,
    context: Context,
}

#[derive(Default)]
struct Graphs {
    /// By the driver's number for the capture.
    by_capture: HashMap<u64, Graph>,
    spare_events: Vec<Event>,
}

struct Graph {
    lives: Arc<AtomicBool>,
    event: Event,
    /// The node that records the event. A graph that might be a conditional node's body has none.
    node: Option<CUgraphNode>,
    /// The stamps that the node follows.
    last_stamps: Vec<LastStamp>,
}

// SAFETY: the driver lets any thread use a node.
unsafe impl Send for Graph {}

struct LastStamp {
    /// Not the driver's handle, which a stream that is forked later may get again.
    stream: Weak<CudaStream>,
    /// For a stream that is another on every thread.
    thread: Option<u64>,
    node: CUgraphNode,
}

/// A graph's claim on the kernels, the ring and its event. It drops where CUDA may not be called.
struct Lease {
    leases: Arc<AtomicUsize>,
    graph_lives: Arc<AtomicBool>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.graph_lives.store(false, Ordering::Release);
        self.leases.fetch_sub(1, Ordering::Release);
    }
}

impl Graph {
    fn lives(&self) -> bool {
        self.lives.load(Ordering::Acquire)
    }
}

impl Replays {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let new = Self {
            graphs: Mutex::default(),
            leases: Arc::default(),
            waiter: PrivateStream::new(context.clone())?,
            context: context.clone(),
        };
        new.make_events().map(|()| new)
    }

    fn make_events(&self) -> Result<()> {
        let untimed = CUevent_flags::CU_EVENT_DISABLE_TIMING;
        let events = (0..EVENTS).map(|_| Event::with_flags(self.context.clone(), untimed));
        let events = events.collect::<Result<Vec<_>>>()?;
        lock(&self.graphs).spare_events.extend(events);
        Ok(())
    }

    /// Gives the capture's graph a lease and an event, unless it has them. The flag is true until
    /// the graph and all made from it are destroyed and have finished running.
    pub(super) fn track(&self, capture: &Capture<'_>) -> Result<Arc<AtomicBool>> {
        loop {
            let mut graphs = lock(&self.graphs);
            let Graphs { by_capture, spare_events } = &mut *graphs;
            if let Some(known) = by_capture.get(&capture.id) {
                return Ok(known.lives.clone());
            }
            if spare_events.is_empty() {
                let ended = by_capture.extract_if(|_, graph| !graph.lives());
                spare_events.extend(ended.map(|(_, graph)| graph.event));
            }
            if spare_events.is_empty() {
                drop(graphs);
                self.make_events()?;
                continue;
            }
            let may_record = !capture.may_be_conditional_body()?;
            let lives = Arc::new(AtomicBool::new(true));
            self.leases.fetch_add(1, Ordering::Relaxed);
            // Before the graph is listed, so that no stamp goes into one that has no lease.
            capture.keep(Lease { leases: self.leases.clone(), graph_lives: lives.clone() })?;
            let Some(event) = spare_events.pop() else { continue };
            let graph = Graph { lives: lives.clone(), event, node: None, last_stamps: Vec::new() };
            let graph = by_capture.entry(capture.id).or_insert(graph);
            graph.node = may_record.then(|| capture.add_record(&graph.event)).transpose()?;
            return Ok(lives);
        }
    }

    /// Puts the graph's event behind this stamp, in place of the one before on its stream.
    pub(super) fn follow(
        &self,
        capture: &Capture<'_>,
        stream: &Arc<CudaStream>,
        stamp: CUgraphNode,
    ) -> Result<()> {
        let graphs = &mut lock(&self.graphs).by_capture;
        let Some(Graph { node: Some(record), last_stamps, .. }) = graphs.get_mut(&capture.id)
        else {
            return Ok(());
        };
        let thread = is_per_thread(stream).then(thread_number);
        let is_before = |last: &mut LastStamp| {
            last.stream.as_ptr() == Arc::as_ptr(stream) && last.thread == thread
        };
        capture.add_edge(stamp, *record)?;
        let before = last_stamps.extract_if(.., is_before).next();
        last_stamps.push(LastStamp { stream: Arc::downgrade(stream), thread, node: stamp });
        before.map_or(Ok(()), |before| capture.remove_edge(before.node, *record))
    }

    /// Waits, asleep, for the replays launched so far. False if some graph has no event.
    ///
    /// The executable graphs that are made from one capture share its event, which tells only of
    /// the one that was launched last.
    pub(super) fn wait(&self) -> Result<bool> {
        let event_of = |graph: &Graph| graph.node.map(|_| graph.event.raw);
        let events: Vec<_> =
            lock(&self.graphs).by_capture.values().filter(|g| g.lives()).map(event_of).collect();
        // A poll of the events themselves would never end while the program keeps replays queued.
        for event in events.iter().flatten() {
            // SAFETY: the stream is ours, and no event is destroyed before `self` is.
            let wait = || unsafe { call!(cuStreamWaitEvent(self.waiter.raw(), *event, 0)) };
            self.context.relaxed(wait)?;
        }
        self.waiter.wait_asleep()?;
        Ok(events.iter().all(Option::is_some))
    }

    pub(super) fn retire(&mut self) -> Vec<Resource> {
        let Graphs { by_capture, spare_events } = std::mem::take(&mut *lock(&self.graphs));
        let events = by_capture.into_values().map(|graph| graph.event).chain(spare_events);
        let raw = |mut event: Event| Resource::Event(std::mem::replace(&mut event.raw, null_mut()));
        [self.waiter.retire()].into_iter().chain(events.map(raw)).collect()
    }
}
