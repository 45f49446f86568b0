//! What a comparison of two runs in kernel mode names.

use gpu_timer::profile::{Basis, Comparison, Kind, SavedReport};

use super::*;
use crate::kernels::output::{kernel_named, launch};
use crate::profile::saved::read_back;

on_stand_in!(
    host_code_that_grows_is_named_and_a_longer_run_is_no_change,
    a_kernel_or_scope_that_runs_more_often_is_named,
    many_small_changes_are_named_by_their_scope,
    a_program_with_no_scopes_compares_by_kernel,
    calls_that_overlap_compare_by_latency,
    a_scope_that_only_waits_longer_is_no_change,
    a_scope_that_only_shares_the_device_for_longer_is_no_change,
    streams_that_no_longer_overlap_are_a_change,
    time_that_is_unknown_is_no_gain,
    driver_calls_that_are_gone_are_named_beside_a_long_set_up,
    idle_time_that_only_changes_its_cause_is_no_change,
    idle_time_that_moves_around_launches_is_no_change_and_hides_none,
    a_slower_host_is_told_and_hides_no_change,
    a_few_slow_launches_say_nothing_of_the_host,
    dearer_launches_alone_say_nothing_of_the_host,
    a_kernel_matches_its_baseline_from_another_build,
    a_baseline_with_no_wall_time_compares_by_busy_and_host_time,
);

/// Compares a run of `program(true)` with one of `program(false)`.
fn compare(rig: &Rig, program: impl Fn(bool)) -> Comparison {
    let (profiler, _on) = installed();
    let [before, now] = [false, true].map(|is_changed| {
        program(is_changed);
        rig.gpu.context.synchronize().unwrap();
        profiler.take_report().unwrap()
    });
    now.compare(&read_back(&before).unwrap())
}

fn changes(comparison: &Comparison) -> Vec<String> {
    comparison.changes().map(|change| change.path().collect::<Vec<_>>().join(" > ")).collect()
}

fn host_code_that_grows_is_named_and_a_longer_run_is_no_change() -> AnyResult {
    let rig = frozen();
    let run = |steps, parse| {
        for _ in 0..steps {
            let _step = open("step");
            stage("parse", parse);
            rig.spin(ms(2));
            rig.sync();
        }
    };
    let longer = compare(&rig, |is_changed| run(if is_changed { 30 } else { 10 }, ms(1)));
    assert_eq!(changes(&longer), [""; 0], "{longer}");
    let slower = compare(&rig, |is_changed| run(10, if is_changed { ms(100) } else { ms(1) }));
    assert_eq!(changes(&slower), ["step > parse > host code"], "{slower}");
    let change = slower.changes().next().unwrap();
    assert_eq!((change.kind(), change.basis()), (None, Basis::Wall));
    assert_near(change.before().unwrap(), ms(1));
    assert_near(change.now().unwrap(), ms(100));
    assert_near(Duration::from_secs_f64(change.seconds_added()), ms(990));
    assert_says(&slower, "Mean wall time of a call");
    assert_says(&slower, "step > parse > idle: host code");
    Ok(())
}

fn a_kernel_or_scope_that_runs_more_often_is_named() -> AnyResult {
    let rig = frozen();
    let comparison = compare(&rig, |is_changed| {
        for _ in 0..if is_changed { 8 } else { 4 } {
            let _step = open("step");
            (0..if is_changed { 5 } else { 10 }).for_each(|_| rig.spin(ms(1)));
            for _ in 0..if is_changed { 3 } else { 1 } {
                let _retry = open("retry");
                rig.spin(ms(4));
            }
            rig.sync();
        }
    });
    assert_eq!(changes(&comparison), ["step > retry", "step > spin"], "{comparison}");
    let frequencies: Vec<_> = comparison.changes().map(|change| change.frequency()).collect();
    assert_eq!(frequencies, [3.0, 0.5]);
    assert_says(&comparison, "0.50× as often, +0.0%");
    Ok(())
}

fn many_small_changes_are_named_by_their_scope() -> AnyResult {
    let rig = frozen();
    let comparison = compare(&rig, |is_changed| {
        let _step = open("step");
        (0..50).for_each(|n| stage(&n.to_string(), us(if is_changed { 900 } else { 1_000 })));
    });
    assert_eq!(changes(&comparison), ["step"], "{comparison}");
    assert_says(&comparison, "-10.0%");
    Ok(())
}

