//! Device memory that keeps its context alive.

use cudarc::driver::CudaStream;

use super::context::Context;
use super::driver::call;
use super::owned::Owned;
use crate::error::Result;

/// Its owner drops a [`Fence`](super::fence::Fence) first, since a free need not wait for kernels.
#[derive(Debug)]
pub(super) struct Memory {
    pub bytes: usize,
    pub owned: Owned<u64>,
}

impl Memory {
    pub(super) fn new(context: Context, bytes: usize) -> Result<Self> {
        // SAFETY: the pointer is to a local.
        let make = |address: &mut _| unsafe { call!(cuMemAlloc_v2(address, bytes)) };
        // SAFETY: the memory is ours, and its owner's fence has waited for the work on it.
        let owned = Owned::new(context, make, |address| unsafe { call!(cuMemFree_v2(address)) })?;
        Ok(Self { bytes, owned })
    }

    pub(super) fn address(&self) -> u64 {
        self.owned.raw
    }

    /// Queues a write of zeros over all of it.
    ///
    /// # Safety
    /// The memory must not be dropped before the stream has done the write.
    pub(super) unsafe fn clear(&self, stream: &CudaStream) -> Result<()> {
        let stream = stream.cu_stream();
        // SAFETY: the memory is this long, and the caller keeps it for the write.
        let clear = || unsafe { call!(cuMemsetD8Async(self.address(), 0, self.bytes, stream)) };
        self.owned.context.relaxed(clear)
    }
}
