//! Kernel mode's tables and trace.

use std::collections::BTreeSet;

use cudarc::driver::{CudaFunction, LaunchConfig};
use cudarc::nvrtc::Ptx;
use gpu_timer::{Timeline, scope};
use serde_json::{Value, json};

use super::*;
use crate::common::{ONE_THREAD, PTX};

on_both!(
    the_table_names_the_top_kernels_and_fits_120_columns,
    the_trace_has_each_kernel_with_its_shape_and_a_flow_from_its_scope,
    a_replay_is_drawn_on_one_track,
    launches_in_a_scope_that_began_before_the_profile_are_named,
    a_graphs_branches_take_as_many_tracks_as_run_at_once,
    the_trace_has_what_the_tools_for_pytorchs_traces_read,
    the_trace_has_long_driver_calls_and_each_gap_with_its_cause,
    a_named_timeline_names_its_streams_track_without_waiting,
);

/// The empty kernel, under another name.
pub fn kernel_named(rig: &Rig, name: &str) -> AnyResult<CudaFunction> {
    let ptx = PTX.replace(".entry empty(", &format!(".entry {name}("));
    Ok(rig.gpu.context.load_module(Ptx::from_src(ptx))?.load_function(name)?)
}

pub fn launch(rig: &Rig, kernel: &CudaFunction, config: LaunchConfig) -> AnyResult {
    // SAFETY: the kernel takes no argument.
    Ok(unsafe { rig.stream.launch_builder(kernel).launch(config) }.map(drop)?)
}

fn the_table_names_the_top_kernels_and_fits_120_columns() -> AnyResult {
    let rig = rig();
    let long = format!("gemm_{}_tile64", "bf16_".repeat(60));
    let names = ["_ZN3ntt4foldILi8EEEvv", &long, "_ZN1a6kernelEv", "_ZN1b6kernelEv"];
    let kernels = names.map(|name| kernel_named(&rig, name).unwrap());
    let (profiler, _on) = installed();
    {
        scope!(&rig.stream, "step\n{}", "é".repeat(100));
        rig.spin(ms(1));
        for (kernel, launches) in kernels.iter().zip([60, 20, 1, 1]) {
            (0..launches).try_for_each(|_| launch(&rig, kernel, ONE_THREAD))?;
        }
    }
    let report = profiler.report()?;
    assert_eq!([1, 2].map(|rank| report.kernels()[rank].label()), ["ntt::fold<8>()", &long]);

    let text = report.to_string();
    assert!(text.lines().all(|line| line.chars().count() <= 120), "{text}");
    let [_, scopes, kernels] = text.split("\n\n").collect::<Vec<_>>()[..] else { panic!("{text}") };
    let scopes: Vec<Vec<_>> =
        scopes.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(scopes[0][..3], ["scope", "wall/call", "share"]);
    assert!(scopes[1][0].starts_with(r"step\né") && scopes[1].contains(&"83"), "{text}");
    for name in ["\nspin ", "\nfold<8> ", "\ngemm_bf16", "_tile64 ", "\na::kernel ", "\nb::kernel "]
    {
        assert_says(kernels, name);
    }
    Ok(())
}

