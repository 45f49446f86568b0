//! Kernel mode. An old CUPTI leaves a part of its cost in the process, so these sections run last.

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaGraph, CudaStream};
use gpu_timer::profile::{Limit, Profiler};
use gpu_timer::{display, scope};

use crate::common::{AnyResult, Gpu, capture, median, nanos_each, resident_mib, us};

const NODES: u32 = 200;

fn profiler(trace_events: usize) -> AnyResult<Profiler> {
    Ok(Profiler::builder().kernels().limit(Limit::TraceEvents, trace_events).build()?)
}

fn median_of(rounds: usize, mut measure: impl FnMut() -> AnyResult<f64>) -> AnyResult<f64> {
    Ok(median((0..rounds).map(|_| measure()).collect::<AnyResult<_>>()?))
}

/// A graph of kernels that each run for `micros`, in a scope for every ten.
fn graph(gpu: &Gpu, stream: &Arc<CudaStream>, micros: u64) -> AnyResult<CudaGraph> {
    capture(stream, || {
        for _ in 0..NODES / 10 {
            scope!(stream, "layer");
            (0..10).try_for_each(|_| gpu.spin(stream, us(micros)))?;
        }
        Ok(())
    })
}

/// What a scope, a launch and a replay cost: before CUPTI is on, while it is, and afterwards.
pub fn costs(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let measure = |when: &str| -> AnyResult {
        let graph = graph(gpu, &stream, 5)?;
        // Each round is short, or it would measure the device's pace and not the host's. A shared
        // host is often slow for a while, so the figure is the quickest twentieth's.
        let host = |calls, work: &dyn Fn() -> AnyResult| -> AnyResult<f64> {
            let round = |_| {
                stream.synchronize()?;
                nanos_each(calls, work)
            };
            let mut times = (0..1_000).map(round).collect::<AnyResult<Vec<_>>>()?;
            times.sort_by(f64::total_cmp);
            Ok(times[times.len() / 20])
        };
        let launch = host(200, &|| {
            scope!(&stream, "launch");
            Ok(gpu.empty(&stream)?)
        })?;
        let replay = host(1, &|| Ok(graph.launch()?))?;
        let replays = median_of(5, || {
            nanos_each(1, || {
                (0..20).try_for_each(|_| graph.launch())?;
                Ok(stream.synchronize()?)
            })
        })?;
        let [launch, replay, node] =
            [launch, replay, replays / f64::from(20 * NODES)].map(|nanos| nanos / 1e3);
        println!(
            "  {when:6}  a launch in a scope {launch:4.2} µs   launching {NODES} nodes {replay:6.2} µs   \
             a 5 µs node, start to start {node:4.2} µs"
        );
        Ok(())
    };
    measure("before")?;
    {
        let counting = profiler(0)?;
        let _on = counting.install();
        measure("on")?;
        let report = counting.report()?;
        println!(
            "  a 5 µs kernel reads {}",
            display(report.kernels()[0].median().ok_or("no launch")?)
        );
        for (way, profiler) in [("with none", counting), ("with a trace", profiler(usize::MAX)?)] {
            let _on = profiler.install();
            let scope = || {
                scope!(&stream, "nothing");
                Ok(())
            };
            let nanos = median_of(41, || nanos_each(5_000, scope))?;
            println!("  a scope with no launch, {way:12} {nanos:4.0} ns");
        }
    }
    measure("after")?;
    // Two living graphs on one thread keep CUPTI in the process.
    let graphs = [graph(gpu, &stream, 5)?, graph(gpu, &stream, 5)?];
    let staying = profiler(0)?;
    graphs.iter().try_for_each(CudaGraph::launch)?;
    drop(staying);
    graphs[0].launch()?;
    measure("stayed")
}

/// How long a report takes, with every launch in a scope of its own and in the trace.
pub fn report(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let profiler = profiler(usize::MAX)?;
    let _on = profiler.install();
    let mut launched = 0;
    for launches in [250_000, 500_000, 1_000_000] {
        for _ in std::mem::replace(&mut launched, launches)..launches {
            scope!(&stream, "launch");
            gpu.empty(&stream)?;
        }
        timed_report(&profiler, &stream, launches)?;
    }
    Ok(())
}

/// Memory with one scope around all the kernels, which graphs launch for speed.
pub fn memory(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let profiler = Profiler::builder().kernels().build()?;
    let _on = profiler.install();
    let graph = graph(gpu, &stream, 0)?;
    let before = resident_mib()?;
    let mut launched = 0;
    let (free, _) = gpu.context.mem_get_info()?;
    scope!(&stream, "all");
    for launches in [1_000_000, 10_000_000] {
        let replays = (launches - std::mem::replace(&mut launched, launches)) / u64::from(NODES);
        (0..replays).try_for_each(|_| graph.launch())?;
        stream.synchronize()?;
        let device = (free as f64 - gpu.context.mem_get_info()?.0 as f64) / f64::from(1 << 20);
        let host = resident_mib()? - before;
        println!(
            "  {launches:>8} launches: {host:.1} MiB more resident, {device:.1} on the device"
        );
    }
    timed_report(&profiler, &stream, launched)
}

fn timed_report(profiler: &Profiler, stream: &CudaStream, launches: u64) -> AnyResult {
    stream.synchronize()?;
    let began = Instant::now();
    let report = profiler.report()?;
    let text = report.to_string();
    println!("  {launches:>8} launches: the report takes {}", display(began.elapsed()));
    match report.kernels()[0].calls() == launches {
        true => Ok(()),
        false => Err(format!("launches are missing:\n{text}").into()),
    }
}
