//! Scopes as NVTX ranges, with the stand-in as the tool.

use gpu_timer::{Scope, Timeline, scope};

use crate::rig::*;

on_stand_in!(
    each_scope_is_a_range_and_makes_no_driver_call,
    a_guard_that_drops_out_of_order_ends_its_own_range,
    the_work_for_scopes_held_at_once_is_bounded,
    with_no_tool_nothing_is_evaluated,
    a_range_goes_beside_another_listener,
);

#[cfg(feature = "tracing")]
mod spans {
    use tracing_subscriber::prelude::*;

    use super::*;

    on_stand_in!(
        each_entry_is_a_range_with_a_profiler_or_without,
        an_exit_on_another_thread_ends_no_range_there
    );

    fn each_entry_is_a_range_with_a_profiler_or_without() -> AnyResult {
        let rig = Rig::new();
        attach();
        tracing_subscriber::registry().with(gpu_timer::GpuLayer::new(&rig.stream)).init();
        let work = || {
            let _step = tracing::trace_span!("step").entered();
            scope!(&rig.stream, "fold");
        };
        let ranges = ["push step", "push fold", "pop", "pop"];
        assert_eq!(stand_in::calls(work), ranges);

        let (profiler, _on) = crate::profile::installed();
        let mut calls = stand_in::calls(work);
        calls.retain(|call| !call.starts_with("cu"));
        assert_eq!(calls, ranges);
        crate::profile::assert_report(&profiler.report()?, "step 1 [fold 1]", &[]);
        Ok(())
    }

    fn an_exit_on_another_thread_ends_no_range_there() -> AnyResult {
        attach();
        tracing_subscriber::registry().with(gpu_timer::GpuLayer::new(Timeline::host())).init();
        let span = tracing::trace_span!("moved");
        let entered = span.enter();
        on_new_thread(|| {
            scope!(Timeline::host(), "there");
            assert_eq!(stand_in::calls(|| drop(entered)), [""; 0]);
        });
        let next = || drop(Scope::enter(Timeline::host(), "next"));
        assert_eq!(stand_in::calls(next), ["pop", "push next", "pop"]);
        Ok(())
    }
}

fn attach() {
    // SAFETY: no other thread of this process reads the environment.
    unsafe { std::env::set_var("NVTX_INJECTION64_PATH", "libcuda.so") };
}

fn each_scope_is_a_range_and_makes_no_driver_call() -> AnyResult {
    let rig = Rig::new();
    attach();
    let calls = stand_in::calls(|| {
        scope!(&rig.stream, "fold 2^{}", 20);
        scope!(&rig.stream, "µ\0s");
    });
    assert_eq!(calls, ["push fold 2^20", "push µs", "pop", "pop"]);
    Ok(())
}

fn a_guard_that_drops_out_of_order_ends_its_own_range() -> AnyResult {
    attach();
    let [outer, inner] = ["outer", "inner"].map(|label| Scope::enter(Timeline::host(), label));
    assert_eq!(stand_in::calls(|| drop(outer)), ["pop", "pop", "push inner"]);
    assert_eq!(stand_in::calls(|| drop(inner)), ["pop"]);
    Ok(())
}

/// As those of tasks that each hold a guard across an `.await` are.
fn the_work_for_scopes_held_at_once_is_bounded() -> AnyResult {
    attach();
    let pushes_and_pops = |scopes| {
        let calls = stand_in::calls(|| {
            let held: Vec<_> =
                (0..scopes).map(|_| Scope::enter(Timeline::host(), "task")).collect();
            drop(held);
        });
        ["push task", "pop"].map(|name| calls.iter().filter(|call| **call == name).count())
    };
    assert_eq!(pushes_and_pops(64), [64 * 65 / 2; 2]);
    assert_eq!(pushes_and_pops(500), [64 * 65 / 2; 2]);
    assert_eq!(pushes_and_pops(1), [1; 2]);
    Ok(())
}

fn with_no_tool_nothing_is_evaluated() -> AnyResult {
    let evaluated = std::cell::Cell::new(0);
    scope!(Timeline::host(), evaluated.replace(1));
    assert_eq!(evaluated.get(), 0);
    Ok(())
}

fn a_range_goes_beside_another_listener() -> AnyResult {
    attach();
    log::listen();
    let calls = stand_in::calls(|| drop(Scope::enter(Timeline::host(), "both")));
    assert_eq!(calls, ["push both", "pop"]);
    assert_says(&log::take()[0].text, "both: ");
    Ok(())
}
