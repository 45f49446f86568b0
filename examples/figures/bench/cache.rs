//! Cold readings and ratios, beside what a program gets.

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::CudaStream;
use gpu_timer::GpuTimer;
use gpu_timer::bench::{Bench, Case};

use super::memory::{Memory, WORKS};
use super::{corrected, micros};
use crate::common::{AnyResult, Gpu, capture, median};

/// The truth is the same work with no flush, on buffers that rotate.
pub fn flushes(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let memory = Memory::new(s)?;
    println!("work       MiB each  rotating   default   off by  written flush   off by");
    for work in WORKS {
        for mib in [4, 8, 16, 32, 64, 128, 256] {
            let truth = corrected(&Bench::new(s).warm().run(memory.rotating(work, mib))?)?;
            let measured = Bench::new(s).run(memory.fixed(work, mib))?;
            let written = Bench::new(s).flush_by_writing().run(memory.fixed(work, mib))?;
            let beside = |time: f64| format!("{time:8.2}  {:+6.1}%", 100.0 * (time / truth - 1.0));
            let default = beside(corrected(&measured)?);
            let written = beside(corrected(&written)?);
            println!("{work:9}  {mib:8}  {truth:8.2}  {default}       {written}  {measured}");
        }
    }
    Ok(())
}

/// What a buffer's address does to a fill. The loop has no flush, gate or events between its kernels.
pub fn addresses(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let memory = &Memory::new(s)?;
    let fill = |mib, turn| move || memory.queue("fill", mib, turn);
    println!("a fill of 1 MiB at  default  in a loop with a copy of 64 MiB");
    for turn in 0..50 {
        let default = corrected(&Bench::new(s).run(fill(1, turn))?)?;
        let both = || memory.queue("copy", 64, 1).and_then(|()| fill(1, turn)());
        println!("{turn:14} MiB  {default:7.2}  {:31.2}", in_a_stream(s, both)? / 100.0);
    }
    for mib in [1, 4] {
        let mut claimed = 0;
        for pair in 0..50 {
            let cases = [pair, 50 + pair].map(|turn| Case::new("fill", fill(mib, turn)));
            let compared = Bench::new(s).compare(cases)?;
            claimed += u32::from(compared.ratio(1).ok_or("too short")?.is_different());
        }
        println!("{mib} MiB on two buffers: a difference was claimed {claimed} times of 50");
    }
    Ok(())
}

/// The work that `peers.py` gives to nvbench and Triton.
pub fn beside_peers(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let memory = Memory::new(s)?;
    println!("work     MiB each  rotating   default  wall time  written flush, raw");
    for work in ["copy", "softmax"] {
        for mib in [16, 64] {
            let truth = corrected(&Bench::new(s).warm().run(memory.rotating(work, mib))?)?;
            let began = Instant::now();
            let default = corrected(&Bench::new(s).run(memory.fixed(work, mib))?)?;
            let seconds = began.elapsed().as_secs_f64();
            let raw = micros(Bench::new(s).flush_by_writing().run(memory.fixed(work, mib))?.raw());
            println!("{work:7}  {mib:8}  {truth:8.2}  {default:8.2}  {seconds:7.2} s  {raw:18.2}");
        }
    }
    Ok(())
}

/// What fusing three kernels gains. A cold run stands for rotating buffers, and a warm one for fixed.
pub fn fusion(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    const WAYS: [&str; 2] = ["fused", "three steps"];
    let memory = Memory::new(s)?;
    println!("MiB each  cache  in a stream  in a graph  compare   off by  the medians alone");
    for mib in [1, 4, 16] {
        for (cache, bench) in [("cold", Bench::new(s)), ("warm", Bench::new(s).warm())] {
            let compared = bench.compare(WAYS.map(|way| Case::new(way, memory.fixed(way, mib))))?;
            let Some(ratio) = compared.ratio(1).map(|ratio| ratio.value()) else {
                println!("{mib:8}  {cache:5}  too short to tell from the floor");
                continue;
            };
            let medians = compared.measurements();
            let plain = corrected(&medians[1])? / corrected(&medians[0])?;
            let work = |way| -> Box<dyn FnMut() -> AnyResult> {
                match cache {
                    "cold" => Box::new(memory.rotating(way, mib)),
                    _ => Box::new(memory.fixed(way, mib)),
                }
            };
            let [fused, three] = WAYS;
            let stream = in_a_stream(s, work(three))? / in_a_stream(s, work(fused))?;
            let graph = in_a_graph(s, work(three))? / in_a_graph(s, work(fused))?;
            let error = 100.0 * (ratio / graph - 1.0);
            let ratios = format!("{stream:11.2}  {graph:10.2}  {ratio:7.2}");
            println!("{mib:8}  {cache:5}  {ratios}  {error:+6.1}%  {plain:17.2}");
        }
    }
    Ok(())
}

/// The time of 100 calls, which the gate keeps the host out of.
fn in_a_stream(s: &Arc<CudaStream>, mut work: impl FnMut() -> AnyResult) -> AnyResult<f64> {
    corrected(&Bench::new(s).warm().samples(21).run(|| (0..100).try_for_each(|_| work()))?)
}

/// The time of a graph of 100 calls. Ten such graphs take turns, so that 1 MiB buffers rotate too.
fn in_a_graph(s: &Arc<CudaStream>, mut work: impl FnMut() -> AnyResult) -> AnyResult<f64> {
    let graphs = (0..10).map(|_| capture(s, || (0..100).try_for_each(|_| work())));
    let graphs = graphs.collect::<AnyResult<Vec<_>>>()?;
    let round = |_| -> AnyResult<f64> {
        let timer = GpuTimer::start(s);
        graphs.iter().try_for_each(|graph| graph.launch())?;
        Ok(micros(timer.elapsed()?) / 10.0)
    };
    Ok(median((0..9).map(round).collect::<AnyResult<_>>()?))
}
