//! The trace, and labels in it and in the table.

use gpu_timer::{Scope, Timeline, scope};

use super::graphs::{captured_step, replay};
use super::*;

on_both!(
    slices_lie_on_their_tracks_after_their_launches,
    a_stream_that_is_never_idle_keeps_its_slices,
    a_named_timeline_names_its_track_and_its_log_lines
);
on_stand_in!(exact:
    scopes_that_overtake_their_sync_point_are_in_place,
    scopes_wait_for_a_first_sync_point_that_comes_late,
    after_an_hour_of_drift_slices_are_in_place_and_nested,
    slices_that_half_overlap_get_a_lane_each,
    labels_stay_text,
    a_parent_and_a_child_that_start_together_keep_their_flows,
    the_trace_says_when_and_whose_it_is,
);

/// In microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub tid: u64,
    pub start: f64,
    pub end: f64,
}

pub fn slices(events: &[Value], category: &str, name: &str) -> Vec<Slice> {
    let wanted = |e: &&Value| e["ph"] == "X" && e["cat"] == category && e["name"] == name;
    let slice = |event: &Value| {
        let [start, length] = ["ts", "dur"].map(|key| event[key].as_f64().unwrap());
        Slice { tid: event["tid"].as_u64().unwrap(), start, end: start + length }
    };
    events.iter().filter(wanted).map(slice).collect()
}

pub(super) fn track_name(events: &[Value], slice: Slice) -> &str {
    let named = events.iter().find(|e| e["name"] == "thread_name" && e["tid"] == slice.tid);
    named.unwrap()["args"]["name"].as_str().unwrap()
}

#[track_caller]
pub(super) fn assert_inside(inner: Slice, outer: Slice) {
    let is_inside = outer.start <= inner.start && inner.end <= outer.end;
    assert!(is_inside && inner.tid == outer.tid, "{inner:?} is not in {outer:?}");
}

fn slices_lie_on_their_tracks_after_their_launches() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let (graph, other) = (captured_step(&rig)?, rig.new_stream());
    {
        scope!(Timeline::host(), "all");
        std::thread::sleep(ms(5));
        scoped_spin(&rig, "first", ms(20));
        replay(&graph, 1);
        on_new_thread(|| drop(Scope::enter(&other, "second")));
        rig.gpu.context.synchronize()?;
        std::thread::sleep(ms(5));
    }
    let events = trace_events(&profiler.report()?);
    let one = |category, name| match slices(&events, category, name)[..] {
        [slice] => slice,
        ref found => panic!("{name}: {found:?}"),
    };
    let all = one("host", "all");
    let [first, second, step, layer] = ["first", "second", "step", "layer"].map(|n| one("gpu", n));
    for slice in [first, second, step] {
        assert_inside(Slice { tid: all.tid, ..slice }, all);
    }
    assert_inside(layer, step);
    assert_covers(us((first.end - first.start) as u64), ms(19), us((all.end - all.start) as u64));
    assert_eq!(
        [first, second, step].map(|slice| track_name(&events, slice)),
        ["GPU 0 stream 1", "GPU 0 stream 2", "GPU 0 stream 1 graphs"]
    );

    let launches = [one("host", "first"), one("host", "second")];
    assert_ne!(launches[0].tid, launches[1].tid);
    for (host, device) in launches.into_iter().zip([first, second]) {
        let flow = |phase, at: Slice| {
            let is_it = |e: &&Value| e["ph"] == phase && e["tid"] == at.tid && e["ts"] == at.start;
            &events.iter().find(is_it).unwrap()["id"]
        };
        assert_eq!(flow("s", host), flow("f", device));
    }
    Ok(())
}

fn a_stream_that_is_never_idle_keeps_its_slices() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    (0..50_000).for_each(|_| drop(Scope::enter(&rig.stream, "tick")));
    assert_report(&profiler.report()?, "tick 50000", &[]);
    Ok(())
}

fn scopes_that_overtake_their_sync_point_are_in_place() -> AnyResult {
    let rig = Rig::new();
    stand_in::freeze(0);
    let (profiler, _on) = installed();
    for _ in 0..100 {
        scoped_spin(&rig, "tick", ms(1));
        rig.stream.synchronize()?;
        stand_in::delay_work_except_on(&rig.stream, ms(1_000));
    }
    let report = profiler.report()?;
    assert_report(&report, "tick 100", &[]);
    let [host, device] = ["host", "gpu"].map(|on| slices(&trace_events(&report), on, "tick"));
    assert_eq!(device.len(), 100);
    assert!(host.iter().zip(device).all(|(host, device)| (host.start - device.start).abs() < 20.0));
    Ok(())
}

