//! `tracing` spans through `GpuLayer`.

mod strays;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, OnceLock};
use std::time::Instant;

use cudarc::driver::CudaStream;
use gpu_timer::GpuLayer;
use gpu_timer::profile::{Kind, Profiler, Reason, Report, Row};
use gpu_timer::{Timeline, scope};
use tracing::{Instrument, Span, info_span, trace_span};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::{prelude::*, registry, reload};

use crate::profile::assert_report;
use crate::rig::*;

on_both!(
    spans_get_their_device_time_and_never_wait,
    one_span_is_timed_on_each_threads_own_stream_at_once,
    a_span_in_a_capture_is_timed_at_each_replay,
    two_filtered_layers_time_their_own_spans_and_streams,
);
on_stand_in!(entries:
    with_no_profiler_a_span_calls_no_driver_and_logs_nothing,
    with_no_profiler_a_scope_does_not_wait_for_a_line_that_no_layer_writes,
    every_entry_is_one_call_in_any_order,
    an_exit_ends_its_innermost_entry_under_many_others,
    each_poll_of_a_future_is_a_call_and_the_time_between_is_not,
    a_span_that_its_thread_outlives_or_its_layer_loses_is_left_out,
    an_entry_ends_in_the_profiler_that_it_began_in,
    the_stream_can_come_late_and_the_chooser_can_use_spans,
    a_panic_ends_its_spans_without_waiting,
    a_span_in_a_thread_locals_destructor_does_no_harm,
);

/// Sets the process's subscriber, and profiles `work`.
fn profile(layer: GpuLayer, work: impl FnOnce()) -> Report {
    registry().with(layer).init();
    profile_again(work)
}

fn profile_again(work: impl FnOnce()) -> Report {
    let profiler = Profiler::new();
    let _on = profiler.install();
    work();
    profiler.report().unwrap()
}

fn spans_get_their_device_time_and_never_wait() -> AnyResult {
    let rig = Rig::new();
    let report = profile(GpuLayer::new(&rig.stream), || {
        let model = trace_span!("model");
        let block = trace_span!("block", index = 7);
        rig.held(|| {
            let _model = model.enter();
            for _ in 0..3 {
                let _block = block.enter();
                scope!(&rig.stream, "kernel");
                rig.spin(ms(4));
            }
            rig.spin(ms(8));
        });
    });
    assert_report(&report, "model 1 [block 3 [kernel 3]]", &[]);
    let model = &report.rows()[0];
    assert_near(model.total(), ms(20));
    assert_near(model.self_time(), ms(8));
    assert_near(model.children()[0].total(), ms(12));
    Ok(())
}

/// candle's default device uses the per-thread stream.
fn one_span_is_timed_on_each_threads_own_stream_at_once() -> AnyResult {
    let rig = Rig::new();
    let stream = rig.gpu.context.per_thread_stream();
    let all_inside = Barrier::new(3);
    let began = Instant::now();
    let report = profile(GpuLayer::new(&stream), || {
        let shared = trace_span!("shared");
        let work = |millis| {
            let _shared = shared.enter();
            all_inside.wait();
            trace_span!("inner").in_scope(|| rig.spin_on(&stream, ms(millis)));
        };
        std::thread::scope(|threads| {
            for millis in [5, 10, 15] {
                threads.spawn(move || work(millis));
            }
        });
    });
    assert_report(&report, "shared 3 [inner 3]", &[]);
    assert_covers(report.rows()[0].total(), ms(30), 3 * began.elapsed());
    assert_covers(report.rows()[0].max().unwrap(), ms(15), began.elapsed());
    Ok(())
}

fn a_span_in_a_capture_is_timed_at_each_replay() -> AnyResult {
    let rig = Rig::new();
    let report = profile(GpuLayer::new(&rig.stream), || {
        let decode = || trace_span!("decode").in_scope(|| Ok(rig.gpu.spin(&rig.stream, ms(2))?));
        let graph = capture(&rig.stream, decode).unwrap();
        (0..5).for_each(|_| graph.launch().unwrap());
        rig.sync();
    });
    assert_report(&report, "decode 5", &[]);
    assert_eq!(report.rows()[0].kind(), Kind::Graph);
    assert_near(report.rows()[0].median().unwrap(), ms(2));
    Ok(())
}

