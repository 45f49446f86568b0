//! Scopes on streams, and their statistics.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use gpu_timer::profile::Kind;
use gpu_timer::{Scope, Timeline, scope};

use super::*;

on_both!(
    nested_scopes_never_wait_and_read_true,
    statistics_are_those_of_the_calls,
    a_launch_bound_scope_shows_in_its_host_time,
    threads_streams_devices_and_the_host_share_a_profiler,
    a_read_that_does_not_wait_passes_one_that_does,
    each_scope_is_in_exactly_one_resetting_report,
    contexts_and_parked_errors_are_left_as_found,
    a_tree_prints_its_shares_on_one_base,
    work_that_outlasts_its_host_scope_is_the_base,
    overlapping_streams_are_noted_until_a_reset,
    an_overlap_is_remembered_through_a_long_run,
    streams_used_in_turn_get_no_note,
    more_busy_streams_than_queues_are_noted,
    the_queues_are_as_many_as_the_environment_says,
);
on_stand_in!(queues: streams_that_wait_for_a_queue_count_as_busy);
on_stand_in!(counted:
    events_are_pooled_and_collected_in_passing,
    a_scope_makes_few_driver_calls_on_any_number_of_streams,
    steady_overlap_is_noted_however_late_it_begins,
);

fn nested_scopes_never_wait_and_read_true() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let other = rig.new_stream();
    log::listen();
    rig.held(|| {
        for _ in 0..20 {
            scope!(&rig.stream, "step");
            rig.spin(ms(1));
            scoped_spin(&rig, "ntt", ms(3));
            scope!(&other, "beside");
            rig.spin_on(&other, us(500));
        }
        assert_says(profiler.try_report().unwrap(), "not finished yet");
    });
    let report = profiler.report()?;
    assert_report(&report, "step 20 [ntt 20, beside 20]", &[]);
    let (step, ntt) = (&report.rows()[0], &report.rows()[0].children()[0]);
    assert_near(step.median().unwrap(), ms(4));
    assert_near(ntt.total(), ms(60));
    assert_eq!(step.self_time(), step.total() - ntt.total());
    assert!(step.share() == 1.0 && (ntt.share() - 0.75).abs() < 0.01, "{report}");
    assert_eq!(profiler.report()?.to_string(), report.to_string());
    assert!(log::take().is_empty());
    Ok(())
}

fn statistics_are_those_of_the_calls() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    rig.held(|| (1..=200).rev().for_each(|n| scoped_spin(&rig, "ramp", us(10 * n))));
    let report = profiler.report()?;
    let row = &report.rows()[0];
    for (figure, micros) in
        [row.min(), row.median(), row.p99(), row.max()].into_iter().zip([10, 1000, 1980, 2000])
    {
        assert_near(figure.unwrap(), us(micros));
    }
    assert_near(row.total(), ms(201));
    Ok(())
}

fn a_launch_bound_scope_shows_in_its_host_time() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let began = std::time::Instant::now();
    {
        scope!(&rig.stream, "starved");
        std::thread::sleep(ms(30));
    }
    let stopwatch = began.elapsed();
    scoped_spin(&rig, "busy", ms(1000));
    let report = profiler.report()?;
    assert_covers(report.rows()[0].host_time().unwrap(), ms(30), stopwatch);
    assert!(report.rows()[1].host_time().unwrap() < ms(500), "{report}");
    Ok(())
}

fn threads_streams_devices_and_the_host_share_a_profiler() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let (foreign, per_thread) = (rig.foreign_stream(), rig.gpu.context.per_thread_stream());
    scope!(Timeline::host(), "open on another thread");
    // The threads exit with their scopes pending.
    rig.held(|| {
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| {
                    for _ in 0..25 {
                        scope!(Timeline::host(), "request");
                        scoped_spin(&rig, "shared", us(10));
                        scope!(&foreign, "foreign");
                        scope!(&per_thread, "own");
                    }
                });
            }
        })
    });
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "request 200 [shared 200, foreign 200 [own 200]]");
    let request = &report.rows()[0];
    assert_eq!([request.kind(), request.children()[0].kind()], [Kind::Host, Kind::Device]);
    let on_devices: f64 = request.children().iter().map(Row::share).sum();
    assert!(request.share() == 1.0 && (on_devices - 1.0).abs() < 1e-9, "{report}");
    assert_says(&report, "request (host)");
    Ok(())
}

fn a_read_that_does_not_wait_passes_one_that_does() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    scoped_spin(&rig, "done", us(10));
    rig.sync();
    std::thread::scope(|threads| {
        rig.held(|| {
            scoped_spin(&rig, "held", us(10));
            threads.spawn(|| assert_says(profiler.report().unwrap(), "held"));
            std::thread::sleep(ms(50));
            scoped_spin(&rig, "held", us(10));
            let early = profiler.try_report().unwrap();
            assert_eq!((outline(early.rows()), early.pending()), ("done 1".into(), 2));
        })
    });
    assert_report(&profiler.report()?, "done 1, held 2", &[]);
    Ok(())
}

