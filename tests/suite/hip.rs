//! What only HIP has. The behaviour that it shares with CUDA is under `on_all!` elsewhere.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gpu_timer::bench::{Bench, Warning};
use gpu_timer::check::{self, Failure};
use gpu_timer::{Error, GpuTimer, Scope, Tag, Timeline};

use crate::rig::hip::{Rig, *};
use crate::rig::*;

on_hip!(
    reads_leave_a_capture_on_their_stream_valid,
    reads_leave_another_threads_capture_valid,
    a_timer_is_read_after_its_stream_is_destroyed,
    a_record_in_a_capture_is_refused_and_gives_no_old_time,
    the_null_stream_is_refused_while_a_blocking_one_captures,
    two_threads_subtract_one_pair_both_ways,
    each_device_is_timed_whichever_is_current,
    special_handles_mean_the_device_that_is_current,
    the_programs_last_error_is_kept,
    an_error_that_is_never_read_costs_no_memory,
    no_last_error_is_left_behind,
    the_per_thread_stream_is_refused_rather_than_erase_an_error,
    a_stream_that_is_gone_is_refused,
    a_timer_is_dropped_with_its_thread,
    records_do_not_pile_up_on_a_stream_with_no_work,
    records_never_wait_behind_another_streams_host_function,
    a_forked_child_gets_an_error_and_does_not_wait,
    a_benchmark_says_that_it_has_no_gate_or_flush,
    the_runtime_that_the_program_loaded_is_used,
    hip_7_keeps_the_last_error_by_itself,
    another_version_of_the_runtime_is_refused,
);

const INVALID_DEVICE: u32 = 101;

fn stopped_around(rig: &Rig, length: Duration) -> GpuTimer {
    rig.held(|| {
        let mut timer = GpuTimer::start(rig.timeline());
        rig.spin(length);
        timer.stop();
        timer
    })
}

fn fail_a_call() {
    assert_eq!(hip!(hipSetDevice(99 => i32)), INVALID_DEVICE);
}

fn take_last_error() -> u32 {
    hip!(hipGetLastError())
}

/// The runtime's bytes too.
fn in_use() -> usize {
    // SAFETY: the call only reads the allocator's counts.
    let counts = unsafe { libc::mallinfo2() };
    counts.uordblks + counts.hblkhd
}

fn reads_leave_a_capture_on_their_stream_valid(rig: &Rig) -> AnyResult {
    let timer = stopped_around(rig, ms(100));
    let nodes = rig.capture(|| {
        rig.spin(us(8));
        timer.try_elapsed()?;
        rig.assert_near(timer.elapsed()?, ms(100));
        drop(timer);
        Ok(())
    })?;
    assert_eq!(nodes, 1);
    Ok(())
}

fn reads_leave_another_threads_capture_valid(rig: &Rig) -> AnyResult {
    let other = rig.sibling();
    let measure = || {
        let timer = stopped_around(&other, ms(20));
        timer.try_elapsed().and_then(|_| timer.elapsed())
    };
    rig.capture(|| {
        rig.assert_near(on_new_thread(measure)?, ms(20));
        Ok(())
    })
    .map(drop)
}

/// A new stream tends to get the address of the one that was destroyed.
fn a_timer_is_read_after_its_stream_is_destroyed(rig: &Rig) -> AnyResult {
    let mut owner = rig.sibling();
    for _ in 0..10 {
        let timer = stopped_around(&owner, ms(5));
        assert_eq!(hip!(hipStreamDestroy(owner.raw => usize)), 0);
        assert_eq!(hip!(hipStreamCreate(&mut owner.raw => &mut usize)), 0);
        owner.capture(|| {
            rig.assert_near(timer.elapsed()?, ms(5));
            drop(timer);
            Ok(())
        })?;
    }
    Ok(())
}

fn a_record_in_a_capture_is_refused_and_gives_no_old_time(rig: &Rig) -> AnyResult {
    log::listen();
    let on = rig.timeline();
    let mut used = stopped_around(rig, ms(2));
    used.elapsed()?;
    let mut running = GpuTimer::start(&on);
    running.elapsed()?;
    let nodes = rig.capture(|| {
        used.restart(&on);
        let _scope = Scope::enter(&on, "captured");
        rig.spin(ms(5));
        used.stop();
        assert_eq!(running.lap(), Err(Error::Capturing));
        assert_eq!(Tag::record(&on).unwrap_err(), Error::Capturing);
        assert_eq!(check::clock(&on), Err(Failure::Timer(Error::Capturing)));
        Ok(())
    })?;
    assert_eq!((nodes, used.elapsed()), (1, Err(Error::Capturing)));
    assert!(log::take().iter().all(|line| !line.text.ends_with(" ms")));
    Ok(running.elapsed().map(drop)?)
}

