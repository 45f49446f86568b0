//! No closure and no failure leaves the gate shut.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUresult, CUstreamCaptureMode};
use cudarc::driver::{CudaStream, DriverError, result};
use cudarc::nvrtc::Ptx;
use gpu_timer::bench::RunError;
use gpu_timer::{Error, GpuTimer};

use super::*;
use crate::common::PTX;

on_both!(
    work_that_waits_or_fills_the_queue_is_measured_ungated,
    one_missed_deadline_costs_one_sample,
    an_error_or_a_panic_opens_the_gate_at_once,
    a_capturing_stream_is_refused_and_stays_valid,
    a_capture_that_begins_during_a_sample_stays_valid,
    a_fault_is_an_error,
    the_current_context_and_a_parked_error_stay,
);
on_stand_in!(injected:
    each_driver_call_fails_in_turn,
    a_timer_that_stands_still_does_not_hang_a_run,
    nothing_is_freed_under_a_running_kernel,
);

mod stopped_timer {
    use cudarc::driver::PushKernelArg;

    use super::*;
    use crate::common::ONE_THREAD;

    on_gpu!("runs the gate's own PTX": every_loop_ends_by_its_count);

    fn every_loop_ends_by_its_count() -> AnyResult {
        let rig = Rig::new();
        let ptx = include_str!("../../../src/backend/cuda/bench/kernels.ptx")
            .replace("%globaltimer;", "0;");
        let module = rig.gpu.context.load_module(Ptx::from_src(ptx))?;
        let [gate, occupy] =
            ["gpu_timer_gate", "gpu_timer_occupy"].map(|n| module.load_function(n));
        let words = rig.stream.alloc_zeros::<u64>(2)?;
        let ticket = 7u64;
        let limit = 10_000u64;
        // SAFETY: the gate uses two words, and the other kernel none.
        unsafe {
            let gate = gate?;
            let mut launch = rig.stream.launch_builder(&gate);
            launch.arg(&words).arg(&ticket).arg(&limit).arg(&limit).launch(ONE_THREAD)?;
            rig.stream.launch_builder(&occupy?).arg(&limit).launch(ONE_THREAD)?;
        }
        assert_eq!(rig.stream.clone_dtoh(&words)?, [0, ticket]);
        Ok(())
    }
}

fn work_that_waits_or_fills_the_queue_is_measured_ungated() -> AnyResult {
    let rig = steady_rig();
    let buffer = rig.stream.alloc_zeros::<u8>(8)?;
    type Way<'a> = &'a dyn Fn() -> Result<(), DriverError>;
    let ways: [(&str, Way); 5] = [
        ("synchronize", &|| rig.stream.synchronize()),
        ("copy to the host", &|| rig.stream.clone_dtoh(&buffer).map(drop)),
        // SAFETY: the memory is not used.
        ("allocate", &|| unsafe { result::free_sync(result::malloc_sync(1 << 24)?) }),
        ("load", &|| {
            rig.gpu.context.load_module(Ptx::from_src(PTX))?.load_function("spin").map(drop)
        }),
        ("fill the queue", &|| (0..3000).try_for_each(|_| rig.gpu.empty(&rig.stream))),
    ];
    for (name, way) in ways {
        let began = std::time::Instant::now();
        let measured = Bench::new(&rig.stream).samples(3).run(|| {
            rig.spin(ms(2));
            way()
        })?;
        assert!(measured.warnings().contains(&Warning::NotGated), "{name}: {measured}");
        assert_says(&measured, "not gated");
        // On the stand-in, an empty kernel takes 1 µs.
        let empty = if name == "fill the queue" && stand_in::is_loaded() { ms(3) } else { ms(0) };
        // Two of the three samples are as long as their median.
        assert_covers(measured.raw(), ms(2) + empty, began.elapsed() / 2);
    }

    // The budget is not all spent on finding this out, and the case to blame is named.
    let launch = || rig.gpu.spin(&rig.stream, us(50));
    let waits = || launch().and_then(|()| rig.stream.synchronize());
    let cases = [Case::new("waits", waits), Case::new("clean", launch)];
    let compared = Bench::new(&rig.stream).budget(ms(40)).compare(cases)?;
    assert!(compared.measurements()[1].raw_samples().len() >= 20, "{compared}");
    assert_says(&compared, "\nwaits: not gated");
    assert!(!compared.to_string().contains("clean: not gated"));
    Ok(())
}

fn one_missed_deadline_costs_one_sample() -> AnyResult {
    let rig = steady_rig();
    let mut calls = 0;
    let measured = Bench::new(&rig.stream).warm().samples(30).run(|| {
        calls += 1;
        pause(ms(if calls == 25 { 200 } else { 2 }));
        rig.gpu.spin(&rig.stream, us(10))
    })?;
    assert_true(&measured, us(10));
    assert!(matches!(measured.warnings(), [Warning::Discarded { samples: 1, .. }, ..]));
    assert!(measured.raw_samples().iter().all(|sample| *sample < ms(100)));
    Ok(())
}

fn an_error_or_a_panic_opens_the_gate_at_once() -> AnyResult {
    let rig = steady_rig();
    for (failing_call, panics) in [(1, false), (2, false), (5, false), (5, true)] {
        let mut calls = 0;
        let mut gate_shut_for = GpuTimer::new();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            Bench::new(&rig.stream).run_with_setup(
                &mut (),
                |_| {
                    gate_shut_for.restart(&rig.stream);
                    Ok(())
                },
                |_| {
                    calls += 1;
                    match calls == failing_call {
                        true if panics => std::panic::resume_unwind(Box::new(calls)),
                        true => Err(calls),
                        false => Ok(()),
                    }
                },
            )
        }));
        match outcome {
            Ok(result) => assert_eq!(result.unwrap_err(), RunError::Closure(failing_call)),
            Err(panic) => assert_eq!(panic.downcast_ref(), Some(&failing_call)),
        }
        // Only the stand-in's clock can tell this from a gate that ran to its deadline.
        assert!(gate_shut_for.elapsed()? < ms(if stand_in::is_loaded() { 1 } else { 2000 }));
    }
    Ok(())
}

