//! CUPTI leaves the process with the last profiler, wherever that is safe.

mod last_moment;
mod replays;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use gpu_timer::scope;

use super::*;
use crate::rig::graphs::Cloned;

on_both!(
    it_leaves_with_the_last_profiler_and_comes_back_with_the_next,
    windows_come_and_go_beside_threads_that_launch_replay_and_capture,
    it_stays_beside_a_kernel_that_runs_on_and_then_for_good,
    it_leaves_from_a_thread_that_is_ending,
    it_stays_during_a_capture,
    it_stays_beside_a_kernel_that_is_launched_while_it_waits,
    a_drop_passes_a_call_that_holds_the_driver,
);
on_stand_in!(
    stand_in_only: an_old_version_stays,
    it_stays_once_a_read_has_given_up,
    a_host_function_is_no_cause_in_a_later_window,
    a_callback_that_outlasts_its_window_leaves_no_capture_open,
);

const LATER: Option<&str> = Some("at the next replay of a graph");

/// Since the last call, CUPTI has always left, or has once stayed for the reason given.
#[track_caller]
fn assert_stayed(reason: Option<&str>) {
    let lines = log::take();
    let reasons: Vec<_> = lines.iter().filter_map(|line| line.text.rsplit(": ").next()).collect();
    assert_eq!(reasons, reason.as_slice());
    if stand_in::is_loaded() {
        assert_eq!(stand_in::control(c"cupti is attached", 0, 0) == 1, reason.is_some());
    }
}

/// With no line for each `scope!`.
fn listening_rig() -> Rig {
    log::listen();
    ::log::set_max_level(::log::LevelFilter::Info);
    rig()
}

fn it_leaves_with_the_last_profiler_and_comes_back_with_the_next() -> AnyResult {
    let rig = listening_rig();
    let graph = capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?;
    for _ in 0..3 {
        let first = installed();
        let (profiler, on) = installed();
        drop(first);
        {
            scope!(&rig.stream, "step");
            rig.spin(ms(1));
            graph.launch()?;
        }
        assert_whole(&profiler.report()?, "step 1 [spin 1, empty 1]");
        rig.spin(ms(20));
        drop((profiler, on));
        assert_stayed(LATER);
        for _ in 0..2 {
            graph.launch()?;
            assert_stayed(None);
        }
        rig.sync();
    }
    Ok(())
}

fn windows_come_and_go_beside_threads_that_launch_replay_and_capture() -> AnyResult {
    use CUstreamCaptureMode::*;
    let windows = if stand_in::is_loaded() { 10 } else { 170 };
    let rig = listening_rig();
    let streams = [(); 3].map(|()| rig.new_stream());
    let graph = capture(&streams[1], || Ok(rig.gpu.empty(&streams[1])?))?;
    let graph = Cloned::new(&graph)?;
    let mut reports = Vec::new();
    for mode in [
        CU_STREAM_CAPTURE_MODE_GLOBAL,
        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        CU_STREAM_CAPTURE_MODE_RELAXED,
    ] {
        let launch = || {
            scope!(&streams[0], "launch");
            rig.spin_on(&streams[0], us(5));
        };
        let replay = || {
            scope!(&streams[1], "replay");
            graph.launch(&streams[1]).unwrap();
        };
        let capture = || {
            streams[2].begin_capture(mode).unwrap();
            rig.spin_on(&streams[2], us(5));
            let graph = streams[2].end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap();
            graph.launch().unwrap();
        };
        let is_done = &AtomicBool::new(false);
        std::thread::scope(|threads| {
            for work in [&launch as &(dyn Fn() + Sync), &replay, &capture] {
                threads.spawn(|| {
                    rig.gpu.context.bind_to_thread().unwrap();
                    while !is_done.load(Relaxed) {
                        work();
                        std::thread::sleep(us(200));
                    }
                });
            }
            reports.extend((0..windows).map(|_| window(["launch", "replay"])));
            is_done.store(true, Relaxed);
        });
        if stand_in::is_loaded() {
            // Beside other tests a thread can be late for the gate, which only puts leaving off.
            assert!(log::take().iter().all(|line| line.level == ::log::Level::Info));
        } else {
            assert_stayed(None);
        }
    }
    streams.iter().try_for_each(|stream| stream.synchronize())?;
    assert_eq!(reports.iter().find_map(Report::fault), None);
    // CUPTI 13.0 says that it has dropped a record in about one of these windows in 50.
    let lossy: Vec<_> = reports.iter().filter(|report| !report.left_out().is_empty()).collect();
    assert!(lossy.len() <= if stand_in::is_loaded() { 0 } else { windows / 4 }, "{}", lossy[0]);
    for report in lossy {
        assert_eq!(lost(report, Reason::Dropped), 1, "{report}");
    }
    Ok(())
}

/// It lasts until each of these scopes has a call with a kernel.
fn window(labels: [&str; 2]) -> Report {
    process::restart_hang_timer();
    let (profiler, _on) = installed();
    let began = Instant::now();
    loop {
        let report = profiler.report().unwrap();
        let has_run = |label: &&str| {
            report.rows().iter().any(|row| row.label() == *label && row.launches() > Some(0))
        };
        if labels.iter().all(has_run) {
            return report;
        }
        if began.elapsed() > ms(20_000) {
            eprintln!("a window stayed empty:\n{report}");
            std::process::exit(1);
        }
    }
}

