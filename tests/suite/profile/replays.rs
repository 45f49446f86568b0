//! Graphs that fork, are cloned or updated, overlap, or outrun their reader.

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use gpu_timer::{Scope, scope};

use super::graphs::{captured_step, replay};
use super::*;
use crate::rig::graphs::{Cloned, update};

on_both!(
    a_scope_may_close_after_its_stream_has_joined,
    a_stream_may_fork_again_after_such_a_scope,
    a_scope_may_open_after_its_stream_has_joined_and_outlive_the_capture,
    clones_and_updates_keep_their_scopes,
    replays_count_while_no_profiler_is_installed,
    a_lapped_ring_adds_up_and_leaves_nothing_for_the_next_graph,
    self_time_is_right_after_an_overlap,
    self_time_is_right_after_a_loss,
);
on_stand_in!(raced: a_capture_may_end_while_a_scope_loads_the_stamps);

fn row<'a>(rows: &'a [Row], label: &str) -> &'a Row {
    rows.iter().find(|row| row.label() == label).unwrap()
}

fn a_scope_may_close_after_its_stream_has_joined() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let (main, side) = (&rig.stream, &rig.new_stream());
    let graph = capture(main, || {
        side.join(main)?;
        scope!(side, "outer");
        scope!(side, "inner");
        rig.spin_on(side, us(300));
        main.join(side)?;
        rig.spin(ms(2));
        Ok(())
    })?;
    replay(&graph, 20);
    let report = profiler.report()?;
    assert_report(&report, "outer 20 [inner 20]", &[]);
    assert_near(report.rows()[0].children()[0].median().unwrap(), us(300));
    Ok(())
}

fn a_stream_may_fork_again_after_such_a_scope() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let (main, side) = (&rig.stream, &rig.new_stream());
    let graph = capture(main, || {
        scope!(main, "step");
        for (label, length) in [("first", ms(3)), ("second", ms(5))] {
            side.join(main)?;
            scope!(side, label);
            rig.spin_on(side, length);
            rig.spin(ms(1));
            main.join(side)?;
        }
        Ok(())
    })?;
    replay(&graph, 5);
    let report = profiler.report()?;
    assert_report(&report, "step 5 [first 5, second 5]", &[]);
    let step = &report.rows()[0];
    assert_near(step.median().unwrap(), ms(8));
    assert_near(row(step.children(), "first").median().unwrap(), ms(3));
    assert_near(row(step.children(), "second").median().unwrap(), ms(5));
    Ok(())
}

fn a_scope_may_open_after_its_stream_has_joined_and_outlive_the_capture() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let mut open = None;
    let graph = capture(&rig.stream, || {
        let side = rig.stream.fork()?;
        rig.spin_on(&side, us(1));
        rig.stream.join(&side)?;
        open = Some(Scope::enter(&side, "late"));
        Ok(())
    })?;
    drop(open);
    replay(&graph, 2);
    rig.sync();
    assert_report(&profiler.report()?, "", &[(Reason::SplitByCapture, 1)]);
    Ok(())
}

fn clones_and_updates_keep_their_scopes() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let graph_of = |label, length| {
        capture(&rig.stream, || {
            scoped_spin(&rig, label, length);
            Ok(())
        })
    };
    let graph = graph_of("old", us(100))?;
    let clone = Cloned::new(&graph)?;
    replay(&graph, 1);
    update(&graph, &graph_of("new", us(300))?)?;
    // This read would give the new scope's room away if its graph seemed to be gone.
    std::thread::sleep(ms(100));
    profiler.report()?;
    let _never_launched = graph_of("other", us(1))?;
    replay(&graph, 3);
    drop(graph);
    clone.launch(&rig.stream)?;
    let report = profiler.report()?;
    assert_report(&report, "old 2, new 3", &[]);
    assert_near(row(report.rows(), "new").median().unwrap(), us(300));
    Ok(())
}

fn replays_count_while_no_profiler_is_installed() -> AnyResult {
    let (rig, (profiler, on)) = (Rig::new(), installed());
    let graph = captured_step(&rig)?;
    drop(on);
    replay(&graph, 3);
    assert_report(&profiler.report()?, "step 3 [layer 3]", &[]);
    Ok(())
}

fn a_lapped_ring_adds_up_and_leaves_nothing_for_the_next_graph() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    let hundred_scopes = |label| {
        capture(&rig.stream, || {
            (0..100).for_each(|_| drop(Scope::enter(&rig.stream, label)));
            Ok(())
        })
    };
    replay(&hundred_scopes("ran")?, 3000);
    rig.sync();
    // The driver tells of a graph's end in its own time.
    std::thread::sleep(ms(200));
    let lost = [(Reason::Over(Limit::RingSlots), 300_000 - 262_144)];
    assert_report(&profiler.take_report()?, "ran 262144", &lost);
    let _never_launched = hundred_scopes("never ran")?;
    assert_report(&profiler.report()?, "", &[]);
    Ok(())
}

fn self_time_is_right_after_an_overlap() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let other = rig.new_stream();
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "outer");
        scoped_spin(&rig, "inner", ms(10));
        rig.spin(ms(100));
        Ok(())
    })?;
    let clone = Cloned::new(&graph)?;
    // The clone begins when the first replay has left the inner scope, but not the outer one.
    rig.held(|| {
        other.join(&rig.stream)?;
        rig.spin_on(&other, ms(50));
        clone.launch(&other)?;
        graph.launch()
    })?;
    rig.gpu.context.synchronize()?;
    replay(&graph, 1);
    let report = profiler.report()?;
    assert_report(&report, "outer 1 [inner 3]", &[(Reason::Overlapped, 2)]);
    assert_near(report.rows()[0].self_time(), ms(100));
    Ok(())
}

fn self_time_is_right_after_a_loss() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::RingSlots, 16));
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "outer");
        (0..2).for_each(|_| scoped_spin(&rig, "inner", ms(5)));
        rig.spin(ms(2));
        Ok(())
    })?;
    // The oldest sample left is of an outer scope whose children's are lost.
    replay(&graph, 7);
    rig.sync();
    let report = profiler.report()?;
    let (outer, lost) = (&report.rows()[0], Reason::Over(Limit::RingSlots));
    assert_eq!(calls(report.rows()) + left_out(&report, |reason| reason == lost), 21);
    assert_near(outer.self_time() / outer.calls() as u32, ms(2));
    Ok(())
}

fn a_capture_may_end_while_a_scope_loads_the_stamps() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let other = rig.new_stream();
    other.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    std::thread::scope(|threads| {
        rig.held(|| {
            threads.spawn(|| drop(Scope::enter(&other, "late")));
            stand_in::until_a_thread_waits();
            other.end_capture(CUgraphInstantiate_flags(0)).map(drop)
        })
    })?;
    assert_report(&profiler.report()?, "", &[(Reason::SplitByCapture, 1)]);
    Ok(())
}
