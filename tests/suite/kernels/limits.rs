//! What kernel mode does past its limits.

use gpu_timer::profile::Limit;
use gpu_timer::scope;

use super::*;

on_both!(
    names_past_their_limit_are_still_timed,
    a_scope_with_no_row_leaves_its_launches_to_its_parent,
    launches_past_the_pending_limit_are_counted,
    one_scope_around_many_launches_is_exact,
);

fn with_limit(limit: Limit, value: usize) -> (Profiler, Installed) {
    install(Profiler::builder().limit(limit, value))
}

fn names_past_their_limit_are_still_timed() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), with_limit(Limit::KernelNames, 1));
    for _ in 0..2 {
        rig.gpu.empty(&rig.stream)?;
        (0..2).for_each(|_| rig.spin(ms(1)));
        let report = profiler.take_report()?;
        assert_eq!(outline(report.kernels()), "(other names) 2, empty 1");
        assert_eq!(lost(&report, Reason::Over(Limit::KernelNames)), 2);
    }
    Ok(())
}

fn a_scope_with_no_row_leaves_its_launches_to_its_parent() -> AnyResult {
    let rig = rig();
    for limit in [Limit::Labels, Limit::Depth] {
        let (profiler, _on) = with_limit(limit, 1);
        {
            scope!(&rig.stream, "outer");
            scope!(&rig.stream, "inner");
            rig.spin(ms(1));
        }
        let report = profiler.report()?;
        assert_eq!(outline(report.rows()), "outer 1 [spin 1]");
        assert_eq!(lost(&report, Reason::Over(limit)), 1);
    }
    Ok(())
}

fn launches_past_the_pending_limit_are_counted() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), with_limit(Limit::Pending, 4));
    rig.held(|| {
        for _ in 0..10 {
            scope!(&rig.stream, "step");
            rig.spin(us(10));
        }
    });
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "step 3 [spin 3], (no scope) 1 [hold 1]");
    assert_eq!(
        [Reason::Over(Limit::Pending), Reason::Incomplete].map(|why| lost(&report, why)),
        [7, 7]
    );
    Ok(())
}

/// More than a call keeps one by one, and more than may be pending.
fn one_scope_around_many_launches_is_exact() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), with_limit(Limit::TraceEvents, 0));
    {
        scope!(&rig.stream, "all");
        for _ in 0..4 {
            (0..25_000).try_for_each(|_| rig.gpu.empty(&rig.stream))?;
            // A loaded machine may not run CUPTI's own thread in time.
            profiler.try_report()?;
        }
    }
    let report = profiler.report()?;
    assert_whole(&report, "all 1 [empty 100000]");
    let (busy, summed) = (report.rows()[0].busy().unwrap(), report.kernels()[0].total());
    assert!(busy <= summed && summed - busy < us(100), "{busy:?} against {summed:?}");
    Ok(())
}
