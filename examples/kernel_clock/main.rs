//! Where a tiled matrix product spends its time: `cargo run --release --example kernel_clock`.
//!
//! After `--`, `trace FILE` writes a timeline (with `--features profile`). Both need a GPU and NVRTC.

#[path = "../common/mod.rs"]
mod common;
mod nvrtc;
mod product;

use std::process::ExitCode;
use std::sync::Arc;

use common::{AnyResult, Gpu};
use cudarc::driver::CudaStream;
use gpu_timer::bench::{Bench, Case};
use gpu_timer::kernel_clock::Recorder;
use product::{Product, REGIONS, TILED};

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> AnyResult {
    let stream = Gpu::required()?.context.new_stream()?;
    println!("{}", stream.context().name()?);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => report(&stream),
        #[cfg(feature = "profile")]
        ["trace", path] => trace(&stream, path),
        _ => Err("give no argument, or with the feature `profile`, `trace FILE`".into()),
    }
}

fn report(stream: &Arc<CudaStream>) -> AnyResult {
    let [timed, plain] = nvrtc::timed_and_plain(stream, "", TILED, "tiled")?;
    let product = Product::new(stream, 2048)?;
    let mut recorder = Recorder::new(stream, REGIONS, product.config())?;
    product.launch(&timed, &recorder)?;
    product.check()?;

    let report = recorder.report()?;
    println!("\nAcross warps\n{report}\n\nAcross blocks\n{report:#}");

    // The report describes the kernel only if the timer has left its speed much as it was.
    let slowdown = Bench::new(stream).compare([
        Case::new("GPU_TIMER_OFF", || product.launch(&plain, &recorder)),
        Case::new("with regions", || product.launch(&timed, &recorder)),
    ])?;
    println!("\nThe timer's effect on the kernel\n{slowdown}");
    Ok(())
}

#[cfg(feature = "profile")]
fn trace(stream: &Arc<CudaStream>, path: &str) -> AnyResult {
    let kernel = nvrtc::kernel(stream, "", TILED, "tiled")?;
    let product = Product::new(stream, 1024)?;
    let mut recorder = Recorder::with_intervals(stream, REGIONS, product.config(), 64)?;
    product.launch(&kernel, &recorder)?;
    product.check()?;

    let report = recorder.report()?;
    report.write_chrome_trace(std::fs::File::create(path)?)?;
    println!("{report}\nwrote {} intervals to {path}", report.intervals().len());
    Ok(())
}
