//! The graph that a stream is capturing, and what the profiler adds to it by hand.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUresult, CUstreamCaptureStatus as Status};
use cudarc::driver::{CudaStream, DriverError};

use super::context::Context;
use super::driver::{call, failed};
use super::event::Event;
use super::versioned;
use crate::error::{Error, Result};

/// `CU_GRAPH_NODE_TYPE_MEM_ALLOC` and `CU_GRAPH_NODE_TYPE_MEM_FREE`.
const MEMORY_NODES: [u32; 2] = [10, 11];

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
        const SET: u32 =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        let update = versioned::calls()?.update_dependencies;
        let Some(node) = Self::query(self.context, stream, true)?.last_node else {
            return Ok(None);
        };
        // SAFETY: the stream is alive, and the list is of nodes in the graph that it captures.
        let set = |count| unsafe { update(stream.cu_stream(), &node, count, SET) }.result();
        self.context
            .relaxed(|| set(0).and(set(1)).map_err(failed("cuStreamUpdateCaptureDependencies")))?;
        Ok(Some(node))
    }

    /// A conditional node's body cannot be instantiated with an event in it, and no call tells
    /// whether a graph is one. But a body cannot be cloned either, and holds no allocations.
    pub(super) fn may_be_conditional_body(&self) -> Result<bool> {
        // SAFETY: the capture keeps its graph alive, and the clone is ours.
        self.context.relaxed(|| unsafe {
            let mut clone = null_mut();
            match sys::cuGraphClone(&mut clone, self.graph) {
                CUresult::CUDA_SUCCESS => call!(cuGraphDestroy(clone)).map(|()| false),
                CUresult::CUDA_ERROR_NOT_SUPPORTED => self.allocates().map(|found| !found),
                code => Err(failed("cuGraphClone")(DriverError(code))),
            }
        })
    }

    fn allocates(&self) -> Result<bool> {
        let mut count = 0;
        // SAFETY: the capture keeps its graph alive, and with no list the driver only counts.
        unsafe { call!(cuGraphGetNodes(self.graph, null_mut(), &mut count)) }?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            // SAFETY: the list has room for so many.
            unsafe { call!(cuGraphGetNodes(self.graph, nodes.as_mut_ptr(), &mut count)) }?;
        }
        for node in nodes {
            let mut kind = 0_u32;
            // SAFETY: the node is the graph's. cudarc's enum may lack its type, so a number takes it.
            unsafe { call!(cuGraphNodeGetType(node, (&raw mut kind).cast())) }?;
            if MEMORY_NODES.contains(&kind) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds a node that records the event. No stream needs to join a node that is added so.
    pub(super) fn add_record(&self, event: &Event) -> Result<CUgraphNode> {
        let mut node = null_mut();
        // SAFETY: the capture keeps its graph alive, and the list of dependencies is empty.
        self.context.relaxed(|| unsafe {
            call!(cuGraphAddEventRecordNode(&mut node, self.graph, null(), 0, event.raw))
        })?;
        Ok(node)
    }

    pub(super) fn add_edge(&self, from: CUgraphNode, to: CUgraphNode) -> Result<()> {
        let add = versioned::calls()?.add_edges;
        // SAFETY: the capture keeps its graph alive, and no node may be removed while it lasts.
        let add = || unsafe { add(self.graph, &from, &to, 1) }.result();
        self.context.relaxed(|| add().map_err(failed("cuGraphAddDependencies")))
    }

    pub(super) fn remove_edge(&self, from: CUgraphNode, to: CUgraphNode) -> Result<()> {
        let remove = versioned::calls()?.remove_edges;
        // SAFETY: as for `add_edge`.
        let remove = || unsafe { remove(self.graph, &from, &to, 1) }.result();
        self.context.relaxed(|| remove().map_err(failed("cuGraphRemoveDependencies")))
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