fn each_scope_is_in_exactly_one_resetting_report() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let take = || profiler.take_report().unwrap().rows().iter().map(Row::calls).sum::<u64>();
    let mut calls = 0;
    std::thread::scope(|threads| {
        let worker = threads.spawn(|| (0..3000).for_each(|_| scoped_spin(&rig, "tick", us(1))));
        while !worker.is_finished() {
            calls += take();
        }
    });
    assert_eq!(calls + take(), 3000);
    assert_eq!(profiler.report()?.to_string(), "no scope was timed");
    Ok(())
}

fn contexts_and_parked_errors_are_left_as_found() -> AnyResult {
    use cudarc::driver::{DriverError, sys::CUresult};
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let parked = Err(DriverError(CUresult::CUDA_ERROR_INVALID_VALUE));
    rig.gpu.context.record_err(parked);
    on_new_thread(|| {
        profiler.prepare(&rig.stream).unwrap();
        (0..40).for_each(|_| _ = Scope::enter(&rig.stream, "idle"));
        assert_report(&profiler.report().unwrap(), "idle 40", &[]);
        assert_eq!(current_context(), None);
    });
    assert_eq!(rig.gpu.context.check_err(), parked);

    let context = Arc::downgrade(&rig.gpu.context);
    drop(rig);
    assert_report(&profiler.report()?, "idle 40", &[]);
    assert_eq!(context.strong_count(), 0);
    Ok(())
}

fn events_are_pooled_and_collected_in_passing() -> AnyResult {
    let (rig, (profiler, on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    stand_in::freeze(0);
    let run = || (0..5_000).for_each(|_| scoped_spin(&rig, "tick", us(0)));
    run();
    let calls = stand_in::calls(run);
    for call in ["cuEventCreate", "cuEventSynchronize", "cuEventQuery"] {
        assert!(!calls.contains(&call), "{call}");
    }
    assert!(stand_in::live(c"events") < 200);
    drop((profiler, on));
    assert_eq!([stand_in::live(c"events"), stand_in::live(c"streams")], [0, 1]);
    Ok(())
}

fn a_scope_makes_few_driver_calls_on_any_number_of_streams() -> AnyResult {
    const SCOPES: usize = 8 * 4096;
    let rig = Rig::new();
    stand_in::freeze(0);
    for (count, has_trace) in [(1, false), (1, true), (8, false), (8, true)] {
        let streams = streams(&rig, count);
        let _on = installed_with(Limit::TraceEvents, if has_trace { usize::MAX } else { 0 });
        let run = |scopes| {
            streams.iter().cycle().take(scopes).for_each(|on| drop(Scope::enter(on, "tick")));
        };
        run(SCOPES);
        let calls: Vec<_> = (0..SCOPES / 64).flat_map(|_| stand_in::calls(|| run(64))).collect();
        let each = |name| {
            calls.iter().filter(|call| call.starts_with(name)).count() as f64 / SCOPES as f64
        };
        // One for its length, one for its place in a trace, and a share of the search for overlap.
        let readings = 1.0 + f64::from(has_trace) + if count > 1 { 0.125 } else { 0.0 };
        for (call, least) in [("cuEventRecord", 2.0), ("cuEventElapsedTime", readings)] {
            let made = each(call);
            assert!((made - least).abs() < 0.05, "{made} of {call} on {count} streams");
        }
        assert_eq!(each("cuEventCreate"), 0.0);
    }
    Ok(())
}

fn steady_overlap_is_noted_however_late_it_begins() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    stand_in::freeze(0);
    let streams = streams(&rig, 2);
    streams.iter().cycle().take(40_000).for_each(|on| drop(Scope::enter(on, "tick")));
    assert_notes(profiler.report()?, &[]);
    let overlap = || {
        scope!(&streams[0], "left");
        scope!(&streams[1], "right");
        stand_in::skip(us(50));
    };
    (0..16_384).for_each(|_| overlap());
    assert_notes(profiler.take_report()?, &[OVERLAPPED]);
    // A reset ends the sampling.
    overlap();
    assert_notes(profiler.report()?, &[OVERLAPPED]);
    Ok(())
}

fn a_tree_prints_its_shares_on_one_base() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    {
        scope!(Timeline::host(), "prove");
        scoped_spin(&rig, "hash", ms(5));
        rig.sync();
        std::thread::sleep(ms(15));
    }
    let report = profiler.report()?;
    let prove = &report.rows()[0];
    let hash = &prove.children()[0];
    let text = report.to_string();
    let share = 100.0 * hash.total().div_duration_f64(prove.total());
    assert_says(text.lines().nth(1).unwrap(), " 100.0%");
    assert_says(text.lines().nth(2).unwrap(), &format!(" {share:.1}%"));
    assert!(share < 99.0 && hash.share() == 1.0, "{report}");
    Ok(())
}

