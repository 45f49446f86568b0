//! Device memory that a user's kernel writes to, and the argument that tells it where.

use std::sync::Arc;

use cudarc::driver::{CudaStream, DeviceRepr};

use super::context::{Context, Retained};
use super::driver::call;
use super::fence::Fence;
use super::memory::Memory;
use super::stream::refuse_capture;
use crate::error::Result;

/// Words of device memory, cleared and read in one stream's order.
#[derive(Debug)]
pub(crate) struct Buffer {
    /// Dropping it first lets the stream's work end before the memory is freed.
    fence: Fence<Retained<CudaStream>>,
    memory: Memory,
}

impl Buffer {
    /// Waits for the stream, so that the words are zero for a kernel on any other too.
    pub(crate) fn zeroed(stream: &Arc<CudaStream>, words: usize) -> Result<Self> {
        let context = Context::new(stream.context())?;
        refuse_capture(stream)?;
        let new = Self {
            fence: Fence::new(context.clone(), Retained::new(stream.clone()))?,
            memory: Memory::new(context.clone(), words * 8)?,
        };
        new.clear()?;
        // SAFETY: the stream is alive.
        context.relaxed(|| unsafe { call!(cuStreamSynchronize(stream.cu_stream())) })?;
        Ok(new)
    }

    pub(crate) fn address(&self) -> u64 {
        self.memory.address()
    }

    pub(crate) fn clear(&self) -> Result<()> {
        refuse_capture(self.fence.stream())?;
        // SAFETY: the fence is on this stream, and drops before the memory.
        unsafe { self.memory.clear(self.fence.stream()) }?;
        self.fence.advance()
    }

    /// Fills `words` from the word at `first` on. Waits for the stream.
    pub(crate) fn read(&self, first: usize, words: &mut [u64]) -> Result<()> {
        assert!(first + words.len() <= self.memory.bytes / 8);
        refuse_capture(self.fence.stream())?;
        let from = self.address() + first as u64 * 8;
        let bytes = size_of_val(words);
        let stream = self.fence.stream().cu_stream();
        // SAFETY: both ends are this long, and a copy to pageable memory is over when it returns.
        self.memory.owned.context.relaxed(|| unsafe {
            call!(cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), from, bytes, stream))?;
            call!(cuStreamSynchronize(stream))
        })
    }
}

/// `gpu_timer::Recorder` of the CUDA header. The default is null.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Argument {
    pub address: u64,
    pub regions: u32,
    pub zero: u32,
    pub kind: u32,
    pub width: u32,
    pub blocks: u32,
    pub threads: u32,
    pub intervals: u32,
    pub slot_words: u32,
}

// SAFETY: it is plain data with C's layout and no padding.
unsafe impl DeviceRepr for Argument {}

/// Lets `launch_builder(..).arg(&owner)` pass the [`Argument`] in one of its fields. As a macro,
/// this keeps the `unsafe` here without naming a type from a layer above.
macro_rules! pass_to_kernels {
    ($owner:ty, $field:ident) => {
        #[allow(unsafe_code)]
        // SAFETY: cudarc's own implementation does the work, and the owner outlives the builder.
        unsafe impl<'a, 'b: 'a> cudarc::driver::PushKernelArg<&'b $owner>
            for cudarc::driver::LaunchArgs<'a>
        {
            fn arg(&mut self, owner: &'b $owner) -> &mut Self {
                self.arg(&owner.$field)
            }
        }
    };
}
pub(crate) use pass_to_kernels;