fn the_null_stream_is_refused_while_a_blocking_one_captures(_: &Rig) -> AnyResult {
    let blocking = Rig::on(0, BLOCKING);
    blocking.capture(|| {
        for handle in [NULL, LEGACY] {
            assert_eq!(Tag::record(borrow(handle)?).unwrap_err(), Error::Capturing);
            assert_eq!(take_last_error(), 0);
        }
        Ok(())
    })?;
    Ok(GpuTimer::start(borrow(NULL)?).elapsed().map(drop)?)
}

fn two_threads_subtract_one_pair_both_ways(rig: &Rig) -> AnyResult {
    let a = Tag::record(rig.timeline())?;
    rig.spin(ms(1));
    let b = Tag::record(rig.timeline())?;
    let reading = (&b - &a)?;
    std::thread::scope(|threads| {
        threads.spawn(|| (0..100_000).for_each(|_| assert_eq!(&b - &a, Ok(reading))));
        for _ in 0..100_000 {
            assert!(matches!(&a - &b, Err(Error::Reversed { by, .. }) if by == reading));
        }
    });
    Ok(())
}

fn each_device_is_timed_whichever_is_current(first: &Rig) -> AnyResult {
    let second = &Rig::on(1, NON_BLOCKING);
    let mut timer = GpuTimer::new();
    for (rig, current) in [(first, 1), (second, 0), (second, 1)] {
        set_device(current);
        let began = Instant::now();
        timer.restart(rig.timeline());
        rig.spin(ms(2));
        assert_covers(timer.elapsed()?, ms(2), began.elapsed());
        assert_eq!(current_device(), current);
    }
    let tag = Tag::record(first.timeline())?;
    for other in [Tag::record(second.timeline())?, Tag::record(Timeline::host())?] {
        assert_eq!(&tag - &other, Err(Error::DifferentClocks));
        assert_eq!(other.try_duration_since(&tag), Err(Error::DifferentClocks));
    }
    Ok(())
}

fn special_handles_mean_the_device_that_is_current(_: &Rig) -> AnyResult {
    let second = Rig::on(1, NON_BLOCKING);
    for (handle, stream) in [(NULL, NULL), (LEGACY, NULL), (PER_THREAD, PER_THREAD)] {
        let on = borrow(handle)?;
        set_device(0);
        let began = Instant::now();
        let timer = GpuTimer::start(&on);
        set_device(1);
        second.spin_on(stream, ms(20));
        set_device(0);
        assert_covers(timer.elapsed()?, ms(20), began.elapsed());
        assert_eq!(current_device(), 0);
        let elsewhere = on_new_thread(|| timer.elapsed().err());
        assert_eq!(elsewhere, (handle == PER_THREAD).then_some(Error::WrongThread));
        on_new_thread(|| GpuTimer::start(borrow(handle)?).elapsed())?;
        set_device(1);
    }
    Ok(())
}

/// The first round loads the runtime too.
fn the_programs_last_error_is_kept(_: &Rig) -> AnyResult {
    let second = Rig::on(1, NON_BLOCKING);
    for stream in [NULL, second.raw] {
        let began = Instant::now();
        fail_a_call();
        let mut timer = GpuTimer::start(borrow(stream)?);
        assert_eq!(take_last_error(), INVALID_DEVICE);
        second.spin_on(stream, ms(20));
        fail_a_call();
        timer.stop();
        timer.try_elapsed()?;
        assert_covers(timer.elapsed()?, ms(20), began.elapsed());
        drop(timer);
        assert_eq!(take_last_error(), INVALID_DEVICE);
        assert_eq!(current_device(), 1);
    }
    Ok(())
}

fn an_error_that_is_never_read_costs_no_memory(rig: &Rig) -> AnyResult {
    let tag = Tag::record(rig.timeline())?;
    fail_a_call();
    tag.duration_since(&tag)?;
    let before = in_use();
    (0..2000).try_for_each(|_| tag.duration_since(&tag).map(drop))?;
    assert!(in_use() < before + 100_000, "{before} bytes, and then {}", in_use());
    Ok(())
}

