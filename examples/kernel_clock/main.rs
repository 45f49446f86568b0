//! Where a tiled matrix product spends its time: `cargo run --release --example kernel_clock`.
//!
//! After `--`, `measure` prints the accuracy and cost of regions, and `trace FILE` writes a
//! timeline (with `--features profile`). All need a GPU and NVRTC.

#[path = "../common/mod.rs"]
mod common;
mod measure;
mod nvrtc;

use std::process::ExitCode;
use std::sync::Arc;

use common::{AnyResult, Gpu};
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use gpu_timer::kernel_clock::Recorder;

const TILED: &str = include_str!("tiled.cu");
const REGIONS: [&str; 3] = ["load", "compute", "store"];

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
        ["measure"] => measure::all(&stream),
        #[cfg(feature = "profile")]
        ["trace", path] => trace(&stream, path),
        _ => Err("give no argument, `measure`, or with the feature `profile`, `trace FILE`".into()),
    }
}

fn report(stream: &Arc<CudaStream>) -> AnyResult {
    let kernel = nvrtc::kernel(stream, TILED, "tiled")?;
    let mut product = Product::new(stream, 2048)?;
    let mut recorder = Recorder::new(stream, REGIONS, product.config())?;
    product.launch(&kernel, &recorder)?;
    product.check()?;

    let report = recorder.report()?;
    println!("\nAcross warps\n{report}\n\nAcross blocks\n{report:#}");
    Ok(())
}

#[cfg(feature = "profile")]
fn trace(stream: &Arc<CudaStream>, path: &str) -> AnyResult {
    let kernel = nvrtc::kernel(stream, TILED, "tiled")?;
    let mut product = Product::new(stream, 1024)?;
    let mut recorder = Recorder::with_intervals(stream, REGIONS, product.config(), 64)?;
    product.launch(&kernel, &recorder)?;
    product.check()?;

    let report = recorder.report()?;
    report.write_chrome_trace(std::fs::File::create(path)?)?;
    println!("{report}\nwrote {} intervals to {path}", report.intervals().len());
    Ok(())
}

/// A square matrix, and room for its product with itself.
struct Product {
    stream: Arc<CudaStream>,
    side: usize,
    factor: CudaSlice<f32>,
    result: CudaSlice<f32>,
}

impl Product {
    /// `side` is a multiple of the kernel's tile, 64.
    fn new(stream: &Arc<CudaStream>, side: usize) -> AnyResult<Self> {
        let factor = stream.clone_htod(&(0..side * side).map(element).collect::<Vec<_>>())?;
        Ok(Self { stream: stream.clone(), side, factor, result: stream.alloc_zeros(side * side)? })
    }

    fn config(&self) -> LaunchConfig {
        let tiles = self.side as u32 / 64;
        LaunchConfig { grid_dim: (tiles, tiles, 1), block_dim: (16, 16, 1), shared_mem_bytes: 0 }
    }

    fn launch(&mut self, kernel: &CudaFunction, recorder: &Recorder) -> AnyResult {
        let (side, config) = (self.side as i32, self.config());
        let mut launch = self.stream.launch_builder(kernel);
        launch.arg(&self.factor).arg(&self.factor).arg(&mut self.result).arg(&side).arg(recorder);
        // SAFETY: the arguments are those of `tiled`, and the grid covers the matrices exactly.
        unsafe { launch.launch(config) }?;
        Ok(())
    }

    /// Compares a sample of the result with the CPU's.
    fn check(&self) -> AnyResult {
        let (side, result) = (self.side, self.stream.clone_dtoh(&self.result)?);
        for (index, &found) in result.iter().enumerate().step_by(997) {
            let (row, column) = (index / side, index % side);
            let terms = (0..side).map(|k| element(row * side + k) * element(k * side + column));
            if found != terms.sum::<f32>() {
                return Err(format!("the product is wrong at ({row}, {column})").into());
            }
        }
        Ok(())
    }
}

/// Small whole numbers, whose sums are exact in any order.
fn element(index: usize) -> f32 {
    (index % 7) as f32
}
