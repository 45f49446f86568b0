//! Entry points for stream capture, which builds a graph from the work queued on streams.

use crate::callbacks::{GRAPH_CREATED, GRAPH_DESTROYED, GraphData, NODE_CREATED, graph_event};
use crate::device::{Locked, Work};
use crate::graphs::Node;
use crate::*;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;
const SET_DEPENDENCIES: u32 = 1;

pub struct Capture {
    pub invalid: bool,
    /// The stream that it began on. Others join it by waiting for one of its events.
    origin: Handle,
    mode: u32,
    thread: usize,
    /// Nodes that were taken out of a stream's dependencies by hand, and so need not be joined.
    excused: Vec<Handle>,
    /// It only goes over the nodes of a graph that exists, so CUPTI announces none.
    is_recapture: bool,
}

/// Where a stream, or an event recorded on it, stands in a capture.
#[derive(Clone)]
pub struct Position {
    /// The graph's handle serves as the capture's id too.
    pub graph: Handle,
    /// The nodes that the next one will follow.
    dependencies: Vec<Handle>,
}

impl Position {
    fn depend_on(&mut self, nodes: &[Handle]) {
        for node in nodes {
            if !self.dependencies.contains(node) {
                self.dependencies.push(*node);
            }
        }
    }
}

impl Driver {
    pub fn invalidate(&mut self, graph: Handle) {
        self.captures.entry(graph).and_modify(|capture| capture.invalid = true);
    }

    /// The captures that work on the null stream would have to wait for.
    pub fn blocking_captures(&self) -> Vec<Handle> {
        let blocking = self.streams.values().filter(|stream| stream.blocking);
        blocking.filter_map(|stream| Some(stream.capture.as_ref()?.graph)).collect()
    }

    /// Invalidates each capture that this thread's mode does not let an unsafe call pass.
    pub fn forbid_in_capture(&mut self) -> Answer {
        let mode = CAPTURE_MODE.get();
        let forbids = |c: &&mut Capture| {
            let own = c.thread == thread() && c.mode != RELAXED;
            mode != RELAXED && (own || mode == GLOBAL && c.mode == GLOBAL)
        };
        match self.captures.values_mut().filter(forbids).map(|c| c.invalid = true).count() {
            0 => Ok(()),
            _ => Err(CAPTURE_UNSUPPORTED),
        }
    }

    /// For a call that no capturing stream allows, whatever the thread's mode.
    pub fn forbid_on_capturing(&mut self, stream: Handle) -> Answer {
        let Some(Position { graph, .. }) = self.streams[&stream].capture else { return Ok(()) };
        self.invalidate(graph);
        Err(CAPTURE_UNSUPPORTED)
    }

    /// Makes a node of each piece of work, on a stream that is capturing.
    pub fn add_nodes(&mut self, stream: Handle, work: impl IntoIterator<Item = Work>) -> Answer {
        let graph = self.position(stream)?.graph;
        for work in work {
            let handle = self.handle();
            let dependencies =
                std::mem::replace(&mut self.position(stream)?.dependencies, vec![handle]);
            self.graphs.get_mut(&graph).unwrap().nodes.push(Node { handle, work, dependencies });
            if !self.captures[&graph].is_recapture {
                graph_event(
                    NODE_CREATED,
                    GraphData { graph, node: handle, ..GraphData::default() },
                );
            }
        }
        Ok(())
    }

    /// Makes a stream wait for an event, where either of them is in a capture.
    pub fn join(&mut self, stream: Handle, event: Option<Position>) -> Answer {
        if event.as_ref().is_some_and(|event| !self.captures.contains_key(&event.graph)) {
            return Err(INVALID_VALUE);
        }
        let stream = self.streams.get_mut(&stream).unwrap();
        let (graph, code) = match (&mut stream.capture, event) {
            (None, event) => {
                (stream.capture, stream.captured_by) = (event, Some(thread()));
                return Ok(());
            }
            (Some(own), Some(event)) if own.graph == event.graph => {
                own.depend_on(&event.dependencies);
                return Ok(());
            }
            (Some(own), Some(_)) => (own.graph, CAPTURE_MERGE),
            (Some(own), None) => (own.graph, CAPTURE_ISOLATION),
        };
        self.invalidate(graph);
        Err(code)
    }

    /// Fails unless the stream is in a valid capture.
    fn position(&mut self, stream: Handle) -> Answer<&mut Position> {
        let own = self.streams.get_mut(&stream).unwrap().capture.as_mut().ok_or(ILLEGAL_STATE)?;
        if self.captures[&own.graph].invalid { Err(CAPTURE_INVALIDATED) } else { Ok(own) }
    }

    fn begin_capture(&mut self, stream: Handle, graph: Handle, mode: u32) -> Answer {
        let origin = self.stream(stream)?;
        let stream =
            self.streams.get_mut(&origin).filter(|s| s.capture.is_none()).ok_or(ILLEGAL_STATE)?;
        stream.capture = Some(Position { graph, dependencies: Vec::new() });
        stream.captured_by = Some(thread());
        let is_recapture = self.graphs.insert(graph, Default::default()).is_some();
        let capture = Capture {
            invalid: false,
            origin,
            mode,
            thread: thread(),
            excused: Vec::new(),
            is_recapture,
        };
        self.captures.insert(graph, capture);
        Ok(())
    }