fn a_program_with_no_scopes_compares_by_kernel() -> AnyResult {
    let rig = frozen();
    let run = |count, length| (0..count).for_each(|_| rig.spin(length));
    let longer = compare(&rig, |is_changed| run(if is_changed { 30 } else { 10 }, ms(1)));
    assert_eq!(changes(&longer), [""; 0], "{longer}");
    assert!(!longer.to_string().contains("+200"), "{longer}");
    let slower = compare(&rig, |is_changed| run(10, if is_changed { ms(2) } else { ms(1) }));
    assert_eq!(changes(&slower), ["(no scope) > spin"], "{slower}");
    let paused = compare(&rig, |is_changed| {
        for _ in 0..10 {
            rig.spin(ms(1));
            work(if is_changed { ms(50) } else { ms(2) });
        }
    });
    assert_eq!(changes(&paused), ["(no scope) > host code"], "{paused}");
    Ok(())
}

fn calls_that_overlap_compare_by_latency() -> AnyResult {
    let rig = frozen();
    // Twice as many requests at once, each of which has the same part of the wall time.
    let comparison = compare(&rig, |is_changed| {
        stage("load", ms(5_000));
        let nowhere = Parent::current();
        let count = if is_changed { 4 } else { 2 };
        let request = |_| {
            let _outside = nowhere.enter();
            open("request")
        };
        let _requests: Vec<_> = (0..count).map(request).collect();
        rig.spin(ms(10) * count);
        rig.sync();
    });
    assert_eq!(changes(&comparison), ["request"], "{comparison}");
    let change = comparison.changes().next().unwrap();
    assert_eq!(change.basis(), Basis::Latency);
    assert_near(change.now().unwrap(), ms(40));
    assert_says(&comparison, "request (latency)");
    Ok(())
}

fn a_scope_that_only_waits_longer_is_no_change() -> AnyResult {
    let rig = frozen();
    let comparison = compare(&rig, |is_changed| {
        for _ in 0..5 {
            let forward = open("forward");
            rig.spin(if is_changed { ms(20) } else { ms(10) });
            drop(forward);
            let _sample = open("sample");
            rig.sync();
        }
    });
    assert_eq!(changes(&comparison), ["forward > spin"], "{comparison}");
    Ok(())
}

/// Runs a kernel of 10 ms in the scope `long`, and then one in the scope `short`.
fn long_and_short(rig: &Rig, stream: &CudaStream, length: Duration) {
    for (label, stream, length) in [("long", &*rig.stream, ms(10)), ("short", stream, length)] {
        let _scope = open(label);
        rig.spin_on(stream, length);
    }
    rig.sync();
}

fn a_scope_that_only_shares_the_device_for_longer_is_no_change() -> AnyResult {
    let rig = frozen();
    let other = rig.new_stream();
    let comparison = compare(&rig, |is_changed| {
        long_and_short(&rig, &other, if is_changed { ms(8) } else { ms(4) });
    });
    assert_eq!(changes(&comparison), ["short > spin"], "{comparison}");
    Ok(())
}

fn streams_that_no_longer_overlap_are_a_change() -> AnyResult {
    let rig = frozen();
    let other = rig.new_stream();
    let comparison = compare(&rig, |is_changed| {
        long_and_short(&rig, if is_changed { &rig.stream } else { &other }, ms(4));
    });
    assert!(changes(&comparison).contains(&"short".into()), "{comparison}");
    Ok(())
}

fn time_that_is_unknown_is_no_gain() -> AnyResult {
    let rig = frozen();
    let [whole, forgetful] = [100_000, 100].map(|history| {
        let (profiler, _on) = install(Profiler::builder().limit(Limit::History, history));
        rig.spin(ms(1));
        (0..5_000).for_each(|_| stage("leaf", us(10)));
        profiler.report().unwrap()
    });
    assert!(outside(&forgetful)[2] > ms(30));
    assert!(!forgetful.to_string().contains("overlap"), "{forgetful}");
    for (now, before) in [(&whole, &forgetful), (&forgetful, &whole)] {
        let comparison = now.compare(&read_back(before)?);
        assert_eq!(changes(&comparison), [""; 0], "{comparison}");
        assert_says(comparison, "is unknown");
    }
    Ok(())
}

