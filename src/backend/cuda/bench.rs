//! A stream as a benchmark uses it.

use std::time::Duration;

use cudarc::driver::CudaStream;

use super::context::Context;
use super::flush::Flush;
use super::gate::Gate;
use super::stream::refuse_capture;
use crate::backend::bench::BenchDevice;
use crate::error::Result;

pub(super) struct Device<'a> {
    stream: &'a CudaStream,
    gate: Gate,
    flush: Option<Flush>,
}

impl<'a> Device<'a> {
    pub(super) fn new(stream: &'a CudaStream, cold: bool) -> Result<Self> {
        refuse_capture(stream)?;
        let context = Context::new(stream.context())?;
        let flush = cold.then(|| Flush::new(context.clone())).transpose()?;
        Ok(Self { stream, gate: Gate::load(context)?, flush })
    }
}

impl BenchDevice for Device<'_> {
    fn prepare(&self) -> Result<()> {
        refuse_capture(self.stream)?;
        self.flush.iter().try_for_each(|flush| flush.queue(self.stream))
    }

    fn shut_gate(&self, deadline: Duration) -> Result<()> {
        self.gate.shut(self.stream, deadline)
    }

    fn open_gate(&self) {
        self.gate.open();
    }

    fn gate_timed_out(&self) -> bool {
        self.gate.gave_up()
    }

    fn launch_empty(&self) -> Result<()> {
        self.gate.launch_empty(self.stream)
    }
}
