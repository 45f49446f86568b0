//! Timers, tags and logged scopes never break a graph capture. `capture` fails if one does.

use std::time::Instant;

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use gpu_timer::{Error, GpuTimer, Scope, Tag, Timeline, scope};

use crate::rig::*;

on_both!(
    nothing_records_on_a_capturing_stream,
    waits_leave_any_threads_capture_valid,
    the_null_stream_is_refused_while_a_blocking_stream_captures,
    logged_scopes_in_a_capture_warn_once,
);

fn nothing_records_on_a_capturing_stream() -> AnyResult {
    let rig = Rig::new();
    let began = exact_stopwatch();
    let mut before = GpuTimer::start(&rig.stream);
    let mut captured = None;
    let graph = capture(&rig.stream, || {
        assert_eq!(GpuTimer::try_start(&rig.stream).unwrap_err(), Error::Capturing);
        assert_says(GpuTimer::start(&rig.stream), "Profiler");
        assert_eq!(Tag::record(&rig.stream).unwrap_err(), Error::Capturing);
        assert_eq!(before.lap(), Err(Error::Capturing));
        let event = rig.stream.record_event(Some(CU_EVENT_DEFAULT))?;
        assert_eq!(Tag::from_event(event).unwrap_err(), Error::Capturing);
        captured = Some(rig.stream.record_event(Some(CU_EVENT_DEFAULT))?);
        rig.spin(ms(5));
        Ok(())
    })?;
    assert_eq!(Tag::from_event(captured.unwrap()).unwrap_err(), Error::Capturing);
    graph.launch()?;
    assert_covers(before.elapsed()?, ms(5), began.elapsed());
    Ok(())
}

fn waits_leave_any_threads_capture_valid() -> AnyResult {
    let rig = Rig::new();
    let other = rig.new_stream();
    let time_the_other_stream = || {
        for timeline in [Timeline::new(&other), Timeline::new(&other).sleeping()] {
            let began = Instant::now();
            let mut timer = GpuTimer::start(timeline);
            rig.spin_on(&other, ms(5));
            let lap = timer.lap().unwrap();
            assert_covers(lap, ms(5), began.elapsed());
            rig.spin_on(&other, ms(5));
            timer.stop();
            assert_covers(poll(|| timer.try_elapsed()).unwrap(), ms(5), began.elapsed() - lap);
        }
    };
    let began = Instant::now();
    let mut earlier = GpuTimer::start(&rig.stream);
    rig.spin(ms(50));
    earlier.stop();
    let last_holder = GpuTimer::start(rig.new_stream());
    capture(&rig.stream, || {
        rig.spin(us(1));
        assert_covers(earlier.elapsed()?, ms(50), began.elapsed());
        time_the_other_stream();
        on_new_thread(time_the_other_stream);
        drop(last_holder);
        Ok(())
    })?;
    Ok(())
}

fn the_null_stream_is_refused_while_a_blocking_stream_captures() -> AnyResult {
    let rig = Rig::new();
    let blocking = rig.blocking_stream();
    let null = rig.gpu.context.default_stream();
    capture(&blocking, || {
        rig.spin_on(&blocking, us(1));
        assert_eq!(GpuTimer::start(&null).elapsed(), Err(Error::Capturing));
        Ok(())
    })?;
    Ok(())
}

fn logged_scopes_in_a_capture_warn_once() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let ends_inside = Scope::enter(&rig.stream, "ends inside");
    let mut begins_inside = None;
    capture(&rig.stream, || {
        drop(ends_inside);
        scope!(&rig.stream, "inside");
        begins_inside = Some(Scope::enter(&rig.stream, "begins inside"));
        rig.spin(us(1));
        Ok(())
    })?;
    drop(begins_inside);
    let [line] = &log::take()[..] else { panic!("not one line") };
    assert_eq!(line.level, ::log::Level::Warn);
    assert_eq!(line.text, format!("ends inside: {}", Error::Capturing));
    Ok(())
}
