//! Where a program is stuck, and where it faulted.

use gpu_timer::{Scope, Timeline, scope};

use super::*;

on_both!(
    each_streams_oldest_unfinished_scope_is_named,
    a_scope_that_its_thread_is_stuck_in_is_named,
    the_scopes_in_flight_at_a_fault_are_named,
);
on_stand_in!(exact: it_says_for_how_long, a_list_that_may_lack_the_faulting_scope_says_so);

fn each_streams_oldest_unfinished_scope_is_named() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let (behind, idle) = (rig.new_stream(), rig.new_stream());
    drop([&rig.stream, &behind, &idle].map(|stream| Scope::enter(stream, "finished")));
    profiler.report()?;
    let stuck = rig.held(|| {
        for label in ["ntt", "msm"] {
            scope!(&rig.stream, "prove");
            scoped_spin(&rig, label, us(1));
        }
        behind.join(&rig.stream).unwrap();
        on_new_thread(|| drop(Scope::enter(Timeline::new(&behind).named("copies"), "read\nback")));
        profiler.try_report().unwrap().to_string()
    });
    assert_says(&stuck, "not finished yet: 5");
    assert_says(&stuck, "\nGPU 0 stream 1: prove > ntt has not finished after ");
    assert_says(&stuck, "\ncopies: read\\nback has not finished after ");
    assert_eq!(stuck.matches("has not finished").count(), 2, "{stuck}");
    assert!(!profiler.report()?.to_string().contains("finished after"));
    Ok(())
}

fn a_scope_that_its_thread_is_stuck_in_is_named() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    scope!(&rig.stream, "step");
    scope!(&rig.stream, "wait");
    let named = "GPU 0 stream 1: step > wait is still open after ";
    assert_says(on_new_thread(|| profiler.report())?, named);
    assert_says(profiler.try_report()?, named);
    // A thread that is waiting for a report is not stuck in its own scopes.
    assert_eq!(profiler.report()?.to_string(), "no scope was timed");
    Ok(())
}

fn the_scopes_in_flight_at_a_fault_are_named() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    scoped_spin(&rig, "fine", us(10));
    profiler.report()?;
    {
        scope!(&rig.stream, "step");
        {
            scope!(&rig.stream, "doomed");
            rig.trap_after(ms(200));
        }
        (0..3).for_each(|_| scoped_spin(&rig, "behind", us(10)));
        rig.stream.synchronize().unwrap_err();
    }
    drop(Scope::enter(&rig.stream, "too late"));
    let report = profiler.report()?;
    assert_fault(report.fault().unwrap());
    let line = "in flight at the fault on GPU 0 stream 1: step > doomed, step > behind, step";
    assert_says(report, &format!("{line}\nthe first of these may have finished before the fault"));
    Ok(())
}

fn a_list_that_may_lack_the_faulting_scope_says_so() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    rig.held(|| {
        (0..40).for_each(|layer| scoped_spin(&rig, &format!("layer {layer}"), us(1)));
        scope!(&rig.stream, "doomed");
        rig.trap_after(us(1));
    });
    rig.stream.synchronize().unwrap_err();
    assert_says(profiler.report()?, "layer 31\nthere were more, and the first may have finished");
    Ok(())
}

fn it_says_for_how_long() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    stand_in::freeze(0);
    scoped_spin(&rig, "long", ms(60_000));
    stand_in::skip(ms(12_000));
    assert_says(profiler.try_report()?, "long has not finished after 12.00 s");
    Ok(())
}
