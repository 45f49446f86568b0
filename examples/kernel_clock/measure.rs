//! How true regions are, and what they cost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use gpu_timer::kernel_clock::{Recorder, Report};
use gpu_timer::{GpuTimer, display};

use crate::common::{AnyResult, grid, median, us};
use crate::{Product, REGIONS, TILED, nvrtc};

const KNOWN: &str = include_str!("known.cu");

pub fn all(stream: &Arc<CudaStream>) -> AnyResult {
    let kernel = nvrtc::kernel(stream, KNOWN, "known")?;
    let known = Known { stream, kernel };
    lengths(&known)?;
    shares(&known)?;
    slowdown(stream)?;
    decoding(&known)
}

struct Known<'a> {
    stream: &'a Arc<CudaStream>,
    kernel: CudaFunction,
}

impl Known<'_> {
    fn run(
        &self,
        grid: LaunchConfig,
        micros: [u64; 3],
        rounds: u32,
        per_warp: usize,
    ) -> AnyResult<Recorder> {
        let recorder = Recorder::with_intervals(self.stream, ["a", "b", "c"], grid, per_warp)?;
        let [a, b, c] = micros.map(|micros| micros * 1000);
        let mut launch = self.stream.launch_builder(&self.kernel);
        // SAFETY: the arguments are those of `known`.
        unsafe { launch.arg(&a).arg(&b).arg(&c).arg(&rounds).arg(&recorder).launch(grid) }?;
        self.stream.synchronize()?;
        Ok(recorder)
    }
}

/// A report that lacks something would flatter the figures.
fn whole(recorder: &mut Recorder) -> AnyResult<Report> {
    let report = recorder.report()?;
    if report.left_out().is_empty() { Ok(report) } else { Err(report.to_string().into()) }
}

fn lengths(known: &Known) -> AnyResult {
    println!(
        "\nA region of known length: error of the median and the worst of 21 launches (goal: 1%)"
    );
    for (blocks, threads) in [(1, 1), (1, 32), (128, 128)] {
        for micros in [10, 100, 1000, 10_000] {
            let mut errors = Vec::new();
            for _ in 0..21 {
                let report = whole(&mut known.run(grid(blocks, threads), [micros, 0, 0], 1, 0)?)?;
                let reading = report.rows()[0].per_call().ok_or("no time")?;
                errors.push((reading.div_duration_f64(us(micros)) - 1.0) * 100.0);
            }
            let worst = errors.iter().fold(0.0, |worst, error| error.abs().max(worst));
            let (length, typical) = (display(us(micros)), median(errors));
            println!(
                "{blocks:>4} × {threads:<3} threads {length:>10} {typical:+7.3}% {worst:7.3}%"
            );
        }
    }
    Ok(())
}

fn shares(known: &Known) -> AnyResult {
    println!("\nShares of regions in the ratio 1:2:7 (goal: within 1 point)");
    for unit in [1, 10, 1000] {
        let report = whole(&mut known.run(grid(128, 128), [unit, 2 * unit, 7 * unit], 1, 0)?)?;
        let shares: Vec<f64> = report.rows().iter().map(|row| row.share() * 100.0).collect();
        println!("{:>10} in all {shares:.2?}", display(us(10 * unit)));
    }
    Ok(())
}

fn slowdown(stream: &Arc<CudaStream>) -> AnyResult {
    println!(
        "\nSlowdown against GPU_TIMER_OFF, median of 31 (goal: 5% for tiled, regions of 2 µs)"
    );
    println!(
        "{:>51} {:>9} {:>7}  registers  empty region, per call",
        "plain  totals", "intervals", "null"
    );
    for depth in [32, 64] {
        let kernels = timed_and_plain(stream, &format!("#define DEPTH {depth}"), TILED, "tiled")?;
        // About one block for each SM, and then several waves of blocks.
        for side in [704, 2048] {
            let mut product = Product::new(stream, side)?;
            print!("{:<33}", format!("tiled, side {side}, depth {depth}"));
            compare(
                stream,
                &kernels,
                product.config(),
                2 * side / depth + 1,
                |kernel, recorder| product.launch(kernel, recorder),
            )?;
        }
    }
    // The worst case: with the SM full, each instruction of a region displaces one of the kernel's.
    let kernels = timed_and_plain(stream, "", KNOWN, "busy")?;
    let sms = stream.context().attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
    let mut out = stream.alloc_zeros::<f32>(1)?;
    for (per_sm, steps) in [(1, 900), (8, 220)] {
        let config = grid(sms * per_sm, 256);
        print!("{:<33}", format!("arithmetic, {} warps per SM", per_sm * 8));
        compare(stream, &kernels, config, 100, |kernel, recorder| {
            let mut launch = stream.launch_builder(kernel);
            // SAFETY: the arguments are those of `busy`.
            unsafe { launch.arg(&mut out).arg(&steps).arg(recorder).launch(config) }?;
            Ok(())
        })?;
    }
    Ok(())
}