fn driver_calls_that_are_gone_are_named_beside_a_long_set_up() -> AnyResult {
    let rig = frozen();
    let comparison = compare(&rig, |is_changed| {
        stage("load", ms(5_000));
        for _ in 0..5 {
            let _token = open("token");
            for _ in 0..100 {
                (!is_changed).then(|| rig.gpu.context.new_event(None));
                work(us(8));
                rig.spin(us(4));
            }
            rig.sync();
        }
    });
    for call in ["token > cuEventCreate", "token > cuEventDestroy"] {
        assert!(changes(&comparison).iter().any(|change| change == call), "{comparison}");
    }
    assert_says(&comparison, "token > host time in cuEventCreate");
    Ok(())
}

fn idle_time_that_only_changes_its_cause_is_no_change() -> AnyResult {
    let rig = frozen();
    let comparison = compare(&rig, |is_changed| {
        let (_step, began) = (open("step"), Instant::now());
        (0..if is_changed { 1_000 } else { 0 }).for_each(|_| drop(rig.gpu.context.new_event(None)));
        work(ms(5) - began.elapsed());
    });
    assert_eq!(changes(&comparison), [""; 0], "{comparison}");
    Ok(())
}

/// Steps of two scopes that launch short kernels, and a stage on the host. `more` runs in `attn`.
fn decode(rig: &Rig, sample: Duration, more: impl Fn()) -> Report {
    let (profiler, _on) = warm(rig, &[]);
    for _ in 0..4 {
        let _step = open("step");
        for label in ["attn", "mlp"] {
            let _scope = open(label);
            work(us(100));
            for _ in 0..100 {
                work(us(4));
                rig.spin(us(1));
            }
            (label == "attn").then(&more);
        }
        rig.sync();
        stage("sample", sample);
    }
    profiler.report().unwrap()
}

/// The report as a baseline, with each saved row edited.
pub(super) fn edited(report: &Report, edit: impl Fn(&mut Value)) -> AnyResult<SavedReport> {
    let mut json = Vec::new();
    report.write_json(&mut json)?;
    let mut json: Value = serde_json::from_slice(&json)?;
    json["result"]["rows"].as_array_mut().unwrap().iter_mut().for_each(edit);
    let file = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(&file, &json)?;
    Ok(SavedReport::read(&file)?)
}

fn add(time: &mut Value, nanos: i64) {
    *time = (time.as_i64().unwrap_or(0) + nanos).into();
}

/// Multiplies a time, or each time in an object.
fn multiply(times: &mut Value, factor: f64) {
    match times {
        Value::Object(times) => times.values_mut().for_each(|time| multiply(time, factor)),
        Value::Number(time) => *time = ((time.as_f64().unwrap() * factor) as u64).into(),
        _ => {}
    }
}

fn idle_time_that_moves_around_launches_is_no_change_and_hides_none() -> AnyResult {
    let rig = frozen();
    let same = decode(&rig, us(100), || {});
    // As with clocks that are aligned otherwise: `attn` has more of the idle time, as `launching`.
    let baseline = edited(&same, |row| {
        let [launching, host_code] = match row["label"].as_str() {
            Some("attn") => [600_000, -300_000],
            Some("mlp") => [300_000, -600_000],
            _ => return,
        };
        add(&mut row["own_idle_ns"]["launching"], launching);
        add(&mut row["own_idle_ns"]["host code"], host_code);
        add(&mut row["wall_ns"], launching + host_code);
        add(&mut row["latency_ns"], launching + host_code);
    })?;
    let module = rig.gpu.context.load_module(Ptx::from_src(crate::common::PTX))?;
    let call = |_| drop(module.load_function("empty"));
    for (report, expected) in [
        (same, None),
        (decode(&rig, us(130), || {}), Some("step > sample > host code")),
        (decode(&rig, us(100), || work(ms(2))), Some("step > attn > host code")),
        (
            decode(&rig, us(100), || (0..1_000).for_each(call)),
            Some("step > attn > cuModuleGetFunction"),
        ),
    ] {
        let comparison = report.compare(&baseline);
        let found = changes(&comparison);
        assert_eq!(found.is_empty(), expected.is_none(), "{comparison}");
        assert!(expected.is_none_or(|it| found.contains(&it.into())), "{comparison}");
        assert!(
            !found.iter().any(|it| it.contains("mlp") || it.contains("launching")),
            "{comparison}"
        );
    }
    Ok(())
}

