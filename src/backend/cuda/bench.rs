//! A stream as a benchmark uses it.

mod probes;

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use cudarc::driver::CudaStream;

use super::card;
use super::context::Context;
use super::fence::Fence;
use super::flush::{self, Flush};
use super::gate::Gate;
use super::module::{Module, Pinned};
use super::stream::refuse_capture;
use crate::backend::bench::{BenchDevice, Cycles, FlushBy};
use crate::error::Result;
use crate::output::card::Card;
use probes::{CycleCounter, FullWave};

/// What the benchmark's kernels run on and use. Making and dropping one wait for the device.
pub(super) struct Launcher<'a> {
    /// First, so that it waits for the kernels before anything that they use is freed.
    fence: Fence<&'a CudaStream>,
    pub stream: &'a CudaStream,
    pub context: Context,
    pub module: Module,
    /// One allocation serves every kernel, since each takes milliseconds.
    pinned: Pinned,
}

/// Where the gate's two words and the cycle counter's six begin, in the pinned memory.
pub(super) const GATE_WORDS: usize = 0;
const CYCLE_WORDS: usize = 2;
const WORDS: usize = 8;

impl Launcher<'_> {
    pub(super) fn word(&self, index: usize) -> &AtomicU64 {
        &self.pinned.words()[index]
    }

    /// The word's address on the device.
    pub(super) fn address(&self, index: usize) -> u64 {
        self.pinned.device_address + 8 * index as u64
    }
}

pub(super) struct Device<'a> {
    /// First, so that its fence covers the flush's buffer too.
    on: Launcher<'a>,
    card: Card,
    gate: Gate,
    flush: Option<Flush>,
    full_wave: FullWave,
    counter: CycleCounter,
}

impl<'a> Device<'a> {
    pub(super) fn new(stream: &'a CudaStream, cold: bool) -> Result<Self> {
        refuse_capture(stream)?;
        let context = Context::new(stream.context())?;
        let module = Module::load(&context, include_str!("gate.ptx"))?;
        let (fence, pinned) = (Fence::new(context.clone(), stream)?, Pinned::new(&context, WORDS)?);
        let on = Launcher { fence, stream, context, module, pinned };
        Ok(Self {
            card: card::describe(stream.context().cu_device())?,
            gate: Gate::new(&on)?,
            full_wave: FullWave::new(&on)?,
            counter: CycleCounter::new(&on)?,
            flush: cold.then(|| Flush::new(&on)).transpose()?,
            on,
        })
    }
}

impl BenchDevice for Device<'_> {
    fn card(&self) -> &Card {
        &self.card
    }

    fn prepare(&self, flush: Option<FlushBy>) -> Result<()> {
        refuse_capture(self.on.stream)?;
        self.flush.as_ref().zip(flush).map_or(Ok(()), |(flush, by)| flush.queue(&self.on, by))
    }

    fn has_persisting_lines(&self) -> Result<bool> {
        flush::has_persisting_lines(&self.on)
    }

    fn close_gate(&self, deadline: Duration) -> Result<()> {
        self.gate.close(&self.on, deadline)
    }

    fn open_gate(&self) {
        Gate::open(&self.on);
    }

    fn gate_timed_out(&self) -> bool {
        self.gate.timed_out(&self.on)
    }

    fn launch_empty(&self) -> Result<()> {
        self.gate.launch_empty(&self.on)
    }

    fn launch_full_wave(&self, length: Duration) -> Result<()> {
        self.full_wave.launch(&self.on, length)
    }

    fn start_counting_cycles(&self) -> Result<()> {
        self.counter.start(&self.on)?;
        // The closure comes next, and may leave a capture open.
        self.on.fence.advance()
    }

    fn stop_counting_cycles(&self) -> Result<()> {
        self.counter.stop(&self.on)?;
        // A capture may begin before this kernel has been waited for.
        self.on.fence.advance()
    }

    fn cycles(&self) -> Result<Cycles> {
        CycleCounter::read(&self.on)
    }
}
