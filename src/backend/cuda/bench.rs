//! The parts that a CUDA stream gives a benchmark.

mod flush;
mod gate;
mod launcher;
mod probes;

use std::rc::Rc;

use cudarc::driver::CudaStream;

use crate::backend::bench::Parts;
use crate::error::Result;
use launcher::Launcher;

pub(super) fn parts(stream: &CudaStream, cold: bool) -> Result<Parts<'_>> {
    let on = &Rc::new(Launcher::new(stream)?);
    Ok(Parts {
        gate: Some(Box::new(gate::Gate::new(on)?)),
        empty_kernel: Some(Box::new(probes::EmptyKernel::new(on)?)),
        full_wave: Some(Box::new(probes::FullWave::new(on)?)),
        cycle_counter: Some(Box::new(probes::CycleCounter::new(on)?)),
        flush: if cold { Some(Box::new(flush::Flush::new(on)?)) } else { None },
    })
}
