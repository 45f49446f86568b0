//! Kernels that find out what state the device is in.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};

use super::launcher::{CYCLE_WORDS, Launcher};
use crate::backend::bench::{self, Cycles};
use crate::backend::cuda::driver::call;
use crate::backend::cuda::module::Kernel;
use crate::backend::cuda::stream::refuse_capture;
use crate::error::Result;

pub(super) struct EmptyKernel<'a> {
    on: Rc<Launcher<'a>>,
    kernel: Kernel<0>,
}

impl<'a> EmptyKernel<'a> {
    pub(super) fn new(on: &Rc<Launcher<'a>>) -> Result<Self> {
        Ok(Self { on: on.clone(), kernel: on.kernel(c"gpu_timer_empty")? })
    }
}

impl bench::EmptyKernel for EmptyKernel<'_> {
    fn launch(&self) -> Result<()> {
        // SAFETY: the kernel touches no memory.
        unsafe { self.on.launch(&self.kernel, [1, 1], []) }
    }
}

/// A grid whose blocks all run at once, but only on a device that is nearly idle.
pub(super) struct FullWave<'a> {
    on: Rc<Launcher<'a>>,
    kernel: Kernel<1>,
    grid: [u32; 2],
}

impl<'a> FullWave<'a> {
    pub(super) fn new(on: &Rc<Launcher<'a>>) -> Result<Self> {
        const THREADS: u32 = 256;
        let sms = on.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let threads = on.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        // The spare sixteenth is for a small resident kernel, which would hardly move a reading.
        let blocks = (sms * (threads / THREADS) * 15 / 16).max(1);
        let kernel = on.kernel(c"gpu_timer_occupy")?;
        Ok(Self { on: on.clone(), kernel, grid: [blocks, THREADS] })
    }
}

impl bench::FullWave for FullWave<'_> {
    fn launch(&self, length: Duration) -> Result<()> {
        // SAFETY: the kernel touches no memory.
        unsafe { self.on.launch(&self.kernel, self.grid, [length.as_nanos() as u64]) }
    }
}

/// Reads an SM's cycle counter and the timer, before and after some work.
///
/// The clock that NVML reports lags behind the card's throttling, and would take another library.
pub(super) struct CycleCounter<'a> {
    on: Rc<Launcher<'a>>,
    kernel: Kernel<1>,
}

/// Each reading is three words: the SM, its cycles and the time.
const START: usize = CYCLE_WORDS;
const STOP: usize = CYCLE_WORDS + 3;

impl<'a> CycleCounter<'a> {
    pub(super) fn new(on: &Rc<Launcher<'a>>) -> Result<Self> {
        Ok(Self { on: on.clone(), kernel: on.kernel(c"gpu_timer_cycles")? })
    }

    fn store(&self, word: usize) -> Result<()> {
        // SAFETY: the kernel writes three of the counter's words.
        unsafe { self.on.launch(&self.kernel, [1, 1], [self.on.address(word)]) }?;
        // The closure, or another thread, may begin a capture before this has been waited for.
        self.on.fence.advance()
    }
}

impl bench::CycleCounter for CycleCounter<'_> {
    fn start(&self) -> Result<()> {
        self.store(START)
    }

    fn stop(&self) -> Result<()> {
        self.store(STOP)
    }

    fn read(&self) -> Result<Cycles> {
        let on = &self.on;
        // Another thread may have begun a capture while the work ran, and a wait would break it.
        refuse_capture(on.stream)?;
        // SAFETY: the stream is alive.
        on.context.relaxed(|| unsafe { call!(cuStreamSynchronize(on.stream.cu_stream())) })?;
        let reading = |first: usize| [0, 1, 2].map(|n| on.word(first + n).load(Ordering::Acquire));
        let [sm, cycles, time] = reading(START);
        let [last_sm, last_cycles, last_time] = reading(STOP);
        // Each SM has a counter of its own.
        let both = last_cycles.checked_sub(cycles).zip(last_time.checked_sub(time));
        Ok(both
            .filter(|_| sm == last_sm)
            .map_or_else(Cycles::default, |(count, nanos)| Cycles { count, nanos }))
    }
}
