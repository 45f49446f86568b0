//! Waiting for a graph's replays from any thread, with no use of the program's streams.
//!
//! Each capture that has a scope gets one node that records an untimed event, after its first scope.
//! Its last scope is not known in time, and an event after every one would cost a replay 1 µs each.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUgraphNode;

use super::capture::{Capture, EmptyGraph};
use super::context::Context;
use super::driver::call;
use super::event::Event;
use super::retired::Resource;
use super::sync_point::PrivateStream;
use crate::error::Result;
use crate::sync::lock;

/// Events are made this many at a time and used again, since making one can block.
const EVENTS: usize = 16;

/// The captured graphs of one context that have stamps in them.
pub(super) struct Replays {
    graphs: Mutex<Graphs>,
    /// How many of them live.
    pub leases: Arc<AtomicUsize>,
    /// Where a reader's wait is queued. Readers take turns, or later ones could keep it busy for ever.
    waiter: Mutex<PrivateStream>,
    context: Context,
}

struct Graphs {
    /// By the driver's number for the capture.
    by_capture: HashMap<u64, Graph>,
    spare_events: Vec<Event>,
    empty: EmptyGraph,
}

struct Graph {
    lives: Arc<AtomicBool>,
    event: Event,
    /// `None` until its first scope has ended. False in a conditional node's body.
    records_event: Option<bool>,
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
            graphs: Mutex::new(Graphs {
                by_capture: HashMap::new(),
                spare_events: Vec::new(),
                empty: EmptyGraph::new(context)?,
            }),
            leases: Arc::default(),
            waiter: Mutex::new(PrivateStream::new(context.clone())?),
            context: context.clone(),
        };
        new.make_events().map(|()| new)
    }

    fn make_events(&self) -> Result<()> {
        let events = (0..EVENTS).map(|_| Event::untimed(self.context.clone()));
        let events = events.collect::<Result<Vec<_>>>()?;
        lock(&self.graphs).spare_events.extend(events);
        Ok(())
    }

    /// Gives the capture's graph a lease and an event, unless it has them. The flag is true until
    /// the graph and all made from it are destroyed and have finished running.
    pub(super) fn track(&self, capture: &Capture<'_>) -> Result<Arc<AtomicBool>> {
        loop {
            let mut graphs = lock(&self.graphs);
            let Graphs { by_capture, spare_events, .. } = &mut *graphs;
            if let Some(known) = by_capture.get(&capture.id) {
                return Ok(known.lives.clone());
            }
            if spare_events.is_empty() {
                let ended = by_capture.extract_if(|_, graph| !graph.lives());
                spare_events.extend(ended.map(|(_, graph)| graph.event));
            }
            let Some(event) = spare_events.pop() else {
                drop(graphs);
                self.make_events()?;
                continue;
            };
            let lives = Arc::new(AtomicBool::new(true));
            self.leases.fetch_add(1, Ordering::Relaxed);
            // A graph that has no lease is not listed, and so gets no stamp.
            let lease = Lease { leases: self.leases.clone(), graph_lives: lives.clone() };
            if let Err(error) = capture.keep(lease) {
                spare_events.push(event);
                return Err(error);
            }
            by_capture
                .insert(capture.id, Graph { lives: lives.clone(), event, records_event: None });
            return Ok(lives);
        }
    }

    /// Puts the graph's event after this stamp, if it is the end of the graph's first scope.
    pub(super) fn record_after(
        &self,
        capture: &Capture<'_>,
        stream: &CudaStream,
        stamp: CUgraphNode,
    ) -> Result<()> {
        let Graphs { by_capture, empty, .. } = &mut *lock(&self.graphs);
        if let Some(graph @ Graph { records_event: None, .. }) = by_capture.get_mut(&capture.id) {
            let may_record = !capture.is_conditional_body(empty)?;
            if may_record {
                capture.record_beside(stream, stamp, &graph.event)?;
            }
            graph.records_event = Some(may_record);
        }
        Ok(())
    }

    /// Waits, asleep, for the events of the replays launched so far. False if some graph has none.
    ///
    /// The executable graphs that are made from one capture share its event, which tells only of
    /// the one that was launched last.
    pub(super) fn wait(&self) -> Result<bool> {
        let event_of = |graph: &Graph| {
            let records_event = graph.records_event.filter(|_| graph.lives())?;
            Some(records_event.then_some(graph.event.raw))
        };
        let events: Vec<_> = lock(&self.graphs).by_capture.values().filter_map(event_of).collect();
        let waiter = lock(&self.waiter);
        // A poll of the events themselves would never end while the program keeps replays queued.
        for event in events.iter().flatten() {
            // SAFETY: the stream is ours, and no event is destroyed before `self` is.
            let wait = || unsafe { call!(cuStreamWaitEvent(waiter.raw(), *event, 0)) };
            self.context.relaxed(wait)?;
        }
        waiter.wait_asleep()?;
        Ok(events.iter().all(Option::is_some))
    }

    pub(super) fn retire(&mut self) -> Vec<Resource> {
        let waiter = lock(&self.waiter).retire();
        let Graphs { by_capture, spare_events, .. } = &mut *lock(&self.graphs);
        let events = by_capture.drain().map(|(_, graph)| graph.event).chain(spare_events.drain(..));
        let raw = |mut event: Event| Resource::Event(std::mem::replace(&mut event.raw, null_mut()));
        [waiter].into_iter().chain(events.map(raw)).collect()
    }
}
