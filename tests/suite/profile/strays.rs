//! A profiler that begins in the middle of a step.

use gpu_timer::{Parent, Scope, Timeline, scope};

use super::*;

on_stand_in!(
    the_rest_of_a_step_is_named_whoever_saw_it_begin,
    a_window_that_ends_in_a_step_is_named_in_the_other_profile,
    workers_of_a_parent_from_before_are_named,
    scopes_that_are_truly_outermost_are_not_named,
);

/// The outermost rows that a report calls stray.
pub fn named(report: &impl ToString) -> String {
    let text = report.to_string();
    let mut notes = text.lines().filter_map(|line| line.split_once("outside this profile: "));
    notes.next().unwrap_or_default().1.into()
}

fn work(label: &str) {
    scope!(Timeline::host(), label);
}

fn step(in_the_middle: impl FnOnce()) {
    scope!(Timeline::host(), "step");
    work("embed");
    in_the_middle();
    work("attention");
    work("mlp");
}

fn the_rest_of_a_step_is_named_whoever_saw_it_begin() -> AnyResult {
    let window = || -> AnyResult {
        let mut window = None;
        step(|| window = Some(installed()));
        let (profiler, _on) = window.unwrap();
        step(|| ());
        let report = profiler.take_report()?;
        assert_report(&report, "attention 1, mlp 1, step 1 [embed 1, attention 1, mlp 1]", &[]);
        assert_eq!(named(&report), "attention, mlp");
        work("mlp");
        assert_eq!(named(&profiler.report()?), "");
        Ok(())
    };
    window()?;
    log::listen();
    window()?;
    let _always_on = installed();
    window()
}

fn a_window_that_ends_in_a_step_is_named_in_the_other_profile() -> AnyResult {
    let (always_on, _on) = installed();
    let (window, on) = installed();
    step(|| drop(on));
    assert_eq!([named(&always_on.report()?), named(&window.report()?)], ["attention, mlp", ""]);
    Ok(())
}

fn workers_of_a_parent_from_before_are_named() -> AnyResult {
    let _stage = Scope::enter(Timeline::host(), "stage");
    let before = Parent::current();
    let (profiler, _on) = on_new_thread(|| {
        let _inside = before.enter();
        let installed = installed();
        work("entered before");
        installed
    });
    let after = Parent::current();
    on_new_thread(|| {
        work("free");
        for (parent, label) in [(&before, "before"), (&after, "after")] {
            scope!(parent: parent, Timeline::host(), label);
        }
        let _inside = before.enter();
        work("entered");
    });
    assert_eq!(named(&profiler.report()?), "entered before, before, after, entered");
    Ok(())
}

fn scopes_that_are_truly_outermost_are_not_named() -> AnyResult {
    let rig = Rig::new();
    step(|| ());
    let (profiler, _on) = installed();
    let nowhere = Parent::current();
    step(|| {
        scope!(parent: &nowhere, Timeline::host(), "detached");
    });
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "captured");
        work("on the host");
        Ok(())
    })?;
    graph.launch()?;
    let report = profiler.report()?;
    assert_eq!((report.rows().len(), &*named(&report)), (4, ""));
    Ok(())
}

#[cfg(feature = "tracing")]
mod spans {
    use tracing_subscriber::prelude::*;

    use super::*;

    on_stand_in!(a_span_counts_until_its_exit_on_any_thread);

    fn a_span_counts_until_its_exit_on_any_thread() -> AnyResult {
        tracing_subscriber::registry().with(gpu_timer::GpuLayer::new(Timeline::host())).init();
        let span = tracing::trace_span!("step");
        let entered = span.enter();
        let (profiler, _on) = installed();
        tracing::trace_span!("inside").in_scope(|| ());
        on_new_thread(|| drop(entered));
        tracing::trace_span!("after").in_scope(|| ());
        assert_eq!(named(&profiler.report()?), "inside");
        Ok(())
    }
}
