//! Sweeps three reductions over sizes and blocks, or CPU sums where there is no GPU:
//! `cargo run --release --features suite --example suite -- --help`.

mod common;
#[path = "common/sums.rs"]
mod sums;

use std::convert::Infallible;
use std::hint::black_box;
use std::process::ExitCode;

use common::{AnyResult, Gpu};
use gpu_timer::bench::Suite;
use gpu_timer::{Timeline, cuda_available};
use sums::{BLOCKS, SIZES, Sums, VARIANTS, size_name};

fn main() -> AnyResult<ExitCode> {
    if !cuda_available() {
        return Ok(on_host());
    }
    let s = &Gpu::open(0)?.context.new_stream()?;
    let sums = &Sums::new(s)?;
    let mut suite = Suite::new(s);
    for bytes in SIZES {
        for variant in VARIANTS {
            for block in BLOCKS {
                suite
                    .case("sum", move |bench| {
                        let x = s.alloc_zeros::<f32>(bytes / 4)?;
                        let x = x.as_view();
                        Ok(bench.bytes(bytes as u64).run(|| sums.sum(variant, block, &x))?)
                    })
                    .input("size", size_name(bytes))
                    .choice("variant", variant)
                    .choice("block", block);
            }
        }
    }
    Ok(suite.run())
}

fn on_host() -> ExitCode {
    let variants = [("1", sum::<1> as fn(&[f32]) -> f32), ("4", sum::<4>), ("16", sum::<16>)];
    let mut suite = Suite::new(Timeline::host());
    for bytes in [4 << 10, 64 << 10, 1 << 20] {
        for (lanes, sum) in variants {
            suite
                .case("sum", move |bench| {
                    let x = vec![1f32; bytes / 4];
                    Ok(bench.bytes(bytes as u64).run(|| Ok::<_, Infallible>(sum(black_box(&x))))?)
                })
                .input("size", size_name(bytes))
                .choice("lanes", lanes);
        }
    }
    suite.run()
}

/// With several running sums, the compiler can use vector instructions.
fn sum<const LANES: usize>(x: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for chunk in x.chunks_exact(LANES) {
        sums.iter_mut().zip(chunk).for_each(|(sum, x)| *sum += x);
    }
    sums.iter().sum()
}
