//! The account of a profiler that is installed for a window of the run.

use super::*;
use crate::profile::saved::read_back;

on_stand_in!(exact:
    the_account_ends_with_the_window_or_with_the_work_that_it_queued,
    a_window_lasts_while_any_guard_lives_and_can_open_again,
    a_step_that_is_cut_makes_the_others_no_longer,
    windows_that_cut_a_step_at_different_points_are_no_change,
);

fn window() -> (Profiler, Installed) {
    install(Profiler::builder().window())
}

fn the_account_ends_with_the_window_or_with_the_work_that_it_queued() -> AnyResult {
    let rig = frozen();
    for (queued, length) in [(ms(1), ms(10)), (ms(30), ms(30))] {
        let (profiler, on) = install(Profiler::builder().window().limit(Limit::History, 50));
        let serve = open("serve");
        rig.spin(queued);
        work(ms(10));
        drop(on);
        for _ in 0..100 {
            work(ms(1));
            rig.spin(ms(1));
            rig.sync();
        }
        let while_open = profiler.report()?;
        drop(serve);
        work(ms(100));
        for report in [while_open, profiler.report()?] {
            assert_wall(&report, &["serve"], length);
            assert_wall(&report, &["serve", "spin"], queued);
            assert!(outside(&report).iter().all(|time| *time < us(20)), "{report}");
            assert!(report.left_out().is_empty(), "{report}");
        }
    }
    Ok(())
}

fn a_window_lasts_while_any_guard_lives_and_can_open_again() -> AnyResult {
    let _rig = frozen();
    let (profiler, on) = window();
    drop(profiler.install());
    stage("first", ms(10));
    assert_wall(&profiler.report()?, &["first"], ms(10));
    drop(on);
    let _on = profiler.install();
    stage("second", ms(20));
    assert_wall(&profiler.report()?, &["second"], ms(20));
    Ok(())
}

/// Two steps of four layers each, and so many layers of a third.
fn cut_after(rig: &Rig, builder: gpu_timer::profile::Builder, layers: u32, each: u64) -> Report {
    let profiler = builder.window().build().unwrap();
    let on = profiler.install();
    let step = |layers| {
        let step = Scope::enter(&rig.stream, "step");
        for _ in 0..layers {
            work(ms(5));
            scope!(&rig.stream, "layer");
            rig.spin(ms(each));
            rig.sync();
        }
        step
    };
    (0..2).for_each(|_| drop(step(4)));
    let cut = step(layers);
    drop(on);
    drop(cut);
    profiler.report().unwrap()
}

fn a_step_that_is_cut_makes_the_others_no_longer() -> AnyResult {
    let report = cut_after(&frozen(), Profiler::builder().kernels(), 3, 20);
    assert_wall(&report, &["step"], ms(275));
    for text in [report.to_string(), read_back(&report)?.to_string()] {
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_says(&words, "The GPU works for 80.0");
        assert_says(&words, " step 100.0");
        assert_says(&words, "is no call");
    }
    Ok(())
}

fn windows_that_cut_a_step_at_different_points_are_no_change() -> AnyResult {
    let rig = frozen();
    for builder in [|| Profiler::builder().kernels(), Profiler::builder] {
        let changes = |before, now, each| {
            let before = read_back(&cut_after(&rig, builder(), before, 20)).unwrap();
            let comparison = cut_after(&rig, builder(), now, each).compare(&before);
            (comparison.changes().count(), comparison.to_string())
        };
        for (before, now, each, count) in [(0, 3, 20, 0), (3, 0, 20, 0), (3, 0, 22, 1)] {
            let (found, text) = changes(before, now, each);
            assert_eq!(found, count, "{text}");
        }
    }
    Ok(())
}
