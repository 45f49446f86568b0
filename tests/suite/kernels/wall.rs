//! The account of wall time, and how it reads. Exact values need the stand-in's frozen clock.

mod comparisons;
mod printed;
mod whole;
mod windows;

use std::ffi::c_void;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use cudarc::driver::CudaStream;
use cudarc::nvrtc::Ptx;
use gpu_timer::profile::Limit;
use gpu_timer::{Parent, Scope, Timeline, display, scope};
use serde_json::Value;

use super::*;

on_both!(
    host_code_that_no_kernel_hides_goes_to_its_scope,
    kernels_share_an_instant_and_hide_a_copy,
    a_host_function_is_named,
    a_prefetch_is_named,
    requests_at_once_share_the_wall_time_and_keep_their_latency,
);
on_stand_in!(exact:
    a_driver_call_is_a_cause_only_while_nothing_runs,
    only_the_thread_that_launches_next_is_charged,
    a_thread_with_no_scope_leaves_the_gap_to_all_that_have_one,
    a_gap_before_a_workers_scope_follows_its_parent,
    workers_share_their_parents_host_time,
    a_read_does_not_decide_whose_a_gap_is,
    a_program_with_no_scopes_rests_only_outside_its_operations,
    calls_that_are_skipped_are_outside_the_wall_time,
    a_capture_is_the_outer_scopes_time_and_a_replay_its_own,
    time_around_a_lost_record_is_unknown,
    idle_time_past_the_history_is_unknown,
    the_profilers_cost_is_what_it_adds_to_a_step,
    a_wait_that_is_not_seen_makes_up_for_the_profilers_cost,
    a_warm_up_leaves_no_row_after_a_reset,
    many_calls_on_events_are_timed_by_a_sample,
    an_error_in_the_devices_clock_moves_no_idle_time_to_another_cause,
);

/// A rig on the stand-in's frozen clock, where it has one.
fn frozen() -> Rig {
    let rig = rig();
    exact_stopwatch();
    rig
}

/// A profiler that has seen a launch on each stream. On a real device the first ones can be slow.
fn warm(rig: &Rig, streams: &[Arc<CudaStream>]) -> (Profiler, Installed) {
    let (profiler, on) = installed();
    streams.iter().chain([&rig.stream]).for_each(|stream| rig.spin_on(stream, us(1)));
    rig.gpu.context.synchronize().unwrap();
    profiler.take_report().unwrap();
    (profiler, on)
}

/// Host code of this length.
fn work(time: Duration) {
    if stand_in::is_frozen() { stand_in::skip(time) } else { crate::common::spin_cpu(time) }
}

fn open(label: &str) -> Scope {
    Scope::enter(Timeline::host(), label)
}

fn stage(label: &str, time: Duration) {
    let _scope = open(label);
    work(time);
}

/// Runs `meanwhile` while another thread has a scope open.
fn beside<T>(parent: &Parent, label: &str, meanwhile: impl FnOnce() -> T) -> T {
    let (opened, is_open) = mpsc::channel();
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|threads| {
        threads.spawn(move || {
            scope!(parent: parent, Timeline::host(), label);
            opened.send(()).unwrap();
            _ = is_done.recv();
        });
        is_open.recv().unwrap();
        let _done = done;
        meanwhile()
    })
}

fn cause(row: &Row, label: &str) -> Duration {
    let found = row.idle_causes().iter().find(|cause| cause.label() == label);
    found.map_or(Duration::ZERO, |cause| cause.time())
}

fn saved(report: &Report) -> Value {
    let mut json = Vec::new();
    report.write_json(&mut json).unwrap();
    serde_json::from_slice::<Value>(&json).unwrap()["result"].take()
}

/// The time at rest, left out and unknown.
fn outside(report: &Report) -> [Duration; 3] {
    let account = &saved(report)["account"];
    let nanos = |field| account[field].as_u64().unwrap();
    ["rest_ns", "left_out_ns", "unknown_ns"].map(nanos).map(Duration::from_nanos)
}

/// The length of the trace's gaps.
fn drawn_idle(report: &Report) -> Duration {
    let events = super::output::events_of(report).unwrap();
    let gaps = events.iter().filter(|event| event["cat"] == "idle");
    gaps.map(|gap| Duration::from_secs_f64(gap["dur"].as_f64().unwrap() / 1e6)).sum()
}

