//! The graph that a stream is capturing, and tying a value's life to it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUgraph, CUstream, CUstreamCaptureStatus as Status};

use super::context::Context;
use super::driver::{call, failed};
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
        let answer = context.relaxed(|| {
            // SAFETY: the stream is alive, and the pointers are to locals.
            Ok(unsafe { info(stream.cu_stream(), &mut status, &mut capture) })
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

/// No version of this call is in all of cudarc's bindings: `_v2` ends with CUDA 12, and `_v3`
/// begins with 12.3. A glob import shadows each fallback here wherever cudarc has the real one.
#[allow(non_snake_case, dead_code, unused_imports)]
unsafe fn info(stream: CUstream, status: *mut Status, capture: &mut Capture) -> sys::CUresult {
    unsafe fn cuStreamGetCaptureInfo_v2(
        stream: CUstream,
        status: *mut Status,
        id: *mut u64,
        graph: *mut CUgraph,
        _: *mut *const sys::CUgraphNode,
        _: *mut usize,
    ) -> sys::CUresult {
        unsafe fn cuStreamGetCaptureInfo_v3(
            _: CUstream,
            _: *mut Status,
            _: *mut u64,
            _: *mut CUgraph,
            _: *mut (),
            _: *mut (),
            _: *mut (),
        ) -> sys::CUresult {
            sys::CUresult::CUDA_ERROR_NOT_SUPPORTED
        }
        // SAFETY: the caller's pointers carry over, and the rest may be null.
        unsafe {
            use sys::*;
            cuStreamGetCaptureInfo_v3(stream, status, id, graph, null_mut(), null_mut(), null_mut())
        }
    }
    // SAFETY: as above.
    unsafe {
        use sys::*;
        let Capture { id, graph } = capture;
        cuStreamGetCaptureInfo_v2(stream, status, id, graph, null_mut(), null_mut())
    }
}
