//! Scopes on other threads, under a `Parent`, and calls that are skipped.

use gpu_timer::profile::Builder;
use gpu_timer::{Parent, Scope, Timeline, scope};
use rayon::prelude::*;

use super::graphs::{captured_step, replay};
use super::*;
use crate::rig::process::allocations;

on_both!(
    the_tree_is_the_same_whatever_the_workers_steal,
    a_child_may_come_after_its_parent_has_closed,
    a_stolen_scope_is_not_taken_off_the_one_that_it_ran_in,
    a_scope_that_outlives_the_guard_keeps_its_parent,
    a_parent_in_a_capture_takes_another_threads_scopes,
    the_first_replays_are_skipped,
);
on_stand_in!(host:
    sampling_and_skipping_go_with_the_parent,
    an_entered_parent_takes_scopes_until_its_guard_drops,
    a_parent_from_elsewhere_makes_outermost_scopes,
    limits_go_with_the_parent,
    a_parent_is_free_when_nobody_listens_and_the_log_ignores_it,
    skipping_is_told_and_does_not_begin_again_at_a_reset,
    the_profilers_set_up_is_in_a_skipped_call,
);

const HOST: Option<Timeline> = None;

fn the_tree_is_the_same_whatever_the_workers_steal() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let streams = [(); 4].map(|()| rig.new_stream());
    let prove = || {
        scope!(&rig.stream, "prove");
        let prove = Parent::current();
        (0..16).into_par_iter().for_each(|column| {
            let stream = &streams[column % 4];
            scope!(parent: &prove, stream, "column");
            let column = Parent::current();
            // While it waits here, a worker steals other columns.
            (0..4).into_par_iter().for_each(|_| {
                scope!(parent: &column, stream, "fold");
                scope!(stream, "hash");
                rig.spin_on(stream, us(20));
                std::thread::sleep(us(200));
            });
        });
        streams.iter().for_each(|stream| rig.stream.join(stream).unwrap());
    };
    for threads in [1, 3, 8] {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build()?.install(prove);
        let report = profiler.take_report()?;
        assert_eq!(outline(report.rows()), "prove 1 [column 16 [fold 64 [hash 64]]]");
        assert_eq!(report.rows()[0].share(), 1.0);
        assert!(!report.to_string().contains("out of order"), "{report}");
    }
    Ok(())
}

fn a_child_may_come_after_its_parent_has_closed() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let parent = rig.held(|| {
        scope!(&rig.stream, "submit");
        rig.spin(ms(1));
        Parent::current()
    });
    let report = profiler.take_report()?;
    assert_report(&report, "submit 1", &[]);
    assert_near(report.rows()[0].total(), ms(1));

    on_new_thread(|| drop(Scope::enter(&rig.stream, "unrelated")));
    on_new_thread(|| {
        scope!(parent: &parent, &rig.stream, "late");
    });
    assert_report(&profiler.report()?, "submit 0 [late 1], unrelated 1", &[]);

    let context = std::sync::Arc::downgrade(&rig.gpu.context);
    drop((rig, _on, profiler));
    assert_eq!(context.strong_count(), 0);
    drop(parent.enter());
    Ok(())
}

fn a_stolen_scope_is_not_taken_off_the_one_that_it_ran_in() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let elsewhere = on_new_thread(|| {
        scope!(HOST, "elsewhere");
        Parent::current()
    });
    rig.held(|| {
        scope!(&rig.stream, "own");
        {
            scope!(parent: &Parent::current(), &rig.stream, "child");
            rig.spin(ms(2));
        }
        scope!(parent: &elsewhere, &rig.stream, "stolen");
        scoped_spin(&rig, "inner", ms(3));
    });
    let report = profiler.report()?;
    assert_report(&report, "elsewhere 1 [stolen 1 [inner 1]], own 1 [child 1]", &[]);
    let own = &report.rows()[1];
    assert_eq!(own.self_time(), own.total() - own.children()[0].total());
    Ok(())
}

fn a_scope_that_outlives_the_guard_keeps_its_parent() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let elsewhere = on_new_thread(|| {
        scope!(HOST, "elsewhere");
        Parent::current()
    });
    {
        scope!(&rig.stream, "own");
        let _stolen = {
            let _inside = elsewhere.enter();
            Scope::enter(&rig.stream, "stolen")
        };
        rig.spin(ms(1));
    }
    let report = profiler.report()?;
    assert_report(&report, "elsewhere 1 [stolen 1], own 1", &[]);
    assert_eq!(report.rows()[1].self_time(), report.rows()[1].total());
    Ok(())
}

fn a_parent_in_a_capture_takes_another_threads_scopes() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let side = rig.new_stream();
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "step");
        side.join(&rig.stream)?;
        let parent = Parent::current();
        on_new_thread(|| {
            scope!(parent: &parent, &side, "branch");
        });
        Ok(rig.stream.join(&side)?)
    })?;
    replay(&graph, 3);
    assert_report(&profiler.report()?, "step 3 [branch 3]", &[]);
    Ok(())
}

fn the_first_replays_are_skipped() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), install(Profiler::builder().skip(2).build()?));
    for (replays, rows) in [(1, ""), (4, "step 3 [layer 3]"), (1, "step 4 [layer 4]")] {
        let graph = captured_step(&rig)?;
        replay(&graph, replays);
        assert_report(&profiler.report()?, rows, &[]);
    }
    Ok(())
}

