//! What the benchmark's kernels run on and use.

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUdevice_attribute;

use crate::backend::cuda::card::attribute;
use crate::backend::cuda::context::Context;
use crate::backend::cuda::fence::Fence;
use crate::backend::cuda::memory::Memory;
use crate::backend::cuda::module::{Kernel, Module, Pinned};
use crate::backend::cuda::stream::refuse_capture;
use crate::error::Result;

/// Where the gate's two words and the cycle counter's six begin, in the pinned memory.
pub(super) const GATE_WORDS: usize = 0;
pub(super) const CYCLE_WORDS: usize = 2;
const WORDS: usize = 8;

/// Making and dropping one wait for the device.
pub(super) struct Launcher<'a> {
    /// First, so that it waits for the kernels before anything that they use is freed.
    pub fence: Fence<&'a CudaStream>,
    pub stream: &'a CudaStream,
    pub context: Context,
    module: Module,
    /// One allocation serves every kernel, since each takes milliseconds.
    pinned: Pinned,
    buffers: RefCell<Vec<Rc<Memory>>>,
}

impl<'a> Launcher<'a> {
    pub(super) fn new(stream: &'a CudaStream) -> Result<Self> {
        refuse_capture(stream)?;
        let context = Context::new(stream.context())?;
        let module = Module::load(&context, include_str!("kernels.ptx"))?;
        let fence = Fence::new(context.clone(), stream)?;
        let pinned = Pinned::new(&context, WORDS)?;
        Ok(Self { fence, stream, context, module, pinned, buffers: RefCell::default() })
    }

    pub(super) fn attribute(&self, which: CUdevice_attribute) -> Result<u32> {
        attribute(self.stream.context().cu_device(), which)
    }

    pub(super) fn kernel<const N: usize>(&self, name: &CStr) -> Result<Kernel<N>> {
        self.module.kernel(name)
    }

    /// Device memory that is freed only after the fence.
    pub(super) fn allocate(&self, bytes: usize) -> Result<Rc<Memory>> {
        let buffer = Rc::new(Memory::new(self.context.clone(), bytes)?);
        self.buffers.borrow_mut().push(buffer.clone());
        Ok(buffer)
    }

    pub(super) fn word(&self, index: usize) -> &AtomicU64 {
        &self.pinned.words()[index]
    }

    /// The word's address on the device.
    pub(super) fn address(&self, index: usize) -> u64 {
        self.pinned.device_address + 8 * index as u64
    }

    /// Fails if the stream is capturing, since the kernel would join the program's graph.
    ///
    /// # Safety
    /// The kernel is this launcher's, and touches only its words and buffers.
    pub(super) unsafe fn launch<const N: usize>(
        &self,
        kernel: &Kernel<N>,
        grid: [u32; 2],
        arguments: [u64; N],
    ) -> Result<()> {
        refuse_capture(self.stream)?;
        let stream = self.stream.cu_stream();
        // SAFETY: the module, the words and the buffers are freed only after the fence.
        self.context.relaxed(|| unsafe { kernel.launch(stream, grid, arguments) })
    }
}
