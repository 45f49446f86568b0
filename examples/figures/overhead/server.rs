//! A server that makes a stream for each request.

use std::sync::Arc;

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::{CudaEvent, CudaStream};
use gpu_timer::profile::{Limit, Profiler};
use gpu_timer::scope;

use super::profiler::record;
use crate::common::{AnyResult, Gpu, interleave, nanos_each, us};

const ROUNDS: usize = 5;
const REQUESTS: u32 = 300;
const KERNELS: usize = 4;

/// How many requests a second it serves. A request is a scope around four kernels of 5 µs, each in
/// a scope of its own, and then a wait for the stream.
pub fn requests(gpu: &Gpu) -> AnyResult {
    let kernel = |stream: &CudaStream| Ok(gpu.spin(stream, us(5))?);
    let scoped = |stream: &Arc<CudaStream>, _: &[CudaEvent]| {
        scope!(stream, "request");
        (0..KERNELS).try_for_each(|_| {
            scope!(stream, "kernel");
            kernel(stream)
        })
    };
    let by_hand = |stream: &Arc<CudaStream>, events: &[CudaEvent]| {
        let (outer, inner) = events.split_at(2);
        record(&outer[0], stream)?;
        for pair in inner.chunks(2) {
            record(&pair[0], stream).and(kernel(stream)).and(record(&pair[1], stream))?;
        }
        record(&outer[1], stream)
    };
    for threads in [1, 8] {
        let profiler = |slices| Profiler::builder().limit(Limit::TraceEvents, slices).build();
        let counting = profiler(0)?;
        let tracing = profiler(usize::MAX)?;
        let profiled = |profiler: &Profiler| {
            let _on = profiler.install();
            serve(gpu, threads, scoped)
        };
        let [none, rates @ ..] = interleave(
            ROUNDS,
            [
                &mut || serve(gpu, threads, scoped),
                &mut || serve(gpu, threads, by_hand),
                &mut || profiled(&counting),
                &mut || profiled(&tracing),
            ],
        )?;
        for profiler in [counting, tracing] {
            let timed = profiler.report()?.rows()[0].calls();
            if timed != (ROUNDS * threads) as u64 * u64::from(REQUESTS) {
                return Err(format!("only {timed} requests were timed").into());
            }
        }
        println!("  {threads} x a stream for each request, no profiler {none:6.0} requests/s");
        for (way, rate) in ["bare records", "statistics", "a trace too"].iter().zip(rates) {
            println!("    with {way:35} {rate:6.0} requests/s   {:.3}x", rate / none);
        }
    }
    Ok(())
}

/// Requests a second from all the threads together. Each has events to record by hand.
fn serve(
    gpu: &Gpu,
    threads: usize,
    request: impl Fn(&Arc<CudaStream>, &[CudaEvent]) -> AnyResult + Sync,
) -> AnyResult<f64> {
    let run = || {
        let event = |_| gpu.context.new_event(Some(CU_EVENT_DEFAULT));
        let events = (0..2 * (KERNELS + 1)).map(event).collect::<Result<Vec<_>, _>>()?;
        nanos_each(REQUESTS, || {
            let stream = gpu.context.new_stream()?;
            request(&stream, &events)?;
            Ok(stream.synchronize()?)
        })
    };
    Ok(std::thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| 1e9 / run().expect("a request failed"));
        let running: Vec<_> = (0..threads).map(spawn).collect();
        running.into_iter().map(|thread| thread.join().expect("a thread panicked")).sum()
    }))
}