fn a_capturing_stream_is_refused_and_stays_valid() -> AnyResult {
    let rig = steady_rig();
    let other = rig.new_stream();
    capture(&rig.stream, || {
        let refused = Bench::new(&rig.stream).run(|| Err::<(), _>("called"));
        assert_eq!(refused.unwrap_err(), RunError::Timer(Error::Capturing));
        assert_true(&Bench::new(&other).run(|| rig.gpu.spin(&other, us(10)))?, us(10));
        Ok(rig.gpu.empty(&rig.stream)?)
    })?;
    Ok(())
}

fn a_capture_that_begins_during_a_sample_stays_valid() -> AnyResult {
    /// It drops once the work has been waited for, and so plays another thread that began then.
    struct BeginsCapture<'a>(&'a CudaStream);
    impl Drop for BeginsCapture<'_> {
        fn drop(&mut self) {
            self.0.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        }
    }
    let rig = steady_rig();
    // The null stream waits for every blocking stream, so it cannot be used during their captures.
    let null = rig.gpu.context.default_stream();
    let blocking = rig.blocking_stream();
    for (timed, captured) in [(&rig.stream, &rig.stream), (&null, &blocking)] {
        let mut calls = 0;
        let refused = Bench::new(timed).run(|| {
            calls += 1;
            rig.gpu.spin(timed, us(10)).map(|()| (calls == 3).then(|| BeginsCapture(captured)))
        });
        assert_eq!(refused.unwrap_err(), RunError::Timer(Error::Capturing));
        rig.gpu.empty(captured)?;
        assert!(captured.end_capture(CUgraphInstantiate_flags(0))?.is_some());
    }
    Ok(())
}

fn a_fault_is_an_error() -> AnyResult {
    let rig = steady_rig();
    let mut calls = 0;
    let result = Bench::new(&rig.stream).run(|| {
        calls += 1;
        if calls == 4 {
            rig.trap_after(us(10));
        }
        Ok::<_, Infallible>(())
    });
    let Err(RunError::Timer(error)) = result else { panic!("{result:?}") };
    assert_fault(&error);
    Ok(())
}

fn the_current_context_and_a_parked_error_stay() -> AnyResult {
    let rig = steady_rig();
    let parked = Err(DriverError(CUresult::CUDA_ERROR_INVALID_VALUE));
    rig.gpu.context.record_err(parked);
    on_new_thread(|| {
        Bench::new(&rig.stream).samples(2).run(|| Ok::<_, Infallible>(())).unwrap();
        assert_eq!(current_context(), None);
    });
    assert_eq!(rig.gpu.context.check_err(), parked);
    Ok(())
}

fn a_timer_that_stands_still_does_not_hang_a_run() -> AnyResult {
    let rig = steady_rig();
    stand_in::control(c"stop timer", 0, 0);
    let began = std::time::Instant::now();
    let measured = Bench::new(&rig.stream).run(|| rig.stream.synchronize())?;
    assert!(measured.warnings().contains(&Warning::NotGated) && began.elapsed() < ms(1000));
    assert_eq!(measured.sm_clock_mhz(), None);
    Ok(())
}

fn nothing_is_freed_under_a_running_kernel() -> AnyResult {
    let rig = steady_rig();
    stand_in::free_without_waiting();
    let mut calls = 0;
    let failed = Bench::new(&rig.stream).run_with_setup(
        &mut (),
        |_| rig.gpu.spin(&rig.stream, ms(1)).map_err(|_| "launch"),
        |_| {
            calls += 1;
            if calls < 3 { Ok(()) } else { Err("work") }
        },
    );
    assert_eq!(failed.unwrap_err(), RunError::Closure("work"));
    // A kernel that found its memory gone would have faulted.
    Ok(rig.stream.synchronize()?)
}

fn each_driver_call_fails_in_turn() -> AnyResult {
    let rig = steady_rig();
    let live = || [c"events", c"modules", c"allocations"].map(stand_in::live).iter().sum::<i64>();
    let bench = Bench::new(&rig.stream).budget(us(1));
    let run = || bench.run(|| rig.gpu.spin(&rig.stream, us(5)));
    run()?;
    let calls = stand_in::calls(|| drop(run()));
    // A failure to release is not an error of the run. Its last step is to ask for the window, and
    // to restore the thread's capture mode after that.
    let working = calls.iter().rposition(|call| *call == "cuStreamGetAttribute").unwrap() + 1;
    for (nth, call) in calls.iter().enumerate() {
        let before = live();
        let (result, hit) = stand_in::failing(nth, run);
        assert!(hit && result.is_err() == (nth <= working), "{call}: {result:?}");
        assert!(nth > working || live() == before, "failing {call} leaked");
        rig.sync();
    }
    Ok(())
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let bench = || Bench::new(Timeline::host());
    let nothing = || Ok::<_, Infallible>(());
    for (error, name) in [
        (bench().budget(Duration::ZERO).run(nothing).unwrap_err(), "`budget`"),
        (bench().samples(0).run(nothing).unwrap_err(), "`samples`"),
        (bench().samples(u64::MAX).run(nothing).unwrap_err(), "`samples`"),
        (bench().compare([Case::new("alone", nothing)]).unwrap_err(), "two cases"),
    ] {
        assert!(matches!(error, RunError::Timer(Error::InvalidSetting { .. })));
        assert_says(error, name);
    }
}
