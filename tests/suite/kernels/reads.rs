//! What each read waits for, and what it leaves for a later one.

use std::time::Instant;

use cudarc::driver::result;
use gpu_timer::scope;

use super::leaving::until_blocked;
use super::*;

on_both!(
    try_report_does_not_wait_and_loses_no_running_kernel,
    try_report_passes_a_call_that_holds_the_driver,
    report_waits_for_a_long_queue,
    take_report_gives_each_launch_once,
    an_open_scope_shows_its_kernels_so_far,
    reads_pass_a_full_queue,
);
on_stand_in!(
    stand_in_only: report_ends_beside_a_kernel_that_does_not_and_says_so,
    try_report_passes_a_call_that_has_no_callback,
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

fn try_report_passes_a_call_that_holds_the_driver() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    for frees in [false, true] {
        let memory = rig.stream.alloc_zeros::<u8>(64)?;
        // SAFETY: nothing reads it.
        let other = unsafe { result::malloc_sync(64) }?;
        std::thread::scope(|threads| {
            rig.held(|| {
                let blocked = threads.spawn(|| match frees {
                    // SAFETY: it is not used again.
                    true => rig
                        .gpu
                        .context
                        .bind_to_thread()
                        .and_then(|()| unsafe { result::free_sync(other) }),
                    false => rig.stream.clone_dtoh(&memory).map(drop),
                });
                until_blocked();
                assert!(profiler.try_report().unwrap().pending() > 0);
                assert!(!blocked.is_finished());
            });
        });
    }
    assert_eq!(row(&profiler.report()?, &["(no scope)", "hold"]).calls(), 2);
    Ok(())
}

/// The stand-in has none for `cuMemFreeHost`.
fn try_report_passes_a_call_that_has_no_callback() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    // SAFETY: nothing reads it.
    let memory = unsafe { result::malloc_host(64, 0) }?.expose_provenance();
    std::thread::scope(|threads| {
        rig.held(|| {
            let blocked = threads.spawn(|| {
                rig.gpu.context.bind_to_thread()?;
                // SAFETY: it is not used again.
                unsafe { result::free_host(std::ptr::with_exposed_provenance_mut(memory)) }
            });
            until_blocked();
            assert_eq!(profiler.try_report().unwrap().pending(), 1);
            assert!(!blocked.is_finished());
        });
    });
    Ok(())
}

fn report_waits_for_a_long_queue() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    stand_in::hurry();
    (0..65).for_each(|_| rig.spin(ms(100)));
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 65]");
    Ok(())
}

fn report_ends_beside_a_kernel_that_does_not_and_says_so() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    stand_in::hurry();
    rig.spin(ms(1_000_000));
    let began = Instant::now();
    let read = || assert_eq!(profiler.report().unwrap().pending(), 1);
    let said = process::standard_error(tempfile::NamedTempFile::new()?.path(), read)?;
    assert!(began.elapsed() >= ms(30_000));
    assert_says(
        said,
        "gave up waiting for a kernel after 30s; launches missing from the report: 1",
    );
    rig.sync();
    let report = profiler.report()?;
    assert_whole(&report, "(no scope) 1 [spin 1]");
    assert_busy(&report.rows()[0], ms(1_000_000));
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
