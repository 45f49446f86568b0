//! Kernels that find out what state the device is in.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};

use super::{CYCLE_WORDS, Launcher};
use crate::backend::bench::Cycles;
use crate::backend::cuda::card::attribute;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::module::Kernel;
use crate::backend::cuda::stream::refuse_capture;
use crate::error::Result;

/// A grid whose blocks all run at once, but only on a device that is nearly idle.
pub(super) struct FullWave {
    occupy: Kernel<1>,
    blocks: u32,
}

impl FullWave {
    const THREADS: u32 = 256;

    pub(super) fn new(on: &Launcher<'_>) -> Result<Self> {
        let device = on.stream.context().cu_device();
        let sms = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let threads = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        // The spare sixteenth is for a small resident kernel, which would hardly move a reading.
        let blocks = (sms * (threads / Self::THREADS) * 15 / 16).max(1);
        Ok(Self { occupy: on.module.kernel(c"gpu_timer_occupy")?, blocks })
    }

    pub(super) fn launch(&self, on: &Launcher<'_>, length: Duration) -> Result<()> {
        let (stream, nanos) = (on.stream.cu_stream(), length.as_nanos() as u64);
        // SAFETY: the module is unloaded only after the fence.
        unsafe { self.occupy.launch_grid(&on.context, stream, self.blocks, Self::THREADS, [nanos]) }
    }
}

/// Reads an SM's cycle counter and the timer, before and after some work.
///
/// The clock that NVML reports lags behind the card's throttling, and would take another library.
pub(super) struct CycleCounter(Kernel<1>);

impl CycleCounter {
    /// Each reading is three words: the SM, its cycles and the time.
    const START: usize = CYCLE_WORDS;
    const STOP: usize = CYCLE_WORDS + 3;

    pub(super) fn new(on: &Launcher<'_>) -> Result<Self> {
        on.module.kernel(c"gpu_timer_cycles").map(Self)
    }

    pub(super) fn start(&self, on: &Launcher<'_>) -> Result<()> {
        self.store(on, Self::START)
    }

    pub(super) fn stop(&self, on: &Launcher<'_>) -> Result<()> {
        self.store(on, Self::STOP)
    }

    fn store(&self, on: &Launcher<'_>, word: usize) -> Result<()> {
        // SAFETY: the module and the words are freed only after the fence.
        unsafe { self.0.launch(&on.context, on.stream.cu_stream(), [on.address(word)]) }
    }

    /// Waits for the stream.
    pub(super) fn read(on: &Launcher<'_>) -> Result<Cycles> {
        // Another thread may have begun a capture while the work ran, and a wait would break it.
        refuse_capture(on.stream)?;
        // SAFETY: the stream is alive.
        on.context.relaxed(|| unsafe { call!(cuStreamSynchronize(on.stream.cu_stream())) })?;
        let reading = |first: usize| [0, 1, 2].map(|n| on.word(first + n).load(Ordering::Acquire));
        let [[sm, cycles, time], [last_sm, last_cycles, last_time]] =
            [Self::START, Self::STOP].map(reading);
        // Each SM has a counter of its own.
        let both = last_cycles.checked_sub(cycles).zip(last_time.checked_sub(time));
        Ok(both
            .filter(|_| sm == last_sm)
            .map_or_else(Cycles::default, |(count, nanos)| Cycles { count, nanos }))
    }
}
