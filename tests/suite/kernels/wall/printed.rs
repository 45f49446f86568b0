//! What a reader is told.

use super::*;
use crate::kernels::output::{kernel_named, launch};
use crate::profile::saved::read_back;

on_both!(short_kernels_are_bound_by_the_host_and_long_ones_by_the_gpu);
on_stand_in!(exact:
    the_report_leads_with_the_answer_and_reads_back,
    a_model_with_all_its_spans_fits_a_screen_and_shows_a_stall,
    several_devices_count_as_one,
    a_gpu_that_only_keeps_up_is_not_the_limit,
    the_devices_own_gaps_do_not_hide_that_it_only_keeps_up,
    the_host_is_not_the_limit_where_only_the_profiler_makes_it_late,
    every_short_driver_call_over_a_hundredth_of_the_step_is_named,
    a_gpu_that_does_nothing_is_never_the_limit,
    a_host_that_comes_late_to_its_wait_is_the_limit,
    a_wait_for_something_unseen_gets_no_verdict,
    the_limit_of_the_run_is_told_where_it_is_not_the_main_scopes,
    a_long_set_up_does_not_hide_the_steps,
    requests_after_a_long_set_up_are_told_by_their_latency,
    names_stay_apart_deep_in_the_tree,
);

fn short_kernels_are_bound_by_the_host_and_long_ones_by_the_gpu() -> AnyResult {
    let rig = frozen();
    let (profiler, _on) = warm(&rig, &[]);
    // The stand-in's launches are quicker than a driver's.
    let launch = if stand_in::is_loaded() { us(4) } else { us(0) };
    for (length, verdict) in [(us(1), "The host is the limit"), (us(20), "The GPU is the limit")] {
        // Enough steps that one stall of the thread does not decide the verdict.
        for _ in 0..100 {
            let _step = open("step");
            for _ in 0..100 {
                work(launch);
                rig.spin(length);
            }
            rig.sync();
        }
        let report = profiler.take_report()?.to_string();
        assert_says(&report, verdict);
        assert_eq!(report.contains("short driver calls"), length == us(1), "{report}");
    }
    Ok(())
}

fn every_short_driver_call_over_a_hundredth_of_the_step_is_named() -> AnyResult {
    let (_rig, (profiler, _on)) = (frozen(), installed());
    stage("step", ms(10));
    let report = super::comparisons::edited(&profiler.report()?, |row| {
        for (at, micros) in [2_700, 900, 700, 650, 450, 400, 20].into_iter().enumerate() {
            row["driver_calls_ns"][format!("cuCall{at}")] = (micros * 1_000).into();
        }
    })?;
    assert_says(&report, "cuCall5");
    assert!(!report.to_string().contains("cuCall6"), "{report}");
    Ok(())
}

fn the_report_leads_with_the_answer_and_reads_back() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    for _ in 0..4 {
        let _prove = open("prove");
        for (label, length) in [("ntt", ms(12)), ("tiny", us(10)), ("hash", ms(6))] {
            scope!(&rig.stream, label);
            rig.spin(length);
        }
        rig.sync();
        stage("absorb", ms(12));
    }
    let report = profiler.report()?;
    let expected = "
`prove` takes 30.02 ms a call, and is 100.0% of the wall time.
The GPU works for 18.01 ms of the 30.02 ms (60.0%). Idle: host code 12.00 ms (mostly in `absorb`).
The host and the GPU take turns as the limit: the host sets the pace 40.0% of the time.

scope                    wall/call   share  busy/call  launches  calls   longest
prove (host)              30.02 ms  100.0%   18.01 ms        12      4  30.02 ms
│  · 2 more               11.10 µs    0.0%
├─ ntt                    12.00 ms   40.0%   12.00 ms         4      4  12.00 ms
│     · spin              12.00 ms   40.0%   12.00 ms         4         12.00 ms
├─ hash                    6.00 ms   20.0%    6.00 ms         4      4  18.01 ms
│     · spin               6.00 ms   20.0%    6.00 ms         4          6.00 ms
└─ absorb (host)          12.00 ms   40.0%          -         0      4  12.00 ms
      · idle: host code   12.00 ms   40.0%