#[track_caller]
fn assert_wall(report: &Report, path: &[&str], length: Duration) {
    let wall = row(report, path).wall().unwrap();
    assert!(wall.abs_diff(length) <= length / 100 + us(20), "{path:?}: {length:?}\n{report}");
}

/// The host's times are by stopwatch, since a real thread can be held up at any point.
fn host_code_that_no_kernel_hides_goes_to_its_scope() -> AnyResult {
    let rig = frozen();
    let (profiler, _on) = warm(&rig, &[]);
    let mut unhidden = Duration::ZERO;
    let steps = [(); 3].map(|()| {
        let stopwatch = Instant::now();
        let _step = open("step");
        rig.spin(ms(50));
        let launched = Instant::now();
        stage("hidden", ms(10));
        stage("half", ms(80));
        unhidden += launched.elapsed() - ms(50);
        rig.spin(ms(20));
        rig.sync();
        stopwatch.elapsed()
    });
    let report = profiler.report()?;
    assert_near(report.wall().unwrap(), steps.iter().sum());
    assert_wall(&report, &["step", "spin"], ms(210));
    assert_wall(&report, &["step", "hidden"], ms(0));
    assert_wall(&report, &["step", "half"], unhidden);
    let step = &report.rows()[0];
    assert_eq!(step.idle_causes()[0].label(), "host code");
    assert_near(step.latency().unwrap(), steps.iter().sum());
    assert_near(step.max_latency().unwrap(), *steps.iter().max().unwrap());
    assert_busy(step, ms(210));
    Ok(())
}

fn kernels_share_an_instant_and_hide_a_copy() -> AnyResult {
    let rig = frozen();
    let [other, third] = [rig.new_stream(), rig.new_stream()];
    let mut buffer = third.alloc_zeros::<u8>(1 << 20)?;
    let (profiler, _on) = warm(&rig, &[other.clone(), third.clone()]);
    for (label, stream, length) in [("long", &rig.stream, ms(90)), ("short", &other, ms(40))] {
        scope!(stream, label);
        rig.spin_on(stream, length);
    }
    {
        scope!(&third, "clear");
        work(ms(1));
        third.memset_zeros(&mut buffer)?;
    }
    rig.sync();
    let report = profiler.report()?;
    assert_wall(&report, &["long", "spin"], ms(70));
    assert_wall(&report, &["short", "spin"], ms(20));
    assert_eq!(row(&report, &["clear"]).wall(), Some(Duration::ZERO));
    assert_near(report.kernels()[0].wall().unwrap(), ms(90));
    Ok(())
}

fn a_host_function_is_named() -> AnyResult {
    extern "C" fn pause(nanos: *mut c_void) {
        crate::common::spin_cpu(Duration::from_nanos(nanos.addr() as u64));
    }
    let rig = frozen();
    let other = [rig.new_stream()];
    let (profiler, _on) = warm(&rig, &other);
    let stopwatch = Instant::now();
    {
        scope!(&rig.stream, "step");
        // Long enough to hide the start of the driver's thread for host functions.
        rig.spin(ms(50));
        let nanos = std::ptr::without_provenance_mut(100_000_000);
        // SAFETY: the function does not read through its argument.
        unsafe {
            cudarc::driver::sys::cuLaunchHostFunc(rig.stream.cu_stream(), Some(pause), nanos)
        }
        .result()?;
        rig.spin_on(&other[0], us(1));
        rig.spin(ms(1));
        rig.spin(ms(1));
        rig.sync();
    }
    // That thread can wake late, which is part of the wait.
    let idle = stopwatch.elapsed() - ms(52);
    assert_near(cause(&profiler.report()?.rows()[0], "host function"), idle);
    Ok(())
}

