//! Sampling times the first call, and then one at random in each run of calls.

use std::cell::Cell;
use std::fmt;

use gpu_timer::{Timeline, scope};

use super::graphs::{captured_step, replay};
use super::*;

on_both!(
    sampling_takes_whole_trees_of_every_label,
    a_child_that_is_not_sampled_does_not_format_its_label,
    a_child_on_every_fourth_step_is_in_a_quarter_of_the_samples,
    sampling_keeps_whole_replays,
    sampling_keeps_whole_replays_after_a_loss,
    replays_are_sampled_across_captures,
);
on_stand_in!(host: the_first_call_is_timed_and_one_in_each_run, resets_do_not_favour_a_rare_label);

fn sampling(one_in: u32) -> (Profiler, Installed) {
    install(Profiler::builder().sample_one_in(one_in).build().unwrap())
}

fn sampling_takes_whole_trees_of_every_label() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), sampling(4));
    for label in ["even", "odd"].repeat(12) {
        scope!(&rig.stream, label);
        (0..3).for_each(|_| scoped_spin(&rig, "child", us(1)));
    }
    let report = profiler.report()?;
    assert_report(&report, "even 3 [child 9], odd 3 [child 9]", &[]);
    assert_eq!(report.sampled_one_in(), 4);
    assert_says(&report, "sampled 1 in 4");
    Ok(())
}

fn a_child_that_is_not_sampled_does_not_format_its_label() -> AnyResult {
    struct Counted(Cell<u32>);
    impl fmt::Display for Counted {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0.set(self.0.get() + 1);
            f.write_str("child")
        }
    }
    let (rig, (profiler, _on), label) = (Rig::new(), sampling(4), Counted(Cell::new(0)));
    for _ in 0..40 {
        scope!(&rig.stream, "step");
        scope!(&rig.stream, &label);
    }
    assert_report(&profiler.report()?, "step 10 [child 10]", &[]);
    assert_eq!(label.0.get(), 10);
    Ok(())
}

fn a_child_on_every_fourth_step_is_in_a_quarter_of_the_samples() -> AnyResult {
    let rig = Rig::new();
    for phase in [0, 1] {
        let (profiler, _on) = sampling(16);
        for step in 0..16_000 {
            scope!(&rig.stream, "step");
            if step % 4 == phase {
                scope!(&rig.stream, "child");
            }
        }
        let report = profiler.report()?;
        let step = &report.rows()[0];
        assert_eq!(step.calls(), 1000);
        // That is seven standard deviations either way.
        assert!((150..350).contains(&calls(step.children())), "{report}");
    }
    Ok(())
}

fn the_first_call_is_timed_and_one_in_each_run() -> AnyResult {
    let (profiler, _on) = sampling(16);
    let timed_after = |steps| {
        for _ in 0..steps {
            scope!(Timeline::host(), "step");
        }
        calls(profiler.report().unwrap().rows())
    };
    assert_eq!([1, 15].map(timed_after), [1, 1]);
    (2..50).for_each(|runs| assert_eq!(timed_after(16), runs));
    Ok(())
}

fn resets_do_not_favour_a_rare_label() -> AnyResult {
    let (profiler, _on) = sampling(4);
    let period = |_| {
        drop(gpu_timer::Scope::enter(Timeline::host(), "rare"));
        calls(profiler.take_report().unwrap().rows())
    };
    let timed: u64 = (0..4000).map(period).sum();
    assert!((800..1200).contains(&timed), "{timed}");
    Ok(())
}

fn sampling_keeps_whole_replays() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), sampling(4));
    let graph = captured_step(&rig)?;
    replay(&graph, 40);
    let report = profiler.report()?;
    assert_report(&report, "step 10 [layer 10]", &[]);
    assert_near(report.rows()[0].self_time() / 10, us(100));
    Ok(())
}

fn sampling_keeps_whole_replays_after_a_loss() -> AnyResult {
    let builder = Profiler::builder().sample_one_in(4).limit(Limit::RingSlots, 16);
    let (rig, (profiler, _on)) = (Rig::new(), install(builder.build()?));
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "outer");
        (0..2).for_each(|_| scoped_spin(&rig, "inner", us(1)));
        Ok(())
    })?;
    // The oldest sample left is of an outer scope whose children's are lost.
    replay(&graph, 7);
    rig.sync();
    profiler.take_report()?;
    for _ in 0..20 {
        replay(&graph, 1);
        let rows = outline(profiler.take_report()?.rows());
        assert!(["", "outer 1 [inner 2]"].contains(&rows.as_str()), "{rows}");
    }
    Ok(())
}

fn replays_are_sampled_across_captures() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), sampling(16));
    for _ in 0..160 {
        replay(&captured_step(&rig)?, 1);
    }
    rig.sync();
    let report = profiler.report()?;
    assert_report(&report, "step 10 [layer 10]", &[]);
    assert_near(report.rows()[0].self_time() / 10, us(100));
    Ok(())
}