    fn end_capture(&mut self, stream: Handle) -> Answer<Handle> {
        let Position { graph, dependencies } =
            self.streams[&stream].capture.clone().ok_or(ILLEGAL_STATE)?;
        if self.captures[&graph].origin != stream {
            self.invalidate(graph);
            return Err(CAPTURE_UNMATCHED);
        }
        let capture = self.captures.remove(&graph).unwrap();
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|own| own.graph == graph);
        }
        let joined = |node| dependencies.contains(&node) || capture.excused.contains(&node);
        let code = if capture.mode != RELAXED && capture.thread != thread() {
            CAPTURE_WRONG_THREAD
        } else if capture.invalid {
            CAPTURE_INVALIDATED
        } else if !self.graphs[&graph].leaves().all(joined) {
            CAPTURE_UNJOINED
        } else {
            return Ok(graph);
        };
        self.graphs.remove(&graph);
        graph_event(GRAPH_DESTROYED, GraphData { graph, ..GraphData::default() });
        Err(code)
    }
}

/// The pointers that `cuStreamGetCaptureInfo` writes through. All but the first may be null.
type Info = (*mut u32, *mut Handle, *mut Handle, *mut *const Handle, *mut usize);

unsafe fn info(mut d: Locked, stream: Handle, (status, id, graph, nodes, count): Info) -> Answer {
    if stream == 0 && !d.blocking_captures().is_empty() {
        return Err(CAPTURE_IMPLICIT);
    }
    let stream = d.stream(stream)?;
    match d.position(stream) {
        Ok(own) => {
            *status = 1;
            write_optional(id, own.graph);
            write_optional(graph, own.graph);
            // As in the real driver, the list lives only until the stream's next call.
            write_optional(nodes, own.dependencies.as_ptr());
            write_optional(count, own.dependencies.len());
        }
        Err(CAPTURE_INVALIDATED) => *status = 2,
        Err(_) => *status = 0,
    }
    Ok(())
}

unsafe fn update(
    mut d: Locked,
    stream: Handle,
    nodes: *const Handle,
    count: usize,
    flags: u32,
) -> Answer {
    let nodes: Vec<Handle> = (0..count).map(|index| *nodes.add(index)).collect();
    let stream = d.stream(stream)?;
    let graph = d.position(stream)?.graph;
    if !nodes.iter().all(|node| d.graphs[&graph].index_of(*node).is_some()) {
        return Err(INVALID_VALUE);
    }
    if flags == SET_DEPENDENCIES {
        let old = std::mem::take(&mut d.position(stream)?.dependencies);
        let removed = old.into_iter().filter(|node| !nodes.contains(node));
        d.captures.get_mut(&graph).unwrap().excused.extend(removed);
    }
    d.position(stream).map(|own| own.depend_on(&nodes))
}

entry_points! {
    fn cuStreamBeginCapture_v2(d, stream: Handle, mode: u32) {
        let graph = d.handle();
        d.begin_capture(stream, graph, mode)?;
        let is_body = std::mem::take(&mut d.controls.captures_a_body);
        d.graphs.entry(graph).or_default().is_body = is_body;
        graph_event(GRAPH_CREATED, GraphData { graph, ..GraphData::default() })
    }
    fn cuStreamBeginRecaptureToGraph(d, stream: Handle, mode: u32, graph: Handle, callback: usize, data: usize) {
        d.begin_capture(stream, graph, mode)?
    }
    fn cuStreamEndCapture(d, stream: Handle, graph: *mut Handle) {
        let stream = d.stream(stream)?;
        *graph = d.end_capture(stream)?
    }
    fn cuStreamIsCapturing(d, stream: Handle, status: *mut u32) {
        info(d, stream, (status, null_mut(), null_mut(), null_mut(), null_mut()))?
    }
    fn cuStreamGetCaptureInfo(d, stream: Handle, status: *mut u32, id: *mut Handle) {
        info(d, stream, (status, id, null_mut(), null_mut(), null_mut()))?
    }
    fn cuStreamGetCaptureInfo_v2(
        d, stream: Handle, status: *mut u32, id: *mut Handle, graph: *mut Handle,
        nodes: *mut *const Handle, count: *mut usize,
    ) {
        info(d, stream, (status, id, graph, nodes, count))?
    }
    #[cfg(not(cuda_12_2))]
    fn cuStreamGetCaptureInfo_v3(
        d, stream: Handle, status: *mut u32, id: *mut Handle, graph: *mut Handle,
        nodes: *mut *const Handle, edges: *mut *const u64, count: *mut usize,
    ) {
        // Every edge is an ordinary one, whose eight bytes of data are zero.
        static EDGES: [u64; 1024] = [0; 1024];
        d.assert_version(12030);
        write_optional(edges, EDGES.as_ptr());
        info(d, stream, (status, id, graph, nodes, count))?
    }
    fn cuStreamUpdateCaptureDependencies(d, stream: Handle, nodes: *const Handle, count: usize, flags: u32) {
        update(d, stream, nodes, count, flags)?
    }
    #[cfg(not(cuda_12_2))]
    fn cuStreamUpdateCaptureDependencies_v2(
        d, stream: Handle, nodes: *const Handle, edges: *const u64, count: usize, flags: u32,
    ) {
        d.assert_version(12030);
        update(d, stream, nodes, count, flags)?
    }
}
