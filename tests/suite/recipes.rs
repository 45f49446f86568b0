//! The recipes of `examples/recipes` do what `docs/recipes.md` says.

#[path = "../../examples/recipes/awaiting.rs"]
mod awaiting;
#[cfg(feature = "profile")]
#[path = "../../examples/recipes/exporting.rs"]
mod exporting;
#[cfg(feature = "profile")]
#[path = "../../examples/recipes/interrupted.rs"]
mod interrupted;
#[path = "../../examples/recipes/library.rs"]
mod library;
#[cfg(feature = "profile")]
#[path = "../../examples/recipes/merging.rs"]
mod merging;
#[cfg(feature = "profile")]
#[path = "../../examples/recipes/recorder.rs"]
mod recorder;
#[cfg(feature = "cupti")]
#[path = "../../examples/recipes/window.rs"]
mod window;
#[cfg(feature = "profile")]
#[path = "../../examples/recipes/workers.rs"]
mod workers;

use std::path::Path;

use gpu_timer::GpuTimer;

use crate::rig::*;

on_both!(
    awaiting_a_timer_leaves_the_executor_free,
    a_library_logs_device_time_where_there_is_a_gpu,
);

fn awaiting_a_timer_leaves_the_executor_free() -> AnyResult {
    let rig = Rig::new();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let timer = rig.held(|| {
        let mut timer = GpuTimer::start(&rig.stream);
        rig.spin(ms(5));
        timer.stop();
        let briefly = async { tokio::time::timeout(ms(20), awaiting::elapsed(&timer)).await };
        assert!(runtime.block_on(briefly).is_err());
        timer
    });
    let task = runtime.spawn(async move { awaiting::elapsed(&timer).await });
    assert_near(runtime.block_on(task)??, ms(5));
    Ok(())
}

fn a_library_logs_device_time_where_there_is_a_gpu() -> AnyResult {
    log::listen();
    assert_eq!(library::Engine::new()?.zeros(64)?, [0; 64]);
    let [line] = &log::take()[..] else { panic!("not one line") };
    humantime::parse_duration(&line.text.trim_start_matches("zeros: ").replace('µ', "u"))?;
    Ok(())
}

#[cfg(feature = "profile")]
mod profiled {
    use gpu_timer::profile::{Profiler, SavedReport};
    use gpu_timer::{Scope, Timeline};
    use serde_json::Value;

    use super::*;

    on_both!(
        the_exported_metrics_add_up_to_every_scope,
        workers_scopes_stand_under_their_stage,
        merged_traces_keep_their_distance_and_their_flows,
        an_interrupt_ends_the_profile
    );

    fn workers_scopes_stand_under_their_stage() -> AnyResult {
        let rig = Rig::new();
        let profiler = Profiler::new();
        let _on = profiler.install();
        let streams = [(); 4].map(|()| rig.new_stream());
        workers::commit(&streams.each_ref().map(Timeline::new), |index| {
            rig.spin_on(&streams[index], us(10))
        });
        assert_eq!(crate::profile::outline(profiler.report()?.rows()), "commit 1 [column 4]");
        Ok(())
    }

    fn merged_traces_keep_their_distance_and_their_flows() -> AnyResult {
        let rig = Rig::new();
        let rank = || -> AnyResult<Value> {
            let profiler = Profiler::new();
            let mut json = Vec::new();
            let _on = profiler.install();
            drop(Scope::enter(&rig.stream, "step"));
            profiler.report()?.write_chrome_trace(&mut json)?;
            Ok(serde_json::from_slice(&json)?)
        };
        let began = std::time::Instant::now();
        let earlier = rank()?;
        std::thread::sleep(ms(300));
        let merged = merging::merge(&[earlier, rank()?]).ok_or("not merged")?;
        let events = merged["traceEvents"].as_array().ok_or("no events")?;
        let both = |key: &str, value: &str| match events
            .iter()
            .filter(|e| e[key] == value)
            .collect::<Vec<_>>()[..]
        {
            [first, second] => [first, second],
            ref found => panic!("{found:?}"),
        };
        let [first, second] = both("cat", "gpu");
        let [one, other] = both("ph", "s");
        assert_eq!([&first["pid"], &second["pid"]], [2, 4]);
        assert!(first["tid"] != second["tid"] && one["id"] != other["id"]);
        assert_covers(
            us((second["ts"].as_f64().unwrap() - first["ts"].as_f64().unwrap()) as u64),
            ms(200),
            began.elapsed(),
        );
        assert_eq!(merging::merge(&[serde_json::json!({"traceEvents": []})]), None);
        Ok(())
    }

