//! What programs do with graphs that cudarc has no safe call for.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUresult, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream, DriverError, result};

use super::{AnyResult, driver_function};

/// [`capture`](super::capture), but in the mode that lets other threads make any call meanwhile.
pub fn capture_locally(
    stream: &Arc<CudaStream>,
    work: impl FnOnce() -> AnyResult,
) -> AnyResult<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    work()?;
    Ok(stream.end_capture(sys::CUgraphInstantiate_flags(0))?.ok_or("the capture gave no graph")?)
}

/// Has `executable` run the work of `source` from now on.
pub fn update(executable: &CudaGraph, source: &CudaGraph) -> Result<(), DriverError> {
    type Update = unsafe extern "C" fn(CUgraphExec, CUgraph, *mut [u64; 3]) -> CUresult;
    // SAFETY: both graphs are alive, and the result takes three words.
    unsafe {
        let update = driver_function::<Update>("cuGraphExecUpdate_v2");
        update(executable.cu_graph_exec(), source.cu_graph(), &mut [0; 3]).result()
    }
}

pub fn node_count(graph: &CudaGraph) -> usize {
    let mut count = 0;
    // SAFETY: the graph is alive, and with no list the driver only counts.
    unsafe { sys::cuGraphGetNodes(graph.cu_graph(), null_mut(), &mut count) }.result().unwrap();
    count
}

/// An executable graph made from a clone of another, which can be launched on any stream.
pub struct Cloned(CUgraphExec);

// SAFETY: the driver lets any thread launch a graph.
unsafe impl Sync for Cloned {}

impl Cloned {
    pub fn new(graph: &CudaGraph) -> Result<Self, DriverError> {
        let mut clone = null_mut();
        // SAFETY: the graph is alive, and the executable graph does not need the clone.
        unsafe {
            sys::cuGraphClone(&mut clone, graph.cu_graph()).result()?;
            let executable = result::graph::instantiate(clone, sys::CUgraphInstantiate_flags(0))?;
            result::graph::destroy(clone).map(|()| Self(executable))
        }
    }

    pub fn launch(&self, stream: &CudaStream) -> Result<(), DriverError> {
        // SAFETY: both are alive.
        unsafe { result::graph::launch(self.0, stream.cu_stream()) }
    }
}

impl Drop for Cloned {
    fn drop(&mut self) {
        // SAFETY: the executable graph is not used again. Its launches still run.
        unsafe { result::graph::exec_destroy(self.0) }.unwrap();
    }
}