fn no_last_error_is_left_behind(rig: &Rig) -> AnyResult {
    rig.held(|| {
        let mut timer = GpuTimer::start(rig.timeline());
        timer.stop();
        assert_eq!(timer.try_elapsed()?, None);
        assert_eq!(take_last_error(), 0);
        Ok(())
    })
}

fn the_per_thread_stream_is_refused_rather_than_erase_an_error(_: &Rig) -> AnyResult {
    let timer = GpuTimer::start(borrow(PER_THREAD)?);
    fail_a_call();
    assert_says(timer.elapsed().unwrap_err(), "call `hipGetLastError` first");
    assert_eq!(take_last_error(), INVALID_DEVICE);
    Ok(timer.elapsed().map(drop)?)
}

fn a_stream_that_is_gone_is_refused(rig: &Rig) -> AnyResult {
    assert_eq!(hip!(hipStreamDestroy(rig.raw => usize)), 0);
    assert_says(
        borrow(rig.raw).unwrap_err(),
        "failed with hipErrorInvalidHandle: check the stream",
    );
    assert_eq!(take_last_error(), 0);
    Ok(())
}

fn a_timer_is_dropped_with_its_thread(rig: &Rig) -> AnyResult {
    thread_local!(static TIMER: RefCell<GpuTimer> = RefCell::default());
    Ok(on_new_thread(|| {
        TIMER.with_borrow_mut(|timer| timer.restart(rig.timeline()));
        fail_a_call();
        TIMER.with_borrow(|timer| timer.elapsed().map(drop))
    })?)
}

/// The runtime would keep 1 KB for each. The simulated device itself keeps about 140 bytes.
fn records_do_not_pile_up_on_a_stream_with_no_work(rig: &Rig) -> AnyResult {
    let other = rig.sibling();
    for stream in [rig.raw, NULL, PER_THREAD] {
        let on = borrow(stream)?;
        let time = |count| (0..count).try_for_each(|_| GpuTimer::start(&on).elapsed().map(drop));
        time(100)?;
        let before = in_use();
        other.capture(|| Ok(time(4000)?))?;
        assert!(in_use() < before + 8000 * 600, "{before} bytes, and then {}", in_use());
        assert_eq!(take_last_error(), 0);
        let mut mode = 0;
        assert_eq!(hip!(hipThreadExchangeStreamCaptureMode(&mut mode => &mut u32)), 0);
        assert_eq!(mode, 0);
    }
    Ok(())
}

/// The runtime has one thread for all host functions, so one of the crate's would stall its stream.
fn records_never_wait_behind_another_streams_host_function(rig: &Rig) -> AnyResult {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    extern "C" fn block(_: usize) {
        while !IS_OVER.load(SeqCst) {
            std::thread::sleep(ms(1));
        }
    }
    let block_on = |on: &Rig| {
        let code =
            hip!(hipLaunchHostFunc(on.raw => usize, block => extern "C" fn(usize), 0 => usize));
        assert_eq!(code, 0);
    };
    block_on(&rig.sibling());
    (0..1500).try_for_each(|_| GpuTimer::start(rig.timeline()).elapsed().map(drop))?;
    IS_OVER.store(true, SeqCst);
    // The runtime can crash at exit if that thread is still working off its backlog.
    block_on(rig);
    rig.sync();
    std::thread::sleep(ms(200));
    Ok(())
}

fn a_forked_child_gets_an_error_and_does_not_wait(rig: &Rig) -> AnyResult {
    let timer = rig.held(|| {
        let mut timer = GpuTimer::start(rig.timeline());
        timer.stop();
        let mut status = -1;
        // SAFETY: the child allocates, which glibc allows, and ends without unwinding.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(5);
                let errors = [timer.elapsed().err(), borrow(rig.raw).err()];
                drop(timer);
                let says_why = |error: Error| error.to_string().contains("fork");
                libc::_exit(i32::from(!errors.into_iter().all(|e| e.is_some_and(says_why))));
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
        timer
    });
    Ok(timer.elapsed().map(drop)?)
}

