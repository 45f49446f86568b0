//! Following graph nodes from their capture, through clones and updates, to the ids in records.
//!
//! An executable graph is a clone to CUPTI, under the same handle. A node's id is never used for
//! another node, so whatever is not followed here is unknown. The one guess is in an update, where
//! the nodes that CUPTI does not announce are paired by their [`Place`].

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{CStr, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::leaving;
use super::library::{Cupti, SUCCESS};
use super::listeners::listeners;
use crate::backend::host::thread_number;
use crate::backend::kernels::{Origin, Origins, Payload};
use crate::sync::lock;

const GRAPH_CREATED: u32 = 9;
const GRAPH_DESTROYED: u32 = 10;
const NODE_CREATED: u32 = 13;
const NODE_CLONED: u32 = 20;
/// From CUDA 13 on, and only for kernel nodes that have changed.
const NODE_UPDATED: u32 = 22;

/// The values of `CUpti_CallbackIdResource` that are followed.
pub(super) const EVENTS: [u32; 5] =
    [GRAPH_CREATED, GRAPH_DESTROYED, NODE_CREATED, NODE_CLONED, NODE_UPDATED];

type Handle = usize;

/// `CUpti_ResourceData`.
#[repr(C)]
struct Resource {
    _context_and_stream: [Handle; 2],
    graph: *const GraphEvent,
}

/// `CUpti_GraphData`.
#[repr(C)]
struct GraphEvent {
    graph: Handle,
    original_graph: Handle,
    node: Handle,
    original_node: Handle,
    _node_type: u32,
    _dependency: Handle,
    executable: Handle,
}

struct Graphs {
    /// The living graphs that were made or replayed during the session.
    by_handle: BTreeMap<Handle, Graph>,
    captures_begun: u64,
    /// The stream of each capture that began during the session, and is open.
    capturing: Vec<Handle>,
}

#[derive(Default)]
struct Graph {
    /// The number of the capture that adds to it.
    capture: u64,
    /// Shared with the replays whose records have yet to come.
    origins: Arc<Origins>,
    /// Of all the captured nodes, also those with no origin.
    places: HashMap<u64, Place>,
    /// During an update: the graph that it is from, and for that one's nodes the ids of its own
    /// that CUPTI has given so far.
    update: Option<(Handle, HashMap<u64, u64>)>,
    /// If it has conditional nodes: the ids of the nodes that were cloned into it.
    conditional: Option<Range<u64>>,
    /// The thread that has replayed it during the session.
    replayer: Option<u64>,
}

/// What a captured node has in common with its twin in another capture of the same work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    /// In the order of the capture.
    index: usize,
    /// A hash of its kernel's symbol, or of its driver call's name.
    work: u64,
}

static GRAPHS: Mutex<Graphs> =
    Mutex::new(Graphs { by_handle: BTreeMap::new(), captures_begun: 0, capturing: Vec::new() });
/// For launches, which take no lock.
static IS_CAPTURING: AtomicBool = AtomicBool::new(false);

/// What this thread is in the middle of.
#[derive(Clone, Copy)]
pub(super) enum Launch {
    None,
    /// Each with its [`Place::work`].
    Queued(u64),
    Captured(u64),
}

impl Launch {
    /// `work` is a kernel's symbol, or else the name of the driver call.
    pub(super) fn of(work: &CStr) -> Self {
        let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one(work);
        Self::Queued(if is_capturing() { hash() } else { 0 })
    }
}

thread_local!(pub(super) static LAUNCH: Cell<Launch> = const { Cell::new(Launch::None) });

impl Graph {
    fn node(&self, id: u64) -> Option<(Place, Option<Origin>)> {
        Some((*self.places.get(&id)?, self.origins.get(&id).cloned()))
    }

    fn add_node(&mut self, id: u64, (place, origin): (Place, Option<Origin>)) {
        self.places.insert(id, place);
        if let Some(origin) = origin {
            Arc::make_mut(&mut self.origins).insert(id, origin);
        }
    }

    /// This graph once it has the work of `source`. A node that CUPTI has not paired is paired by
    /// its place. That is done whole or not at all: a scope with only some of its nodes would mislead.
    fn updated(&self, source: &Self, pairs: &HashMap<u64, u64>) -> Option<Self> {
        let ids: HashMap<_, _> = self.places.iter().map(|(id, place)| (place, id)).collect();
        let mut updated = Self::default();
        for (id, place) in &source.places {
            let own = pairs.get(id).or(ids.get(place).copied())?;
            updated.add_node(*own, source.node(*id)?);
        }
        (updated.places.len() == source.places.len()).then_some(updated)
    }
}

impl Graphs {
    /// Under the lock, so that listeners hear of changes in their order.
    fn announce(&self) {
        let begun = self.captures_begun;
        let any_open = !self.capturing.is_empty();
        IS_CAPTURING.store(any_open, Relaxed);
        listeners().iter().for_each(|listener| listener.captures_changed(begun, any_open));
    }
}

