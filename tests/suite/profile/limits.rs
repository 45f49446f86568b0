//! Past a limit the profiler neither waits nor grows, and says what it left out.

use gpu_timer::{Error, Scope, Timeline, scope};

use super::*;
use crate::rig::process::{allocations, bytes_in_use};

on_both!(pending_scopes, streams);
on_stand_in!(host: labels, a_full_ring_leaves_little_memory_behind, labels_that_never_repeat_take_little_memory, scopes_that_are_all_held_close_in_any_order, a_reset_frees_labels_while_another_thread_reads, label_length, depth, trace_events_and_memory);

/// The table and the trace both show the count and the limit.
#[track_caller]
fn assert_over(profiler: &Profiler, rows: &str, limit: Limit, value: usize, count: u64) {
    let report = profiler.take_report().unwrap();
    assert_report(&report, rows, &[(Reason::Over(limit), count)]);
    assert_eq!(report.left_out()[0].limit(), Some(value));
    let note = format!(": {count} (Limit::{limit:?} is {value})");
    assert_says(&report, &note);
    assert_says(Value::from(trace_events(&report)), &note);
}

fn labels_that_never_repeat_take_little_memory() -> AnyResult {
    let before = bytes_in_use();
    let (profiler, _on) = installed();
    (0..50_000).for_each(|id| drop(Scope::enter(Timeline::host(), id)));
    let report = profiler.report()?;
    assert_eq!((report.rows().len(), left_out(&report, |_| true)), (4_096, 50_000 - 4_096));
    // Most of it is the trace's room, which is not yet written.
    assert!(bytes_in_use() - before < 24 << 20, "{} bytes", bytes_in_use() - before);
    Ok(())
}

/// As tasks do across an `.await`. With a search for each, it would run into the limit on a hang.
fn scopes_that_are_all_held_close_in_any_order() -> AnyResult {
    const TASKS: u64 = 300_000;
    let (profiler, _on) = installed();
    let mut held: Vec<_> = (0..TASKS).map(|_| Scope::enter(Timeline::host(), "task")).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut held);
    drop(held);
    drop(Scope::enter(Timeline::host(), "afterwards"));
    let report = profiler.report()?;
    assert_eq!((calls(report.rows()), left_out(&report, |_| true)), (64 + 1, TASKS - 64));
    assert_eq!(report.rows()[1].label(), "afterwards");
    Ok(())
}

fn a_full_ring_leaves_little_memory_behind() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed_with(Limit::TraceEvents, 1_000);
    let graph = capture(&rig.stream, || {
        (0..100).for_each(|_| drop(Scope::enter(&rig.stream, "empty")));
        Ok(())
    })?;
    let before = bytes_in_use();
    super::graphs::replay(&graph, 1_000);
    assert_eq!(outline(profiler.report()?.rows()), "empty 100000");
    assert!(bytes_in_use() - before < 4 << 20, "{} bytes", bytes_in_use() - before);
    Ok(())
}

fn pending_scopes() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::Pending, 5));
    rig.held(|| (0..12).for_each(|_| scoped_spin(&rig, "tick", us(1))));
    rig.sync();
    // Finished scopes make room, with no read.
    scoped_spin(&rig, "tick", us(1));
    assert_over(&profiler, "tick 6", Limit::Pending, 5, 7);
    Ok(())
}

fn streams() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::Streams, 1));
    let other = rig.new_stream();
    rig.held(|| {
        scoped_spin(&rig, "first", us(1));
        scope!(&other, "second");
    });
    rig.sync();
    drop(Scope::enter(&other, "second"));
    assert_over(&profiler, "first 1, second 1", Limit::Streams, 1, 1);
    Ok(())
}

fn labels() -> AnyResult {
    let (profiler, _on) = installed_with(Limit::Labels, 3);
    let request = |id| {
        scope!(Timeline::host(), "request {id}");
        scope!(Timeline::host(), "decode");
    };
    [0, 1, 2, 0].into_iter().for_each(request);
    assert_over(&profiler, "request 0 2 [decode 2], request 1 1", Limit::Labels, 3, 3);
    request(7);
    assert_report(&profiler.report()?, "request 7 1 [decode 1]", &[]);
    Ok(())
}

fn a_reset_frees_labels_while_another_thread_reads() -> AnyResult {
    let (profiler, _on) = installed_with(Limit::Labels, 100);
    let period = |number| {
        for label in 0..100 {
            scope!(Timeline::host(), "{number}.{label}");
        }
        profiler.take_report().unwrap().rows().len()
    };
    let rows = std::thread::scope(|threads| {
        let periods = threads.spawn(|| (0..200).map(period).min());
        while !periods.is_finished() {
            profiler.try_report().unwrap();
        }
        periods.join().unwrap()
    });
    assert_eq!(rows, Some(100));
    Ok(())
}

fn label_length() -> AnyResult {
    let (profiler, _on) = installed_with(Limit::LabelLength, 4);
    for label in ["four", "aééé", "aéé"] {
        scope!(Timeline::host(), label);
    }
    assert_over(&profiler, "four 1, aé… 2", Limit::LabelLength, 4, 2);
    Ok(())
}

fn depth() -> AnyResult {
    fn recurse(levels: u32) {
        scope!(Timeline::host());
        (levels > 1).then(|| recurse(levels - 1));
    }
    let (profiler, _on) = installed_with(Limit::Depth, 2);
    recurse(10);
    assert_over(&profiler, "depth::recurse 1 [depth::recurse 1]", Limit::Depth, 2, 8);
    Ok(())
}

fn trace_events_and_memory() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 1500));
    stand_in::freeze(0);
    let run = || (0..10_000).for_each(|_| scoped_spin(&rig, "tick", us(0)));
    run();
    assert!(allocations(run).1 < 4096);
    rig.sync();
    let on_gpu = |event: &&Value| event["cat"] == "gpu";
    assert_eq!(trace_events(&profiler.report()?).iter().filter(on_gpu).count(), 1500);
    assert_over(&profiler, "tick 20000", Limit::TraceEvents, 1500, 18_500);
    Ok(())
}

#[test]
fn a_setting_out_of_range_is_named() {
    let builder = Profiler::builder;
    for (builder, name) in [
        (builder().sample_one_in(0), "sample_one_in"),
        (builder().limit(Limit::Depth, 513), "Limit::Depth"),
        (builder().limit(Limit::Streams, 0), "Limit::Streams"),
        (builder().limit(Limit::RingSlots, usize::MAX), "Limit::RingSlots"),
        (builder().limit(Limit::GraphScopes, usize::MAX), "Limit::GraphScopes"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(matches!(error, Error::InvalidSetting { .. }));
        assert_says(error, name);
    }
}