fn a_benchmark_says_that_it_has_no_gate_or_flush(rig: &Rig) -> AnyResult {
    let began = Instant::now();
    let measured = Bench::new(rig.timeline()).samples(10).run(|| {
        rig.spin(ms(4));
        Ok::<_, Infallible>(())
    })?;
    assert_covers(measured.raw(), ms(4), began.elapsed() / 5);
    assert!(measured.warnings().contains(&Warning::NoGate), "{measured}");
    assert_says(measured, "L2 not flushed");
    Ok(())
}

/// Builds `tests/hip/other_version.c` as `libamdhip64.so.7`, and loads it.
fn load_as_version(major: u32) -> AnyResult<libloading::Library> {
    let folder = tempfile::tempdir()?;
    let library = folder.path().join("libamdhip64.so.7");
    let built = Command::new("cc")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hip/other_version.c"))
        .args(["-shared", "-fPIC", &format!("-DMAJOR={major}"), "-o"])
        .arg(&library)
        .args(["-Wl,-soname,libamdhip64.so.7,--no-as-needed", "-l:libamdhip64.so.6", "-L"])
        .arg(std::env::var("LD_LIBRARY_PATH")?)
        .env_remove("LD_LIBRARY_PATH")
        .status()?;
    assert!(built.success());
    // SAFETY: the library has no set-up.
    Ok(unsafe { libloading::Library::new(library) }?)
}

/// `.ci/hip` puts a `libamdhip64.so.7` that is of no use on the path.
fn the_runtime_that_the_program_loaded_is_used(rig: &Rig) -> AnyResult {
    assert!(Path::new(&std::env::var("LD_LIBRARY_PATH")?).join("libamdhip64.so.7").exists());
    rig.assert_near(stopped_around(rig, ms(1)).elapsed()?, ms(1));
    Ok(())
}

fn hip_7_keeps_the_last_error_by_itself(rig: &Rig) -> AnyResult {
    let hip_7 = load_as_version(7)?;
    // SAFETY: the function has this type.
    let take_last_error = unsafe { hip_7.get::<extern "C" fn() -> u32>("hipGetLastError") }?;
    let began = Instant::now();
    let timer = GpuTimer::start(borrow(PER_THREAD)?);
    rig.spin_on(PER_THREAD, ms(2));
    fail_a_call();
    assert_covers(timer.elapsed()?, ms(2), began.elapsed());
    assert_eq!(take_last_error(), INVALID_DEVICE);
    Ok(())
}

fn another_version_of_the_runtime_is_refused(rig: &Rig) -> AnyResult {
    let _hip_8 = load_as_version(8)?;
    assert_says(borrow(rig.raw).unwrap_err(), "not of version 6 or 7");
    Ok(())
}

#[test]
fn no_library_or_no_device_is_an_error_that_says_which() {
    let name = "no_library_or_no_device_is_an_error_that_says_which";
    process::in_child(module_path!(), name, false, || {
        // SAFETY: this test has its process to itself.
        unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", "-1") };
        match borrow(NULL).unwrap_err() {
            error @ Error::HipMissing => assert_says(error, "install ROCm"),
            error => assert_says(error, "HIP finds no device"),
        }
        Ok(())
    });
}

#[cfg(feature = "profile")]
mod profiled {
    use gpu_timer::profile::{Kind, Reason};
    use gpu_timer::scope;

    use super::*;
    use crate::profile::trace::slices;
    use crate::profile::{assert_report, installed, trace_events};

    on_hip!(
        scopes_nest_and_never_wait,
        slices_lie_where_their_work_ran,
        a_scope_in_a_capture_is_left_out_and_counted,
        a_profiler_starts_and_ends_during_another_threads_capture,
        scopes_keep_the_current_device_and_the_last_error,
        a_saved_report_describes_the_card,
        scopes_with_no_work_do_not_pile_up_in_the_runtime,
    );

    fn scopes_nest_and_never_wait(rig: &Rig) -> AnyResult {
        let (profiler, _on) = installed();
        profiler.prepare(rig.timeline())?;
        let early = rig.held(|| {
            scope!(rig.timeline(), "step");
            for _ in 0..200 {
                scope!(rig.timeline(), "layer");
                rig.spin(ms(1));
            }
            profiler.try_report()
        })?;
        assert_eq!(early.pending(), 200);
        let report = profiler.report()?;
        assert_report(&report, "step 1 [layer 200]", &[]);
        let step = &report.rows()[0];
        let layer = &step.children()[0];
        rig.assert_near(layer.total() / 200, ms(1));
        assert_eq!((step.kind(), step.total()), (Kind::Device, step.self_time() + layer.total()));
        Ok(())
    }

