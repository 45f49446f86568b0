//! The profiler.

use std::sync::{Arc, Barrier};

use cudarc::driver::result::event;
use cudarc::driver::sys::{self, CUevent_flags::CU_EVENT_DEFAULT};
use cudarc::driver::{CudaGraph, CudaStream};
use gpu_timer::profile::{Limit, Profiler};
use gpu_timer::{GpuTimer, display, scope};

use crate::common::{AnyResult, Gpu, capture, median, resident_mib, us};
use crate::{interleave, nanos_each};

/// What scopes cost the host, and a loop of kernels.
pub fn costs(gpu: &Gpu) -> AnyResult {
    for threads in [1, 8] {
        let streams: Result<Vec<_>, _> = (0..threads).map(|_| gpu.context.new_stream()).collect();
        let streams = streams?;
        let traced = Profiler::builder().limit(Limit::TraceEvents, usize::MAX).build()?;
        let untraced = Profiler::builder().limit(Limit::TraceEvents, 0).build()?;
        let scopes = |profiler: &Profiler| {
            let _on = profiler.install();
            on_threads(&streams, |stream| {
                nanos_each(CALLS, || {
                    scope!(stream, "ntt");
                    Ok(())
                })
            })
        };
        let [bare, with_trace, without] = interleave(
            21,
            [&mut || on_threads(&streams, two_records), &mut || scopes(&traced), &mut || {
                scopes(&untraced)
            }],
        )?;
        for (way, time, profiler) in
            [("traced", with_trace, traced), ("trace full", without, untraced)]
        {
            let (ratio, time, bare) = (time / bare, time / 1e3, bare / 1e3);
            let timed = profiler.report()?.rows()[0].calls();
            println!(
                "  {threads} threads, {way:10}: a scope {time:.2} µs, two records {bare:.2} µs, \
                 {ratio:.3}x ({timed} timed)"
            );
        }
    }

    let stream = gpu.context.new_stream()?;
    let (all, sampled) = (Profiler::new(), Profiler::builder().sample_one_in(16).build()?);
    let kernels = |profiler: Option<&Profiler>| {
        let _on = profiler.map(Profiler::install);
        nanos_each(1, || {
            for _ in 0..256 {
                scope!(&stream, "kernel");
                gpu.spin(&stream, us(200))?;
            }
            Ok(stream.synchronize()?)
        })
    };
    let [none, all, sampled] = interleave(
        15,
        [&mut || kernels(None), &mut || kernels(Some(&all)), &mut || kernels(Some(&sampled))],
    )?;
    let [all, sampled] = [all, sampled].map(|time| (time / none - 1.0) * 100.0);
    println!("  a loop of 200 µs kernels: {all:+.2}%, and {sampled:+.2}% at one in 16");
    Ok(())
}

/// Enough that nearly all scopes are also collected within the time.
const CALLS: u32 = 2_000;

fn two_records(stream: &Arc<CudaStream>) -> AnyResult<f64> {
    let new = || stream.context().new_event(Some(CU_EVENT_DEFAULT));
    let pair = [new()?, new()?];
    nanos_each(CALLS, || {
        // SAFETY: the events and the stream are alive.
        let record = |e: &_| unsafe {
            event::record(cudarc::driver::CudaEvent::cu_event(e), stream.cu_stream())
        };
        Ok(pair.iter().try_for_each(record)?)
    })
}

/// The median of what `work` gives on a thread for each stream.
fn on_threads(
    streams: &[Arc<CudaStream>],
    work: fn(&Arc<CudaStream>) -> AnyResult<f64>,
) -> AnyResult<f64> {
    let start = Barrier::new(streams.len());
    let run = |stream: &Arc<CudaStream>| {
        let bound = stream.context().bind_to_thread();
        start.wait();
        bound?;
        let time = work(stream)?;
        AnyResult::Ok(stream.synchronize().map(|()| time)?)
    };
    let times: Result<_, String> = std::thread::scope(|threads| {
        let spawn = |stream| threads.spawn(move || run(stream).map_err(|e| e.to_string()));
        let running: Vec<_> = streams.iter().map(spawn).collect();
        running.into_iter().map(|thread| thread.join().expect("no thread panics")).collect()
    });
    Ok(median(times?))
}

/// What a scope adds to a graph, and whether each replay arrives.
pub fn graphs(gpu: &Gpu) -> AnyResult {
    const KERNELS: u32 = 100;
    const EXTERNAL: u32 = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
    let stream = gpu.context.new_stream()?;
    let kernel = || Ok(gpu.spin(&stream, us(5))?);
    let graph_of = |step: &mut dyn FnMut() -> AnyResult| {
        capture(&stream, || (0..KERNELS).try_for_each(|_| step()))
    };
    let mut events = Vec::new();
    let mut record = || -> AnyResult {
        let event = gpu.context.new_event(Some(CU_EVENT_DEFAULT))?;
        // SAFETY: the event outlives the graph.
        unsafe { sys::cuEventRecordWithFlags(event.cu_event(), stream.cu_stream(), EXTERNAL) }
            .result()?;
        events.push(event);
        Ok(())
    };
    let profiler = Profiler::new();
    let _on = profiler.install();
    let bare = graph_of(&mut || kernel())?;
    let external = graph_of(&mut || record().and_then(|()| kernel()).and_then(|()| record()))?;
    let scoped = graph_of(&mut || {
        scope!(&stream, "kernel");
        kernel()
    })?;

    let micros_each = |graph: &CudaGraph| {
        // The kernel in front keeps the host's launch out of the reading.
        gpu.spin(&stream, us(2_000))?;
        let timer = GpuTimer::start(&stream);
        graph.launch()?;
        Ok(timer.elapsed()?.as_secs_f64() * 1e6 / f64::from(KERNELS))
    };
    let [bare, external, stamps] = interleave(
        101,
        [&mut || micros_each(&bare), &mut || micros_each(&external), &mut || micros_each(&scoped)],
    )?;
    let (external, stamps) = (external - bare, stamps - bare);
    println!(
        "  a scope adds {stamps:.2} µs to a graph, two external events {external:.2} µs: {:.3}x",
        stamps / external
    );

    profiler.take_report()?;
    for replay in 1..=100_000 / KERNELS {
        scoped.launch()?;
        if replay % 100 == 0 {
            profiler.try_report()?;
        }
    }
    let report = profiler.report()?;
    let row = &report.rows()[0];
    let median = display(row.median().ok_or("no sample")?);
    println!("  of 100000 samples of a 5 µs kernel {} arrived, median {median}", row.calls());
    Ok(())
}

/// What a profiler that is never read holds.
pub fn memory(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let (before, profiler) = (resident_mib()?, Profiler::new());
    let _on = profiler.install();
    for millions in 1..=10 {
        for _ in 0..1_000_000 {
            scope!(&stream, "ntt");
        }
        if matches!(millions, 1 | 10) {
            println!("  {millions:2} million scopes add {:.1} MiB", resident_mib()? - before);
        }
    }
    Ok(())
}
