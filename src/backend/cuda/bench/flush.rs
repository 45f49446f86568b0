//! Emptying the L2 cache by going over a buffer that is larger.
//!
//! Reading leaves clean lines, which cost nothing to evict. Writing leaves dirty ones, which the
//! timed work then pays to write back.

use std::mem;
use std::rc::Rc;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE,
};
use cudarc::driver::sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
use cudarc::driver::sys::CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT;
use cudarc::driver::sys::{CUaccessProperty, CUstreamAttrID, CUstreamAttrValue};

use super::launcher::Launcher;
use crate::backend::bench::{self, FlushBy};
use crate::backend::cuda::driver::call;
use crate::backend::cuda::memory::Memory;
use crate::backend::cuda::module::Kernel;
use crate::backend::cuda::stream::refuse_capture;
use crate::error::{Error, Result};

const THREADS: u32 = 256;
/// Each thread of the kernel takes 16 bytes.
const BLOCK_BYTES: u32 = 16 * THREADS;

pub(super) struct Flush<'a> {
    on: Rc<Launcher<'a>>,
    buffer: Rc<Memory>,
    kernel: Kernel<2>,
    grid: [u32; 2],
}

impl<'a> Flush<'a> {
    pub(super) fn new(on: &Rc<Launcher<'a>>) -> Result<Self> {
        let cache = on.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
        // Twice the size, because a cache does not evict strictly by age.
        let blocks = 2 * cache.div_ceil(BLOCK_BYTES).max(1);
        let kernel = on.kernel(c"gpu_timer_flush")?;
        let buffer = on.allocate(blocks as usize * BLOCK_BYTES as usize)?;
        let new = Self { on: on.clone(), buffer, kernel, grid: [blocks, THREADS] };
        // compute-sanitizer would report a read of memory that was never written.
        new.clear()?;
        Ok(new)
    }

    fn clear(&self) -> Result<()> {
        refuse_capture(self.on.stream)?;
        // SAFETY: the launcher frees the buffer only after its fence.
        unsafe { self.buffer.clear(self.on.stream) }
    }

    fn has_room_set_aside(&self) -> Result<bool> {
        let mut set_aside = 0;
        // SAFETY: the pointer is to a local.
        let asked = self.on.context.relaxed(|| unsafe {
            call!(cuCtxGetLimit(&mut set_aside, CU_LIMIT_PERSISTING_L2_CACHE_SIZE))
        });
        match asked {
            // A context that has no such limit has set nothing aside.
            Err(Error::Driver { source: DriverError(CUDA_ERROR_UNSUPPORTED_LIMIT), .. }) => {}
            asked => asked?,
        }
        // The driver sets aside three sixteenths by itself, and adds to that in sixteenths.
        Ok(set_aside > self.on.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize / 5)
    }

    fn has_persisting_window(&self) -> Result<bool> {
        // SAFETY: the window's attribute is 1 in every CUDA version, though its name differs. Zeros
        // are a valid value, the pointer is to a local, and the call fills in the field that is read.
        let window = self.on.context.relaxed(|| unsafe {
            let id = mem::transmute::<u32, CUstreamAttrID>(1);
            let mut value = mem::zeroed::<CUstreamAttrValue>();
            call!(cuStreamGetAttribute(self.on.stream.cu_stream(), id, &mut value))?;
            Ok(value.accessPolicyWindow)
        })?;
        let persists = window.hitProp == CUaccessProperty::CU_ACCESS_PROPERTY_PERSISTING;
        Ok(persists && window.num_bytes > 0 && window.hitRatio > 0.0)
    }
}

impl bench::Flush for Flush<'_> {
    fn queue(&self, by: FlushBy) -> Result<()> {
        match by {
            FlushBy::Writing => self.clear(),
            FlushBy::Mixing { written } => {
                let arguments = [self.buffer.address(), (written * 2f64.powi(32)) as u64];
                // SAFETY: the grid covers exactly the buffer.
                unsafe { self.on.launch(&self.kernel, self.grid, arguments) }
            }
        }
    }

    /// The driver does not tell which lines persist, and they outlive their window.
    fn has_persisting_lines(&self) -> Result<bool> {
        let can_persist = self.on.attribute(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE)? > 0;
        Ok(can_persist && (self.has_room_set_aside()? || self.has_persisting_window()?))
    }
}