fn a_prefetch_is_named() -> AnyResult {
    use cudarc::driver::sys::{CUresult, CUstream};
    const BYTES: usize = 256 << 20;
    let rig = frozen();
    let (profiler, _on) = warm(&rig, &[]);
    let managed = (!stand_in::is_loaded()).then(|| {
        // SAFETY: every byte is written before anything reads it.
        let mut memory = unsafe { rig.gpu.context.alloc_unified::<u8>(BYTES, true) }.unwrap();
        memory.as_mut_slice().unwrap().fill(1);
        memory
    });
    let address = managed.as_ref().map_or(0, |memory| memory.as_slice().unwrap().as_ptr().addr());
    let stopwatch = Instant::now();
    {
        scope!(&rig.stream, "step");
        rig.spin(ms(5));
        type Prefetch = unsafe extern "C" fn(usize, usize, i32, CUstream) -> CUresult;
        // SAFETY: every driver has this function, and the memory outlives the prefetch.
        unsafe {
            driver_function::<Prefetch>("cuMemPrefetchAsync")(
                address,
                BYTES,
                0,
                rig.stream.cu_stream(),
            )
        }
        .result()?;
        rig.spin(ms(1));
        rig.sync();
    }
    let idle = stopwatch.elapsed() - ms(6);
    let report = profiler.report()?;
    // A driver may do a part of it inside the call.
    let named = ["prefetch", "cuMemPrefetchAsync"].map(|name| cause(&report.rows()[0], name));
    assert!(named[0] + named[1] > idle * 9 / 10, "{idle:?} in:\n{report}");
    Ok(())
}

fn requests_at_once_share_the_wall_time_and_keep_their_latency() -> AnyResult {
    let rig = frozen();
    let streams: Vec<_> = (0..4).map(|_| rig.new_stream()).collect();
    let (profiler, _on) = warm(&rig, &streams);
    for stream in &streams {
        scope!(stream, "request");
        rig.spin_on(stream, ms(100));
    }
    streams.iter().try_for_each(|stream| stream.synchronize())?;
    let report = profiler.report()?;
    assert_wall(&report, &["request"], ms(100));
    let [wall, latency] = [report.wall(), report.rows()[0].latency()].map(Option::unwrap);
    assert_near(latency, ms(400));
    assert_says(&report, &format!("`request` takes {} a call", display(wall / 4)));
    assert_says(&report, &format!("latency is {}", display(latency / 4)));
    Ok(())
}

fn a_driver_call_is_a_cause_only_while_nothing_runs() -> AnyResult {
    let rig = frozen();
    let module = rig.gpu.context.load_module(Ptx::from_src(crate::common::PTX))?;
    let calls = || (0..1_000).try_for_each(|_| module.load_function("empty").map(drop));
    let (profiler, _on) = installed();
    {
        let _step = open("step");
        calls()?;
        rig.spin(ms(5));
        calls()?;
        rig.sync();
    }
    let report = profiler.report()?;
    let step = &report.rows()[0];
    // The stand-in takes 0.5 µs for a call, and 0.1 µs for each of CUPTI's two callbacks. The
    // profiler's part is taken from the start of the call.
    for (label, micros) in [("cuModuleGetFunction", 400), ("profiler", 200)] {
        assert_near(cause(step, label), us(micros));
    }
    assert!(cause(step, "cuStreamSynchronize") < us(1), "{report}");
    Ok(())
}

fn only_the_thread_that_launches_next_is_charged() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    beside(&Parent::current(), "logger", || {
        let _step = open("step");
        work(ms(10));
        rig.spin(ms(1));
        rig.sync();
    });
    let report = profiler.report()?;
    assert_wall(&report, &["step"], ms(11));
    assert_wall(&report, &["logger"], ms(0));
    Ok(())
}

fn a_thread_with_no_scope_leaves_the_gap_to_all_that_have_one() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    let nowhere = Parent::current();
    beside(&nowhere, "one", || {
        work(ms(4));
        beside(&nowhere, "two", || work(ms(10)));
    });
    work(ms(7));
    rig.spin(ms(1));
    rig.sync();
    let report = profiler.report()?;
    assert_wall(&report, &["one"], ms(9));
    assert_wall(&report, &["two"], ms(5));
    assert_wall(&report, &["(no scope)"], ms(1));
    assert_near(outside(&report)[0], ms(7));
    assert_near(drawn_idle(&report), ms(14));
    Ok(())
}

fn a_gap_before_a_workers_scope_follows_its_parent() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    beside(&Parent::current(), "another request", || {
        let _prove = open("prove");
        stage("parse", ms(10));
        let parent = Parent::current();
        on_new_thread(|| {
            scope!(parent: &parent, &rig.stream, "column");
            work(ms(3));
            rig.spin(ms(1));
            rig.sync();
        });
    });
    let report = profiler.report()?;
    assert_wall(&report, &["prove", "parse"], ms(10));
    assert_wall(&report, &["prove", "column"], ms(4));
    assert_wall(&report, &["another request"], ms(0));
    Ok(())
}

