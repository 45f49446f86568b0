//! How true regions are, and how long a report takes.

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use gpu_timer::display;
use gpu_timer::kernel_clock::{Recorder, Report};

use super::nvrtc;
use crate::common::{AnyResult, grid, median, us};

pub const KNOWN: &str = include_str!("known.cu");

pub fn all(stream: &Arc<CudaStream>) -> AnyResult {
    let kernel = nvrtc::kernel(stream, "", KNOWN, "known")?;
    let known = Known { stream, kernel };
    lengths(&known)?;
    shares(&known)?;
    sampled_shares(stream)?;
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
pub fn complete_report(recorder: &mut Recorder) -> AnyResult<Report> {
    let report = recorder.report()?;
    if report.left_out().is_empty() { Ok(report) } else { Err(report.to_string().into()) }
}

fn lengths(known: &Known) -> AnyResult {
    println!("\nA region of known length: error of the median and the worst of 21 launches");
    for (blocks, threads) in [(1, 1), (1, 32), (128, 128), (2048, 32)] {
        for micros in [10, 100, 1000, 10_000] {
            let mut errors = Vec::new();
            for _ in 0..21 {
                let report = complete_report(&mut known.run(
                    grid(blocks, threads),
                    [micros, 0, 0],
                    1,
                    0,
                )?)?;
                let reading = report.rows()[0].per_call().ok_or("no time")?;
                errors.push((reading.div_duration_f64(us(micros)) - 1.0) * 100.0);
            }
            let worst = errors.iter().fold(0.0, |worst, error| error.abs().max(worst));
            let length = display(us(micros));
            let typical = median(errors);
            println!(
                "{blocks:>4} × {threads:<3} threads {length:>10} {typical:+7.3}% {worst:7.3}%"
            );
        }
    }
    Ok(())
}

fn shares(known: &Known) -> AnyResult {
    println!("\nShares of regions in the ratio 1:2:7");
    for unit in [1, 10, 1000] {
        let report =
            complete_report(&mut known.run(grid(128, 128), [unit, 2 * unit, 7 * unit], 1, 0)?)?;
        let shares: Vec<f64> = report.rows().iter().map(|row| row.share() * 100.0).collect();
        println!("{:>10} in all {shares:.2?}", display(us(10 * unit)));
    }
    Ok(())
}

fn sampled_shares(stream: &Arc<CudaStream>) -> AnyResult {
    println!("\nShare of a region that one block in a period runs, sampled one in 64 of 50,000");
    let kernel = nvrtc::kernel(stream, "", KNOWN, "uneven")?;
    let config = grid(50_000, 32);
    let share = |period: u32, phase: u32, one_in| -> AnyResult<f64> {
        let builder = Recorder::builder(["all", "some"], config).sample_one_in(one_in);
        let mut recorder = builder.build(stream)?;
        let mut launch = stream.launch_builder(&kernel);
        // SAFETY: the arguments are those of `uneven`.
        unsafe { launch.arg(&period).arg(&phase).arg(&recorder).launch(config) }?;
        Ok(complete_report(&mut recorder)?.rows()[1].share() * 100.0)
    };
    for period in [2, 8, 64, 3, 10] {
        let mut worst = 0f64;
        for phase in 0..period {
            worst = worst.max((share(period, phase, 64)? - share(period, phase, 1)?).abs());
        }
        let all = share(period, 0, 1)?;
        println!(
            "period {period:>2}: {all:.1}% of all blocks' time, worst phase {worst:.2} points off"
        );
    }
    Ok(())
}

fn decoding(known: &Known) -> AnyResult {
    println!("\nCopying and decoding, median of 5");
    for quarters in [1, 4, 16] {
        let mut recorder = known.run(grid(210 * quarters, 128), [0; 3], 100, 300)?;
        let mut times = Vec::new();
        let mut intervals = 0;
        for _ in 0..5 {
            let start = Instant::now();
            intervals = complete_report(&mut recorder)?.intervals().len();
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        println!("{intervals:>8} intervals {:7.1} ms", median(times));
    }
    Ok(())
}
