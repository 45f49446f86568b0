//! What regions cost a kernel, beside the same kernel built with `GPU_TIMER_OFF`.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::{CudaFunction, CudaStream, PushKernelArg};
use gpu_timer::bench::{Bench, Case};
use gpu_timer::display;
use gpu_timer::kernel_clock::{Builder, Recorder};

use super::accuracy::{KNOWN, complete_report};
use super::nvrtc::timed_and_plain;
use super::product::{Product, REGIONS, TILED};
use crate::common::{AnyResult, grid};

const SHORT: &str = include_str!("short.cu");
const ROWS: &str = include_str!("rows.cu");
const PIPELINED: &str = include_str!("pipelined.cu");
const SAMPLES: u64 = 31;

pub fn long_blocks(stream: &Arc<CudaStream>) -> AnyResult {
    println!("\nSlowdown against GPU_TIMER_OFF, median of {SAMPLES}, and what the report says");
    tiled(stream)?;
    arithmetic(stream)
}

fn tiled(stream: &Arc<CudaStream>) -> AnyResult {
    for depth in [64, 32] {
        let kernels =
            timed_and_plain(stream, "", &format!("#define DEPTH {depth}\n{TILED}"), "tiled")?;
        // Several waves of blocks, and then about one block for each SM.
        for side in [2048, 704] {
            let product = Product::new(stream, side)?;
            let totals = Recorder::builder(REGIONS, product.config());
            print!("tiled, side {side}, depth {depth}");
            let ways = with_intervals(totals, 2 * side / depth + 1);
            compare(stream, &kernels, ways, &|kernel, recorder| product.launch(kernel, recorder))?;
        }
    }
    Ok(())
}

/// The worst case: with the SM full, each instruction of a region displaces one of the kernel's.
fn arithmetic(stream: &Arc<CudaStream>) -> AnyResult {
    let kernels = timed_and_plain(stream, "", KNOWN, "busy")?;
    let sms = stream.context().attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
    let out = stream.alloc_zeros::<f32>(1)?;
    for (per_sm, steps) in [(1, 900), (8, 220), (8, 500)] {
        let config = grid(sms * per_sm, 256);
        print!("arithmetic, {} warps per SM, {steps} steps", per_sm * 8);
        let ways = with_intervals(Recorder::builder(REGIONS, config), 100);
        compare(stream, &kernels, ways, &|kernel, recorder| {
            let mut launch = stream.launch_builder(kernel);
            // SAFETY: the arguments are those of `busy`.
            unsafe { launch.arg(&out).arg(&steps).arg(recorder).launch(config) }?;
            Ok(())
        })?;
    }
    Ok(())
}

