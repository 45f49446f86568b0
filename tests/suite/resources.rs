//! The crate leaves contexts, parked errors, events and memory as it found them.

use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags::CU_EVENT_DEFAULT, CUresult};
use cudarc::driver::{CudaContext, DriverError};
use gpu_timer::{GpuTimer, Tag, scope};

use crate::rig::process::allocations;
use crate::rig::*;

on_both!(
    a_timer_and_tags_outlive_the_stream_and_then_free_the_context,
    the_current_context_stays_whether_it_is_none_or_another,
    a_parked_error_stays_parked,
    a_restarted_timer_allocates_nothing,
);
on_stand_in!(counted:
    a_timer_makes_two_events_and_polls_before_it_waits,
    under_the_sanitizer_a_poll_asks_a_query_first,
    timers_leave_nothing_behind,
);

fn a_timer_and_tags_outlive_the_stream_and_then_free_the_context() -> AnyResult {
    let rig = Rig::new();
    let context = Arc::downgrade(&rig.gpu.context);
    let began = exact_stopwatch();
    let timer = GpuTimer::start(&rig.stream);
    let a = Tag::record(&rig.stream)?;
    rig.spin(ms(5));
    let b = Tag::from_event(rig.stream.record_event(Some(CU_EVENT_DEFAULT))?)?;
    drop(rig);
    on_new_thread(|| {
        assert_covers(timer.elapsed().unwrap(), ms(5), began.elapsed());
        drop(timer);
        assert_covers((&b - &a).unwrap(), ms(5), began.elapsed());
        drop((b, a));
        assert_eq!(current_context(), None);
    });
    assert_eq!(context.strong_count(), 0);
    Ok(())
}

fn the_current_context_stays_whether_it_is_none_or_another() -> AnyResult {
    let rig = Rig::new();
    let foreign = rig.foreign_stream();
    log::listen();
    let null = rig.gpu.context.default_stream();
    for bind_another in [false, true] {
        let stream = rig.new_stream();
        let event = null.record_event(None)?;
        on_new_thread(|| {
            if bind_another {
                foreign.context().bind_to_thread().unwrap();
            }
            let before = current_context();
            for stream in [null.clone(), stream] {
                scope!(&stream);
                let mut timer = GpuTimer::start(stream);
                timer.lap().unwrap();
                assert_eq!(current_context(), before);
            }
            Tag::from_event(event).unwrap_err();
            assert_eq!(current_context(), before);
        });
    }
    // The timer is the other context's last owner, and destroys it.
    drop(GpuTimer::start(foreign));
    assert_eq!(current_context(), Some(rig.gpu.context.cu_ctx()));
    Ok(())
}

fn a_parked_error_stays_parked() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let stream = rig.new_stream();
    let event = rig.stream.record_event(Some(CU_EVENT_DEFAULT))?;
    rig.spin_on(&stream, ms(5));
    let parked = Err(DriverError(CUresult::CUDA_ERROR_INVALID_VALUE));
    rig.gpu.context.record_err(parked);
    {
        scope!(&stream);
        GpuTimer::try_start(stream)?.elapsed()?;
        (&Tag::record(&rig.stream)? - &Tag::from_event(event)?)?;
    }
    assert_eq!(rig.gpu.context.check_err(), parked);
    Ok(())
}

fn a_restarted_timer_allocates_nothing() -> AnyResult {
    let rig = Rig::new();
    let mut timer = GpuTimer::new();
    let mut round = || {
        timer.restart(&rig.stream);
        rig.spin(us(200));
        allocations(|| {
            timer.lap().unwrap();
            timer.restart(&rig.stream);
            timer.elapsed().unwrap();
            timer.stop();
            timer.take().unwrap();
            timer.restart(&rig.stream);
        })
    };
    // cudarc allocates as it first looks up each function.
    (0..20).for_each(|_| _ = round());
    assert_eq!(round(), (0, 0));
    Ok(())
}

fn a_timer_makes_two_events_and_polls_before_it_waits() -> AnyResult {
    let rig = Rig::new();
    stand_in::freeze(0);
    assert_eq!(stand_in::calls(|| _ = GpuTimer::new().to_string()), [""; 0]);
    let calls = stand_in::calls(|| {
        let mut timer = GpuTimer::new();
        for _ in 0..3 {
            timer.restart(&rig.stream);
            rig.spin(ms(1000));
            timer.lap().unwrap();
            timer.stop();
            stand_in::skip(ms(1));
            timer.take().unwrap();
        }
    });
    let count = |name| calls.iter().filter(|call| **call == name).count();
    assert_eq!([count("cuEventCreate"), count("cuEventDestroy_v2")], [2, 2]);
    // Both ends of each lap. Reading finished work needs no wait.
    assert_eq!(count("cuEventSynchronize"), 6);
    Ok(())
}

fn under_the_sanitizer_a_poll_asks_a_query_first() -> AnyResult {
    // SAFETY: this test has its process to itself.
    unsafe { std::env::set_var("NV_SANITIZER_INJECTION_PORT_BASE", "1") };
    let rig = Rig::new();
    let began = exact_stopwatch();
    let timer = GpuTimer::start(&rig.stream);
    rig.spin(ms(20));
    let calls =
        stand_in::calls(|| assert_covers(timer.elapsed().unwrap(), ms(20), began.elapsed()));
    assert_eq!(calls.iter().filter(|call| call.starts_with("cuEventElapsedTime")).count(), 1);
    Ok(())
}

fn timers_leave_nothing_behind() -> AnyResult {
    let stream = CudaContext::new(0)?.new_stream()?;
    stand_in::freeze(0);
    let time = || {
        let mut timer = GpuTimer::start(&stream);
        timer.stop();
        stand_in::calls(|| stand_in::skip(ms(1)));
        timer.elapsed().unwrap();
    };
    time();
    assert_eq!(allocations(|| (0..20_000).for_each(|_| time())).1, 0);
    assert_eq!(stand_in::live(c"events"), 0);
    drop(stream);
    assert_eq!(stand_in::live(c"contexts"), 0);
    Ok(())
}
