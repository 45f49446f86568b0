//! Parents, periodic outputs and baselines.

use std::hint::black_box;
use std::time::{Duration, Instant};

use gpu_timer::profile::{Limit, Profiler, SavedReport};
use gpu_timer::{Parent, Timeline, display, init_from_env, scope};

use crate::common::{AnyResult, Gpu, interleave, ms, nanos_each, us};

/// A scope with a parent from another thread, beside one under its own thread's scope.
pub fn parents(gpu: &Gpu) -> AnyResult {
    let mut empty = || nanos_each(1_000_000, || Ok(_ = black_box(0usize)));
    let mut unheard = || nanos_each(1_000_000, || Ok(_ = black_box(Parent::current())));
    let [empty, unheard] = interleave(21, [&mut empty, &mut unheard])?;
    println!("  Parent::current() with nobody listening: {:+.2} ns", unheard - empty);

    let stream = gpu.context.new_stream()?;
    let profiler = Profiler::builder().limit(Limit::TraceEvents, 0).build()?;
    let _on = profiler.install();
    let take = || {
        scope!(Timeline::host(), "elsewhere");
        Parent::current()
    };
    let parent = std::thread::spawn(take).join().expect("the thread panicked");
    scope!(Timeline::host(), "here");
    for (place, on) in [("a stream", Timeline::new(&stream)), ("the host", Timeline::host())] {
        // A burst fits in the driver's queue.
        let burst = |work: &dyn Fn()| {
            stream.synchronize()?;
            nanos_each(400, || {
                work();
                Ok(())
            })
        };
        let plain = || {
            scope!(&on, "column");
        };
        let adopted = || {
            scope!(parent: &parent, &on, "column");
        };
        let [plain, adopted] = interleave(201, [&mut || burst(&plain), &mut || burst(&adopted)])?;
        println!(
            "  a scope on {place}: {adopted:.0} ns with a parent, {plain:.0} ns without: {:.3}x",
            adopted / plain
        );
    }
    Ok(())
}

/// A loop of 5 µs kernels with a scope each, once its trace is full.
pub fn periodic(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let folder = tempfile::tempdir()?;
    let mut first = None;
    for every in ["", ",every=1h", ",every=1s"] {
        let at = folder.path().display();
        // SAFETY: no other thread reads the environment.
        unsafe {
            std::env::set_var("GPU_TIMER", format!("trace={at}/t.json,json={at}/p.json{every}"))
        };
        let _profile = init_from_env()?;
        for _ in 0..210_000 {
            scope!(Timeline::host(), "fill");
        }
        let began = Instant::now();
        let mut steps = 0;
        let mut longest = Duration::ZERO;
        while began.elapsed() < ms(3_500) {
            let before = Instant::now();
            {
                scope!(&stream, "step");
                gpu.spin(&stream, us(5))?;
            }
            // The first steps set up the context's events.
            longest = longest.max(before.elapsed() * u32::from(steps >= 1_000));
            steps += 1;
            if steps % 100 == 0 {
                stream.synchronize()?;
            }
        }
        let each = began.elapsed().as_secs_f64() * 1e6 / f64::from(steps);
        let slower = (each / *first.get_or_insert(each) - 1.0) * 100.0;
        println!(
            "  trace,json{every:9}  a step {each:.2} µs ({slower:+.1}%), the longest {}",
            display(longest)
        );
    }
    Ok(())
}

/// Saving, reading and comparing as many rows as a profiler keeps by default.
pub fn baseline(_: &Gpu) -> AnyResult {
    let profiler = Profiler::new();
    let file = tempfile::NamedTempFile::new()?;
    let _on = profiler.install();
    for stage in 0..64 {
        scope!(Timeline::host(), "stage {stage}");
        for layer in 0..63 {
            scope!(Timeline::host(), "layer {layer}");
        }
    }
    let began = Instant::now();
    let report = profiler.report()?;
    report.write_json(&file)?;
    let lines = report.compare(&SavedReport::read(&file)?).to_string().lines().count();
    println!(
        "  4096 rows, saved, read and compared in {lines} lines: {}",
        display(began.elapsed())
    );
    Ok(())
}