fn workers_share_their_parents_host_time() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    beside(&Parent::current(), "another request", || {
        let _prove = open("prove");
        let parent = Parent::current();
        beside(&parent, "left", || {
            work(ms(2));
            beside(&parent, "right", || work(ms(10)));
        });
        work(ms(3));
        rig.spin(ms(1));
        rig.sync();
    });
    let report = profiler.report()?;
    assert_wall(&report, &["prove", "left"], ms(7));
    assert_wall(&report, &["prove", "right"], ms(5));
    assert_wall(&report, &["prove"], ms(16));
    Ok(())
}

fn a_read_does_not_decide_whose_a_gap_is() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    beside(&Parent::current(), "logger", || {
        let _step = open("step");
        work(ms(10));
        let early = profiler.try_report()?;
        assert_wall(&early, &["step"], ms(5));
        assert_wall(&early, &["logger"], ms(5));
        assert_says(early, "has taken 5.00 ms so far");
        rig.spin(ms(1));
        rig.sync();
        assert_wall(&profiler.report()?, &["step"], ms(11));
        Ok(())
    })
}

fn a_program_with_no_scopes_rests_only_outside_its_operations() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    for _ in 0..3 {
        work(ms(5));
        profiler.report()?;
        rig.spin(ms(1));
        rig.sync();
    }
    work(ms(2));
    let report = profiler.report()?;
    assert_wall(&report, &["(no scope)"], ms(13));
    assert_near(cause(&report.rows()[0], "host code"), ms(10));
    assert_near(outside(&report)[0], ms(7));

    // What came before the first scope was set-up.
    stage("step", ms(4));
    let report = profiler.report()?;
    assert_wall(&report, &["(no scope)"], ms(3));
    assert_near(outside(&report)[0], ms(17));
    Ok(())
}

fn calls_that_are_skipped_are_outside_the_wall_time() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), install(Profiler::builder().skip(1)));
    for length in [ms(30), ms(2)] {
        let _step = open("step");
        stage("prepare", length);
        (0..2).for_each(|_| rig.spin(length));
        rig.sync();
    }
    let report = profiler.report()?;
    assert_near(report.wall().unwrap(), ms(6));
    assert_near(outside(&report)[1], ms(90));
    assert_says(report, "at rest, with no scope open; 90.01 ms in calls that were not timed");
    Ok(())
}

fn a_capture_is_the_outer_scopes_time_and_a_replay_its_own() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    let set_up = open("set up");
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "layer");
        work(ms(7));
        rig.spin(ms(2));
        Ok(())
    })?;
    drop(set_up);
    for _ in 0..3 {
        let _step = open("step");
        graph.launch()?;
        rig.sync();
    }
    let report = profiler.report()?;
    assert_whole(&report, "set up 1, step 3 [layer 3 [spin 3]]");
    assert_wall(&report, &["set up"], ms(7));
    assert_wall(&report, &["step", "layer"], ms(6));
    Ok(())
}

fn time_around_a_lost_record_is_unknown() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    let step = || {
        let _step = open("step");
        rig.spin(ms(1));
        rig.sync();
    };
    step();
    profiler.report()?;
    stand_in::control(c"drop records", 1, 0);
    (0..2).for_each(|_| step());
    let report = profiler.take_report()?;
    assert_wall(&report, &["step"], ms(2));
    assert!(drawn_idle(&report) < us(20));
    assert_near(outside(&report)[2], ms(1));
    assert_says(&report, "this cannot tell what the limit is");

    step();
    profiler.take_report()?;
    step();
    assert_says(profiler.report()?, "The GPU is the limit");
    Ok(())
}

fn idle_time_past_the_history_is_unknown() -> AnyResult {
    let (rig, (profiler, _on)) =
        (frozen(), install(Profiler::builder().limit(Limit::History, 100)));
    // With no launch pending, a long gap needs no history.
    (0..5_000).for_each(|_| stage("leaf", us(10)));
    let report = profiler.take_report()?;
    assert_eq!((report.wall(), outside(&report)[2]), (Some(ms(50)), ms(0)));

    // Nobody reads, so the kernel's record does not come.
    rig.spin(ms(1));
    (0..5_000).for_each(|_| stage("leaf", us(10)));
    let report = profiler.report()?;
    let unknown = outside(&report)[2];
    assert!(unknown > ms(30) && lost(&report, Reason::Over(Limit::History)) > 6_000, "{report}");
    assert_near(report.wall().unwrap() + unknown, ms(50));
    assert_wall(&report, &["(no scope)", "spin"], ms(1));
    Ok(())
}

