//! Every tool works on each kind of driver that people have.

use std::time::Instant;

use gpu_timer::bench::{Bench, Warning};
use gpu_timer::kernel_clock::Recorder;
use gpu_timer::{GpuTimer, Tag, Timeline, check, scope};

use crate::common::grid;
use crate::rig::*;

/// Makes a module of tests, one for each tool, on the driver that `$set_up` loads.
macro_rules! tools_on {
    ($module:ident, $set_up:expr) => {
        tools_on!($module, $set_up, timer, logged_scope, bench, kernel_clock, check, #[cfg(feature = "profile")] profiler);
    };
    ($module:ident, $set_up:expr, $($(#[$when:meta])* $tool:ident),*) => {
        mod $module {
            use crate::rig::{Rig, process, stand_in};
            $(
                $(#[$when])*
                #[test]
                fn $tool() {
                    process::in_child(module_path!(), stringify!($tool), false, || {
                        $set_up;
                        let rig = Rig::new();
                        stand_in::freeze_but_for_spins();
                        super::$tool(&rig)?;
                        // A kernel that lost its memory or its module shows here.
                        Ok(rig.gpu.context.synchronize()?)
                    });
                }
            )*
        }
    };
}

tools_on!(cuda_12_2, stand_in::load_cuda_12_2());
tools_on!(batching, (stand_in::load(), stand_in::batch_work()));
tools_on!(freeing_at_once, (stand_in::load(), stand_in::free_without_waiting()));

fn timer(rig: &Rig) -> AnyResult {
    for timeline in [Timeline::new(&rig.stream), Timeline::new(&rig.stream).sleeping()] {
        let began = Instant::now();
        let (tag, mut timer) = (Tag::record(&rig.stream)?, GpuTimer::start(timeline));
        rig.spin(ms(2));
        timer.stop();
        // A sleep does not move the frozen clock, but a poll that finds nothing does here.
        let reading = poll(|| timer.try_elapsed().inspect(|_| stand_in::skip(ms(1))))?;
        assert_near(reading, ms(2));
        assert_near((&Tag::record(&rig.stream)? - &tag)?, began.elapsed());
        timer.restart(&rig.stream);
        rig.spin(ms(3));
        assert_near(timer.elapsed()?, ms(3));
    }
    Ok(())
}

fn logged_scope(rig: &Rig) -> AnyResult {
    log::listen();
    {
        scope!(&rig.stream, "logged");
        rig.spin(ms(20));
    }
    assert_says(&log::take()[0].text, "logged: 20.0");
    Ok(())
}

fn bench(rig: &Rig) -> AnyResult {
    let bench = Bench::new(&rig.stream);
    let measured = bench.run(|| rig.gpu.spin(&rig.stream, us(50)))?;
    assert!(measured.median().unwrap().abs_diff(us(50)) < us(1), "{measured}");
    assert!(!measured.warnings().contains(&Warning::NotGated), "{measured}");

    // A failure leaves the gate's kernel in the queue as the run ends.
    for failing_call in 0..12 {
        let mut calls = 0..;
        let launch = || match calls.next() == Some(failing_call) {
            true => Err("on purpose"),
            false => rig.gpu.spin(&rig.stream, us(50)).map_err(|_| "the launch failed"),
        };
        assert_says(format!("{:?}", bench.run(launch).unwrap_err()), "on purpose");
    }
    Ok(())
}

fn kernel_clock(rig: &Rig) -> AnyResult {
    let mut recorder = Recorder::with_intervals(&rig.stream, ["load"], grid(2, 64), 4)?;
    assert_eq!(recorder.report()?.rows()[0].calls(), 0);
    rig.spin(ms(5));
    recorder.reset()?;
    drop(recorder);
    // The kernel stands for one that writes to the recorder's memory.
    assert!(rig.is_idle(), "the memory was freed under a kernel");
    Ok(())
}

fn check(rig: &Rig) -> AnyResult {
    let health = check::clock(&rig.stream)?;
    assert!(health.drift().abs() < 0.001, "{health}");
    Ok(())
}

#[cfg(feature = "profile")]
fn profiler(rig: &Rig) -> AnyResult {
    use crate::profile::trace::slices;
    use crate::profile::{assert_report, installed, scoped_spin, trace_events};

    let (side, (profiler, on)) = (rig.new_stream(), installed());
    let graph = capture(&rig.stream, || {
        side.join(&rig.stream)?;
        {
            scope!(&side, "forked");
            rig.spin_on(&side, us(300));
        }
        Ok(rig.stream.join(&side)?)
    })?;
    for _ in 0..3 {
        stand_in::skip(ms(100));
        scope!(Timeline::host(), "step");
        scoped_spin(rig, "direct", ms(2));
        graph.launch()?;
        rig.sync();
    }
    let report = profiler.report()?;
    let mut labels: Vec<_> = report.rows().iter().map(|row| (row.label(), row.calls())).collect();
    labels.sort();
    assert_eq!((labels, report.left_out()), (vec![("forked", 3), ("step", 3)], &[][..]));
    let events = trace_events(&profiler.take_report()?);
    let steps = slices(&events, "host", "step");
    for (label, micros) in [("direct", 2000.0), ("forked", 300.0)] {
        let found = slices(&events, "gpu", label);
        assert_eq!(found.len(), 3, "{label}");
        for (slice, step) in found.iter().zip(&steps) {
            assert!((slice.end - slice.start - micros).abs() < 10.0, "{label}: {slice:?}");
            let is_in_place = step.start - 20.0 < slice.start && slice.end < step.end + 20.0;
            assert!(is_in_place, "{label}: {slice:?} is not in {step:?}");
        }
    }

    // Reads that never wait still get the work sent.
    scoped_spin(rig, "polled", ms(2));
    while profiler.try_report()?.pending() > 0 {
        stand_in::skip(ms(1));
    }
    assert_report(&profiler.try_report()?, "polled 1", &[]);

    // The profiler goes while a replay, and perhaps a kernel of its own, has yet to run.
    graph.launch()?;
    stand_in::skip(ms(100));
    graph.launch()?;
    profiler.try_report()?;
    drop((graph, on, profiler));
    Ok(())
}