fn two_filtered_layers_time_their_own_spans_and_streams() -> AnyResult {
    let rig = Rig::new();
    let on_gpu = GpuLayer::new(&rig.stream).with_filter(filter_fn(|span| span.target() == "gpu"));
    let on_host = GpuLayer::new(Timeline::host()).with_filter(LevelFilter::INFO);
    registry().with(on_gpu).with(on_host).init();
    let report = profile_again(|| {
        let _request = info_span!("request").entered();
        let _unwanted = trace_span!("unwanted").entered();
        rig.held(|| trace_span!(target: "gpu", "kernel").in_scope(|| rig.spin(ms(5))));
        info_span!(target: "gpu", "both").in_scope(|| ());
    });
    assert_report(&report, "request 1 [kernel 1, both 1 [both 1]]", &[]);
    let request = &report.rows()[0];
    let kernel = &report.rows()[0].children()[0];
    assert_eq!([request.kind(), kernel.kind()], [Kind::Host, Kind::Device]);
    assert_near(kernel.total(), ms(5));
    Ok(())
}

fn with_no_profiler_a_span_calls_no_driver_and_logs_nothing() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let unasked = GpuLayer::from_fn(|_| -> Timeline { panic!("nobody listens") });
    let layers = registry().with(GpuLayer::new(&rig.stream)).with(unasked);
    tracing::subscriber::set_global_default(layers)?;
    let span = trace_span!("unheard");
    assert_eq!(stand_in::calls(|| span.in_scope(|| ())), [""; 0]);
    assert_eq!(process::allocations(|| span.in_scope(|| ())), (0, 0));
    assert_eq!(log::take_labels(), [""; 0]);
    Ok(())
}

fn with_no_profiler_a_scope_does_not_wait_for_a_line_that_no_layer_writes() -> AnyResult {
    let rig = Rig::new();
    tracing::subscriber::set_global_default(registry().with(GpuLayer::new(&rig.stream)))?;
    tracing_log::LogTracer::init()?;
    assert!(::log::log_enabled!(target: "gpu_timer::suite::layer", ::log::Level::Debug));
    rig.held(|| {
        for _ in 0..3 {
            scope!(&rig.stream, "unseen");
        }
    });
    Ok(())
}

/// Entries and exits at random, which also enter spans inside themselves.
fn every_entry_is_one_call_in_any_order() -> AnyResult {
    fn add_up(rows: &[Row], label: &str) -> (u64, std::time::Duration) {
        rows.iter().fold(Default::default(), |(calls, total), row| {
            let (more_calls, more_total) = add_up(row.children(), label);
            let own = u32::from(row.label() == label);
            (
                calls + more_calls + row.calls() * u64::from(own),
                total + more_total + row.total() * own,
            )
        })
    }
    let rig = Rig::new();
    stand_in::freeze(0);
    registry().with(GpuLayer::new(&rig.stream)).init();
    let spans = [trace_span!("a"), trace_span!("b"), trace_span!("c")];
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut expected = [(0, ms(0)); 3];
        let report = profile_again(|| {
            let mut open = Vec::new();
            for _ in 0..40 {
                if open.is_empty() || (open.len() < 6 && random.bool()) {
                    let which = random.usize(..3);
                    open.push((which, spans[which].enter()));
                    expected[which].0 += 1;
                } else {
                    drop(open.remove(random.usize(..open.len())));
                }
                rig.spin(ms(100));
                open.iter().for_each(|(which, _)| expected[*which].1 += ms(100));
            }
            drop(open);
            rig.sync();
        });
        for (label, (calls, total)) in ["a", "b", "c"].into_iter().zip(expected) {
            assert_eq!(add_up(report.rows(), label).0, calls, "seed {seed}");
            assert!(add_up(report.rows(), label).1.abs_diff(total) < ms(20), "seed {seed}");
        }
    }
    Ok(())
}

fn an_exit_ends_its_innermost_entry_under_many_others() -> AnyResult {
    let rig = Rig::new();
    stand_in::freeze(0);
    let report = profile(GpuLayer::new(&rig.stream), || {
        let twice = trace_span!("twice");
        let outer = twice.enter();
        let inner = twice.enter();
        let _held: Vec<_> = (0..40).map(|_| trace_span!("held").entered()).collect();
        for guard in [inner, outer] {
            rig.spin(ms(100));
            drop(guard);
        }
        rig.sync();
    });
    let outer = &report.rows()[0];
    assert_near(outer.total(), ms(200));
    assert_near(outer.children()[0].total(), ms(100));
    Ok(())
}