fn the_trace_has_each_kernel_with_its_shape_and_a_flow_from_its_scope() -> AnyResult {
    let rig = rig();
    let (shaped, other) = (kernel_named(&rig, "shaped")?, rig.new_stream());
    let (profiler, _on) = installed();
    rig.gpu.empty(&rig.stream)?;
    {
        scope!(Timeline::host(), "outer");
        std::thread::sleep(ms(2));
        launch(
            &rig,
            &shaped,
            LaunchConfig { grid_dim: (5, 4, 3), block_dim: (32, 2, 1), shared_mem_bytes: 512 },
        )?;
        scope!(&rig.stream, "inner");
        rig.spin_on(&other, ms(2));
        other.synchronize()?;
        std::thread::sleep(ms(2));
    }
    let events = events_of(&profiler.report()?)?;
    let slice = |cat: &str, name: &str| {
        events.iter().find(|e| e["cat"] == cat && e["name"] == name).unwrap()
    };
    let start = |event: &Value| event["ts"].as_f64().unwrap();
    let holds = |slice: &Value, event: &Value| {
        (start(slice)..=start(slice) + slice["dur"].as_f64().unwrap()).contains(&start(event))
    };
    let flow_to = |kernel: &Value| {
        let is_there =
            |e: &&Value| e["ph"] == "f" && e["tid"] == kernel["tid"] && e["ts"] == kernel["ts"];
        let end = events.iter().find(is_there)?;
        Some(events.iter().find(|e| e["ph"] == "s" && e["id"] == end["id"]).unwrap())
    };

    let (shaped, spin) = (slice("kernel", "shaped"), slice("kernel", "spin"));
    let args = ["grid", "block", "shared_bytes"].map(|name| shaped["args"][name].clone());
    assert_eq!(args, [json!([5, 4, 3]), json!([32, 2, 1]), json!(512)]);
    assert!((1..=32).contains(&shaped["args"]["registers"].as_u64().unwrap()));
    assert_ne!(shaped["tid"], spin["tid"]);
    assert_eq!(slice("gpu", "inner")["tid"], spin["tid"]);
    assert!(holds(slice("host", "outer"), spin), "the two clocks disagree");

    let (outer, inner) = (slice("host", "outer"), slice("host", "inner"));
    let (to_shaped, to_spin) = (flow_to(shaped).unwrap(), flow_to(spin).unwrap());
    assert!(
        to_shaped["tid"] == outer["tid"] && holds(outer, to_shaped) && !holds(inner, to_shaped)
    );
    assert!(to_spin["tid"] == inner["tid"] && holds(inner, to_spin));
    assert_eq!(flow_to(slice("kernel", "empty")), None);
    Ok(())
}

fn launches_in_a_scope_that_began_before_the_profile_are_named() -> AnyResult {
    let rig = rig();
    let step = gpu_timer::Scope::enter(&rig.stream, "step");
    let (profiler, _on) = installed();
    rig.spin(us(1));
    drop(step);
    assert_eq!(crate::profile::strays::named(&profiler.take_report()?), "(no scope)");
    rig.spin(us(1));
    assert_eq!(crate::profile::strays::named(&profiler.take_report()?), "");
    Ok(())
}

fn a_replay_is_drawn_on_one_track() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = capture(&rig.stream, || {
        for _ in 0..10 {
            scope!(&rig.stream, "layer");
            (0..2).for_each(|_| rig.spin(us(10)));
        }
        Ok(())
    })?;
    graph.launch()?;
    let events = events_of(&profiler.report()?)?;
    let slices: Vec<_> =
        events.iter().filter(|event| event["cat"] == "gpu" || event["cat"] == "kernel").collect();
    assert_eq!(slices.len(), 30);
    assert!(slices.iter().all(|slice| slice["tid"] == slices[0]["tid"]));
    Ok(())
}

fn a_graphs_branches_take_as_many_tracks_as_run_at_once() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let sides = [rig.new_stream(), rig.new_stream()];
    for width in [2, 3] {
        let sides = &sides[..width - 1];
        let graph = capture(&rig.stream, || {
            for _ in 0..40 {
                scope!(&rig.stream, "layer");
                rig.spin(us(10));
                for side in sides {
                    side.join(&rig.stream)?;
                    scope!(side, "side");
                    (0..2).for_each(|_| rig.spin_on(side, us(30)));
                }
                rig.spin(us(50));
                sides.iter().try_for_each(|side| rig.stream.join(side))?;
            }
            Ok(())
        })?;
        // Enough for some replay to be split between two batches.
        for _ in 0..40 {
            scope!(&rig.stream, "step");
            graph.launch()?;
            rig.spin(us(1));
            rig.sync();
        }
        let events = events_of(&profiler.take_report()?)?;
        let kernels = events.iter().filter(|event| event["cat"] == "kernel");
        assert_eq!(kernels.count(), 40 * (40 * 2 * width + 1));
        let slices = events.iter().filter(|e| e["cat"] == "gpu" || e["cat"] == "kernel");
        let tracks: BTreeSet<_> = slices.map(|slice| slice["tid"].as_u64()).collect();
        assert!((2..=width).contains(&tracks.len()), "{} tracks for {width}", tracks.len());
    }
    Ok(())
}