pub fn short_blocks(stream: &Arc<CudaStream>) -> AnyResult {
    println!("\nSlowdown of short blocks against GPU_TIMER_OFF, median of {SAMPLES}");
    for (name, blocks) in [("map", 50_000), ("reduce", 1 << 16)] {
        let config = grid(blocks, 256);
        let count = blocks * 256;
        let input = stream.alloc_zeros::<f32>(count as usize)?;
        let output = stream.alloc_zeros::<f32>(count as usize)?;
        let totals = Recorder::builder(REGIONS, config);
        for define in ["", "GPU_TIMER_NO_WAIT"] {
            let kernels = timed_and_plain(stream, define, SHORT, name)?;
            print!("{name}, {blocks} blocks {define}");
            let ways = [
                ("totals", totals.clone()),
                ("full spread", totals.clone().full_spread()),
                ("one in 64", totals.clone().sample_one_in(64)),
                ("one in 100", totals.clone().sample_one_in(100)),
            ];
            compare(stream, &kernels, ways, &|kernel, recorder| {
                let mut launch = stream.launch_builder(kernel);
                // SAFETY: both kernels take these arguments, and stay within `count` elements.
                unsafe {
                    launch.arg(&input).arg(&output).arg(&count).arg(recorder).launch(config)
                }?;
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// Which region pays for the loads, and what it costs to wait for them.
pub fn loads(stream: &Arc<CudaStream>) -> AnyResult {
    println!("\nThe loads' share, which is the first, and the slowdown against GPU_TIMER_OFF");
    let config = grid(4096, 256);
    let input = stream.alloc_zeros::<f32>(4096 * 4096)?;
    let output = stream.alloc_zeros::<f32>(4096 * 4096)?;
    for name in ["softmax", "layer_norm"] {
        for define in ["", "PIN GPU_TIMER_NO_WAIT", "GPU_TIMER_NO_WAIT"] {
            let kernels = timed_and_plain(stream, define, ROWS, name)?;
            print!("{name} {define}");
            let totals = Recorder::builder(["load", "first", "second", "store"], config);
            compare(stream, &kernels, [("totals", totals)], &|kernel, recorder| {
                let mut launch = stream.launch_builder(kernel);
                // SAFETY: both kernels take these arguments, and a row of 4,096 for each block.
                unsafe { launch.arg(&input).arg(&output).arg(recorder).launch(config) }?;
                Ok(())
            })?;
        }
    }
    for side in [2048, 704] {
        let product = Product::new(stream, side)?;
        for define in ["", "AHEAD", "GPU_TIMER_NO_WAIT"] {
            let kernels = timed_and_plain(stream, define, PIPELINED, "pipelined")?;
            print!("pipelined, side {side} {define}");
            let ways = [("totals", Recorder::builder(REGIONS, product.config()))];
            compare(stream, &kernels, ways, &|kernel, recorder| product.launch(kernel, recorder))?;
            product.check()?;
        }
    }
    Ok(())
}

/// Totals alone, and with room for the intervals of a sample's two launches.
fn with_intervals(totals: Builder, calls: usize) -> [(&'static str, Builder); 2] {
    [("totals", totals.clone()), ("intervals", totals.intervals(2 * calls))]
}

/// Prints the kernel's time, and a line for each way of recording and for the null recorder.
fn compare(
    stream: &Arc<CudaStream>,
    [timed, plain]: &[CudaFunction; 2],
    ways: impl IntoIterator<Item = (&'static str, Builder)>,
    launch: &dyn Fn(&CudaFunction, &Recorder) -> AnyResult,
) -> AnyResult {
    let mut runs = vec![("plain", plain, Recorder::off())];
    for (way, builder) in ways {
        runs.push((way, timed, builder.build(stream)?));
    }
    runs.push(("null", timed, Recorder::off()));
    let cases = runs.iter_mut().map(|(way, kernel, recorder)| {
        let kernel = *kernel;
        // A full buffer would make intervals cheaper, and the first launch after a reset calibrates.
        let setup = move |recorder: &mut Recorder| {
            recorder.reset()?;
            launch(kernel, recorder)
        };
        Case::with_setup(*way, recorder, setup, move |recorder| launch(kernel, recorder))
    });
    let comparison = Bench::new(stream).warm().samples(SAMPLES).compare(cases)?;

    let time = display(comparison.measurements()[0].median().ok_or("too short")?);
    println!(": {time}, {} registers, {} with regions", plain.num_regs()?, timed.num_regs()?);
    for (case, (way, _, recorder)) in runs.iter_mut().enumerate().skip(1) {
        let ratio = comparison.ratio(case).ok_or("too short")?;
        println!("  {way:<11} {:+6.1}%{}", (ratio.value() - 1.0) * 100.0, own_account(recorder)?);
    }
    Ok(())
}

fn own_account(recorder: &mut Recorder) -> AnyResult<String> {
    if recorder.is_off() {
        return Ok(String::new());
    }
    let report = complete_report(recorder)?;
    let per_call =
        report.rows().iter().filter_map(|row| Some(display(row.per_call()?).to_string()));
    let called = report.rows().iter().filter(|row| row.calls() > 0);
    let shares = Vec::from_iter(called.map(|row| format!("{:.0}", row.share() * 100.0)));
    Ok(format!(
        "  timer {:4.1}% of a warp's life, empty region {:3} cycles, calls of {}, shares {}",
        report.overhead().ok_or("no overhead")? * 100.0,
        report.empty_region_cycles().ok_or("no cost")?,
        per_call.collect::<Vec<_>>().join(" / "),
        shares.join(" / "),
    ))
}
