//! A read is safe from any thread, and is one snapshot.

use std::time::Instant;

use gpu_timer::{Scope, Timeline, scope};

use super::graphs::{captured_step, replay};
use super::trace::slices;
use super::*;

on_both!(
    a_read_is_safe_beside_another_threads_captures,
    a_read_on_another_thread_says_that_replays_may_be_missing,
    the_capturing_thread_waits_for_replays_until_another_uses_its_stream,
    a_scope_in_another_profiler_takes_the_stream_over_too,
    a_stream_that_made_room_for_others_is_still_waited_for,
    a_scope_is_in_the_rows_and_the_trace_of_the_same_report,
);

const MISSING: &str = "replays may be missing";

#[track_caller]
pub fn assert_complete(report: &Report, rows: &str) {
    assert_report(report, rows, &[]);
    assert!(!report.to_string().contains(MISSING), "{report}");
}

/// Gives `read` each resetting report of a loop beside `work`, and then the last one.
fn read_beside<T: Send>(
    profiler: &Profiler,
    work: impl FnOnce() -> T + Send,
    mut read: impl FnMut(Report),
) -> T {
    let result = std::thread::scope(|threads| {
        let worker = threads.spawn(work);
        while !worker.is_finished() {
            read(profiler.take_report().unwrap());
        }
        worker.join().unwrap()
    });
    read(profiler.take_report().unwrap());
    result
}

fn a_read_is_safe_beside_another_threads_captures() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    // The stand-in notes the hazard at once. The real driver takes up to a second to crash.
    let length = if stand_in::is_loaded() { ms(200) } else { ms(2000) };
    let capture_again_and_again = || {
        let short_step = || {
            scoped_spin(&rig, "step", us(0));
            Ok(())
        };
        let (mut graph, mut replays) = (capture(&rig.stream, short_step).unwrap(), 0);
        let began = Instant::now();
        while began.elapsed() < length {
            replay(&graph, 1);
            replays += 1;
            // The stream is mostly idle, so that reads come as often as they can.
            for _ in 0..8 {
                graph = capture(&rig.stream, short_step).unwrap();
            }
        }
        rig.sync();
        replays
    };
    let mut samples = 0;
    let replays = read_beside(&profiler, capture_again_and_again, |report| {
        assert_eq!((report.left_out(), report.fault()), (&[][..], None));
        samples += calls(report.rows());
    });
    assert_eq!(samples, replays);
    assert_no_intrusion();
    Ok(())
}

fn a_read_on_another_thread_says_that_replays_may_be_missing() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let graph = captured_step(&rig)?;
    let early = on_new_thread(|| profiler.report())?;
    assert_no_intrusion();
    assert_says(&early, MISSING);
    assert_says(Value::from(trace_events(&early)), MISSING);
    rig.held(|| {
        replay(&graph, 2);
        assert_says(on_new_thread(|| profiler.take_report()).unwrap(), MISSING);
    });

    rig.sync();
    drop(graph);
    // The driver tells of a graph's end in its own time.
    std::thread::sleep(ms(200));
    assert_complete(&on_new_thread(|| profiler.report())?, "step 2 [layer 2]");
    Ok(())
}

fn the_capturing_thread_waits_for_replays_until_another_uses_its_stream() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let graph = captured_step(&rig)?;
    rig.spin(ms(50));
    replay(&graph, 2);
    assert_complete(&profiler.take_report()?, "step 2 [layer 2]");

    on_new_thread(|| drop(Scope::enter(&rig.stream, "taken over")));
    assert_says(profiler.take_report()?, MISSING);
    rig.held(|| assert_says(profiler.report().unwrap(), MISSING));

    // A capture on another thread takes the stream over as well.
    let second = captured_step(&rig)?;
    replay(&second, 1);
    assert_eq!(outline(profiler.take_report()?.rows()), "step 1 [layer 1]");
    on_new_thread(|| drop(captured_step(&rig).unwrap()));
    rig.held(|| assert_says(profiler.report().unwrap(), MISSING));
    Ok(())
}

fn a_scope_in_another_profiler_takes_the_stream_over_too() -> AnyResult {
    let (rig, (first, _on)) = (Rig::new(), installed());
    let _graph = captured_step(&rig)?;
    let _second = installed();
    on_new_thread(|| drop(captured_step(&rig).unwrap()));
    let report = first.report()?;
    assert_no_intrusion();
    assert_says(report, MISSING);
    Ok(())
}

fn a_stream_that_made_room_for_others_is_still_waited_for() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::Streams, 1));
    let graph = captured_step(&rig)?;
    drop(Scope::enter(rig.new_stream(), "request"));
    rig.spin(ms(50));
    replay(&graph, 2);
    assert_complete(&profiler.report()?, "step 2 [layer 2], request 1");
    Ok(())
}

fn a_scope_is_in_the_rows_and_the_trace_of_the_same_report() -> AnyResult {
    const STEPS: u64 = 3000;
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let steps = || {
        for _ in 0..STEPS {
            // A thread that wakes takes the core from the reader, so one core is enough.
            std::thread::sleep(us(1));
            scope!(Timeline::host(), "host");
            scope!(&rig.stream, "gpu");
        }
    };
    let mut timed = 0;
    read_beside(&profiler, steps, |report| {
        let events = trace_events(&report);
        let traced: usize = ["host", "gpu"].map(|n| slices(&events, n, n).len()).iter().sum();
        let unplaced = left_out(&report, |reason| reason == Reason::Unplaced);
        assert_eq!(traced as u64 + unplaced, calls(report.rows()), "{report}");
        timed += calls(report.rows());
    });
    assert_eq!(timed, 2 * STEPS);
    Ok(())
}
