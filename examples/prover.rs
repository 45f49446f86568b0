//! Where a proof's time goes, in a toy prover with stages on the CPU and on five streams:
//! `GPU_TIMER=kernels,report,skip=2 cargo run --release --features cupti --example prover`.
//!
//! It needs NVRTC. The work itself is in `common/prover.rs`.

#[path = "common/prover.rs"]
pub(crate) mod work;

use std::error::Error;
use std::time::Instant;

use cudarc::driver::{CudaContext, DriverError};
use gpu_timer::{Parent, Timeline, cuda_available, display, scope};
use rayon::prelude::*;
use work::{Lane, Prover, Stages};

const PROOFS: u32 = 22;

fn main() -> Result<(), Box<dyn Error>> {
    // Reads GPU_TIMER now, and writes what it asks for when this is dropped.
    #[cfg(feature = "profile")]
    let _profile = gpu_timer::init_from_env()?;
    #[cfg(not(feature = "profile"))]
    println!("This build has no profiler: add `--features cupti`.");

    if !cuda_available() {
        println!("No CUDA driver or device found: there is nothing to prove on.");
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let mut prover = Prover::new(&context)?;
    let mut times = Vec::new();
    for _ in 0..PROOFS {
        let began = Instant::now();
        prove(&mut prover)?;
        times.push(began.elapsed());
    }
    times.sort();
    println!("The median proof took {} on {}.", display(times[times.len() / 2]), context.name()?);
    prover.check()?;
    println!("The last one agrees with the CPU.");
    Ok(())
}

pub(crate) fn prove(Prover { lanes, stages, proof }: &mut Prover) -> Result<(), DriverError> {
    scope!(Timeline::host(), "prove");
    // Scopes nest by thread, so rayon's workers have to be told where theirs belong.
    let parent = Parent::current();
    lanes.par_iter_mut().try_for_each(|lane| {
        scope!(parent: &parent, Timeline::host(), "column");
        commit(stages, lane)
    })?;
    {
        scope!(proof.stream.clone(), "read back");
        stages.read_back(lanes, proof)?;
    }
    {
        scope!(Timeline::host(), "transcript");
        stages.transcript(proof);
    }
    scope!(proof.stream.clone(), "fold");
    stages.fold(lanes, proof)
}

fn commit(stages: &Stages, lane: &mut Lane) -> Result<(), DriverError> {
    let stream = lane.stream.clone();
    {
        scope!(Timeline::host(), "fill");
        stages.fill(lane);
    }
    {
        scope!(&stream, "upload");
        stages.upload(lane)?;
    }
    {
        scope!(&stream, "ntt");
        stages.ntt(lane)?;
    }
    scope!(&stream, "hash");
    stages.hash(lane)
}