fn sampling_and_skipping_go_with_the_parent() -> AnyResult {
    let run = |builder: Builder| {
        let (profiler, _on) = install(builder.build().unwrap());
        for _ in 0..18 {
            scope!(HOST, "step");
            let parent = Parent::current();
            on_new_thread(|| {
                {
                    scope!(parent: &parent, HOST, "named");
                    scope!(HOST, "inner");
                }
                let _inside = parent.enter();
                scope!(HOST, "entered");
            });
        }
        outline(profiler.report().unwrap().rows())
    };
    let tree = |calls| format!("step {calls} [named {calls} [inner {calls}], entered {calls}]");
    assert_eq!(run(Profiler::builder().sample_one_in(3)), tree(6));
    assert_eq!(run(Profiler::builder().skip(2)), tree(16));
    assert_eq!(run(Profiler::builder().skip(2).sample_one_in(4)), tree(4));
    Ok(())
}

fn an_entered_parent_takes_scopes_until_its_guard_drops() -> AnyResult {
    let (profiler, _on) = installed();
    let stage = {
        scope!(HOST, "stage");
        Parent::current()
    };
    {
        scope!(HOST, "worker");
        let inside = stage.enter();
        drop(Scope::enter(HOST, "inside"));
        let again = Parent::current();
        drop(inside);
        drop(Scope::enter(HOST, "after"));
        scope!(level: ::log::Level::Info, parent: &again, HOST, "both {}", 1);
        scope!(parent: &again, level: ::log::Level::Info, HOST, "both 1");
    }
    assert_report(&profiler.report()?, "stage 1 [inside 1, both 1 2], worker 1 [after 1]", &[]);
    Ok(())
}

fn a_parent_from_elsewhere_makes_outermost_scopes() -> AnyResult {
    let unheard = Parent::current();
    let foreign = {
        let _other = installed();
        scope!(HOST, "foreign");
        Parent::current()
    };
    let (profiler, _on) = installed();
    let in_no_scope = Parent::current();
    {
        scope!(HOST, "open");
        for parent in [unheard, foreign, in_no_scope] {
            scope!(parent: &parent, HOST, "named");
            let _inside = parent.enter();
            scope!(HOST, "entered");
        }
    }
    assert_report(&profiler.report()?, "open 1, named 3, entered 3", &[]);
    Ok(())
}

fn limits_go_with_the_parent() -> AnyResult {
    for limit in [Limit::Depth, Limit::Labels] {
        let (profiler, _on) = installed_with(limit, 1);
        {
            scope!(HOST, "only");
            let parent = Parent::current();
            on_new_thread(|| {
                scope!(parent: &parent, HOST, "no room");
                scope!(HOST, "only");
            });
        }
        assert_report(&profiler.report()?, "only 1", &[(Reason::Over(limit), 2)]);
    }
    Ok(())
}

fn a_parent_is_free_when_nobody_listens_and_the_log_ignores_it() -> AnyResult {
    fn shareable(_: impl Clone + Send + Sync + 'static) {}
    fn never() -> Parent {
        panic!("it is evaluated")
    }
    shareable(Parent::current());
    let unheard = || {
        let _inside = Parent::current().enter();
        scope!(parent: &never(), HOST, "unheard");
    };
    assert_eq!(allocations(unheard), (0, 0));
    log::listen();
    {
        scope!(parent: &Parent::current(), HOST, "logged");
    }
    assert_eq!(log::take_labels(), ["logged"]);
    Ok(())
}

fn the_profilers_set_up_is_in_a_skipped_call() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = install(Profiler::builder().skip(1).build()?);
    let made = [(); 2].map(|()| {
        let calls = stand_in::calls(|| {
            scope!(HOST, "step");
            scope!(&rig.stream, "layer {}", 1 + 1);
        });
        ["cuStreamCreateWithPriority", "cuEventCreate"].map(|call| calls.contains(&call))
    });
    assert_eq!(made, [[true; 2], [false; 2]]);
    assert_report(&profiler.report()?, "step 1 [layer 2 1]", &[]);
    Ok(())
}

fn skipping_is_told_and_does_not_begin_again_at_a_reset() -> AnyResult {
    stand_in::freeze(0);
    let (profiler, _on) = install(Profiler::builder().skip(2).build()?);
    let step = |label, length| {
        scope!(HOST, label);
        scope!(HOST, "layer");
        stand_in::skip(length);
    };
    step("step", ms(16_000));
    let report = profiler.take_report()?;
    assert_report(&report, "", &[]);
    assert_says(
        &report,
        "skipped the first 2 calls of each outermost scope, which left nothing of step",
    );

    [("step", ms(16_000)), ("load", ms(1)), ("step", ms(1))]
        .into_iter()
        .for_each(|(label, time)| step(label, time));
    let report = profiler.take_report()?;
    assert_report(&report, "step 1 [layer 1]", &[]);
    assert_eq!(report.rows()[0].total(), ms(1));
    assert_says(&report, "which left nothing of load");

    ["load", "load", "step"].into_iter().for_each(|label| step(label, ms(1)));
    let report = profiler.report()?;
    assert_report(&report, "step 1 [layer 1], load 1 [layer 1]", &[]);
    assert!(report.to_string().ends_with("skipped the first 2 calls of each outermost scope"));
    Ok(())
}
