//! How near the benchmark comes to known answers. This needs a GPU, NVRTC and cuBLAS.
//!
//! `bench/peers.py` measures the same kernels with other tools.

#[path = "../common/sums.rs"]
mod sums;

mod cache;
mod known;
mod memory;
mod product;
mod regressions;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use gpu_timer::bench::Measurement;

use crate::common::{AnyResult, Gpu};

type Part = fn(&Gpu, &Arc<CudaStream>) -> AnyResult;

const PARTS: [(&str, Part); 11] = [
    ("known", known::lengths),
    ("verdicts", known::verdicts),
    ("cache", cache::flushes),
    ("addresses", cache::addresses),
    ("peers", cache::beside_peers),
    ("fusion", cache::fusion),
    ("product", product::rested_and_hot),
    ("decode", product::decode_step),
    ("warnings", warnings::provoke),
    ("unchanged", regressions::unchanged),
    ("slower", regressions::slower),
];

pub fn run(parts: &[String]) -> AnyResult {
    let gpu = Gpu::required()?;
    let stream = gpu.context.new_stream()?;
    let mut names = parts.to_vec();
    // Some parts start this program again, for work that needs a process of its own.
    match names.split_first() {
        Some((role, args)) if role == "as-suite" => return regressions::suite(&stream, args),
        Some((role, args)) if role == "as-writers" => return regressions::writers(&stream, args),
        Some((role, _)) if role == "as-neighbour" => return warnings::neighbour(&stream),
        Some((role, _)) if role == "as-blocking" => return warnings::blocking(&gpu, &stream),
        Some(_) => {}
        None => names.extend(PARTS.map(|(name, _)| name.into())),
    }
    println!("{}", gpu.context.name()?);
    for name in names {
        let known = || format!("the parts are {:?}", PARTS.map(|(name, _)| name));
        let (_, part) = PARTS.iter().find(|(part, _)| *part == name).ok_or_else(known)?;
        println!();
        part(&gpu, &stream)?;
    }
    Ok(())
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn corrected(measured: &Measurement) -> AnyResult<f64> {
    Ok(micros(measured.median().ok_or_else(|| measured.to_string())?))
}

/// This program, in another role.
fn again(role: &str) -> AnyResult<std::process::Command> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args(["bench", role]);
    Ok(command)
}
