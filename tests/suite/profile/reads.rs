//! A read is safe from any thread, and is one snapshot.

use std::time::Instant;

use gpu_timer::{Timeline, scope};

use super::graphs::replay;
use super::trace::slices;
use super::*;

on_both!(
    a_read_is_safe_beside_another_threads_captures,
    a_scope_is_in_the_rows_and_the_trace_of_the_same_report,
);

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
