//! The graph that a stream is capturing, and tying a value's life to it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUgraph, CUstreamCaptureStatus as Status};

use super::context::Context;
use super::driver::{call, failed};
use super::versioned;
use crate::error::Result;

/// An open capture. Only the thread that queues work on its stream may hold one.
pub(crate) struct Capture {
    pub id: u64,
    graph: CUgraph,
}

impl Capture {
    /// `None` unless work queued on the stream now would join a valid graph.
    pub(crate) fn of(context: &Context, stream: &CudaStream) -> Result<Option<Self>> {
        let mut status = Status::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut capture = Self { id: 0, graph: null_mut() };
        let (info, Self { id, graph }) = (versioned::calls()?.capture_info, &mut capture);
        let answer = context.relaxed(|| {
            // SAFETY: the stream is alive, and the pointers are to locals.
            Ok(unsafe { info(stream.cu_stream(), &mut status, id, graph, null_mut(), null_mut()) })
        })?;
        if answer != sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
            answer.result().map_err(failed("cuStreamGetCaptureInfo"))?;
        }
        Ok((status == Status::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(capture))
    }

    /// Drops `value` once the graph and all made from it are destroyed and have finished running.
    /// That happens on a driver thread, where a `Drop` may not call CUDA.
    pub(super) fn keep<T: Send + Sync>(&self, context: &Context, value: Arc<T>) -> Result<()> {
        unsafe extern "C" fn release<T>(value: *mut c_void) {
            // SAFETY: the pointer is from `Arc::into_raw`, and is released once.
            drop(unsafe { Arc::from_raw(value.cast::<T>()) });
        }
        const NO_SYNC: u32 = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        const MOVE: u32 = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: the capture keeps its graph alive. The one reference to `value` passes to the
        // object and the one to the object passes to the graph, or is released where that fails.
        context.relaxed(|| unsafe {
            let (mut object, value) = (null_mut(), Arc::into_raw(value).cast_mut().cast());
            call!(cuUserObjectCreate(&mut object, value, Some(release::<T>), 1, NO_SYNC))
                .inspect_err(|_| release::<T>(value))?;
            call!(cuGraphRetainUserObject(self.graph, object, 1, MOVE))
                .inspect_err(|_| _ = call!(cuUserObjectRelease(object, 1)))
        })
    }
}
