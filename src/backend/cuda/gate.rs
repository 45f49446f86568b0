//! Holding a stream back until the host has queued a sample's work.
//!
//! The gate is a kernel and not `cuStreamWaitValue32`, which has no deadline: behind that, work
//! that waits for its own stream would hang.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cudarc::driver::CudaStream;

use super::context::Context;
use super::module::{Kernel, Module, Pinned};
use crate::error::Result;

/// Making and dropping one wait for the device.
pub(crate) struct Gate {
    gate: Kernel<3>,
    empty: Kernel<0>,
    /// The last ticket that the host opened, and the last that the kernel gave up on.
    words: Pinned,
    _module: Module,
    context: Context,
}

impl Gate {
    pub(crate) fn load(context: Context) -> Result<Self> {
        let module = Module::load(&context, include_str!("gate.ptx"))?;
        Ok(Self {
            gate: module.kernel(&context, c"gpu_timer_gate")?,
            empty: module.kernel(&context, c"gpu_timer_empty")?,
            words: Pinned::new(&context, 2)?,
            _module: module,
            context,
        })
    }

    /// Holds back what is queued after this, until [`open`](Self::open) or the deadline.
    pub(crate) fn shut(&self, stream: &CudaStream, deadline: Duration) -> Result<()> {
        let ticket = self.words.words(&self.context)[0].load(Ordering::Relaxed) + 1;
        let arguments = [self.words.device_address, ticket, deadline.as_nanos() as u64];
        // SAFETY: freeing the module or the words waits for the kernel.
        unsafe { self.gate.launch(&self.context, stream.cu_stream(), arguments) }
    }

    pub(crate) fn open(&self) {
        self.words.words(&self.context)[0].fetch_add(1, Ordering::Release);
    }

    /// Whether the last gate, which the device must have passed, opened by itself.
    pub(crate) fn gave_up(&self) -> bool {
        let words = self.words.words(&self.context);
        words[1].load(Ordering::Acquire) == words[0].load(Ordering::Relaxed)
    }

    pub(crate) fn launch_empty(&self, stream: &CudaStream) -> Result<()> {
        // SAFETY: unloading the module waits for the kernel.
        unsafe { self.empty.launch(&self.context, stream.cu_stream(), []) }
    }
}
