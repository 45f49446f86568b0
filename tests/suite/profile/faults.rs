//! A failure shows in the report, beside the samples from before it.

use gpu_timer::scope;

use super::graphs::{captured_step, replay};
use super::*;

on_both!(a_trap_shows_beside_earlier_samples, a_trap_in_a_graph_shows);
on_stand_in!(injected:
    a_read_that_does_not_wait_finds_a_hidden_trap,
    a_failed_sync_point_costs_only_the_trace,
    each_driver_call_fails_in_turn,
    a_graph_outlives_its_profiler_whichever_call_fails,
);

fn trap_in_a_scope(rig: &Rig) {
    scope!(&rig.stream, "doomed");
    rig.trap_after(ms(200));
}

fn a_trap_shows_beside_earlier_samples() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    scoped_spin(&rig, "fine", us(100));
    profiler.report()?;
    trap_in_a_scope(&rig);
    profiler.report()?;
    drop(gpu_timer::Scope::enter(&rig.stream, "too late"));
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "fine 1");
    assert_fault(report.fault().unwrap());
    assert_says(&report, "left out: 2 (the device or the driver failed)\nfault: cu");
    Ok(())
}

fn a_trap_in_a_graph_shows() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let fine = captured_step(&rig)?;
    let doomed = capture(&rig.stream, || {
        trap_in_a_scope(&rig);
        Ok(())
    })?;
    replay(&fine, 3);
    replay(&doomed, 1);
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "step 3 [layer 3]");
    assert_fault(report.fault().unwrap());
    Ok(())
}

fn a_read_that_does_not_wait_finds_a_hidden_trap() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    stand_in::hide_faults_from_elapsed();
    trap_in_a_scope(&rig);
    assert_fault(&poll(|| Ok(profiler.try_report()?.fault().cloned()))?);
    Ok(())
}

fn a_failed_sync_point_costs_only_the_trace() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    stand_in::refuse_work_except_on(&rig.stream);
    rig.held(|| (0..3).for_each(|_| scoped_spin(&rig, "tick", ms(1))));
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "tick 3");
    assert_near(report.rows()[0].total(), ms(3));
    assert_eq!(left_out(&report, |reason| reason == Reason::Unplaced), 3, "{report}");
    assert_eq!(left_out(&report, |_| true), 3, "{report}");
    Ok(())
}

fn each_driver_call_fails_in_turn() -> AnyResult {
    use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
    let rig = Rig::new();
    stand_in::freeze(0);
    let live = || [c"events", c"streams", c"modules", c"allocations"].map(stand_in::live);
    let before = live();
    for (captured, step) in [false, true].into_iter().flat_map(|c| [(c, 0), (c, 1), (c, 2)]) {
        for nth in 0.. {
            let (profiler, on) = installed_with(Limit::RingSlots, 16);
            let mut hit = false;
            let mut attempt = |this_step, work: &mut dyn FnMut()| match this_step == step {
                true => hit = stand_in::failing(nth, work).1,
                false => work(),
            };
            if captured {
                rig.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
            }
            let (mut scope, mut report) = (None, None);
            attempt(0, &mut || scope = Some(gpu_timer::Scope::enter(&rig.stream, "tried")));
            attempt(1, &mut || drop(scope.take()));
            if captured {
                replay(&rig.stream.end_capture(CUgraphInstantiate_flags(0))?.unwrap(), 1);
            }
            rig.sync();
            stand_in::skip(ms(100));
            attempt(2, &mut || report = profiler.report().ok());

            let (report, case) = (report.unwrap(), (captured, step, nth));
            assert_eq!(report.fault().is_some(), hit, "{case:?}: {report}");
            let failed = report.left_out().iter().any(|l| l.reason() == Reason::Failed);
            assert!(failed || outline(report.rows()) == "tried 1", "{case:?}: {report}");
            drop((on, profiler));
            Profiler::new().prepare(&rig.stream)?;
            assert_eq!(live(), before, "{case:?}");
            if !hit {
                break;
            }
        }
    }
    Ok(())
}

fn a_graph_outlives_its_profiler_whichever_call_fails() -> AnyResult {
    let rig = Rig::new();
    for nth in 0.. {
        let (profiler, on) = installed_with(Limit::RingSlots, 16);
        profiler.prepare(&rig.stream)?;
        let mut hit = false;
        let graph = capture(&rig.stream, || {
            hit = stand_in::failing(nth, || drop(gpu_timer::Scope::enter(&rig.stream, "tried"))).1;
            scoped_spin(&rig, "next", us(1));
            Ok(())
        })?;
        drop((on, profiler));
        replay(&graph, 1);
        assert_eq!(rig.stream.synchronize(), Ok(()), "call {nth}");
        if !hit {
            break;
        }
    }
    Ok(())
}