fn work_that_outlasts_its_host_scope_is_the_base() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    scoped_spin(&rig, "set up", us(1));
    profiler.take_report()?;
    rig.held(|| {
        scope!(Timeline::host(), "step");
        (0..3).for_each(|_| scoped_spin(&rig, "layer", ms(100)));
        scoped_spin(&rig, "head", ms(100));
    });
    let text = profiler.report()?.to_string();
    assert_says(text.lines().nth(2).unwrap(), " 75.0%");
    assert_says(text.lines().nth(3).unwrap(), " 25.0%");
    Ok(())
}

const OVERLAPPED: &str = "streams overlapped";
const PAST_QUEUES: &str = "more streams were busy";

#[track_caller]
fn assert_notes(report: Report, expected: &[&str]) {
    let text = report.to_string();
    let found = [OVERLAPPED, PAST_QUEUES].into_iter().filter(|note| text.contains(note));
    assert_eq!(found.collect::<Vec<_>>(), expected, "{text}");
    assert_eq!(text.contains("kernel mode"), !expected.is_empty(), "{text}");
}

fn streams(rig: &Rig, count: usize) -> Vec<Arc<CudaStream>> {
    (0..count).map(|_| rig.new_stream()).collect()
}

/// Queues a scope on each stream, which waits for the one that is `width` before it to end.
fn lanes(rig: &Rig, streams: &[Arc<CudaStream>], width: usize) {
    let mut ends = Vec::new();
    for (index, stream) in streams.iter().enumerate() {
        if let Some(before) = index.checked_sub(width) {
            stream.wait(&ends[before]).unwrap();
        }
        {
            scope!(stream, "lane");
            rig.spin_on(stream, ms(100));
        }
        ends.push(stream.record_event(None).unwrap());
    }
    streams.iter().for_each(|stream| stream.synchronize().unwrap());
}

fn overlapping_streams_are_noted_until_a_reset() -> AnyResult {
    let rig = Rig::new();
    let streams = streams(&rig, 2);
    for trace_events in [0, 1000] {
        let (profiler, _on) = installed_with(Limit::TraceEvents, trace_events);
        for (width, notes) in [(2, &[OVERLAPPED][..]), (1, &[]), (2, &[OVERLAPPED])] {
            lanes(&rig, &streams, width);
            assert_notes(profiler.report()?, notes);
            assert_notes(profiler.take_report()?, notes);
        }
    }
    Ok(())
}

fn an_overlap_is_remembered_through_a_long_run() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    let streams = streams(&rig, 2);
    let ticks = || (0..5_000).for_each(|_| _ = Scope::enter(&streams[0], "tick"));
    lanes(&rig, &streams, 1);
    ticks();
    assert_notes(profiler.report()?, &[]);
    lanes(&rig, &streams, 2);
    ticks();
    drop((streams, rig));
    assert_notes(profiler.report()?, &[OVERLAPPED]);
    Ok(())
}

fn streams_used_in_turn_get_no_note() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    let streams = streams(&rig, 10);
    lanes(&rig, &streams, 1);
    for stream in streams.iter().cycle().take(200) {
        {
            scope!(stream, "outer");
            scope!(stream, "inner");
            rig.spin_on(stream, us(50));
        }
        stream.synchronize()?;
    }
    assert_notes(profiler.report()?, &[]);
    Ok(())
}

fn more_busy_streams_than_queues_are_noted() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    let streams = streams(&rig, 12);
    streams.chunks(8).for_each(|streams| lanes(&rig, streams, 8));
    assert_notes(profiler.report()?, &[OVERLAPPED]);
    lanes(&rig, &streams, 12);
    assert_notes(profiler.report()?, &[OVERLAPPED, PAST_QUEUES]);
    Ok(())
}

fn the_queues_are_as_many_as_the_environment_says() -> AnyResult {
    // SAFETY: the test has its process to itself, and has started no thread.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "12") };
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let streams = streams(&rig, 13);
    lanes(&rig, &streams[..12], 12);
    assert_notes(profiler.report()?, &[OVERLAPPED]);
    lanes(&rig, &streams, 13);
    assert_says(profiler.report()?, "hardware queues (12,");
    Ok(())
}

/// The stand-in has no queues, so the streams wait here as they would on a card.
fn streams_that_wait_for_a_queue_count_as_busy() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    lanes(&rig, &streams(&rig, 16), 8);
    assert_notes(profiler.report()?, &[OVERLAPPED, PAST_QUEUES]);
    Ok(())
}
