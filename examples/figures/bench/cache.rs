//! Both flushes, beside the truth: no flush, and buffers that rotate through far more than L2.

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaSlice, CudaStream};
use gpu_timer::bench::Bench;

use super::sums::Sums;
use super::{corrected, micros};
use crate::common::{AnyResult, Gpu};

const ROTATION: usize = 1 << 30;

pub fn flushes(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let sums = Sums::new(s)?;
    println!("work   MiB each   rotating  read flush     off by  written flush     off by");
    for work in ["sum", "copy", "saxpy"] {
        for mib in [4, 8, 16, 32, 64, 128, 256] {
            let buffers = || (0..ROTATION / (mib << 20)).map(|_| s.alloc_zeros::<f32>(mib << 18));
            let x: Vec<CudaSlice<f32>> = buffers().collect::<Result<_, _>>()?;
            let mut y: Vec<CudaSlice<f32>> = buffers().collect::<Result<_, _>>()?;
            let mut measure = |bench: Bench, buffers: usize| {
                let mut turn = 0;
                corrected(&bench.run(|| {
                    turn = (turn + 1) % buffers;
                    match work {
                        "sum" => sums.sum("vector", 256, &x[turn].as_view()),
                        "copy" => sums.copy(&x[turn].as_view(), &y[turn].as_view()),
                        _ => Ok(gpu.saxpy(s, &x[turn], &mut y[turn])?),
                    }
                })?)
            };
            let truth = measure(Bench::new(s).warm(), x.len())?;
            let read = measure(Bench::new(s), 1)?;
            let written = measure(Bench::new(s).flush_by_writing(), 1)?;
            let [a, b] = [read, written].map(|time| 100.0 * (time / truth - 1.0));
            println!(
                "{work:5}  {mib:8}  {truth:9.2}  {read:10.2}  {a:+8.1}%  {written:13.2}  {b:+8.1}%"
            );
        }
    }
    beside_nvbench(&sums, s)
}

/// The sums that `peers.py` gives to nvbench, measured as it measures them.
fn beside_nvbench(sums: &Sums, s: &Arc<CudaStream>) -> AnyResult {
    println!();
    for mib in [1, 16, 128] {
        let x = s.alloc_zeros::<f32>(mib << 18)?;
        let began = Instant::now();
        let measured =
            Bench::new(s).flush_by_writing().run(|| sums.sum("vector", 256, &x.as_view()))?;
        let raw = micros(measured.raw());
        let seconds = began.elapsed().as_secs_f64();
        println!("a sum of {mib} MiB, written flush: {raw:.2} µs raw in {seconds:.2} s");
    }
    Ok(())
}
