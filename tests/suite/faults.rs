//! A failure is an error: never a panic, a hang, a leak or a number.

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use gpu_timer::{Error, GpuTimer, Scope, Tag, Timeline, scope};

use crate::rig::*;

on_both!(a_trap_ends_a_blocking_read, a_trap_ends_a_sleeping_read, a_trap_ends_a_polled_read,);
on_stand_in!(injected:
    a_trap_is_found_even_if_elapsed_time_hides_it,
    a_driver_too_old_names_both_versions,
    a_reading_that_is_no_duration_is_an_error,
    only_a_timers_own_reversed_pair_mentions_confidential_computing,
    each_driver_call_fails_in_turn,
);

fn a_trap_ends_a_blocking_read() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let mut earlier = GpuTimer::start(&rig.stream);
    earlier.stop();
    let reading = earlier.elapsed()?;
    let mut timer = GpuTimer::start(&rig.stream);
    {
        scope!(&rig.stream, "doomed");
        rig.trap_after(ms(20));
        assert_fault(&timer.take().unwrap_err());
    }
    assert_says(format!("{timer:.3}"), "compute-sanitizer");
    assert_eq!(earlier.elapsed(), Ok(reading));
    assert_fault(&GpuTimer::try_start(&rig.stream).unwrap_err());
    let [line] = &log::take()[..] else { panic!("not one line") };
    assert_eq!(line.level, ::log::Level::Warn);
    assert_says(&line.text, "doomed: cu");
    Ok(())
}

fn a_trap_ends_a_sleeping_read() -> AnyResult {
    let rig = Rig::new();
    let timer = GpuTimer::start(Timeline::new(&rig.stream).sleeping());
    rig.trap_after(ms(20));
    assert_fault(&timer.elapsed().unwrap_err());
    Ok(())
}

fn a_trap_ends_a_polled_read() -> AnyResult {
    let rig = Rig::new();
    let mut timer = GpuTimer::start(&rig.stream);
    rig.trap_after(ms(20));
    timer.stop();
    assert_fault(&poll(|| timer.try_elapsed()).unwrap_err());
    Ok(())
}

fn a_trap_is_found_even_if_elapsed_time_hides_it() -> AnyResult {
    stand_in::hide_faults_from_elapsed();
    a_trap_ends_a_blocking_read()?;
    a_trap_ends_a_sleeping_read()?;
    a_trap_ends_a_polled_read()
}

fn a_driver_too_old_names_both_versions() -> AnyResult {
    let rig = Rig::new();
    for (version, name) in [(10020, "10.2"), (11030, "11.3")] {
        stand_in::set_version(version);
        let error = GpuTimer::start(&rig.stream).elapsed().unwrap_err();
        assert!(
            matches!(error, Error::DriverTooOld { driver, .. } if i64::from(driver) == version)
        );
        assert_says(&error, &format!("only CUDA {name}, and 11.4 or later is needed"));
        let event = rig.stream.record_event(Some(CU_EVENT_DEFAULT))?;
        assert_eq!(Tag::from_event(event).unwrap_err(), error);
    }
    stand_in::set_version(11040);
    GpuTimer::start(&rig.stream).elapsed()?;
    Ok(())
}

fn a_reading_that_is_no_duration_is_an_error() -> AnyResult {
    let rig = Rig::new();
    let began = exact_stopwatch();
    let mut timer = GpuTimer::start(&rig.stream);
    rig.spin(ms(1));
    timer.stop();
    for reading in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX] {
        stand_in::force_reading(Some(reading));
        assert!(matches!(timer.take(), Err(Error::InvalidReading { .. })));
        assert_says(&timer, "not a duration");
    }
    stand_in::force_reading(Some(-1.5));
    assert!(matches!(timer.elapsed(), Err(Error::Reversed { by, .. }) if by == us(1500)));
    stand_in::force_reading(None);
    assert_covers(timer.elapsed()?, ms(1), began.elapsed());
    Ok(())
}

fn only_a_timers_own_reversed_pair_mentions_confidential_computing() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let a = Tag::record(&rig.stream)?;
    let b = Tag::record(&rig.stream)?;
    let mut timer = GpuTimer::start(&rig.stream);
    stand_in::force_reading(Some(-1.5));
    assert_says(&timer, "Confidential Computing");
    timer.stop();
    assert_says(poll(|| timer.try_elapsed()).unwrap_err(), "Confidential Computing");
    drop(Scope::enter(&rig.stream, "logged"));
    assert_says(&log::take()[0].text, "Confidential Computing");
    for read in [&a - &b, poll(|| a.try_duration_since(&b))] {
        let text = read.unwrap_err().to_string();
        assert!(text.contains("subtract the earlier") && !text.contains("Confidential"), "{text}");
    }
    Ok(())
}

fn each_driver_call_fails_in_turn() -> AnyResult {
    let rig = Rig::new();
    stand_in::freeze(0);
    let journey = |timer: &mut GpuTimer, tags: &mut Vec<Tag>| -> Result<(), Error> {
        timer.restart(&rig.stream);
        tags.push(Tag::record(&rig.stream)?);
        timer.lap()?;
        timer.stop();
        timer.try_elapsed()?;
        tags.push(Tag::record(&rig.stream)?);
        (&tags[1] - &tags[0]).and(timer.take()).map(drop)
    };
    let mut failed = std::collections::BTreeSet::new();
    // A pending kernel takes the journey through the real wait, and none through the poll alone.
    for backlog in [ms(0), ms(1000)] {
        for nth in 0.. {
            rig.spin(backlog);
            // The thread has no context, so that each push and pop is among the calls.
            let (result, hit) = on_new_thread(|| {
                let mut timer = GpuTimer::new();
                let mut tags = Vec::new();
                stand_in::failing(nth, || journey(&mut timer, &mut tags))
            });
            assert_eq!(stand_in::live(c"events"), 0, "failing call {nth} leaked");
            rig.sync();
            match result {
                Err(error @ Error::Driver { call, .. }) if hit => {
                    assert_says(&error, &format!("{call} failed with CUDA_ERROR_UNKNOWN"));
                    failed.insert(call);
                }
                Ok(()) if !hit => break,
                other => panic!("failing call {nth} gave {other:?}"),
            }
        }
    }
    let calls = "cuCtxGetCurrent cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuDriverGetVersion \
                 cuEventCreate cuEventElapsedTime cuEventQuery cuEventRecord cuEventSynchronize \
                 cuStreamIsCapturing cuThreadExchangeStreamCaptureMode";
    assert_eq!(failed, calls.split(' ').collect());

    for nth in 0..2 {
        let timer = GpuTimer::start(&rig.stream);
        assert_eq!(stand_in::failing(nth, || drop(timer)), ((), true));
    }
    Ok(())
}
