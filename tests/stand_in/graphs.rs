//! Entry points for stream capture, graphs and user objects.

use std::sync::Arc;

use crate::device::{Locked, Work, submit};
use crate::*;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

pub struct Capture {
    pub graph: Handle,
    pub invalid: bool,
    mode: u32,
    thread: usize,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub work: Vec<Work>,
    owns: Vec<UserObject>,
}

pub type UserObject = Arc<Destructor>;

/// Runs with the driver locked, so a destructor that calls CUDA, which none may, hangs its test.
pub struct Destructor(unsafe extern "C" fn(usize), usize);

impl Drop for Destructor {
    fn drop(&mut self) {
        unsafe { self.0(self.1) }
    }
}

impl Driver {
    pub fn captures(&mut self) -> impl Iterator<Item = &mut Capture> {
        self.streams.values_mut().filter_map(|stream| stream.capture.as_mut())
    }

    pub fn blocking_captures(&mut self) -> impl Iterator<Item = &mut Capture> {
        self.streams.values_mut().filter(|s| s.blocking).filter_map(|s| s.capture.as_mut())
    }

    /// Invalidates each capture that this thread's mode does not let an unsafe call pass.
    pub fn forbid_in_capture(&mut self) -> Answer {
        let mode = CAPTURE_MODE.get();
        let forbids = |c: &&mut Capture| {
            let own = c.thread == thread() && c.mode != RELAXED;
            mode != RELAXED && (own || mode == GLOBAL && c.mode == GLOBAL)
        };
        match self.captures().filter(forbids).map(|capture| capture.invalid = true).count() {
            0 => Ok(()),
            _ => Err(CAPTURE_UNSUPPORTED),
        }
    }
}

/// The capture's status and graph. The graph's handle serves as the capture's id too.
fn status(mut d: Locked, stream: Handle) -> Answer<(u32, Handle)> {
    if stream == 0 && d.blocking_captures().count() > 0 {
        return Err(CAPTURE_IMPLICIT);
    }
    let stream = d.stream(stream)?;
    Ok(d.streams[&stream].capture.as_ref().map_or((0, 0), |c| (1 + u32::from(c.invalid), c.graph)))
}

entry_points! {
    fn cuStreamBeginCapture_v2(d, stream: Handle, mode: u32) {
        let (stream, graph) = (d.stream(stream)?, d.handle());
        d.graphs.insert(graph, Graph::default());
        let capture = Capture { graph, invalid: false, mode, thread: thread() };
        d.streams.get_mut(&stream).unwrap().capture = Some(capture)
    }
    fn cuStreamEndCapture(d, stream: Handle, graph: *mut Handle) {
        let stream = d.stream(stream)?;
        let capture = d.streams.get_mut(&stream).unwrap().capture.take().ok_or(ILLEGAL_STATE)?;
        if capture.invalid {
            d.graphs.remove(&capture.graph);
            return Err(CAPTURE_INVALIDATED);
        }
        *graph = capture.graph
    }
    fn cuStreamIsCapturing(d, stream: Handle, out: *mut u32) { *out = status(d, stream)?.0 }
    fn cuStreamGetCaptureInfo_v2(d, stream: Handle, out: *mut u32, id: *mut Handle, graph: *mut Handle) {
        (*out, *graph) = status(d, stream)?;
        *id = *graph
    }
    fn cuStreamGetCaptureInfo_v3(d, stream: Handle, out: *mut u32, id: *mut Handle, graph: *mut Handle) {
        (*out, *graph) = status(d, stream)?;
        *id = *graph
    }

    fn cuGraphInstantiateWithFlags(d, executable: *mut Handle, graph: Handle, flags: u64) {
        let copy = d.graphs.get(&graph).ok_or(INVALID_VALUE)?.clone();
        *executable = d.handle();
        d.graphs.insert(*executable, copy)
    }
    fn cuGraphLaunch(d, executable: Handle, stream: Handle) {
        let stream = d.stream(stream)?;
        let Graph { work, owns } = d.graphs.get(&executable).ok_or(INVALID_VALUE)?.clone();
        submit(d, stream, work.into_iter().chain(owns.into_iter().map(Work::Keep)))?
    }
    fn cuGraphDestroy(d, graph: Handle) { d.graphs.remove(&graph).ok_or(INVALID_VALUE)? }
    fn cuGraphExecDestroy(d, graph: Handle) { d.graphs.remove(&graph).ok_or(INVALID_VALUE)? }

    fn cuUserObjectCreate(d, object: *mut Handle, data: usize, destroy: unsafe extern "C" fn(usize)) {
        *object = d.handle();
        d.user_objects.insert(*object, Arc::new(Destructor(destroy, data)))
    }
    fn cuUserObjectRelease(d, object: Handle) { d.user_objects.remove(&object).ok_or(INVALID_VALUE)? }
    fn cuGraphRetainUserObject(d, graph: Handle, object: Handle, count: u32, flags: u32) {
        assert_eq!((count, flags), (1, 1), "only moving the one reference is modelled");
        let object = d.user_objects.remove(&object).ok_or(INVALID_VALUE)?;
        d.graphs.get_mut(&graph).ok_or(INVALID_VALUE)?.owns.push(object)
    }
}
