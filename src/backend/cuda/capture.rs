//! The graph that a stream is capturing, and what the profiler adds to it besides stamps.
//!
//! Other threads may be capturing into the same graph. A call that edits or clones the graph would
//! then crash in the driver, so nodes are added only through the stream.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUresult, CUstreamCaptureStatus as Status};

use super::context::Context;
use super::driver::{call, failed};
use super::event::Event;
use super::owned::Owned;
use super::versioned;
use crate::error::{Error, Result};

/// A stream's open capture, as it is now. Its handles go stale, so it is used at once, by the thread
/// that queues the stream's work.
pub(super) struct Capture<'a> {
    pub id: u64,
    graph: CUgraph,
    /// The node that the stream's next one would follow, if there is exactly one.
    last_node: Option<CUgraphNode>,
    context: &'a Context,
}

impl<'a> Capture<'a> {
    /// [`Error::Capturing`] unless work queued on the stream now would join a valid graph.
    pub(super) fn of(context: &'a Context, stream: &'a CudaStream) -> Result<Self> {
        Self::query(context, stream, false)
    }

    /// Asking for the last node fails after a dependent launch, whose edge this call cannot describe.
    fn query(context: &'a Context, stream: &'a CudaStream, with_node: bool) -> Result<Self> {
        let info = versioned::calls()?.capture_info;
        let mut status = Status::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut id = 0;
        let mut graph = null_mut();
        let mut nodes = null();
        let mut count = 0;
        let wanted =
            if with_node { (&raw mut nodes, &raw mut count) } else { (null_mut(), null_mut()) };
        let answer = context.relaxed(|| {
            // SAFETY: the stream is alive, and each pointer is to a local or may be null.
            Ok(unsafe {
                info(stream.cu_stream(), &mut status, &mut id, &mut graph, wanted.0, wanted.1)
            })
        })?;
        if answer != CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
            answer.result().map_err(failed("cuStreamGetCaptureInfo"))?;
        }
        if status != Status::CU_STREAM_CAPTURE_STATUS_ACTIVE {
            return Err(Error::Capturing);
        }
        // SAFETY: the driver's list is this long, and stays valid until the next call on the stream.
        let last_node = (count == 1).then(|| unsafe { *nodes });
        Ok(Self { id, graph, last_node, context })
    }

    /// Lets the capture end with nothing waiting for the node that was just added, and gives it.
    ///
    /// A scope on a forked stream may begin or end after that stream has joined. The driver refuses
    /// such a graph as unjoined, unless the node was once taken out of its stream's dependencies.
    pub(super) fn exempt_from_join(&self, stream: &'a CudaStream) -> Result<Option<CUgraphNode>> {
        let node = Self::query(self.context, stream, true)?.last_node;
        if let Some(node) = node {
            self.set_dependencies(stream, &[])?;
            self.set_dependencies(stream, &[node])?;
        }
        Ok(node)
    }

    fn set_dependencies(&self, stream: &CudaStream, nodes: &[CUgraphNode]) -> Result<()> {
        const SET: u32 =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        let update = versioned::calls()?.update_dependencies;
        // SAFETY: the stream is alive, and the list is of nodes in the graph that it captures.
        let set = || unsafe { update(stream.cu_stream(), nodes.as_ptr(), nodes.len(), SET) };
        self.context.relaxed(|| set().result().map_err(failed("cuStreamUpdateCaptureDependencies")))
    }

    /// Has each replay record the event after the stream's `last` node. The stream goes on from that
    /// node, since a record in its way would cost each replay 1 µs.
    pub(super) fn record_beside(
        &self,
        stream: &CudaStream,
        last: CUgraphNode,
        event: &Event,
    ) -> Result<()> {
        const EXTERNAL: u32 = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
        // SAFETY: both handles are alive.
        let record =
            || unsafe { call!(cuEventRecordWithFlags(event.raw, stream.cu_stream(), EXTERNAL)) };
        self.context.relaxed(record)?;
        self.set_dependencies(stream, &[last])
    }

    /// A conditional node's body cannot be instantiated with an event in it, and no call tells whether
    /// a graph is one. But an update from a body is invalid, and one from any other graph only differs.
    pub(super) fn is_conditional_body(&self, empty: &EmptyGraph) -> Result<bool> {
        let update = versioned::calls()?.update_graph;
        // SAFETY: both graphs are alive, and the pointers are to temporaries.
        let update = || Ok(unsafe { update(empty.0.raw, self.graph, &mut null_mut(), &mut 0) });
        match self.context.relaxed(update)? {
            CUresult::CUDA_ERROR_INVALID_VALUE => Ok(true),
            CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE => Ok(false),
            answer => answer.result().map(|()| false).map_err(failed("cuGraphExecUpdate")),
        }
    }

    /// Drops `value` once the graph and all made from it are destroyed and have finished running.
    /// That happens on a driver thread, where a `Drop` may not call CUDA.
    pub(super) fn keep<T: Send + 'static>(&self, value: T) -> Result<()> {
        unsafe extern "C" fn release<T>(value: *mut c_void) {
            // SAFETY: the pointer is from `Box::into_raw`, and is released once.
            drop(unsafe { Box::from_raw(value.cast::<T>()) });
        }
        const NO_SYNC: u32 = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        const MOVE: u32 = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: the capture keeps its graph alive. The box passes to the object and the one
        // reference to the object passes to the graph, or is released where that fails.
        self.context.relaxed(|| unsafe {
            let mut object = null_mut();
            let value = Box::into_raw(Box::new(value)).cast();
            call!(cuUserObjectCreate(&mut object, value, Some(release::<T>), 1, NO_SYNC))
                .inspect_err(|_| release::<T>(value))?;
            call!(cuGraphRetainUserObject(self.graph, object, 1, MOVE))
                .inspect_err(|_| _ = call!(cuUserObjectRelease(object, 1)))
        })
    }
}

/// An executable graph with no nodes, which is never launched.
pub(super) struct EmptyGraph(Owned<sys::CUgraphExec>);

impl EmptyGraph {
    pub(super) fn new(context: &Context) -> Result<Self> {
        // SAFETY: the pointers are to locals, and an executable graph does not need its source.
        let make = |raw: &mut _| unsafe {
            let mut graph = null_mut();
            call!(cuGraphCreate(&mut graph, 0))?;
            let instantiated = call!(cuGraphInstantiateWithFlags(raw, graph, 0));
            instantiated.and(call!(cuGraphDestroy(graph)))
        };
        // SAFETY: the graph is ours.
        Owned::new(context.clone(), make, |raw| unsafe { call!(cuGraphExecDestroy(raw)) }).map(Self)
    }
}
