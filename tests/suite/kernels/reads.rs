//! What each read waits for, and what it leaves for a later one.

use std::time::Instant;

use gpu_timer::scope;

use super::*;

on_both!(
    try_report_does_not_wait_and_loses_no_running_kernel,
    report_ends_beside_a_kernel_that_does_not,
    take_report_gives_each_launch_once,
    an_open_scope_shows_its_kernels_so_far,
    reads_pass_a_full_queue,
);

fn try_report_does_not_wait_and_loses_no_running_kernel() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let early = rig.held(|| {
        {
            scope!(&rig.stream, "behind");
            rig.spin(ms(1));
        }
        profiler.try_report()
    })?;
    assert_eq!((outline(early.rows()).as_str(), early.pending()), ("", 2));
    assert_says(&early, "not finished yet: 2");
    rig.sync();
    assert_whole(&profiler.try_report()?, "behind 1 [spin 1], (no scope) 1 [hold 1]");
    Ok(())
}

fn report_ends_beside_a_kernel_that_does_not() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let began = Instant::now();
    assert_eq!(rig.held(|| profiler.report())?.pending(), 1);
    assert!(began.elapsed() >= ms(5_000));
    let report = profiler.report()?;
    assert_whole(&report, "(no scope) 1 [hold 1]");
    assert!(report.kernels()[0].total() >= ms(4_900));
    Ok(())
}

fn take_report_gives_each_launch_once() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    for launches in [3, 2] {
        for _ in 0..launches {
            rig.spin(ms(1));
        }
        let report = profiler.take_report()?;
        assert_whole(&report, &format!("(no scope) 1 [spin {launches}]"));
        assert_busy(&report.rows()[0], ms(launches));
    }
    assert_whole(&profiler.report()?, "");
    Ok(())
}

fn an_open_scope_shows_its_kernels_so_far() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    {
        scope!(&rig.stream, "main");
        rig.spin(ms(2));
        let report = profiler.report()?;
        assert_whole(&report, "main 0 [spin 1]");
        assert_eq!(row(&report, &["main", "spin"]).share(), 1.0);
        rig.spin(ms(3));
    }
    assert_busy(&profiler.report()?.rows()[0], ms(5));
    Ok(())
}

fn reads_pass_a_full_queue() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    assert!(rig.passes_a_full_queue(ms(3_000), || {
        rig.gpu.context.bind_to_thread().unwrap();
        assert!(profiler.try_report().unwrap().pending() > 0);
    }));
    Ok(())
}
