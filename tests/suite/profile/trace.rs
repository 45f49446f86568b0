//! The trace, and labels in it and in the table.

use gpu_timer::{Scope, Timeline, scope};

use super::graphs::{captured_step, replay};
use super::*;

on_both!(slices_lie_on_their_tracks_after_their_launches);
on_stand_in!(exact:
    after_an_hour_of_drift_slices_are_in_place_and_nested,
    slices_that_half_overlap_get_a_lane_each,
    labels_stay_text,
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
    assert_covers(us((first.end - first.start) as u64), ms(19));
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