    fn an_interrupt_ends_the_profile() -> AnyResult {
        let rig = Rig::new();
        let folder = tempfile::tempdir()?;
        let mut steps = 0;
        let path = folder.path().join("p.json");
        // SAFETY: the test has a process to itself, whose other threads do not read the environment.
        unsafe { std::env::set_var("GPU_TIMER", format!("json={}", path.display())) };
        interrupted::serve(|| {
            gpu_timer::scope!(&rig.stream, "step");
            steps += 1;
            if steps == 3 {
                // SAFETY: the recipe's handler takes the signal.
                unsafe { libc::raise(libc::SIGINT) };
            }
            std::thread::sleep(ms(5));
        })?;
        assert_eq!(SavedReport::read(path)?.rows()[0].calls(), steps);
        Ok(())
    }

    fn the_exported_metrics_add_up_to_every_scope() -> AnyResult {
        let rig = Rig::new();
        let mut steps = Vec::new();
        let metrics = recorder::exported_during(|| {
            for _ in 0..20 {
                let began = std::time::Instant::now();
                {
                    gpu_timer::scope!(&rig.stream, "step");
                    gpu_timer::scope!(&rig.stream, "kernel");
                    rig.spin(ms(2));
                }
                rig.sync();
                steps.push(began.elapsed());
            }
            Ok(())
        })?;
        let seconds = std::time::Duration::from_secs_f64;
        assert_eq!(metrics["gpu_calls /step device"], 20.0);
        assert_eq!(metrics["gpu_calls /step/kernel device"], 20.0);
        let total = seconds(metrics["gpu_nanoseconds /step/kernel device"] / 1e9);
        assert_covers(total, ms(40), steps.iter().sum());
        let p99 = seconds(metrics["gpu_p99_seconds /step device"]);
        assert_covers(p99, us(1990), *steps.iter().max().unwrap());
        assert_eq!([metrics["gpu_left_out"], metrics["gpu_faults"]], [0.0; 2]);
        Ok(())
    }
}

#[cfg(feature = "cupti")]
mod kernel_mode {
    use gpu_timer::profile::Row;
    use gpu_timer::scope;

    use super::*;
    use crate::profile::{installed, outline, strays};

    on_both!(a_window_takes_the_scopes_for_a_while_and_gives_them_back);

    fn a_window_takes_the_scopes_for_a_while_and_gives_them_back() -> AnyResult {
        let rig = crate::kernels::rig();
        let (always_on, _on) = installed();
        let graph = capture(&rig.stream, || {
            scope!(&rig.stream, "layer");
            rig.spin(us(100));
            Ok(())
        })?;
        let step = || {
            scope!(&rig.stream, "step");
            for _ in 0..10 {
                scope!(&rig.stream, "decode");
                graph.launch().unwrap();
                rig.sync();
            }
        };
        let find =
            |rows: &[Row], label: &str| rows.iter().find(|row| row.label() == label).cloned();
        for _ in 0..2 {
            let request = std::thread::spawn(|| window::look_closer(ms(500)));
            let steps =
                std::iter::repeat_with(step).take_while(|()| !request.is_finished()).count();
            let report = request.join().unwrap()?;
            let whole = find(report.rows(), "step").ok_or(report.to_string())?;
            // The graph's own scope is not known, but the kernels that it launches are.
            let decode = &whole.children()[0];
            assert!(
                find(decode.children(), "spin").is_some()
                    && find(decode.children(), "layer").is_none()
            );
            // Each replay is a kernel and the other profiler's two stamps.
            assert_eq!(whole.launches(), Some(whole.calls() * 30), "{report}");
            for row in report.rows().iter().filter(|row| row.label() != "step") {
                assert_says(strays::named(&report), row.label());
            }
            assert_says(&report, "the trace covers the whole window");
            assert!(!stand_in::is_loaded() || stand_in::control(c"cupti is attached", 0, 0) == 0);

            let outside = always_on.take_report()?;
            let calls = |label| find(outside.rows(), label).map_or(0, |row| row.calls());
            // A step that outlasts the window is in neither.
            let cut = (steps as u64 + 1).checked_sub(calls("step") + whole.calls());
            assert!(matches!(cut, Some(0 | 1)), "{outside}");
            assert_eq!(calls("layer"), 10 * (steps as u64 + 1));
            step();
            assert_says(outline(always_on.take_report()?.rows()), "step 1 [decode 10]");
        }
        Ok(())
    }
}

#[test]
fn the_page_quotes_the_recipes_word_for_word() -> AnyResult {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("docs/recipes.md"))?;
    let sections: Vec<&str> = page.split("\n## ").filter(|it| it.contains("```rust")).collect();
    assert_eq!(sections.len(), 6);
    for section in sections {
        let between = |from, to| Some(section.split_once(from)?.1.split_once(to)?.0);
        let file = std::fs::read_to_string(root.join(between("][../", "]").ok_or("no link")?))?;
        assert_says(file, between("```rust\n", "```").ok_or("no code")?);
    }
    Ok(())
}
