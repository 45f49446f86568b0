//! Emptying the L2 cache by writing over a buffer that is larger.

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;

use super::context::Context;
use super::driver::call;
use super::memory::Memory;
use crate::error::Result;

/// Dropping one waits for the device.
pub(crate) struct Flush(Memory);

impl Flush {
    pub(crate) fn new(context: Context) -> Result<Self> {
        let (mut cache, device) = (0, context.handle().cu_device());
        // SAFETY: the pointer is to a local.
        unsafe {
            call!(cuDeviceGetAttribute(&mut cache, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device))
        }?;
        // Twice the size, because a cache does not evict strictly by age.
        Memory::new(context, 2 * cache.max(1) as usize).map(Self)
    }

    pub(crate) fn queue(&self, stream: &CudaStream) -> Result<()> {
        self.0.clear(stream)
    }
}