fn a_slower_host_is_told_and_hides_no_change() -> AnyResult {
    let rig = frozen();
    let same = decode(&rig, us(100), || {});
    for (factor, words) in [(0.8, "slower in this run (+25%"), (1.25, "faster in this run (-20%")] {
        let baseline = edited(&same, |row| {
            let Some(busy) = row["host_ns"].as_i64().and(row["busy_ns"].as_i64()) else { return };
            for (field, times) in row.as_object_mut().unwrap() {
                match field.as_str() {
                    "own_idle_ns" | "driver_calls_ns" | "host_ns" => multiply(times, factor),
                    "wall_ns" | "latency_ns" => {
                        add(times, -busy);
                        multiply(times, factor);
                        add(times, busy);
                    }
                    _ => {}
                }
            }
        })?;
        let comparison = same.compare(&baseline);
        assert_eq!(changes(&comparison), [""; 0], "{comparison}");
        assert_says(&comparison, words);
        let comparison = decode(&rig, us(200), || {}).compare(&baseline);
        assert_eq!(changes(&comparison), ["step > sample > host code"], "{comparison}");
    }
    Ok(())
}

/// The report as a baseline whose driver calls took a fifth less.
fn with_cheaper_calls(report: &Report) -> AnyResult<SavedReport> {
    edited(report, |row| {
        row.get_mut("driver_calls_ns").into_iter().for_each(|calls| multiply(calls, 0.8));
    })
}

fn dearer_launches_alone_say_nothing_of_the_host() -> AnyResult {
    let rig = frozen();
    let baseline = with_cheaper_calls(&decode(&rig, us(500), || {}))?;
    let comparison = decode(&rig, us(750), || {}).compare(&baseline);
    assert!(changes(&comparison).contains(&"step > sample > host code".into()), "{comparison}");
    Ok(())
}

fn a_few_slow_launches_say_nothing_of_the_host() -> AnyResult {
    let rig = frozen();
    let baseline = with_cheaper_calls(&decode(&rig, ms(50), || {}))?;
    let comparison = decode(&rig, ms(55), || {}).compare(&baseline);
    assert_eq!(changes(&comparison), ["step > sample > host code"], "{comparison}");
    assert_eq!(comparison.caveats(), [""; 0]);
    Ok(())
}

fn a_kernel_matches_its_baseline_from_another_build() -> AnyResult {
    let rig = frozen();
    let builds = ["f5235e80", "5d7a596e"].map(|hash| {
        kernel_named(&rig, &format!("_ZN36_INTERNAL_{hash}_6_ntt_cu_d589cb604foldEv")).unwrap()
    });
    let comparison = compare(&rig, |is_changed| {
        let _step = open("step");
        launch(&rig, &builds[usize::from(is_changed)], crate::common::ONE_THREAD).unwrap();
    });
    let kernels: Vec<_> =
        comparison.rows().filter(|row| row.kind() == Some(Kind::Kernel)).collect();
    assert!(matches!(kernels[..], [one] if one.before() == one.now()), "{comparison}");
    Ok(())
}

fn a_baseline_with_no_wall_time_compares_by_busy_and_host_time() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/profile/format-1.json");
    let baseline = SavedReport::read(path)?;
    assert_eq!(baseline.wall(), None);
    assert_says(&baseline, "hash_level");
    {
        scope!(&rig.stream, "prove");
        rig.spin(ms(3));
        work(ms(100));
    }
    let comparison = profiler.report()?.compare(&baseline);
    let prove = comparison.rows().filter(|row| row.path().eq(["prove"]));
    let prove: Vec<_> = prove.map(|row| (row.basis(), row.now().unwrap().as_millis())).collect();
    assert_eq!(prove, [(Basis::Device, 3), (Basis::Host, 100)]);
    for words in ["Mean busy time", "Mean host time", "the baseline has no wall time"] {
        assert_says(&comparison, words);
    }
    Ok(())
}
