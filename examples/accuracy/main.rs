//! How near the benchmark comes to known answers:
//! `cargo run --release --features suite --example accuracy -- [PART]...`.
//!
//! With no part named, it runs them all. `peers.py` measures the same kernels with other tools.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/sums.rs"]
mod sums;

mod cache;
mod known;
mod product;
mod regressions;
mod warnings;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use common::{AnyResult, Gpu};
use cudarc::driver::CudaStream;
use gpu_timer::bench::Measurement;

type Part = fn(&Gpu, &Arc<CudaStream>) -> AnyResult;

const PARTS: [(&str, Part); 8] = [
    ("known", known::lengths),
    ("verdicts", known::verdicts),
    ("cache", cache::flushes),
    ("product", product::rested_and_hot),
    ("decode", product::decode_step),
    ("warnings", warnings::provoke),
    ("unchanged", regressions::unchanged),
    ("slower", regressions::slower),
];

fn main() -> AnyResult<ExitCode> {
    let gpu = Gpu::required()?;
    let stream = gpu.context.new_stream()?;
    let mut names: Vec<_> = std::env::args().skip(1).collect();
    // Some parts start this program again, for work that needs a process of its own.
    match names.split_first() {
        Some((role, args)) if role == "as-suite" => return regressions::suite(&stream, args),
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
    Ok(ExitCode::SUCCESS)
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
    command.arg(role);
    Ok(command)
}
