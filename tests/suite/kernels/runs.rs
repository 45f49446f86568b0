//! Parents, skipping and baselines in kernel mode.

use gpu_timer::profile::SavedReport;
use gpu_timer::{Parent, Timeline, scope};

use super::*;
use crate::profile::saved::{largest_changes, read_back};

on_both!(
    a_parent_owns_its_workers_launches_until_it_closes,
    a_stolen_scope_counts_in_its_own_parents_call,
    a_parent_in_a_capture_owns_its_workers_part_of_each_replay,
    skipped_calls_take_their_launches_with_them,
    the_comparison_names_the_kernel_that_changed,
);

fn a_parent_owns_its_workers_launches_until_it_closes() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let nowhere = Parent::current();
    let parent = {
        scope!(Timeline::host(), "prove");
        let parent = Parent::current();
        on_new_thread(|| {
            scope!(parent: &parent, &rig.stream, "column");
            rig.spin(ms(3));
        });
        on_new_thread(|| {
            let _inside = parent.enter();
            rig.spin(ms(2));
        });
        let _outside = nowhere.enter();
        rig.spin(ms(1));
        parent
    };
    // It is not held open: its call counts while the parent lives.
    assert_busy(row(&profiler.report()?, &["prove"]), ms(5));
    {
        scope!(parent: &parent, &rig.stream, "late");
        rig.spin(ms(4));
    }
    let report = profiler.report()?;
    assert_whole(
        &report,
        "prove 1 [column 1 [spin 1], late 1 [spin 1], spin 1], (no scope) 1 [spin 1]",
    );
    assert_busy(row(&report, &["prove"]), ms(5));
    assert_near(row(&report, &["prove"]).self_time(), ms(2));
    assert_busy(row(&report, &["prove", "late"]), ms(4));
    Ok(())
}

fn a_stolen_scope_counts_in_its_own_parents_call() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    {
        scope!(&rig.stream, "column");
        let first = Parent::current();
        on_new_thread(|| {
            scope!(&rig.stream, "column");
            rig.spin(ms(1));
            scope!(parent: &first, &rig.stream, "fold");
            rig.spin(ms(5));
        });
    }
    let report = profiler.report()?;
    let column = row(&report, &["column"]);
    assert_near(column.min().unwrap(), ms(1));
    assert_near(column.max().unwrap(), ms(5));
    Ok(())
}

fn a_parent_in_a_capture_owns_its_workers_part_of_each_replay() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let side = rig.new_stream();
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "step");
        side.join(&rig.stream)?;
        let parent = Parent::current();
        on_new_thread(|| {
            scope!(&side, "own");
            {
                scope!(parent: &parent, &side, "branch");
                rig.spin_on(&side, us(50));
            }
            let inside = parent.enter();
            rig.spin_on(&side, us(50));
            drop(inside);
            rig.spin_on(&side, us(50));
        });
        Ok(rig.stream.join(&side)?)
    })?;
    (0..2).try_for_each(|_| graph.launch())?;
    assert_whole(&profiler.report()?, "step 2 [branch 2 [spin 2], spin 2], own 2 [spin 2]");
    Ok(())
}

fn skipped_calls_take_their_launches_with_them() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), install(Profiler::builder().skip(1)));
    for length in [ms(30), ms(1), ms(1)] {
        scope!(&rig.stream, "step");
        let parent = Parent::current();
        on_new_thread(|| {
            let _inside = parent.enter();
            rig.spin(length);
        });
    }
    let report = profiler.report()?;
    assert_whole(&report, "step 2 [spin 2]");
    assert_busy(row(&report, &["step"]), ms(2));
    Ok(())
}

fn the_comparison_names_the_kernel_that_changed() -> AnyResult {
    let rig = rig();
    exact_stopwatch();
    let (profiler, _on) = installed();
    let run = |fold| {
        for _ in 0..5 {
            scope!(&rig.stream, "prove");
            for (label, length) in [("ntt", ms(2)), ("fold", fold)] {
                scope!(&rig.stream, label);
                rig.spin(length);
            }
        }
        rig.sync();
        profiler.take_report().unwrap()
    };
    let before = run(ms(1));
    let baseline: SavedReport = read_back(&before)?;
    assert_eq!(baseline.to_string(), before.to_string());
    assert_eq!(baseline.kernels()[0].launches(), Some(10));
    let comparison = run(ms(2)).compare(&baseline).to_string();
    assert_eq!(largest_changes(&comparison), ["prove > fold > spin"], "{comparison}");
    Ok(())
}
