//! What CUPTI adds to the driver's calls: the same calls, timed before it starts and after.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaContext, result};

use super::library::Cupti;
use crate::backend::cuda::context::{Context, has_primary};
use crate::backend::cuda::driver::call;
use crate::backend::cuda::module::{Kernel, Module};
use crate::backend::cuda::sync_point::PrivateStream;
use crate::backend::kernels::Overhead;
use crate::error::Result;

const PTX: &str = ".version 6.0\n.target sm_50\n.address_size 64\n\
                   .visible .entry gpu_timer_empty() { ret; }";
const NAME: &CStr = c"gpu_timer_empty";
/// The quickest round counts. All their launches together fit in a stream's queue.
const ROUNDS: u32 = 8;
const CALLS: u32 = 16;

pub(super) struct Probe {
    stream: PrivateStream,
    kernel: Kernel<0>,
    module: Module,
    context: Context,
    /// Of an ordinary call and of a launch, in nanoseconds.
    untraced: [u64; 2],
}

impl Probe {
    /// **Waits** for the work that is queued. `None` if a call fails or no context can be had.
    pub(super) fn new() -> Option<Self> {
        let context = Context::new(&primary_context()?).ok()?;
        let module = Module::load(&context, PTX).ok()?;
        let kernel = module.kernel(NAME).ok()?;
        let stream = PrivateStream::new(context.clone()).ok()?;
        let mut probe = Self { stream, kernel, module, context, untraced: [0; 2] };
        probe.untraced = probe.costs().ok()?;
        Some(probe)
    }

    /// For when CUPTI has started.
    pub(super) fn overhead(self, cupti: &Cupti) -> Option<Overhead> {
        let traced = self.costs();
        let _ = cupti.flush();
        let traced = traced.ok()?;
        let [call, launch] = [0, 1].map(|of| traced[of].saturating_sub(self.untraced[of]));
        Some(Overhead { call, record: launch.saturating_sub(call), launch: traced[1] })
    }

    fn costs(&self) -> Result<[u64; 2]> {
        // SAFETY: the kernel takes no argument, and has run before the probe drops.
        self.context.relaxed(|| unsafe {
            let call = quickest(|| self.module.kernel::<0>(NAME).map(drop));
            let launch = quickest(|| self.kernel.launch(self.stream.raw(), [1, 1], []));
            self.stream.wait_asleep()?;
            Ok([call?, launch?])
        })
    }
}

fn quickest(call: impl Fn() -> Result<()>) -> Result<u64> {
    (0..ROUNDS).try_fold(u64::MAX, |least, _| {
        let began = Instant::now();
        (0..CALLS).try_for_each(|_| call())?;
        Ok(least.min((began.elapsed() / CALLS).as_nanos() as u64))
    })
}

/// One that the program has, or that of the only device. One on any other device would take memory
/// where other processes may need it.
fn primary_context() -> Option<Arc<CudaContext>> {
    let count = CudaContext::device_count().ok()?;
    let is_active = |ordinal: &i32| {
        result::device::get(*ordinal).is_ok_and(|device| has_primary(device) == Ok(true))
    };
    let ordinal = (0..count).find(|ordinal| count == 1 || is_active(ordinal))?;
    let current = result::ctx::get_current().ok()?.unwrap_or(null_mut());
    let context = CudaContext::new(ordinal as usize);
    // SAFETY: it is the context that cudarc has just put aside.
    let _ = unsafe { call!(cuCtxSetCurrent(current)) };
    context.ok()
}