/// Most of the profiler's time here lies beside a kernel, and still delays the next.
fn the_profilers_cost_is_what_it_adds_to_a_step() -> AnyResult {
    let rig = frozen();
    let step = || {
        let (_step, stopwatch) = (open("step"), Instant::now());
        for _ in 0..500 {
            rig.gpu.context.new_event(None).unwrap();
            work(us(2));
            rig.spin(us(3));
        }
        rig.sync();
        stopwatch.elapsed()
    };
    let alone = step();
    let (profiler, _on) = installed();
    let profiled = step();
    let report = profiler.report()?;
    assert!(profiled > alone + us(600));
    assert_near(report.wall().unwrap() - cause(&report.rows()[0], "profiler"), alone);
    assert_says(report, "tracing added 0.90 µs to a launch at set-up, and 0.20 µs to other");
    Ok(())
}

fn a_wait_that_is_not_seen_makes_up_for_the_profilers_cost() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    {
        let _step = open("step");
        (0..300).for_each(|_| rig.spin(us(10)));
        while !rig.is_idle() {}
        stage("sample", us(800));
    }
    let report = profiler.report()?;
    assert_near(cause(row(&report, &["step", "sample"]), "host code"), us(800));
    Ok(())
}

fn a_warm_up_leaves_no_row_after_a_reset() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    rig.spin(ms(1));
    rig.sync();
    profiler.take_report()?;
    drop(rig.gpu.context.new_event(None));
    work(ms(1));
    stage("step", ms(1));
    assert_whole(&profiler.report()?, "step 1");

    let (profiler, _on) = warm(&rig, &[]);
    work(ms(1));
    {
        let _step = open("step");
        rig.spin(ms(1));
    }
    assert_whole(&profiler.report()?, "step 1 [spin 1]");
    Ok(())
}

fn many_calls_on_events_are_timed_by_a_sample() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    // Gives the time in `cuEventCreate`, and the profiler's cost, for each launch.
    let step = |launches: u32| -> AnyResult<_> {
        {
            let _step = open("step");
            for _ in 0..launches {
                (0..4).try_for_each(|_| rig.gpu.context.new_event(None).map(drop))?;
                rig.spin(us(1));
            }
            rig.sync();
        }
        let report = profiler.take_report()?;
        let nanos = saved(&report)["rows"][0]["driver_calls_ns"]["cuEventCreate"].as_u64();
        let own = cause(&report.rows()[0], "profiler");
        Ok([Duration::from_nanos(nanos.unwrap()), own].map(|time| time / launches))
    };
    let [exact, full_cost] = step(500)?;
    assert_eq!(exact, Duration::from_nanos(4 * 600));
    let [estimate, cost] = step(30_000)?;
    assert!(estimate.abs_diff(exact) < exact / 4, "{estimate:?}");
    assert!(cost < full_cost * 2 / 3, "{cost:?} beside {full_cost:?}");
    for _ in 0..20 {
        assert_eq!(step(50)?[0], exact);
    }
    std::thread::scope(|threads| _ = threads.spawn(|| drop(rig.gpu.context.new_event(None))));
    assert_eq!(step(10_000)?[0], exact);
    Ok(())
}

fn an_error_in_the_devices_clock_moves_no_idle_time_to_another_cause() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    for nanos_early in [-10_000, 8_000] {
        stand_in::control(c"record early", nanos_early, 0);
        {
            let _step = open("step");
            for _ in 0..1_000 {
                work(us(20));
                rig.spin(us(2));
            }
            rig.sync();
        }
        let report = profiler.take_report()?;
        let launching =
            cause(&report.rows()[0], "launching") + cause(&report.rows()[0], "profiler");
        assert!((us(2_000)..us(3_200)).contains(&launching), "{report}");
        assert_busy(&report.rows()[0], ms(3));
    }
    Ok(())
}
