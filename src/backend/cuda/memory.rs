//! Device memory that keeps its context alive.

use cudarc::driver::CudaStream;

use super::context::Context;
use super::driver::call;
use crate::error::Result;

/// Its owner drops a [`Fence`](super::fence::Fence) first, since a free need not wait for kernels.
#[derive(Debug)]
pub(super) struct Memory {
    pub address: u64,
    pub bytes: usize,
    pub context: Context,
}

impl Memory {
    pub(super) fn new(context: Context, bytes: usize) -> Result<Self> {
        let mut new = Self { address: 0, bytes, context };
        // SAFETY: the pointer is to a local.
        new.context.relaxed(|| unsafe { call!(cuMemAlloc_v2(&mut new.address, bytes)) })?;
        Ok(new)
    }

    /// Queues a write of zeros over all of it.
    ///
    /// # Safety
    /// The memory must not be dropped before the stream has done the write.
    pub(super) unsafe fn clear(&self, stream: &CudaStream) -> Result<()> {
        let stream = stream.cu_stream();
        // SAFETY: the memory is this long, and the caller keeps it for the write.
        self.context
            .relaxed(|| unsafe { call!(cuMemsetD8Async(self.address, 0, self.bytes, stream)) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.address != 0 {
            // This fails only in a lost context, which tells the application so at its next call.
            // SAFETY: the memory is ours, and its owner's fence has waited for the work on it.
            let _ = self.context.relaxed(|| unsafe { call!(cuMemFree_v2(self.address)) });
        }
    }
}
