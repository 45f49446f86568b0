//! The graph that a stream is capturing, and tying a value's life to it.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUresult, CUstreamCaptureStatus as Status};

use super::context::Context;
use super::driver::{call, failed};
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
        let (mut id, mut graph, mut nodes, mut count) = (0, null_mut(), null(), 0);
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

    /// Lets the capture end with nothing waiting for the node that was just added.
    ///
    /// A scope on a forked stream may begin or end after that stream has joined. The driver refuses
    /// such a graph as unjoined, unless the node was once taken out of its stream's dependencies.
    pub(super) fn excuse_last_node(context: &'a Context, stream: &'a CudaStream) -> Result<()> {
        const SET: u32 =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        let (capture, update) =
            (Self::query(context, stream, true)?, versioned::calls()?.update_dependencies);
        let Some(node) = capture.last_node else { return Ok(()) };
        // SAFETY: the stream is alive, and the list is of nodes in the graph that it captures.
        let set = |count| unsafe { update(stream.cu_stream(), &node, count, SET) }.result();
        context.relaxed(|| set(0).and(set(1)).map_err(failed("cuStreamUpdateCaptureDependencies")))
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
            let (mut object, value) = (null_mut(), Box::into_raw(Box::new(value)).cast());
            call!(cuUserObjectCreate(&mut object, value, Some(release::<T>), 1, NO_SYNC))
                .inspect_err(|_| release::<T>(value))?;
            call!(cuGraphRetainUserObject(self.graph, object, 1, MOVE))
                .inspect_err(|_| _ = call!(cuUserObjectRelease(object, 1)))
        })
    }
}
