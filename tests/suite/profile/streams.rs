//! Scopes on streams, and their statistics.

use gpu_timer::profile::Kind;
use gpu_timer::{Timeline, scope};

use super::*;

on_both!(
    nested_scopes_never_wait_and_read_true,
    statistics_are_those_of_the_calls,
    a_launch_bound_scope_shows_in_its_host_time,
    threads_streams_devices_and_the_host_share_a_profiler,
    a_read_that_does_not_wait_passes_one_that_does,
    each_scope_is_in_exactly_one_resetting_report,
    contexts_and_parked_errors_are_left_as_found,
);
on_stand_in!(counted: events_are_pooled_and_collected_in_passing);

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
        (0..40).for_each(|_| _ = gpu_timer::Scope::enter(&rig.stream, "idle"));
        assert_report(&profiler.report().unwrap(), "idle 40", &[]);
        assert_eq!(current_context(), None);
    });
    assert_eq!(rig.gpu.context.check_err(), parked);

    let context = std::sync::Arc::downgrade(&rig.gpu.context);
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