fn scopes_wait_for_a_first_sync_point_that_comes_late() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    stand_in::delay_work_except_on(&rig.stream, ms(50));
    scoped_spin(&rig, "tick", ms(1));
    rig.sync();
    profiler.try_report()?;
    let report = profiler.report()?;
    assert_report(&report, "tick 1", &[]);
    assert_eq!(slices(&trace_events(&report), "gpu", "tick").len(), 1);
    Ok(())
}

fn after_an_hour_of_drift_slices_are_in_place_and_nested() -> AnyResult {
    let rig = Rig::new();
    stand_in::freeze(400);
    let (profiler, _on) = installed();
    let graph = captured_step(&rig)?;
    let run = Scope::enter(&rig.stream, "run");
    // Pauses from a millisecond to a minute, an hour in all.
    for pause in [ms(1), ms(30), ms(2_000), ms(60_000)].repeat(59) {
        stand_in::skip(pause);
        {
            scope!(Timeline::host(), "synchronized");
            scope!(&rig.stream, "outer");
            scoped_spin(&rig, "inner", ms(100));
            replay(&graph, 1);
            rig.sync();
        }
        rig.sync();
    }
    drop(run);
    rig.sync();
    let events = trace_events(&profiler.report()?);
    let [run, outer, inner, step] =
        ["run", "outer", "inner", "step"].map(|name| slices(&events, "gpu", name));
    let truth = slices(&events, "host", "outer");
    assert!(truth.last().unwrap().start > 3.6e9);
    assert_eq!([outer.len(), inner.len(), step.len()], [truth.len(); 3]);
    for (index, truth) in truth.iter().enumerate() {
        // The stream was idle as the scope began, and had just finished the replay as it ended.
        let errors = [
            outer[index].start - truth.start,
            outer[index].end - truth.end,
            step[index].end - truth.end,
        ];
        assert!(errors.iter().all(|error| error.abs() < 20.0), "{index}: {errors:?} µs");
        assert_inside(inner[index], outer[index]);
        assert_inside(outer[index], run[0]);
    }
    Ok(())
}

fn slices_that_half_overlap_get_a_lane_each() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    drop(["early", "late"].map(|label| Scope::enter(&rig.stream, label)));
    let events = trace_events(&profiler.report()?);
    let lanes = ["early", "late"].map(|name| track_name(&events, slices(&events, "gpu", name)[0]));
    assert_eq!(lanes, ["GPU 0 stream 1", "GPU 0 stream 1 (2)"]);
    Ok(())
}

fn labels_stay_text() -> AnyResult {
    stand_in::freeze(0);
    let (profiler, _on) = installed();
    let hostile = "a\"b\n\u{1b}[31m";
    {
        scope!(Timeline::host(), hostile);
        for (label, length) in [("注意", us(250)), ("ntt", ms(2))] {
            scope!(Timeline::host(), label);
            stand_in::skip(length);
        }
    }
    let report = profiler.report()?;
    assert_eq!(slices(&trace_events(&report), "host", hostile).len(), 1);
    let table = r#"
scope                   calls      total       self   share       host        min     median        p99        max
a"b\n\u{1b}[31m (host)      1    2.25 ms    0.00 µs  100.0%    2.25 ms    2.25 ms    2.25 ms    2.25 ms    2.25 ms
├─ 注意 (host)              1  250.00 µs  250.00 µs   11.1%  250.00 µs  250.00 µs  250.00 µs  250.00 µs  250.00 µs
└─ ntt (host)               1    2.00 ms    2.00 ms   88.9%    2.00 ms    2.00 ms    2.00 ms    2.00 ms    2.00 ms"#;
    assert_eq!(format!("\n{report}"), table);
    assert!(report.write_chrome_trace(&mut [0; 20][..]).is_err());
    Ok(())
}