top kernels      wall  share  launches   median       max
spin         72.05 ms  60.0%        12  6.01 ms  12.00 ms
";
    let text = report.to_string();
    assert!(text.starts_with(&expected[1..]), "{text}");
    let saved = read_back(&report)?;
    assert_eq!((saved.to_string(), saved.wall()), (text, report.wall()));
    assert_eq!(saved.rows()[0].idle_causes(), report.rows()[0].idle_causes());
    assert_eq!(saved.rows()[0].children().len(), 4);
    Ok(())
}

fn a_model_with_all_its_spans_fits_a_screen_and_shows_a_stall() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    for token in 0..100 {
        let _token = open("token");
        for layer in 0..120 {
            scope!(&rig.stream, "layer {layer}");
            rig.spin(if layer < 3 { ms(30) } else { us(100) });
        }
        rig.sync();
        work(if token == 50 { ms(100) } else { ms(0) });
    }
    let report = profiler.report()?;
    let text = report.to_string();
    assert_eq!(report.rows()[0].children().len(), 120);
    assert!(text.lines().count() < 30, "{text}");
    let token = text.lines().find(|line| line.starts_with("token")).unwrap();
    assert!(token.ends_with("201.82 ms"), "{text}");
    let share =
        |line: &str| line.split(' ').find_map(|word| word.strip_suffix('%')?.parse::<f64>().ok());
    let parts = text
        .lines()
        .filter(|line| ["├─", "└─", "│  ·"].iter().any(|start| line.starts_with(start)));
    assert!((parts.filter_map(share).sum::<f64>() - 100.0).abs() < 0.25, "{text}");
    Ok(())
}

fn several_devices_count_as_one() -> AnyResult {
    let rig = frozen();
    let second = crate::common::Gpu::open(1)?;
    let (profiler, _on) = installed();
    {
        let _step = open("step");
        second.spin(&second.context.default_stream(), ms(100))?;
        rig.spin(ms(400));
        rig.sync();
    }
    let report = profiler.report()?;
    assert_wall(&report, &["step"], ms(400));
    assert_says(report, "busy share of the wall time: GPU 0 100.0%; GPU 1 25.0%");
    Ok(())
}

fn a_gpu_that_only_keeps_up_is_not_the_limit() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    // In both the GPU is busy for most of the time, but in the second the host waits for it.
    for (length, waits, verdict) in [(us(7), false, "The host is"), (us(30), true, "The GPU is")] {
        for _ in 0..3 {
            let _step = open("step");
            for _ in 0..200 {
                work(if waits { us(1) } else { us(8) });
                rig.spin(length);
                waits.then(|| rig.sync());
            }
            rig.sync();
        }
        let report = profiler.take_report()?;
        assert!(report.kernels()[0].wall().unwrap() * 4 > report.wall().unwrap() * 3, "{report}");
        assert_says(report, verdict);
    }
    Ok(())
}

/// A real device pauses between two queued kernels, which the stand-in does only when told.
fn the_devices_own_gaps_do_not_hide_that_it_only_keeps_up() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    stand_in::delay_work_except_on(&rig.new_stream(), us(1));
    for _ in 0..3 {
        let _step = open("step");
        for length in [24, 1, 1, 1, 1].repeat(100) {
            work(us(8));
            rig.spin(us(length));
        }
        rig.sync();
    }
    let report = profiler.report()?;
    assert!(cause(&report.rows()[0], "device gap") > us(500), "{report}");
    assert_says(report, "The host is the limit");
    Ok(())
}

fn the_host_is_not_the_limit_where_only_the_profiler_makes_it_late() -> AnyResult {
    let rig = frozen();
    let step = |host| {
        let (_step, stopwatch) = (open("step"), Instant::now());
        for _ in 0..500 {
            drop(rig.gpu.context.new_event(None));
            work(host);
            rig.spin(us(8));
        }
        rig.sync();
        stopwatch.elapsed()
    };
    // A quicker host gains nothing.
    assert_near(step(us(6)), step(us(0)));
    let (profiler, _on) = installed();
    step(us(6));
    let report = profiler.report()?;
    assert!(cause(&report.rows()[0], "profiler") > us(200), "{report}");
    assert_says(report, "The GPU is the limit");
    Ok(())
}

