//! The driver's answers that the crate relies on, which hold the stand-in to the real thing.

mod graphs;

use std::collections::HashSet;
use std::ffi::{CStr, c_char};

use cudarc::driver::result::event;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, sys};

use crate::rig::*;

on_both!(
    elapsed_time_tells_what_can_be_timed,
    a_query_breaks_a_capture_and_elapsed_time_does_not,
    every_call_fails_after_a_trap,
    a_call_is_found_for_each_version_up_to_the_drivers,
    handles_are_used_again_and_ids_are_not,
    a_stream_query_says_whether_work_is_left,
    a_full_queue_blocks_making_and_destroying_but_not_using_events_and_streams,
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

/// The form that a call had in a version of CUDA, if it had one.
///
/// # Safety
/// `F` is the type of that form.
unsafe fn versioned<F>(name: &CStr, version: i32) -> Result<Option<F>, DriverError> {
    type Find<F> = unsafe extern "C" fn(*const c_char, &mut Option<F>, i32, u64, usize) -> CUresult;
    let mut function = None;
    // SAFETY: the driver writes a function or null, and the status may be left out.
    unsafe {
        driver_function::<Find<F>>("cuGetProcAddress_v2")(
            name.as_ptr(),
            &mut function,
            version,
            0,
            0,
        )
    }
    .result()
    .map(|()| function)
}

fn a_call_is_found_for_each_version_up_to_the_drivers() -> AnyResult {
    let _rig = Rig::new();
    // SAFETY: no function is called.
    let find = |name, version| unsafe { versioned::<unsafe extern "C" fn()>(name, version) };
    let mut newest = 0;
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuDriverGetVersion(&mut newest) }.result()?;
    for (name, version) in [
        (c"cuEventElapsedTime", 2000),
        (c"cuStreamGetCaptureInfo", 11030),
        (c"cuStreamUpdateCaptureDependencies", 11030),
    ] {
        assert!(find(name, version)?.is_some() && find(name, newest)?.is_some(), "{name:?}");
    }
    assert!(find(c"cuStreamUpdateCaptureDependencies", 11020)?.is_none());
    assert!(find(c"cuNoSuchCall", newest)?.is_none());
    assert_eq!(code(find(c"cuEventElapsedTime", newest + 1000)), CUDA_ERROR_INVALID_VALUE);
    Ok(())
}

/// Asks `cuStreamGetId` or `cuCtxGetId`, which cudarc binds only from CUDA 12 on.
fn id<T>(call: &str, handle: *mut T) -> Result<u64, DriverError> {
    type Id<T> = unsafe extern "C" fn(*mut T, &mut u64) -> CUresult;
    let mut id = 0;
    // SAFETY: both calls have this type, and the callers' handles are alive.
    unsafe { driver_function::<Id<T>>(call)(handle, &mut id) }.result().map(|()| id)
}

fn stream_id(stream: &CudaStream) -> Result<u64, DriverError> {
    id("cuStreamGetId", stream.cu_stream())
}

fn query(stream: &CudaStream) -> CUresult {
    // SAFETY: the stream is alive.
    unsafe { sys::cuStreamQuery(stream.cu_stream()) }
}

fn handles_are_used_again_and_ids_are_not() -> AnyResult {
    let (mut handles, mut ids) = (HashSet::new(), HashSet::new());
    for _ in 0..2 {
        let context = CudaContext::new(0)?;
        assert!(ids.insert(("context", id("cuCtxGetId", context.cu_ctx())?)));
        for _ in 0..20 {
            let stream = context.new_stream()?;
            handles.insert(stream.cu_stream());
            assert!(ids.insert(("stream", stream_id(&stream)?)));
        }
    }
    assert!(handles.len() < 40);
    Ok(())
}

fn a_stream_query_says_whether_work_is_left() -> AnyResult {
    let rig = Rig::new();
    assert_eq!(rig.held(|| query(&rig.stream)), CUDA_ERROR_NOT_READY);
    rig.sync();
    assert_eq!(query(&rig.stream), CUDA_SUCCESS);
    Ok(())
}

fn a_full_queue_blocks_making_and_destroying_but_not_using_events_and_streams() -> AnyResult {
    let rig = Rig::new();
    let (other, timed) = (rig.new_stream(), Some(CU_EVENT_DEFAULT));
    let (event, mut made) = (other.record_event(timed)?, None);
    assert!(!rig.passes_a_full_queue(ms(200), || made = rig.gpu.context.new_event(timed).ok()));
    assert!(!rig.passes_a_full_queue(ms(200), || drop(made)));
    let mut stream = None;
    assert!(!rig.passes_a_full_queue(ms(200), || stream = Some(rig.new_stream())));
    assert!(!rig.passes_a_full_queue(ms(200), || drop(stream)));
    assert!(rig.passes_a_full_queue(ms(3000), || {
        rig.spin_on(&other, us(1));
        event.record(&other).unwrap();
        while !event.try_is_complete().unwrap() {}
        elapsed(&event, &event).unwrap();
    }));
    Ok(())
}