fn a_named_timeline_names_its_track_and_its_log_lines() -> AnyResult {
    let rig = Rig::new();
    let [upload, renamed] =
        ["upload", "re\nnamed"].map(|name| Timeline::new(&rig.stream).named(name));
    let (host, asleep) = (Timeline::host().named("loader"), upload.sleeping());
    log::listen();
    [&asleep, &renamed, &host].into_iter().for_each(|on| drop(Scope::enter(on, "logged")));
    let suffixes: Vec<_> =
        log::take().iter().map(|line| line.text.split_once(" (").unwrap().1.to_owned()).collect();
    assert_eq!(suffixes, ["upload)", "re\\nnamed)", "loader, host)"]);

    let (profiler, _on) = installed();
    rig.held(|| {
        scope!(&rig.stream, "plain");
        for (on, label) in
            [(&upload, "copy"), (&renamed, "other"), (&asleep, "copy"), (&host, "read")]
        {
            scope!(on, label);
        }
    });
    replay(&capture(&rig.stream, || Ok(_ = Scope::enter(&upload, "replayed")))?, 1);
    rig.sync();
    let report = profiler.report()?;
    let events = trace_events(&report);
    let name = |category, label| track_name(&events, slices(&events, category, label)[0]);
    let names = ["plain", "copy", "other", "replayed"].map(|label| name("gpu", label));
    assert_eq!(names, ["GPU 0 stream 1", "upload", "re\nnamed", "upload graphs"]);
    assert_eq!(name("host", "read"), "loader");
    let copies = slices(&events, "gpu", "copy");
    assert_eq!(copies[0].tid, copies[1].tid);
    // It is still one stream.
    let (plain, children) = (&report.rows()[0], &report.rows()[0].children()[..2]);
    assert_eq!(plain.self_time(), plain.total() - children.iter().map(Row::total).sum());
    Ok(())
}

/// A viewer binds each end of a flow to the innermost slice at its time.
fn a_parent_and_a_child_that_start_together_keep_their_flows() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    stand_in::freeze(0);
    drop(Scope::enter(&rig.stream, "warm"));
    profiler.take_report()?;
    // Every event now reads as far from its anchor as any other, so all slices start together.
    stand_in::force_reading(Some(0.001));
    {
        scope!(&rig.stream, "outer");
        scope!(&rig.stream, "middle");
        scope!(&rig.stream, "inner");
    }
    let events = trace_events(&profiler.report()?);
    let bound = |flow: &Value| {
        let at = flow["ts"].as_f64().unwrap();
        let around =
            |e: &&Value| e["ph"] == "X" && e["tid"] == flow["tid"] && e["ts"].as_f64() <= Some(at);
        events.iter().rfind(around).unwrap()["name"].as_str().unwrap()
    };
    let [starts, ends] = ["s", "f"].map(|phase| {
        let flows = events.iter().filter(|event| event["ph"] == phase);
        flows.map(|flow| (flow["id"].as_u64(), bound(flow))).collect::<Vec<_>>()
    });
    assert_eq!((starts.len(), &starts), (3, &ends));
    let [outer, inner] = ["outer", "inner"].map(|name| slices(&events, "gpu", name)[0]);
    assert!(inner.tid == outer.tid && inner.start - outer.start < 0.003, "{outer:?} {inner:?}");
    Ok(())
}

fn the_trace_says_when_and_whose_it_is() -> AnyResult {
    let wall = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let (profiler, _on) = installed();
    std::thread::sleep(ms(50));
    let before = wall();
    std::thread::sleep(ms(1));
    drop(Scope::enter(Timeline::host(), "step"));
    let (after, mut json) = (wall(), Vec::new());
    profiler.report()?.write_chrome_trace(&mut json)?;
    let trace: Value = serde_json::from_slice(&json)?;
    let events = trace["traceEvents"].as_array().unwrap();
    let start = (slices(events, "host", "step")[0].start * 1e3) as u64;
    let began = trace["baseTimeNanoseconds"].as_u64().unwrap() + start;
    assert!(
        (before..after + 20_000_000).contains(&began),
        "{began} is not from {before} to {after}"
    );
    assert_eq!(trace["metadata"]["pid"], std::process::id());
    let processes: Vec<_> = events.iter().filter(|e| e["name"] == "process_name").collect();
    assert!(processes.iter().map(|process| &process["pid"]).eq([1, 2].map(Value::from).iter()));
    assert_says(&processes[1]["args"]["name"], &format!("process {})", std::process::id()));
    Ok(())
}
