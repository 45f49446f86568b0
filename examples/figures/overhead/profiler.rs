//! The profiler.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cudarc::driver::result::event;
use cudarc::driver::sys::{self, CUevent_flags::CU_EVENT_DEFAULT};
use cudarc::driver::{CudaEvent, CudaGraph, CudaStream};
use gpu_timer::profile::{Limit, Profiler};
use gpu_timer::{GpuTimer, display, scope};

use crate::common::{AnyResult, Gpu, capture, interleave, median, nanos_each, resident_mib, us};

/// The calls in a burst, which fits in the driver's queue.
const BURST: u32 = 400;

/// A stream, and a burst's pairs of events to record on it by hand. Recording an event again
/// before the device has reached it costs more, and would flatter the scopes.
type Lane = (Arc<CudaStream>, Vec<[CudaEvent; 2]>);

fn lane(gpu: &Gpu) -> AnyResult<Lane> {
    let event = || gpu.context.new_event(Some(CU_EVENT_DEFAULT));
    let pairs = (0..BURST).map(|_| Ok([event()?, event()?])).collect::<AnyResult<_>>()?;
    Ok((gpu.context.new_stream()?, pairs))
}

pub fn record(event: &CudaEvent, stream: &CudaStream) -> AnyResult {
    // SAFETY: both are alive.
    Ok(unsafe { event::record(event.cu_event(), stream.cu_stream()) }?)
}

/// What a scope costs the host, with the collection of earlier ones.
pub fn host(gpu: &Gpu) -> AnyResult {
    for threads in [1, 8] {
        let lanes = (0..threads).map(|_| lane(gpu)).collect::<AnyResult<Vec<_>>>()?;
        for (way, slices) in [("with a trace", usize::MAX), ("with none", 0)] {
            let profiler = Profiler::builder().limit(Limit::TraceEvents, slices).build()?;
            let _on = profiler.install();
            // The host's speed changes within milliseconds, so a burst of scopes is compared only
            // with the bursts of records on each side of it.
            let times = in_bursts(&lanes, if threads == 1 { 401 } else { 141 });
            let rounds = || times.windows(3).step_by(2);
            let time = median(rounds().map(|round| round[1]).collect()) / 1e3;
            let bare = median(rounds().map(|round| round[0]).collect()) / 1e3;
            let ratios = rounds().map(|round| round[1] / round[0].midpoint(round[2]));
            let ratio = median(ratios.collect());
            println!(
                "  {threads} x a scope {way:12} {time:5.2} µs   two records {bare:5.2} µs   {ratio:.3}x"
            );
        }
    }
    Ok(())
}

/// Has a thread for each lane make a burst of records, then one of scopes, and so on in turn. Gives
/// the mean time of a call in each burst.
///
/// A run longer than a burst would measure the device's pace, and not the host's.
fn in_bursts(lanes: &[Lane], bursts: usize) -> Vec<f64> {
    let arrived = AtomicUsize::new(0);
    let run = |(stream, pairs): &Lane| {
        let burst = |number: usize| {
            // A `Barrier` wakes its threads too far apart for so short a burst.
            arrived.fetch_add(1, SeqCst);
            while arrived.load(SeqCst) < (number + 1) * lanes.len() {}
            let mut events = pairs.iter().flatten();
            let time = match number % 2 {
                0 => nanos_each(BURST, || {
                    events.by_ref().take(2).try_for_each(|event| record(event, stream))
                }),
                _ => nanos_each(BURST, || {
                    scope!(stream, "ntt");
                    Ok(())
                }),
            };
            stream.synchronize().expect("the burst failed");
            time.expect("the burst failed")
        };
        (0..bursts).map(burst).collect::<Vec<_>>()
    };
    let times: Vec<_> = std::thread::scope(|threads| {
        let running: Vec<_> = lanes.iter().map(|lane| threads.spawn(|| run(lane))).collect();
        running.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    });
    let total = |burst: usize| times.iter().map(|lane| lane[burst]).sum::<f64>();
    (0..bursts).map(|burst| total(burst) / lanes.len() as f64).collect()
}

/// What scopes add to a loop of kernels.
pub fn slowdown(gpu: &Gpu) -> AnyResult {
    let (stream, pairs) = lane(gpu)?;
    let [begin, end] = &pairs[0];
    let kernel = || Ok(gpu.spin(&stream, us(200))?);
    let looped = |step: &dyn Fn() -> AnyResult| {
        nanos_each(1, || {
            (0..2_000).try_for_each(|_| step()).and_then(|()| Ok(stream.synchronize()?))
        })
    };
    let scoped = |profiler: &Profiler| {
        let _on = profiler.install();
        looped(&|| {
            scope!(&stream, "kernel");
            kernel()
        })
    };
    let all = Profiler::new();
    let sampled = Profiler::builder().sample_one_in(16).build()?;
    let [none, times @ ..] = interleave(
        3,
        [
            &mut || looped(&kernel),
            &mut || looped(&|| record(begin, &stream).and(kernel()).and(record(end, &stream))),
            &mut || scoped(&all),
            &mut || scoped(&sampled),
        ],
    )?;
    for (way, time) in ["two records each", "a scope each", "sampled one in 16"].iter().zip(times) {
        println!("  200 µs kernels, {way:17} {:+.2}%", (time / none - 1.0) * 100.0);
    }
    Ok(())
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
    let external = external - bare;
    let stamps = stamps - bare;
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
    let before = resident_mib()?;
    let profiler = Profiler::new();
    let _on = profiler.install();
    for millions in 1..=10 {
        for _ in 0..1_000_000 {
            scope!(&stream, "ntt");
        }
        if matches!(millions, 1 | 10) {
            println!("  {millions:2} million scopes add {:.1} MiB", resident_mib()? - before);
        }
    }
    // The figures mean little unless the trace was full.
    profiler.report()?.left_out().iter().for_each(|left_out| println!("  {left_out}"));
    Ok(())
}
