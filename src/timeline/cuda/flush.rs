//! Emptying the L2 cache by writing over a buffer that is larger.

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, CUdeviceptr};

use super::context::Context;
use super::driver::call;
use crate::error::Result;

/// Dropping one waits for the device.
pub(crate) struct Flush {
    address: CUdeviceptr,
    bytes: usize,
    context: Context,
}

impl Flush {
    pub(crate) fn new(context: Context) -> Result<Self> {
        let (mut cache, device) = (0, context.handle().cu_device());
        // SAFETY: the pointer is to a local.
        unsafe {
            call!(cuDeviceGetAttribute(&mut cache, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device))
        }?;
        // Twice the size, because a cache does not evict strictly by age.
        let mut new = Self { address: 0, bytes: 2 * cache.max(1) as usize, context };
        // SAFETY: the pointer is to a local.
        new.context.relaxed(|| unsafe { call!(cuMemAlloc_v2(&mut new.address, new.bytes)) })?;
        Ok(new)
    }

    pub(crate) fn queue(&self, stream: &CudaStream) -> Result<()> {
        let stream = stream.cu_stream();
        // SAFETY: the buffer is this long, and freeing it waits for the write.
        self.context
            .relaxed(|| unsafe { call!(cuMemsetD8Async(self.address, 0, self.bytes, stream)) })
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        if self.address != 0 {
            // This fails only in a lost context, which tells the application so at its next call.
            // SAFETY: the buffer is ours.
            let _ = self.context.relaxed(|| unsafe { call!(cuMemFree_v2(self.address)) });
        }
    }
}
