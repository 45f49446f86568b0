//! Kernel mode's account of wall time, beside stopwatches, on the prover example. It needs NVRTC.

#[allow(dead_code, reason = "its `main` is the example's")]
#[path = "../prover.rs"]
mod prover;

use std::cell::RefCell;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, DriverError};
use gpu_timer::display;
use gpu_timer::profile::{Profiler, Report, Row};
use prover::work::Prover;

use crate::common::{AnyResult, interleave};

const PROOFS: u32 = 21;
const WARM_UP: u32 = 3;
const REQUESTS: usize = 8;
const STAGES: [&str; 7] = ["fill", "upload", "ntt", "hash", "read back", "transcript", "fold"];

pub fn run(parts: &[String]) -> AnyResult {
    if let Some(part) = parts.first() {
        return Err(format!("no part {part}; this rig has none").into());
    }
    if !gpu_timer::cuda_available() {
        return Err("this needs a CUDA driver and a device, and found none".into());
    }
    let context = CudaContext::new(0)?;
    println!("{}", context.name()?);
    let mut provers =
        (0..REQUESTS).map(|_| Prover::new(&context)).collect::<AnyResult<Vec<_>>>()?;
    for prover in &mut provers {
        stopwatch(prover, WARM_UP)?;
    }
    provers[0].check()?;
    // First, so that CUPTI has never been on.
    let savings = savings(&mut provers[0])?;

    let profiler = Profiler::builder().kernels().build()?;
    let _on = profiler.install();
    stopwatch(&mut provers[0], WARM_UP)?;
    profiler.take_report()?;
    let timed = stopwatch(&mut provers[0], PROOFS)?;
    let report = profiler.take_report()?;
    println!("\n{report}\n");
    beside("the account, for each proof", wall(&report)? / PROOFS, timed / PROOFS);

    let timed = at_once(&mut provers)?;
    let requests = profiler.take_report()?;
    let calls = PROOFS * REQUESTS as u32;
    let whole = find(requests.rows(), "prove").filter(|row| row.calls() == u64::from(calls));
    let latency = whole.and_then(Row::latency).ok_or(format!("calls are missing:\n{requests}"))?;
    beside(&format!("the latency of {REQUESTS} requests at once"), latency / calls, timed / calls);

    shares(&report, savings)
}

/// What stopwatches around so many proofs add up to.
fn stopwatch(prover: &mut Prover, proofs: u32) -> Result<Duration, DriverError> {
    let one = |_| {
        let began = Instant::now();
        prover::prove(prover).map(|()| began.elapsed())
    };
    (0..proofs).map(one).sum()
}

/// The same, over a thread for each prover.
fn at_once(provers: &mut [Prover]) -> Result<Duration, DriverError> {
    let start = &Barrier::new(provers.len());
    std::thread::scope(|threads| {
        let spawn = |prover| {
            threads.spawn(move || {
                start.wait();
                stopwatch(prover, PROOFS)
            })
        };
        let requests: Vec<_> = provers.iter_mut().map(spawn).collect();
        requests.into_iter().map(|request| request.join().expect("a request panicked")).sum()
    })
}

/// For each stage, the median proof with it and without it, in seconds.
fn savings(prover: &mut Prover) -> AnyResult<Vec<[f64; 2]>> {
    let prover = RefCell::new(prover);
    let without = |stage| -> AnyResult<f64> {
        let prover = &mut *prover.borrow_mut();
        prover.stages.removed = stage;
        let time = stopwatch(prover, 1)?;
        prover.stages.removed = "";
        Ok(time.as_secs_f64())
    };
    let both = |stage| interleave(PROOFS as usize, [&mut || without(""), &mut || without(stage)]);
    STAGES.into_iter().map(both).collect()
}

fn wall(report: &Report) -> AnyResult<Duration> {
    Ok(report.wall().ok_or("the report has no account of wall time")?)
}

fn find<'a>(rows: &'a [Row], label: &str) -> Option<&'a Row> {
    let within = |row: &'a Row| match row.label() == label {
        true => Some(row),
        false => find(row.children(), label),
    };
    rows.iter().find_map(within)
}

fn beside(what: &str, reported: Duration, stopwatch: Duration) {
    let error = 100.0 * (reported.div_duration_f64(stopwatch) - 1.0);
    println!("{what}: {}; by stopwatch {} ({error:+.2}%)", display(reported), display(stopwatch));
}

fn shares(report: &Report, savings: Vec<[f64; 2]>) -> AnyResult {
    println!("\nstage         share  removing it saves  points apart  largest cause of idle time");
    for (stage, [with, without]) in STAGES.into_iter().zip(savings) {
        let row = find(report.rows(), stage).ok_or(format!("no row for {stage}"))?;
        let part = row.wall().ok_or(format!("no wall time for {stage}"))?;
        let share = 100.0 * part.div_duration_f64(wall(report)?);
        let saved = 100.0 * (1.0 - without / with);
        let cause = row.idle_causes().first().map_or("-".into(), |cause| {
            format!("{}, {}", cause.label(), display(cause.time() / PROOFS))
        });
        println!("{stage:<12} {share:>5.1}% {saved:>17.1}% {:>+13.1}  {cause}", share - saved);
    }
    Ok(())
}