/// HolisticTraceAnalysis takes each event with a `stream` for GPU work, knows a copy by its name,
/// and blames a gap on the host if the event with the same `correlation` came after it began.
fn the_trace_has_what_the_tools_for_pytorchs_traces_read() -> AnyResult {
    let rig = rig();
    let mut memory = rig.stream.alloc_zeros::<u8>(1 << 20)?;
    let graph = capture(&rig.stream, || {
        (0..2).for_each(|_| rig.spin(us(100)));
        Ok(())
    })?;
    let (profiler, _on) = installed();
    rig.spin(ms(1));
    {
        scope!(&rig.stream, "step");
        rig.stream.memset_zeros(&mut memory)?;
        rig.stream.memcpy_htod(&vec![1; 1 << 20], &mut memory)?;
        rig.sync();
        std::thread::sleep(ms(5));
        graph.launch()?;
    }
    let events = events_of(&profiler.report()?)?;
    let (work, others): (Vec<_>, Vec<_>) =
        events.iter().partition(|e| e["args"]["stream"].is_u64());
    let names: Vec<_> = work.iter().map(|event| &event["name"]).collect();
    assert_eq!(names, ["spin", "Memset", "Memcpy HtoD (pageable)", "spin", "spin"]);
    let launched = |operation: &&Value| {
        let args = &operation["args"];
        assert!(operation["cat"] == "kernel" && args["device"] == 0 && args["stream"] != 0);
        assert!(args["correlation"].as_i64().unwrap() > i16::MAX.into(), "{args}");
        let launches = others.iter().filter(|e| e["args"]["correlation"] == args["correlation"]);
        let [launch] = launches.collect::<Vec<_>>()[..] else { panic!("{events:?}") };
        assert!(launch["dur"].is_f64() && launch["cat"].is_string() && launch["pid"] == 1);
        launch["ts"].as_f64().unwrap()
    };
    let launches: Vec<_> = work.iter().map(launched).collect();
    assert!(launches.is_sorted() && launches[3] == launches[4], "{launches:?}");
    assert!(launches[3] > work[2]["ts"].as_f64().unwrap() + 4_000.0);
    Ok(())
}

fn the_trace_has_long_driver_calls_and_each_gap_with_its_cause() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    {
        scope!(Timeline::host(), "step");
        std::thread::sleep(ms(20));
        rig.spin(ms(300));
        rig.sync();
        std::thread::sleep(ms(20));
    }
    let events = events_of(&profiler.report()?)?;
    let slices = |cat: &str, name: &str| -> Vec<_> {
        events.iter().filter(|event| event["cat"] == cat && event["name"] == name).collect()
    };
    let ends = |slice: &Value| {
        let start = slice["ts"].as_f64().unwrap();
        [start, start + slice["dur"].as_f64().unwrap()].map(|micros| (micros * 1e3).round())
    };
    let [wait] = slices("driver", "cuStreamSynchronize")[..] else { panic!("{events:?}") };
    assert_eq!(wait["tid"], slices("host", "step")[0]["tid"]);
    let [start, end] = ends(slices("kernel", "spin")[0]);
    let [before, after] = slices("idle", "host code")[..] else { panic!("{events:?}") };
    assert_eq!([ends(before)[1], ends(after)[0]], [start, end]);
    Ok(())
}

fn a_named_timeline_names_its_streams_track_without_waiting() -> AnyResult {
    let rig = rig();
    let (other, (profiler, _on)) = (rig.new_stream(), installed());
    let upload = Timeline::new(&other).named("upload");
    assert!(rig.passes_a_full_queue(ms(3_000), || {
        scope!(&upload, "copy");
        rig.spin_on(&other, us(77));
    }));
    let events = events_of(&profiler.report()?)?;
    let track_of = |cat: &str, name: &str| {
        let slice = events.iter().find(|event| event["cat"] == cat && event["name"] == name)?;
        let names = |event: &&Value| event["name"] == "thread_name" && event["tid"] == slice["tid"];
        events.iter().find(names)?["args"]["name"].as_str()
    };
    assert_eq!(track_of("gpu", "copy"), Some("upload"));
    assert!(track_of("kernel", "hold").unwrap().contains("stream"));
    Ok(())
}

pub fn events_of(report: &Report) -> AnyResult<Vec<Value>> {
    let mut file = Vec::new();
    report.write_chrome_trace(&mut file)?;
    Ok(serde_json::from_value(serde_json::from_slice::<Value>(&file)?["traceEvents"].take())?)
}
