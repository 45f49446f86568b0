//! Spans that are exited on another thread than entered them, as a guard across an `.await` is.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::profile::{left_out, outline};

on_both!(
    a_span_exited_on_another_thread_is_left_out_and_parents_nothing,
    thousands_of_such_spans_are_each_counted_and_later_ones_are_timed,
    such_an_exit_does_not_take_another_threads_entry,
    nor_does_the_end_of_the_thread_that_entered,
);
on_stand_in!(counted:
    such_an_exit_leaves_its_events_to_later_spans,
    a_child_that_is_forked_during_such_an_exit_can_use_spans,
);

fn a_span_exited_on_another_thread_is_left_out_and_parents_nothing() -> AnyResult {
    let rig = Rig::new();
    let report = profile(GpuLayer::new(&rig.stream), || {
        let _outer = trace_span!("outer").entered();
        // More than the limit on depth, which they would otherwise use up.
        for _ in 0..100 {
            let span = trace_span!("moved");
            let guard = span.enter();
            on_new_thread(|| drop(guard));
        }
        trace_span!("later").in_scope(|| ());
    });
    assert_report(&report, "outer 1 [later 1]", &[(Reason::NotExited, 100)]);
    Ok(())
}

fn thousands_of_such_spans_are_each_counted_and_later_ones_are_timed() -> AnyResult {
    let rig = Rig::new();
    registry().with(GpuLayer::new(&rig.stream)).init();
    let kept = trace_span!("moved");
    let spans = [(0..3000).map(|_| trace_span!("moved")).collect(), vec![kept; 3000]];
    for spans in spans {
        let report = profile_again(|| {
            let guards: Vec<_> = spans.iter().map(Span::enter).collect();
            on_new_thread(|| drop(guards));
            trace_span!("later").in_scope(|| trace_span!("inner").in_scope(|| ()));
        });
        assert_eq!(outline(report.rows()), "later 1 [inner 1]");
        // Until they were exited, the spans were inside each other.
        let reasons = [Reason::NotExited, Reason::Over(gpu_timer::profile::Limit::Depth)];
        assert_eq!(left_out(&report, |reason| reasons.contains(&reason)), 3000, "{report}");
    }
    Ok(())
}

fn such_an_exit_does_not_take_another_threads_entry() -> AnyResult {
    let rig = Rig::new();
    let turn = Barrier::new(2);
    let report = profile(GpuLayer::new(&rig.stream), || {
        let shared = trace_span!("shared");
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let _inside = shared.enter();
                turn.wait();
                turn.wait();
                trace_span!("inner").in_scope(|| ());
            });
            turn.wait();
            let moved = shared.enter();
            on_new_thread(|| drop(moved));
            turn.wait();
        });
        trace_span!("later").in_scope(|| ());
    });
    assert_report(&report, "shared 1 [inner 1], later 1", &[(Reason::NotExited, 1)]);
    Ok(())
}

fn such_an_exit_leaves_its_events_to_later_spans() -> AnyResult {
    let rig = Rig::new();
    let stray = |_| {
        let span = trace_span!("moved");
        let guard = span.enter();
        on_new_thread(|| drop(guard));
    };
    let report = profile(GpuLayer::new(&rig.stream), || {
        stray(0);
        let calls = stand_in::calls(|| (0..100).for_each(stray));
        assert!(!calls.contains(&"cuEventCreate") && !calls.contains(&"cuEventDestroy_v2"));
    });
    assert_report(&report, "", &[(Reason::NotExited, 101)]);
    Ok(())
}

fn nor_does_the_end_of_the_thread_that_entered() -> AnyResult {
    let rig = Rig::new();
    let report = profile(GpuLayer::new(&rig.stream), || {
        let shared = trace_span!("shared");
        let _twice = (shared.enter(), shared.enter());
        on_new_thread(|| {
            let moved = [shared.enter(), shared.enter()];
            on_new_thread(|| drop(moved));
        });
    });
    assert_report(&report, "shared 1 [shared 1]", &[(Reason::NotExited, 2)]);
    Ok(())
}

fn a_child_that_is_forked_during_such_an_exit_can_use_spans() -> AnyResult {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    registry().with(GpuLayer::new(Timeline::host())).init();
    let span = trace_span!("span");
    let enter_and_exit_twice = || {
        span.in_scope(|| ());
        span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
    };
    // SAFETY: the child allocates, which glibc allows, and ends without unwinding.
    let child_ends = |_| unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(10);
            enter_and_exit_twice();
            libc::_exit(0);
        }
        let mut status = 0;
        libc::waitpid(child, &mut status, 0) == child && status == 0
    };
    enter_and_exit_twice();
    let all_ended = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !IS_OVER.load(Relaxed) {
                enter_and_exit_twice();
            }
        });
        let all_ended = (0..100).all(child_ends);
        IS_OVER.store(true, Relaxed);
        all_ended
    });
    assert!(all_ended, "a child hung");
    Ok(())
}
