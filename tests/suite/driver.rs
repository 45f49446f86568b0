//! The driver's answers that the crate relies on, which hold the stand-in to the real thing.

use cudarc::driver::result::event;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::{CudaEvent, DriverError};

use crate::rig::*;

on_both!(
    elapsed_time_tells_what_can_be_timed,
    a_query_breaks_a_capture_and_elapsed_time_does_not,
    every_call_fails_after_a_trap,
);

fn code<T>(answer: Result<T, DriverError>) -> CUresult {
    answer.map_or_else(|error| error.0, |_| CUDA_SUCCESS)
}

fn elapsed(start: &CudaEvent, end: &CudaEvent) -> Result<f32, DriverError> {
    // SAFETY: both events are alive.
    unsafe { event::elapsed(start.cu_event(), end.cu_event()) }
}

fn elapsed_time_tells_what_can_be_timed() -> AnyResult {
    let rig = Rig::new();
    let timed = Some(CU_EVENT_DEFAULT);
    let foreign = rig.foreign_stream().record_event(timed)?;
    foreign.synchronize()?;
    let (first, unrecorded) = (rig.stream.record_event(timed)?, rig.gpu.context.new_event(timed)?);
    let second = rig.held(|| -> AnyResult<_> {
        let (pending, untimed) = (rig.stream.record_event(timed)?, rig.stream.record_event(None)?);
        assert_eq!(code(elapsed(&pending, &pending)), CUDA_ERROR_NOT_READY);
        assert_eq!(code(elapsed(&first, &untimed)), CUDA_ERROR_INVALID_HANDLE);
        Ok(pending)
    })?;
    rig.sync();
    assert_eq!(code(elapsed(&first, &unrecorded)), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(code(elapsed(&first, &foreign)), CUDA_ERROR_INVALID_HANDLE);
    assert!(unrecorded.try_is_complete()?);

    let spare = event::create(CU_EVENT_DEFAULT)?.expose_provenance();
    on_new_thread(|| {
        assert!(elapsed(&second, &first).unwrap() < 0.0);
        // SAFETY: the event is not used again.
        unsafe { event::destroy(std::ptr::with_exposed_provenance_mut(spare)) }
    })?;
    Ok(())
}

fn a_query_breaks_a_capture_and_elapsed_time_does_not() -> AnyResult {
    let rig = Rig::new();
    let earlier = rig.new_stream().record_event(Some(CU_EVENT_DEFAULT))?;
    earlier.synchronize()?;
    let inside = rig.gpu.context.new_event(Some(CU_EVENT_DEFAULT))?;
    capture(&rig.stream, || {
        rig.spin(us(1));
        inside.record(&rig.stream)?;
        assert_eq!(code(elapsed(&inside, &inside)), CUDA_ERROR_CAPTURED_EVENT);
        Ok(elapsed(&earlier, &earlier).map(drop)?)
    })?;
    assert_eq!(code(elapsed(&inside, &inside)), CUDA_ERROR_INVALID_VALUE);

    let queried = capture(&rig.stream, || {
        let answer = on_new_thread(|| earlier.synchronize());
        assert_eq!(code(answer), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        Ok(())
    });
    assert_says(queried.err().unwrap(), "CAPTURE_INVALIDATED");
    let queried = capture(&rig.stream, || {
        inside.record(&rig.stream)?;
        assert_eq!(code(inside.try_is_complete()), CUDA_ERROR_CAPTURED_EVENT);
        Ok(())
    });
    assert_says(queried.err().unwrap(), "CAPTURE_INVALIDATED");
    Ok(())
}

fn every_call_fails_after_a_trap() -> AnyResult {
    let rig = Rig::new();
    let event = rig.stream.record_event(Some(CU_EVENT_DEFAULT))?;
    rig.trap_after(ms(1));
    let answers = [
        code(rig.stream.synchronize()),
        code(event.try_is_complete()),
        code(event.synchronize()),
        code(elapsed(&event, &event)),
        code(event.record(&rig.stream)),
    ];
    assert_eq!(answers, [CUDA_ERROR_LAUNCH_FAILED; 5]);
    Ok(())
}