fn each_poll_of_a_future_is_a_call_and_the_time_between_is_not() -> AnyResult {
    let rig = Rig::new();
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let two_polls = async |time| {
        rig.spin(time);
        tokio::task::yield_now().await;
        rig.spin(time);
    };
    let report = profile(GpuLayer::new(&rig.stream), || {
        let timed = two_polls(ms(5)).instrument(trace_span!("task"));
        rig.held(|| runtime.block_on(async { tokio::join!(timed, two_polls(ms(20))) }));
    });
    // `tracing` enters the span once more to drop the future.
    assert_report(&report, "task 3", &[]);
    assert_near(report.rows()[0].total(), ms(10));
    Ok(())
}

fn a_span_that_its_thread_outlives_or_its_layer_loses_is_left_out() -> AnyResult {
    let rig = Rig::new();
    let (layer, handle) = reload::Layer::new(GpuLayer::new(&rig.stream));
    registry().with(layer).init();
    let report = profile_again(|| {
        on_new_thread(|| std::mem::forget(trace_span!("forgotten").entered()));
        trace_span!("reloaded").in_scope(|| handle.reload(GpuLayer::new(&rig.stream)).unwrap());
        trace_span!("later").in_scope(|| ());
    });
    assert_report(&report, "later 1", &[(Reason::NotExited, 2)]);
    Ok(())
}

fn an_entry_ends_in_the_profiler_that_it_began_in() -> AnyResult {
    let rig = Rig::new();
    registry().with(GpuLayer::new(&rig.stream)).init();
    let profiler = Profiler::new();
    let span = trace_span!("span");
    rig.held(|| {
        let _unheard = span.enter();
        let on = profiler.install();
        let _heard = span.enter();
        drop(on);
        span.in_scope(|| rig.spin(ms(5)));
        rig.spin(ms(5));
    });
    let report = profiler.report()?;
    assert_report(&report, "span 1", &[]);
    assert_near(report.rows()[0].total(), ms(10));
    Ok(())
}

fn the_stream_can_come_late_and_the_chooser_can_use_spans() -> AnyResult {
    static STREAM: OnceLock<Arc<CudaStream>> = OnceLock::new();
    let layer = GpuLayer::from_fn(|span| {
        if span.name() == "run" {
            trace_span!("choosing").in_scope(|| ());
        }
        STREAM.get()
    });
    let report = profile(layer, || {
        trace_span!("load").in_scope(|| STREAM.get_or_init(|| Rig::new().stream));
        trace_span!("run").in_scope(|| ());
    });
    assert_report(&report, "load 1, choosing 1, run 1", &[]);
    assert_eq!([report.rows()[0].kind(), report.rows()[2].kind()], [Kind::Host, Kind::Device]);
    Ok(())
}

fn a_panic_ends_its_spans_without_waiting() -> AnyResult {
    let rig = Rig::new();
    let doomed = || trace_span!("doomed").in_scope(|| std::panic::resume_unwind(Box::new(())));
    let report = profile(GpuLayer::new(&rig.stream), || {
        assert!(rig.held(|| catch_unwind(AssertUnwindSafe(doomed))).is_err());
        trace_span!("later").in_scope(|| ());
    });
    assert_report(&report, "doomed 1, later 1", &[]);
    Ok(())
}

fn a_span_in_a_thread_locals_destructor_does_no_harm() -> AnyResult {
    struct Last(Span);
    impl Drop for Last {
        fn drop(&mut self) {
            self.0.in_scope(|| ());
        }
    }
    thread_local!(static LAST: RefCell<Option<Last>> = const { RefCell::new(None) });
    let rig = Rig::new();
    let timed = GpuLayer::new(&rig.stream).with_filter(LevelFilter::INFO);
    registry().with(timed).with(tracing_subscriber::layer::Identity::new()).init();
    let report = profile_again(|| {
        on_new_thread(|| {
            // Locals are destroyed last to first: the layer's, this one, and then the registry's.
            trace_span!("untimed").in_scope(|| ());
            LAST.set(Some(Last(info_span!("last"))));
            info_span!("first").in_scope(|| ());
        });
    });
    assert_report(&report, "first 1", &[(Reason::NotExited, 1)]);
    Ok(())
}
