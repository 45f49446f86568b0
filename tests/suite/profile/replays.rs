//! Graphs that fork, are cloned or updated, overlap, or outrun their reader.

use cudarc::driver::CudaGraph;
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
    every_copy_that_is_past_a_scope_is_waited_for,
    copies_that_ran_at_once_leave_their_replays_in_doubt,
    copies_that_take_turns_leave_no_doubt,
    a_read_ends_after_a_loss_though_two_forks_had_one_handle,
);
on_stand_in!(raced:
    a_capture_may_end_while_a_scope_loads_the_stamps,
    a_loss_in_the_middle_of_a_replay_leaves_it_in_doubt,
    a_later_read_does_not_prolong_an_earlier_one,
);

const MISSING: &str = "replays may be missing";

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

/// A graph of two short scopes, with a `gap` between them.
fn first_and_second(rig: &Rig, gap: Duration) -> AnyResult<CudaGraph> {
    capture(&rig.stream, || {
        scoped_spin(rig, "first", us(10));
        rig.spin(gap);
        scoped_spin(rig, "second", us(10));
        Ok(())
    })
}

/// Launches a clone that begins 50 ms late, and then the graph itself, which begins at once.
fn launch_with_a_late_copy(rig: &Rig, graph: &CudaGraph) -> AnyResult {
    let other = rig.new_stream();
    let clone = Cloned::new(graph)?;
    rig.held(|| {
        other.join(&rig.stream)?;
        rig.spin_on(&other, ms(50));
        clone.launch(&other)?;
        Ok(graph.launch()?)
    })
}

fn every_copy_that_is_past_a_scope_is_waited_for() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let graph = first_and_second(&rig, ms(500))?;
    launch_with_a_late_copy(&rig, &graph)?;
    while calls(profiler.try_report()?.rows()) < 2 {
        std::thread::sleep(ms(1));
    }
    let report = profiler.report()?;
    assert_report(&report, "first 2, second 2", &[]);
    // A third copy could still be queued.
    assert_says(report, MISSING);
    Ok(())
}

fn copies_that_ran_at_once_leave_their_replays_in_doubt() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let graph = capture(&rig.stream, || {
        scoped_spin(&rig, "long", ms(500));
        Ok(())
    })?;
    launch_with_a_late_copy(&rig, &graph)?;
    assert_says(profiler.report()?, MISSING);
    Ok(())
}

fn copies_that_take_turns_leave_no_doubt() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let graph = first_and_second(&rig, ms(10))?;
    let clone = Cloned::new(&graph)?;
    for _ in 0..2 {
        graph.launch()?;
        clone.launch(&rig.stream)?;
    }
    let report = profiler.report()?;
    assert_report(&report, "first 4, second 4", &[]);
    assert!(!report.to_string().contains(MISSING), "{report}");
    Ok(())
}

fn a_read_ends_after_a_loss_though_two_forks_had_one_handle() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed_with(Limit::RingSlots, 4);
    let graph = capture(&rig.stream, || {
        let start = rig.stream.record_event(None)?;
        // The scope that closes first runs longest, and its stream's handle is free for the next.
        for length in [ms(5), us(1)] {
            let side = rig.new_stream();
            side.wait(&start)?;
            scope!(&side, "fork");
            rig.spin_on(&side, length);
            rig.stream.join(&side)?;
        }
        Ok(())
    })?;
    replay(&graph, 5);
    rig.sync();
    let report = profiler.report()?;
    assert_report(&report, "fork 4", &[(Reason::Over(Limit::RingSlots), 6)]);
    assert_says(report, MISSING);
    Ok(())
}

fn a_loss_in_the_middle_of_a_replay_leaves_it_in_doubt() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed_with(Limit::RingSlots, 4);
    let other = rig.new_stream();
    let slow = first_and_second(&rig, ms(1000))?;
    let flood = Cloned::new(&captured_step(&rig)?)?;
    stand_in::freeze(0);
    slow.launch()?;
    rig.spin_on(&other, ms(1));
    other.synchronize()?;
    assert_report(&profiler.try_report()?, "first 1", &[]);
    (0..5).try_for_each(|_| flood.launch(&other))?;
    other.synchronize()?;
    profiler.take_report()?;
    assert_says(profiler.report()?, MISSING);

    rig.sync();
    let report = profiler.report()?;
    assert_report(&report, "second 1", &[]);
    assert!(!report.to_string().contains(MISSING), "{report}");
    Ok(())
}

fn a_later_read_does_not_prolong_an_earlier_one() -> AnyResult {
    let [early, late] = [Rig::new(), Rig::new()];
    let (profiler, _on) = installed();
    let graphs = [captured_step(&early)?, captured_step(&late)?];
    let is_polling = || stand_in::calls(|| std::thread::sleep(ms(20))).contains(&"cuStreamQuery");
    let report = std::thread::scope(|threads| {
        late.held(|| {
            let reader = early.held(|| {
                replay(&graphs[0], 1);
                let reader = threads.spawn(|| profiler.report());
                while !is_polling() {}
                replay(&graphs[1], 1);
                threads.spawn(|| profiler.report());
                std::thread::sleep(ms(100));
                reader
            });
            reader.join().unwrap()
        })
    })?;
    assert_report(&report, "step 1 [layer 1]", &[]);
    Ok(())
}
