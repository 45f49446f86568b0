//! A `tracing` span through the layer, beside a profiled scope.

use gpu_timer::profile::{Limit, Profiler};
use gpu_timer::{GpuLayer, scope};
use tracing::{Level, trace_span};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::common::{AnyResult, Gpu, interleave, nanos_each};

const ROUNDS: usize = 301;
const CALLS: u32 = 128;

/// The host's time for one empty span or scope, collection included.
pub fn cost(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let filter = Targets::new().with_target(module_path!(), Level::TRACE);
    let layer = GpuLayer::new(&stream).with_filter(filter);
    let _subscriber = tracing_subscriber::registry().with(layer).set_default();
    // candle keeps its spans in the model, and `#[instrument]` makes one for each call.
    let kept = trace_span!("kept");
    let enter_kept = || kept.in_scope(|| Ok(()));
    let enter_new = || trace_span!("new").in_scope(|| Ok(()));

    for (keeping, trace_events) in [("statistics", 0), ("a trace too", usize::MAX)] {
        let profiler = Profiler::builder().limit(Limit::TraceEvents, trace_events).build()?;
        let _on = profiler.install();
        let enter_scope = || {
            scope!(&stream, "scope");
            Ok(())
        };
        let round = |work: &dyn Fn() -> AnyResult| {
            stream.synchronize()?;
            nanos_each(CALLS, work)
        };
        let [scope, kept, new] = interleave(
            ROUNDS,
            [&mut || round(&enter_scope), &mut || round(&enter_kept), &mut || round(&enter_new)],
        )?;
        let calls: Vec<u64> = profiler.report()?.rows().iter().map(|row| row.calls()).collect();
        if calls != [ROUNDS as u64 * u64::from(CALLS); 3] {
            return Err(format!("not every call was timed: {calls:?}").into());
        }
        println!("  keeping {keeping}: a profiled scope {:.2} µs", scope / 1e3);
        for (span, time) in [("a kept span", kept), ("a span made each time", new)] {
            println!("    {span:21} {:5.2} µs   {:.3}x", time / 1e3, time / scope);
        }
    }

    let [idle] = interleave(ROUNDS, [&mut || nanos_each(CALLS, enter_kept)])?;
    println!("  a kept span with no profiler installed: {idle:.0} ns");
    Ok(())
}