    fn slices_lie_where_their_work_ran(first: &Rig) -> AnyResult {
        let (profiler, _on) = installed();
        for rig in [first, &Rig::on(1, NON_BLOCKING)] {
            // The scope is queued long before it runs, which only the device's clock can show.
            let around = rig.held(|| {
                drop(Scope::enter(rig.timeline(), "queued"));
                std::thread::sleep(ms(100));
                let around = Scope::enter(Timeline::host(), "around");
                std::thread::sleep(ms(20));
                around
            });
            rig.sync();
            std::thread::sleep(ms(20));
            drop(around);
        }
        let events = trace_events(&profiler.report()?);
        let queued = slices(&events, "gpu", "queued");
        assert_eq!(queued.len(), 2);
        for (queued, around) in queued.iter().zip(slices(&events, "host", "around")) {
            assert!(
                around.start < queued.start && queued.end < around.end,
                "{queued:?} {around:?}"
            );
        }
        for track in ["HIP GPU 0 stream 1", "HIP GPU 1 stream 2"] {
            assert!(events.iter().any(|event| event["args"]["name"] == track), "{track}");
        }
        Ok(())
    }

    fn a_scope_in_a_capture_is_left_out_and_counted(rig: &Rig) -> AnyResult {
        let (profiler, _on) = installed();
        drop(Scope::enter(rig.timeline(), "before"));
        let split = Scope::enter(rig.timeline(), "split");
        let nodes = rig.capture(|| {
            drop(split);
            scope!(rig.timeline(), "outer");
            scope!(rig.timeline(), "inner");
            rig.spin(ms(1));
            Ok(profiler.report().map(drop)?)
        })?;
        assert_eq!(nodes, 1);
        assert_report(&profiler.report()?, "before 1", &[(Reason::SplitByCapture, 3)]);
        Ok(())
    }

    fn a_profiler_starts_and_ends_during_another_threads_capture(rig: &Rig) -> AnyResult {
        let other = rig.sibling();
        let profile = || {
            let (profiler, _on) = installed();
            drop(Scope::enter(other.timeline(), "step"));
            profiler.report()
        };
        rig.capture(|| {
            assert_report(&on_new_thread(profile)?, "step 1", &[]);
            Ok(())
        })
        .map(drop)
    }

    fn scopes_keep_the_current_device_and_the_last_error(rig: &Rig) -> AnyResult {
        set_device(1);
        for error in [0, INVALID_DEVICE] {
            if error != 0 {
                fail_a_call();
            }
            let (profiler, on) = installed();
            drop(Scope::enter(rig.timeline(), "step"));
            assert_report(&profiler.report()?, "step 1", &[]);
            drop((on, profiler));
            assert_eq!(take_last_error(), error);
            assert_eq!(current_device(), 1);
        }
        Ok(())
    }

    fn a_saved_report_describes_the_card(rig: &Rig) -> AnyResult {
        let (profiler, _on) = installed();
        drop(Scope::enter(rig.timeline(), "step"));
        let mut json = Vec::new();
        profiler.report()?.write_json(&mut json)?;
        let saved = serde_json::from_slice::<serde_json::Value>(&json)?.to_string();
        for field in [
            r#""name":"Stand-in GPU""#,
            r#""api":"HIP 6.3""#,
            r#""sm_clock_mhz":1500"#,
            r#""memory_clock_mhz":900"#,
            r#""memory_bus_bits":2048"#,
        ] {
            assert_says(&saved, field);
        }
        Ok(())
    }

    fn scopes_with_no_work_do_not_pile_up_in_the_runtime(rig: &Rig) -> AnyResult {
        let (profiler, _on) = installed();
        let profile = |count| {
            (0..count).for_each(|_| drop(Scope::enter(rig.timeline(), "step")));
            profiler.take_report().map(drop)
        };
        (0..10).try_for_each(|_| profile(100))?;
        let before = in_use();
        (0..50).try_for_each(|_| profile(100))?;
        assert!(in_use() < before + 10_000 * 600, "{before} bytes, and then {}", in_use());
        Ok(())
    }
}
