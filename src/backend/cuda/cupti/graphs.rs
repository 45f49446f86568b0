//! Following graph nodes from their capture, through clones and updates, to the ids in records.
//!
//! An executable graph is a clone to CUPTI, under the same handle. A node's id is never used for
//! another node, so whatever is not followed here is unknown, and never mistaken.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use super::library::{Cupti, SUCCESS};
use super::listeners::listeners;
use crate::backend::kernels::{Origin, Origins};
use crate::sync::lock;

const GRAPH_CREATED: u32 = 9;
const GRAPH_DESTROYED: u32 = 10;
const NODE_CREATED: u32 = 13;
const NODE_CLONED: u32 = 20;
/// From CUDA 13 on, and only for kernel nodes.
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
    /// The living graphs that were made during the session.
    by_handle: BTreeMap<Handle, Graph>,
    captures_begun: u64,
    captures_open: usize,
}

#[derive(Default)]
struct Graph {
    /// The number of the capture that adds to it.
    capture: u64,
    /// Shared with the replays whose records have yet to come.
    origins: Arc<Origins>,
    /// During an update: the graph that it is from, and the origins that it has given so far.
    update: Option<(Handle, Origins)>,
}

static GRAPHS: Mutex<Graphs> =
    Mutex::new(Graphs { by_handle: BTreeMap::new(), captures_begun: 0, captures_open: 0 });

/// What this thread is in the middle of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Launch {
    None,
    Queued,
    Captured,
}

thread_local!(pub(super) static LAUNCH: Cell<Launch> = const { Cell::new(Launch::None) });

impl Graphs {
    fn origin(&self, graph: Handle, node: Option<u64>) -> Option<Origin> {
        self.by_handle.get(&graph)?.origins.get(&node?).cloned()
    }

    fn set_origin(&mut self, graph: Handle, node: Option<u64>, origin: Option<Origin>) {
        if let (Some(graph), Some(node), Some(origin)) =
            (self.by_handle.get_mut(&graph), node, origin)
        {
            Arc::make_mut(&mut graph.origins).insert(node, origin);
        }
    }

    /// Under the lock, so that listeners hear of changes in their order.
    fn announce(&self) {
        let begun = self.captures_begun;
        let any_open = self.captures_open > 0;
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
        // A node that is made outside a launch is a clone, or was added by hand.
        NODE_CREATED if LAUNCH.get() != Launch::None => {
            LAUNCH.set(Launch::Captured);
            let capture = lock(&GRAPHS).by_handle.get(&about.graph).map(|graph| graph.capture);
            let origin =
                capture.and_then(|capture| listeners().iter().find_map(|to| to.capturing(capture)));
            let node = id_of(about.node);
            lock(&GRAPHS).set_origin(about.graph, node, origin);
        }
        NODE_CLONED => {
            let node = id_of(about.node);
            let original = id_of(about.original_node);
            let graphs = &mut *lock(&GRAPHS);
            let origin = graphs.origin(about.original_graph, original);
            graphs.set_origin(about.graph, node, origin);
        }
        NODE_UPDATED => {
            follow_update(about.executable, id_of(about.node), id_of(about.original_node));
        }
        _ => {}
    }
}

fn follow_update(executable: Handle, source: Option<u64>, target: Option<u64>) -> Option<()> {
    let graphs = &mut *lock(&GRAPHS);
    let origin = graphs.origin(graphs.by_handle.get(&executable)?.update.as_ref()?.0, source)?;
    graphs.by_handle.get_mut(&executable)?.update.as_mut()?.1.insert(target?, origin);
    Some(())
}

pub(super) fn begin_update(executable: Handle, source: Handle) {
    lock(&GRAPHS).by_handle.entry(executable).or_default().update = Some((source, Origins::new()));
}

/// An update is followed whole or not at all: a scope with only some of its nodes would mislead.
pub(super) fn end_update(executable: Handle, succeeded: bool) {
    let graphs = &mut lock(&GRAPHS).by_handle;
    let update = graphs.get_mut(&executable).and_then(|graph| graph.update.take());
    let whole = update.filter(|(source, origins)| {
        graphs.get(source).is_some_and(|source| source.origins.len() == origins.len())
    });
    if let Some(graph) = graphs.get_mut(&executable).filter(|_| succeeded) {
        graph.origins = Arc::new(whole.map(|(_, origins)| origins).unwrap_or_default());
    }
}

/// For a launch of the executable graph. Empty if nothing is known of it.
pub(super) fn origins(executable: Handle) -> Arc<Origins> {
    lock(&GRAPHS).by_handle.get(&executable).map(|graph| graph.origins.clone()).unwrap_or_default()
}

/// `graph` is given where the capture adds to one that exists.
pub(super) fn begin_capture(graph: Option<Handle>) {
    let graphs = &mut *lock(&GRAPHS);
    graphs.captures_begun += 1;
    graphs.captures_open += 1;
    if let Some(graph) = graph {
        graphs.by_handle.entry(graph).or_default().capture = graphs.captures_begun;
    }
    graphs.announce();
}

pub(super) fn end_capture() {
    let graphs = &mut *lock(&GRAPHS);
    graphs.captures_open = graphs.captures_open.saturating_sub(1);
    graphs.announce();
}

pub(super) fn announce_captures() {
    lock(&GRAPHS).announce();
}

/// Between sessions, graphs may be updated or destroyed unseen.
pub(super) fn forget_all() {
    let graphs = &mut *lock(&GRAPHS);
    graphs.by_handle.clear();
    graphs.captures_open = 0;
}