/// The scope is shorter than what the profiler has cost the calls before it.
fn a_gpu_that_does_nothing_is_never_the_limit() -> AnyResult {
    let rig = frozen();
    let (profiler, _on) = warm(&rig, &[]);
    (0..20).try_for_each(|_| rig.gpu.context.new_event(None).map(drop))?;
    {
        let _step = open("step");
        work(us(1));
    }
    let report = profiler.report()?;
    assert_eq!(cause(&report.rows()[0], "profiler"), us(1), "{report}");
    assert_says(report, "The host is the limit");
    Ok(())
}

fn a_host_that_comes_late_to_its_wait_is_the_limit() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    let report_of = |meanwhile: &dyn Fn()| {
        for _ in 0..5 {
            let _step = open("step");
            rig.spin(ms(1));
            meanwhile();
            rig.sync();
        }
        profiler.take_report().unwrap()
    };
    assert_says(report_of(&|| work(us(1_200))), "The host is the limit");
    assert_says(report_of(&|| work(us(800))), "The GPU is the limit");
    assert_says(report_of(&|| while !rig.is_idle() {}), "The GPU is the limit");
    let another_thread_waits = || {
        on_new_thread(|| rig.sync());
        work(us(200));
    };
    assert_says(report_of(&another_thread_waits), "The GPU is the limit");
    Ok(())
}

/// As when another process has the device.
fn a_wait_for_something_unseen_gets_no_verdict() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    stand_in::delay_work_except_on(&rig.new_stream(), ms(4));
    for _ in 0..3 {
        let _step = open("step");
        (0..2).for_each(|_| rig.spin(ms(1)));
        rig.sync();
    }
    let report = profiler.report()?;
    assert_near(cause(&report.rows()[0], "other wait"), ms(24));
    assert_says(report, "so this cannot tell what the limit is");
    Ok(())
}

fn the_limit_of_the_run_is_told_where_it_is_not_the_main_scopes() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    for _ in 0..3 {
        let forward = open("forward");
        rig.spin(ms(4));
        rig.sync();
        drop(forward);
        ["sample", "detokenize", "send"].into_iter().for_each(|label| stage(label, ms(3)));
    }
    let report = profiler.report()?;
    assert_says(&report, "In `forward`, the GPU is the limit");
    assert_says(&report, "With the other scopes, the host is the limit");
    Ok(())
}

fn a_long_set_up_does_not_hide_the_steps() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    stage("load", ms(60_000));
    for _ in 0..10 {
        let _token = open("token");
        stage("sample", ms(1));
        rig.spin(ms(3));
        rig.sync();
    }
    let report = profiler.report()?;
    for words in ["`load` takes 60.00 s", "`token` takes 4.00 ms a call", "└─ sample (host)"] {
        assert_says(&report, words);
    }
    Ok(())
}

fn requests_after_a_long_set_up_are_told_by_their_latency() -> AnyResult {
    let (rig, (profiler, _on)) = (frozen(), installed());
    stage("load", ms(5_000));
    beside(&Parent::current(), "request", || {
        let _request = open("request");
        rig.spin(ms(40));
        rig.sync();
    });
    let report = profiler.report()?;
    assert_says(&report, "`request` takes 40.00 ms a call");
    assert_says(&report, "so each accounts for 20.00 ms");
    Ok(())
}

fn names_stay_apart_deep_in_the_tree() -> AnyResult {
    let rig = frozen();
    let name = |layout| format!("nvjet_tst_128x256_64x4_2x1_{layout}_bz_coopA_TNT_splitK_bias");
    let kernels = ["v", "h"].map(|layout| kernel_named(&rig, &name(layout)).unwrap());
    let (profiler, _on) = installed();
    let scopes: Vec<_> = (0..12).map(|_| open("level")).collect();
    kernels.iter().try_for_each(|kernel| launch(&rig, kernel, crate::common::ONE_THREAD))?;
    scopes.into_iter().rev().for_each(drop);
    rig.sync();
    let text = profiler.report()?.to_string();
    for layout in ["_v_", "_h_"] {
        assert!(text.lines().any(|line| line.contains('·') && line.contains(layout)), "{text}");
    }
    Ok(())
}
