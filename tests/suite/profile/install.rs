//! Which profiler a scope goes to.

use gpu_timer::{Scope, Timeline, scope};

use super::*;

on_both!(a_scope_outlives_the_guard_and_the_profiler);
on_stand_in!(host:
    the_latest_living_guard_wins_in_any_order_of_drops,
    scopes_may_end_out_of_order_or_in_a_panic,
    the_report_notes_scopes_that_closed_out_of_order,
);

fn host_scope(label: &str) -> Scope {
    Scope::enter(Timeline::host(), label)
}

fn a_scope_outlives_the_guard_and_the_profiler() -> AnyResult {
    let (rig, (profiler, on)) = (Rig::new(), installed());
    let began = exact_stopwatch();
    let open = Scope::enter(&rig.stream, "open");
    rig.spin(ms(2));
    drop(on);
    scoped_spin(&rig, "unheard", ms(1));
    drop(open);
    let report = profiler.report()?;
    assert_report(&report, "open 1", &[]);
    assert_covers(report.rows()[0].total(), ms(3), began.elapsed());

    // The last scope takes the profiler's state with it, and still does not wait.
    let on = profiler.install();
    profiler.prepare(&rig.stream)?;
    let last = Scope::enter(&rig.stream, "last");
    drop((on, profiler));
    rig.held(|| drop(last));
    Ok(())
}

fn the_latest_living_guard_wins_in_any_order_of_drops() -> AnyResult {
    log::listen();
    let (first, first_on) = installed();
    let outer = host_scope("outer");
    let (second, second_on) = installed();
    drop(host_scope("b"));
    let first_again = first.install();
    drop(host_scope("a"));
    drop(first_on);
    drop(host_scope("a"));
    drop(first_again);
    drop(host_scope("b"));
    drop((second_on, outer));
    drop(host_scope("logged"));
    assert_report(&first.report()?, "outer 1 [a 2]", &[]);
    assert_report(&second.report()?, "b 2", &[]);
    assert_eq!(log::take_labels(), ["logged"]);
    Ok(())
}

fn scopes_may_end_out_of_order_or_in_a_panic() -> AnyResult {
    let (profiler, _on) = installed();
    let (outer, inner) = (host_scope("outer"), host_scope("inner"));
    drop(outer);
    drop(host_scope("innermost"));
    drop(inner);
    let doomed = || {
        scope!(Timeline::host(), "doomed");
        panic!("on purpose")
    };
    assert!(std::panic::catch_unwind(doomed).is_err());
    drop(host_scope("after"));
    assert_report(&profiler.report()?, "outer 1 [inner 1 [innermost 1]], doomed 1, after 1", &[]);
    Ok(())
}

fn the_report_notes_scopes_that_closed_out_of_order() -> AnyResult {
    let (profiler, _on) = installed();
    let is_noted_after = |first_to_close: usize| {
        let mut open = vec![host_scope("outer"), host_scope("inner")];
        drop(open.remove(first_to_close));
        drop(open);
        profiler.take_report().unwrap().to_string().contains("out of order")
    };
    assert_eq!([1, 0, 1].map(is_noted_after), [false, true, false]);
    Ok(())
}
