//! Records that are lost or wrong. A call is whole, or it is left out.

use cudarc::driver::CudaGraph;
use gpu_timer::scope;

use super::*;

on_both!(replays_that_had_no_room_are_left_out_and_the_others_are_whole);
on_stand_in!(
    stand_in_only: dropped_records_are_counted_and_their_call_is_left_out,
    a_replay_that_may_have_lost_a_record_is_left_out,
    a_record_of_no_known_launch_is_counted,
    a_launch_from_before_the_profiler_is_no_loss,
    the_records_behind_one_that_cannot_be_read_are_counted,
    no_kernel_starts_before_its_launch,
);

fn layer_of(rig: &Rig, kernels: u64) -> AnyResult<CudaGraph> {
    capture(&rig.stream, || {
        scope!(&rig.stream, "layer");
        Ok((0..kernels).try_for_each(|_| rig.gpu.empty(&rig.stream))?)
    })
}

fn step(rig: &Rig, graph: &CudaGraph) -> AnyResult {
    scope!(&rig.stream, "step");
    Ok(graph.launch()?)
}

#[track_caller]
fn assert_lost(report: &Report, [records, calls]: [u64; 2]) {
    let counts = [Reason::Dropped, Reason::Incomplete].map(|reason| lost(report, reason));
    assert_eq!(counts, [records, calls], "{report}");
}

/// Their records are more than the 128 MiB that CUPTI may hold behind a kernel that runs on.
fn replays_that_had_no_room_are_left_out_and_the_others_are_whole() -> AnyResult {
    const REPLAYS: u64 = 1_400;
    const KERNELS: u64 = 500;
    let rig = rig();
    let other = rig.sibling();
    let (profiler, _on) =
        install(Profiler::builder().limit(gpu_timer::profile::Limit::TraceEvents, 0));
    let graph = layer_of(&rig, KERNELS)?;
    if stand_in::is_loaded() {
        stand_in::freeze(0);
    }
    other.held(|| {
        (0..REPLAYS).try_for_each(|_| step(&rig, &graph))?;
        rig.sync();
        AnyResult::Ok(())
    })?;
    let report = profiler.report()?;
    let whole = row(&report, &["step"]).calls();
    assert!((REPLAYS / 2..REPLAYS).contains(&whole), "{report}");
    for row in [row(&report, &["step"]), row(&report, &["step", "layer"])] {
        assert_eq!((row.calls(), row.launches()), (whole, Some(whole * KERNELS)), "{report}");
    }
    assert!(lost(&report, Reason::Incomplete) >= REPLAYS - whole, "{report}");

    profiler.take_report()?;
    step(&rig, &graph)?;
    assert_whole(&profiler.report()?, "step 1 [layer 1 [empty 500]]");
    Ok(())
}

fn dropped_records_are_counted_and_their_call_is_left_out() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    stand_in::control(c"drop records", 2, 0);
    for _ in 0..2 {
        scope!(&rig.stream, "step");
        (0..3).for_each(|_| rig.spin(ms(1)));
    }
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "step 1 [spin 4]");
    assert_busy(&report.rows()[0], ms(3));
    assert_eq!([Reason::Dropped, Reason::Incomplete].map(|reason| lost(&report, reason)), [2, 1]);
    assert_says(&report, "records dropped: 2");
    Ok(())
}

fn a_replay_that_may_have_lost_a_record_is_left_out() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = layer_of(&rig, 3)?;
    stand_in::control(c"drop records", 1, 0);
    step(&rig, &graph)?;
    assert_lost(&profiler.report()?, [1, 2]);
    step(&rig, &graph)?;
    assert_eq!(outline(profiler.report()?.rows()), "step 1 [layer 1 [empty 5]]");
    Ok(())
}

fn a_record_of_no_known_launch_is_counted() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = layer_of(&rig, 3)?;
    stand_in::control(c"give wrong ids", 3, 0);
    step(&rig, &graph)?;
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "step 0");
    assert_lost(&report, [3, 1]);
    Ok(())
}

/// It has a later id than the first launch that the profiler hears of.
fn a_launch_from_before_the_profiler_is_no_loss() -> AnyResult {
    let (rig, _first) = (rig(), installed());
    let (profiler, _on) = super::leaving::stalling(
        || rig.spin(us(1)),
        || {
            rig.spin(us(1));
            installed()
        },
    );
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 1]");
    Ok(())
}

fn the_records_behind_one_that_cannot_be_read_are_counted() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    for (spoilt, expected) in [(2, "step 2 [spin 2]"), (0, "")] {
        for call in 0..5 {
            scope!(&rig.stream, "step");
            stand_in::control(c"spoil records", (call == spoilt).into(), 0);
            rig.spin(ms(1));
        }
        let report = profiler.take_report()?;
        assert_eq!(outline(report.rows()), expected);
        assert_lost(&report, [5 - spoilt; 2]);
    }
    Ok(())
}

fn no_kernel_starts_before_its_launch() -> AnyResult {
    let rig = rig();
    stand_in::freeze(0);
    let (profiler, _on) = installed();
    stand_in::control(c"record early", 8_000, 0);
    {
        scope!(&rig.stream, "step");
        (0..3).for_each(|_| rig.spin(us(100)));
    }
    rig.sync();
    let report = profiler.report()?;
    let step = row(&report, &["step"]);
    assert_eq!((step.busy(), step.idle()), (Some(us(303)), Some(us(0))), "{report}");
    let mut trace = Vec::new();
    report.write_chrome_trace(&mut trace)?;
    let trace: serde_json::Value = serde_json::from_slice(&trace)?;
    let starts = |name: &str| {
        let slices = trace["traceEvents"].as_array().unwrap().iter();
        let named = slices.filter(|slice| slice["ph"] == "X" && slice["name"] == name);
        named.map(|slice| slice["ts"].as_f64().unwrap()).collect::<Vec<_>>()
    };
    let opened = starts("step").into_iter().fold(f64::MAX, f64::min);
    assert!(
        starts("spin").len() == 3 && starts("spin").iter().all(|start| *start > opened),
        "{trace}"
    );
    Ok(())
}