fn timed_and_plain(
    stream: &CudaStream,
    define: &str,
    source: &str,
    name: &str,
) -> AnyResult<[CudaFunction; 2]> {
    let away = format!("{define}\n#define GPU_TIMER_OFF");
    Ok([
        nvrtc::kernel_with(stream, define, source, name)?,
        nvrtc::kernel_with(stream, &away, source, name)?,
    ])
}

/// Prints a line for a kernel in which each warp makes this many `calls`.
fn compare(
    stream: &Arc<CudaStream>,
    [timed, plain]: &[CudaFunction; 2],
    config: LaunchConfig,
    calls: usize,
    mut launch: impl FnMut(&CudaFunction, &Recorder) -> AnyResult,
) -> AnyResult {
    let mut totals = Recorder::new(stream, REGIONS, config)?;
    let mut intervals = Recorder::with_intervals(stream, REGIONS, config, 2 * calls)?;
    let off = Recorder::off();
    let ways = [(plain, &off), (timed, &totals), (timed, &intervals), (timed, &off)];
    let mut samples = ways.map(|_| Vec::new());
    for turn in 0..31 * ways.len() {
        let way = (turn + turn / ways.len()) % ways.len();
        let (kernel, recorder) = ways[way];
        recorder.reset()?;
        // This launch times the empty regions, and keeps the host's delay out of the next.
        launch(kernel, recorder)?;
        let timer = GpuTimer::start(stream);
        launch(kernel, recorder)?;
        samples[way].push(timer.elapsed()?.as_secs_f64());
    }
    let [base, rest @ ..] = samples.map(median);
    let [with_totals, with_intervals, null] = rest.map(|time| (time / base - 1.0) * 100.0);
    let (report, traced) = (whole(&mut totals)?, whole(&mut intervals)?);
    let [cost, traced_cost] = [&report, &traced].map(Report::empty_region_cycles);
    let per_call =
        report.rows().iter().filter_map(|row| Some(display(row.per_call()?).to_string()));
    println!(
        "{:>10} {with_totals:+6.1}% {with_intervals:+8.1}% {null:+6.1}% {:>5} → {:<2}  {} or {} cycles, {}",
        display(Duration::from_secs_f64(base)),
        plain.num_regs()?,
        timed.num_regs()?,
        cost.ok_or("no cost")?,
        traced_cost.ok_or("no cost")?,
        per_call.collect::<Vec<_>>().join(" / "),
    );
    Ok(())
}

fn decoding(known: &Known) -> AnyResult {
    println!("\nCopying and decoding, median of 5 (goal: a million records in 100 ms, linear)");
    for quarters in [1, 4, 16] {
        let intervals = known.run(grid(210 * quarters, 128), [0; 3], 100, 300)?;
        let totals = known.run(grid(21_000 * quarters, 128), [0; 3], 1, 0)?;
        for (kind, mut recorder) in [("intervals", intervals), ("totals", totals)] {
            let (mut times, mut records) = (Vec::new(), 0);
            for _ in 0..5 {
                let start = Instant::now();
                let report = whole(&mut recorder)?;
                times.push(start.elapsed().as_secs_f64() * 1e3);
                records = report.rows().iter().map(|row| row.calls()).sum();
            }
            println!("{records:>8} {kind:<9} {:7.1} ms", median(times));
        }
    }
    Ok(())
}