/// # Safety
/// `data` is what CUPTI gives for `event`, which is one of [`EVENTS`].
pub(super) unsafe fn receive(event: u32, data: *const c_void) {
    let Some(cupti) = Cupti::get() else { return };
    // SAFETY: the caller's promise.
    let about = unsafe { &*(*data.cast::<Resource>()).graph };
    let id_of = |node: Handle| {
        let mut id = 0;
        // SAFETY: the event's nodes live during its callback, and the pointer is to a local.
        (unsafe { (cupti.cuptiGetGraphNodeId)(node, &mut id) } == SUCCESS).then_some(id)
    };
    match event {
        GRAPH_CREATED => {
            let graphs = &mut *lock(&GRAPHS);
            let graph = Graph { capture: graphs.captures_begun, ..Graph::default() };
            graphs.by_handle.insert(about.graph, graph);
        }
        GRAPH_DESTROYED => drop(lock(&GRAPHS).by_handle.remove(&about.graph)),
        NODE_CREATED => {
            // A node that is made outside a launch is a clone, or was added by hand.
            if let Launch::Queued(work) | Launch::Captured(work) = LAUNCH.get() {
                LAUNCH.set(Launch::Captured(work));
                follow_capture(about.graph, id_of(about.node), work);
            }
        }
        NODE_CLONED => _ = follow_clone(about, id_of(about.original_node), id_of(about.node)),
        NODE_UPDATED => {
            follow_update(about.executable, id_of(about.node), id_of(about.original_node));
        }
        _ => {}
    }
}

fn follow_capture(graph: Handle, node: Option<u64>, work: u64) -> Option<()> {
    let capture = lock(&GRAPHS).by_handle.get(&graph)?.capture;
    let origin = listeners().iter().find_map(|to| to.capturing(capture));
    let graphs = &mut lock(&GRAPHS).by_handle;
    let graph = graphs.get_mut(&graph)?;
    graph.add_node(node?, (Place { index: graph.places.len(), work }, origin));
    Some(())
}

fn follow_clone(about: &GraphEvent, original: Option<u64>, clone: Option<u64>) -> Option<()> {
    let graphs = &mut lock(&GRAPHS).by_handle;
    let (source, clone) = (graphs.get(&about.original_graph)?, clone?);
    let (node, is_conditional) = (source.node(original?), source.conditional.is_some());
    let graph = graphs.get_mut(&about.graph)?;
    if is_conditional {
        graph.conditional.get_or_insert(clone..clone).end = clone + 1;
    }
    graph.add_node(clone, node?);
    Some(())
}

fn follow_update(executable: Handle, source: Option<u64>, target: Option<u64>) -> Option<u64> {
    lock(&GRAPHS).by_handle.get_mut(&executable)?.update.as_mut()?.1.insert(source?, target?)
}

pub(super) fn begin_update(executable: Handle, source: Handle) {
    lock(&GRAPHS).by_handle.entry(executable).or_default().update = Some((source, HashMap::new()));
}

pub(super) fn end_update(executable: Handle, succeeded: bool) {
    let graphs = &mut lock(&GRAPHS).by_handle;
    let Some(mut graph) = graphs.remove(&executable) else { return };
    if let Some((source, pairs)) = graph.update.take().filter(|_| succeeded) {
        let updated = graphs.get(&source).and_then(|source| graph.updated(source, &pairs));
        // With its places, a later update can still be followed.
        let updated = updated.unwrap_or(Graph { places: graph.places, ..Graph::default() });
        graph = Graph { conditional: graph.conditional, replayer: graph.replayer, ..updated };
    }
    graphs.insert(executable, graph);
}

pub(super) fn add_condition(graph: Handle) {
    lock(&GRAPHS).by_handle.entry(graph).or_default().conditional.get_or_insert_default();
}

/// This thread is about to launch the executable graph, of which nothing may be known.
pub(super) fn replay(executable: Handle) -> Payload {
    let graphs = &mut lock(&GRAPHS).by_handle;
    let (graph, this) = (graphs.entry(executable).or_default(), thread_number());
    if graph.replayer.replace(this).is_some_and(|earlier| earlier != this) {
        // Any thread may be the next.
        leaving::forbid("several threads replay one graph");
    }
    Payload::Graph(graph.origins.clone(), graph.conditional.clone())
}

/// For each living graph that has been replayed during the session, the thread that did so.
pub(super) fn replayers() -> Vec<u64> {
    lock(&GRAPHS).by_handle.values().filter_map(|graph| graph.replayer).collect()
}

pub(super) fn has_replayer_of_several() -> bool {
    let mut seen = HashSet::new();
    replayers().into_iter().any(|thread| !seen.insert(thread))
}

/// `graph` is given where the capture adds to one that exists.
pub(super) fn begin_capture(stream: Handle, graph: Option<Handle>) {
    let graphs = &mut *lock(&GRAPHS);
    graphs.captures_begun += 1;
    graphs.capturing.push(stream);
    if let Some(graph) = graph {
        graphs.by_handle.entry(graph).or_default().capture = graphs.captures_begun;
    }
    graphs.announce();
}

pub(super) fn end_capture(stream: Handle) {
    let graphs = &mut *lock(&GRAPHS);
    // Only one goes: each thread's own default stream has the same handle.
    graphs.capturing.extract_if(.., |open| *open == stream).next();
    graphs.announce();
}

/// Whether a capture that began during the session is open, on any thread.
pub(super) fn is_capturing() -> bool {
    IS_CAPTURING.load(Relaxed)
}

pub(super) fn announce_captures() {
    lock(&GRAPHS).announce();
}

/// Between sessions, graphs may be updated or destroyed unseen.
pub(super) fn forget_all() {
    let graphs = &mut *lock(&GRAPHS);
    graphs.by_handle.clear();
    graphs.capturing.clear();
    graphs.announce();
}