fn it_leaves_from_a_thread_that_is_ending() -> AnyResult {
    thread_local!(static KEPT: std::cell::OnceCell<Profiler> = const { std::cell::OnceCell::new() });
    let _rig = listening_rig();
    std::thread::scope(|threads| {
        // The first local to be used is the last to be dropped.
        let keep = || KEPT.with(|kept| kept.set(installed().0).is_ok());
        assert!(threads.spawn(keep).join().unwrap());
        let unwind = || {
            let _profiler = installed();
            std::panic::resume_unwind(Box::new(()));
        };
        assert!(threads.spawn(unwind).join().is_err());
    });
    assert_stayed(None);
    Ok(())
}

/// CUPTI's records were turned off for the replay in between, so leaving later would fault it.
fn it_stays_beside_a_kernel_that_runs_on_and_then_for_good() -> AnyResult {
    let rig = listening_rig();
    let graph = capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?))?;
    let first = installed();
    rig.held(|| drop(first));
    assert_stayed(Some("a kernel has not ended"));
    graph.launch()?;

    let (second, on) = installed();
    rig.spin(ms(1));
    assert_whole(&second.report()?, "(no scope) 1 [spin 1]");
    drop((second, on));
    assert_stayed(Some("a kernel has not ended"));
    graph.launch()?;
    rig.sync();
    Ok(())
}

fn it_stays_during_a_capture() -> AnyResult {
    let rig = listening_rig();
    stand_in::hurry();
    let profiler = installed();
    let graph = capture(&rig.stream, || {
        rig.spin(us(1));
        drop(profiler);
        Ok(())
    })?;
    assert_stayed(Some("a graph is being captured"));
    graph.launch()?;
    rig.sync();
    Ok(())
}

fn it_stays_beside_a_kernel_that_is_launched_while_it_waits() -> AnyResult {
    let rig = listening_rig();
    let (other, profiler) = (rig.sibling(), Profiler::builder().kernels().build()?);
    rig.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    rig.spin(us(1));
    let dropping = std::thread::spawn(|| drop(profiler));
    std::thread::sleep(ms(200));
    other.held(|| {
        drop(rig.stream.end_capture(CUgraphInstantiate_flags(0)).unwrap());
        dropping.join().unwrap();
    });
    assert_stayed(Some("a kernel has not ended"));
    Ok(())
}

/// Nothing was turned off, so CUPTI can leave with the next profiler.
fn a_drop_passes_a_call_that_holds_the_driver() -> AnyResult {
    let rig = listening_rig();
    // SAFETY: nothing reads it.
    let memory = unsafe { result::malloc_sync(64) }?;
    let profiler = installed();
    std::thread::scope(|threads| {
        rig.held(|| {
            threads.spawn(|| {
                rig.gpu.context.bind_to_thread().unwrap();
                // SAFETY: it is not used again.
                unsafe { result::free_sync(memory) }.unwrap();
            });
            until_blocked();
            drop(profiler);
        });
    });
    assert_stayed(Some("another thread is blocked in the driver"));
    let (profiler, on) = installed();
    rig.spin(ms(1));
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 1]");
    drop((profiler, on));
    assert_stayed(None);
    Ok(())
}

/// Returns once another thread, which has just been started, waits in the driver.
pub(super) fn until_blocked() {
    std::thread::sleep(ms(200));
    if stand_in::is_loaded() {
        stand_in::until_a_thread_waits();
    }
}

fn a_host_function_is_no_cause_in_a_later_window() -> AnyResult {
    extern "C" fn nothing(_: *mut std::ffi::c_void) {}
    let rig = rig();
    let other = rig.new_stream();
    let first = installed();
    // SAFETY: the stream is alive, and the function does not read its argument.
    unsafe { sys::cuLaunchHostFunc(rig.stream.cu_stream(), Some(nothing), std::ptr::null_mut()) }
        .result()?;
    drop(first);
    rig.sync();
    let (profiler, _on) = installed();
    stand_in::delay_work_except_on(&other, ms(50));
    {
        scope!(&rig.stream, "step");
        (0..2).for_each(|_| rig.spin(ms(1)));
        rig.sync();
    }
    let report = profiler.report()?.to_string();
    assert!(!report.contains("host function"), "{report}");
    Ok(())
}

/// Runs `meanwhile` while another thread is held up just before the first callback of its `work`.
pub(super) fn stalling<T>(work: impl FnOnce() + Send, meanwhile: impl FnOnce() -> T) -> T {
    stand_in::control(c"stall a callback", 1, 0);
    std::thread::scope(|threads| {
        threads.spawn(work);
        while stand_in::control(c"a callback is stalled", 0, 0) == 0 {
            std::thread::yield_now();
        }
        let result = meanwhile();
        stand_in::control(c"stall a callback", 0, 0);
        result
    })
}

fn a_callback_that_outlasts_its_window_leaves_no_capture_open() -> AnyResult {
    let rig = listening_rig();
    let first = installed();
    let capture = || drop(capture(&rig.stream, || Ok(rig.gpu.empty(&rig.stream)?)).unwrap());
    stalling(capture, || drop(first));
    drop(installed());
    assert_stayed(None);
    Ok(())
}

fn an_old_version_stays() -> AnyResult {
    let _rig = listening_rig();
    stand_in::control(c"cupti version", 24, 0);
    drop(installed());
    assert_stayed(Some("it is older than CUDA 12.8"));
    Ok(())
}

/// The last read takes the running kernel's record, after which nothing shows that it still runs.
fn it_stays_once_a_read_has_given_up() -> AnyResult {
    let rig = listening_rig();
    stand_in::hurry();
    for (length, reason) in [(ms(1), None), (ms(1_000_000), Some("a kernel has not ended"))] {
        set_gpu_timer("kernels");
        let guard = gpu_timer::init_from_env()?;
        rig.spin(length);
        guard.finish()?;
        assert_stayed(reason);
    }
    assert!(!rig.is_idle());
    Ok(())
}
