//! Emptying the L2 cache by going over a buffer that is larger.
//!
//! Reading leaves clean lines, which cost nothing to evict. Writing leaves dirty ones, which the
//! timed work then pays to write back.

use std::mem;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE,
};
use cudarc::driver::sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
use cudarc::driver::sys::CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT;
use cudarc::driver::sys::{CUaccessProperty, CUstreamAttrID, CUstreamAttrValue};

use super::bench::Launcher;
use super::card::attribute;
use super::driver::call;
use super::memory::Memory;
use super::module::Kernel;
use crate::backend::bench::FlushBy;
use crate::error::{Error, Result};

const THREADS: u32 = 256;
/// Each thread of the kernel reads 16 bytes.
const BLOCK_BYTES: u32 = 16 * THREADS;

pub(super) struct Flush {
    buffer: Memory,
    read: Kernel<1>,
    blocks: u32,
}

impl Flush {
    pub(super) fn new(on: &Launcher<'_>) -> Result<Self> {
        let cache = attribute(on.stream.context().cu_device(), CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
        // Twice the size, because a cache does not evict strictly by age.
        let blocks = 2 * cache.div_ceil(BLOCK_BYTES).max(1);
        let read = on.module.kernel(c"gpu_timer_read")?;
        let buffer = Memory::new(on.context.clone(), blocks as usize * BLOCK_BYTES as usize)?;
        // compute-sanitizer would report a read of memory that was never written.
        // SAFETY: the buffer is freed only after the fence.
        unsafe { buffer.clear(on.stream) }?;
        Ok(Self { buffer, read, blocks })
    }

    pub(super) fn queue(&self, on: &Launcher<'_>, by: FlushBy) -> Result<()> {
        let (stream, address) = (on.stream.cu_stream(), self.buffer.address);
        match by {
            // SAFETY: the buffer is freed only after the fence.
            FlushBy::Writing => unsafe { self.buffer.clear(on.stream) },
            // SAFETY: the grid reads exactly the buffer, which is freed only after the fence.
            FlushBy::Reading => unsafe {
                self.read.launch_grid(&on.context, stream, self.blocks, THREADS, [address])
            },
        }
    }
}

/// Whether the stream has a persisting window, or the program has set aside room for one. The
/// driver does not tell which lines persist, and they outlive their window.
pub(super) fn has_persisting_lines(on: &Launcher<'_>) -> Result<bool> {
    let device = on.stream.context().cu_device();
    if attribute(device, CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE)? == 0 {
        return Ok(false);
    }
    let mut set_aside = 0;
    // SAFETY: the pointer is to a local.
    let asked = on.context.relaxed(|| unsafe {
        call!(cuCtxGetLimit(&mut set_aside, CU_LIMIT_PERSISTING_L2_CACHE_SIZE))
    });
    match asked {
        // A context that has no such limit has set nothing aside.
        Err(Error::Driver { source: DriverError(CUDA_ERROR_UNSUPPORTED_LIMIT), .. }) => {}
        asked => asked?,
    }
    // The driver sets aside three sixteenths by itself, and adds to that in sixteenths.
    if set_aside > attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize / 5 {
        return Ok(true);
    }
    // SAFETY: the window's attribute is 1 in every CUDA version, though its name differs. Zeros are
    // a valid value, the pointer is to a local, and the call fills in the field that is read.
    let window = on.context.relaxed(|| unsafe {
        let (id, mut value) =
            (mem::transmute::<u32, CUstreamAttrID>(1), mem::zeroed::<CUstreamAttrValue>());
        call!(cuStreamGetAttribute(on.stream.cu_stream(), id, &mut value))?;
        Ok(value.accessPolicyWindow)
    })?;
    let persists = window.hitProp == CUaccessProperty::CU_ACCESS_PROPERTY_PERSISTING;
    Ok(persists && window.num_bytes > 0 && window.hitRatio > 0.0)
}
