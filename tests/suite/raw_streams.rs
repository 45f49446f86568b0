//! CUDA streams that another library owns.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::result::stream::{self, StreamKind};
use cudarc::driver::sys::{self, CUstream};
use cudarc::driver::{CudaContext, CudaStream, result};
use gpu_timer::bench::Bench;
use gpu_timer::{Error, GpuTimer, Tag, Timeline, check};

use crate::rig::*;

on_both!(
    a_raw_stream_is_timed_and_left_to_its_owner,
    a_benchmark_and_the_check_take_a_raw_stream,
    a_context_that_is_not_primary_is_found_and_never_destroyed,
    a_green_contexts_stream_is_timed,
    borrowing_makes_no_primary_context,
    the_current_context_stays_as_it_was,
    special_handles_mean_the_context_that_is_current,
    borrowing_leaves_a_capture_valid,
    borrowing_again_and_again_holds_no_more_memory,
);

fn borrow(raw: CUstream) -> Result<Timeline, Error> {
    // SAFETY: each test drops what it has made of a stream before the stream and its context.
    unsafe { Timeline::from_cuda_stream(raw.cast()) }
}

fn own_stream() -> AnyResult<Arc<CudaStream>> {
    Ok(new_context().new_stream()?)
}

fn has_primary_context() -> AnyResult<bool> {
    let mut is_active = 0;
    // SAFETY: the pointers are to locals.
    unsafe { sys::cuDevicePrimaryCtxGetState(0, &mut 0, &mut is_active) }.result()?;
    Ok(is_active != 0)
}

fn a_raw_stream_is_timed_and_left_to_its_owner() -> AnyResult {
    let rig = Rig::new();
    let raw = stream::create(StreamKind::NonBlocking)?;
    let began = exact_stopwatch();
    let timer = GpuTimer::start(borrow(raw)?);
    // SAFETY: the stream is of the rig's context, and is destroyed last.
    unsafe {
        rig.spin_on(&rig.gpu.context.wrap_borrowed_stream(raw), ms(5));
        assert_covers(timer.elapsed()?, ms(5), began.elapsed());
        drop(timer);
        stream::synchronize(raw)?;
        stream::destroy(raw)?;
    }
    drop(rig);
    assert!(!has_primary_context()?);
    Ok(())
}

fn a_benchmark_and_the_check_take_a_raw_stream() -> AnyResult {
    let rig = Rig::new();
    let on = borrow(rig.stream.cu_stream())?;
    check::clock(&on)?;
    let measured = Bench::new(&on).samples(10).run(|| rig.gpu.spin(&rig.stream, us(500)))?;
    assert_near(measured.median().unwrap(), us(500));
    Ok(())
}

fn a_context_that_is_not_primary_is_found_and_never_destroyed() -> AnyResult {
    let rig = Rig::new();
    let owner = own_stream()?;
    let earlier = Tag::record(&owner)?;
    rig.gpu.context.bind_to_thread()?;
    // The second round is the one that lets go of the first one's handle.
    for _ in 0..2 {
        let tag = Tag::record(borrow(owner.cu_stream())?)?;
        (&tag - &earlier)?;
        assert_eq!(&tag - &Tag::record(&rig.stream)?, Err(Error::DifferentClocks));
    }
    GpuTimer::start(&owner).elapsed()?;
    Ok(owner.synchronize()?)
}

/// cudarc binds these calls only from CUDA 12.4 on.
fn a_green_contexts_stream_is_timed() -> AnyResult {
    macro_rules! driver {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            type Function = unsafe extern "C" fn($($type),*) -> sys::CUresult;
            driver_function::<Function>(stringify!($name))($($argument),*).result()?
        }};
    }
    const MULTIPROCESSORS: u32 = 1;
    const DEFAULT_STREAM: u32 = 1;
    const NON_BLOCKING: u32 = 1;
    let rig = Rig::new();
    let mut resource = [0u64; 128];
    let [mut description, mut green, mut raw] = [0usize; 3];
    // SAFETY: the types are those of `cuda.h`, and the resource has more room than its struct.
    unsafe {
        let resource = resource.as_mut_ptr();
        driver!(cuDeviceGetDevResource(0 => i32, resource => *mut u64, MULTIPROCESSORS => u32));
        driver!(cuDevResourceGenerateDesc(
            &mut description => &mut usize, resource => *mut u64, 1 => u32
        ));
        driver!(cuGreenCtxCreate(
            &mut green => &mut usize, description => usize, 0 => i32, DEFAULT_STREAM => u32
        ));
        driver!(cuGreenCtxStreamCreate(
            &mut raw => &mut usize, green => usize, NON_BLOCKING => u32, 0 => i32
        ));
        let timer = GpuTimer::start(borrow(raw as CUstream)?);
        std::thread::sleep(ms(20));
        assert!(timer.elapsed()? >= ms(10));
        drop(timer);
        assert_eq!(current_context(), Some(rig.gpu.context.cu_ctx()));
        stream::destroy(raw as CUstream)?;
        driver!(cuGreenCtxDestroy(green => usize));
    }
    Ok(())
}

fn borrowing_makes_no_primary_context() -> AnyResult {
    let owner = own_stream()?;
    let on = borrow(owner.cu_stream())?;
    GpuTimer::start(&on).elapsed()?;
    assert!(!has_primary_context()?);
    Ok(())
}

fn the_current_context_stays_as_it_was() -> AnyResult {
    let streams = [CudaContext::new(0)?.new_stream()?, own_stream()?];
    let contexts = streams.each_ref().map(|stream| Some(stream.context().cu_ctx()));
    for current in contexts.into_iter().chain([None]) {
        // SAFETY: the context is alive, or null.
        unsafe { result::ctx::set_current(current.unwrap_or(null_mut())) }?;
        for stream in &streams {
            let on = borrow(stream.cu_stream())?;
            assert_eq!(current_context(), current);
            GpuTimer::start(on).elapsed()?;
            assert_eq!(current_context(), current);
        }
    }
    Ok(())
}

fn special_handles_mean_the_context_that_is_current() -> AnyResult {
    let rig = Rig::new();
    let other = own_stream()?;
    let context = &rig.gpu.context;
    for (handle, stream) in
        [context.default_stream(), context.default_stream(), context.per_thread_stream()]
            .iter()
            .enumerate()
    {
        assert_says(
            on_new_thread(|| borrow(handle as CUstream)).unwrap_err(),
            "make a context current",
        );
        context.bind_to_thread()?;
        let on = borrow(handle as CUstream)?;
        other.context().bind_to_thread()?;
        let began = exact_stopwatch();
        let timer = GpuTimer::start(&on);
        rig.spin_on(stream, ms(20));
        assert_covers(timer.elapsed()?, ms(20), began.elapsed());
        let elsewhere = on_new_thread(|| timer.elapsed().err());
        assert_eq!(elsewhere, (handle == 2).then_some(Error::WrongThread));
    }
    Ok(())
}

fn borrowing_leaves_a_capture_valid() -> AnyResult {
    let rig = Rig::new();
    let graph = capture(&rig.stream, || {
        rig.spin(us(1));
        assert_eq!(Tag::record(borrow(rig.stream.cu_stream())?).unwrap_err(), Error::Capturing);
        Ok(())
    })?;
    assert_eq!(graphs::node_count(&graph), 1);
    Ok(())
}

fn borrowing_again_and_again_holds_no_more_memory() -> AnyResult {
    for owner in [own_stream()?, CudaContext::new(0)?.new_stream()?] {
        let once = || drop(borrow(owner.cu_stream()).unwrap());
        once();
        let (_, bytes) = process::allocations(|| (0..1000).for_each(|_| once()));
        assert!(bytes < 100, "{bytes}");
    }
    Ok(())
}

#[test]
fn with_no_driver_a_raw_stream_is_an_error() {
    process::in_child(module_path!(), "with_no_driver_a_raw_stream_is_an_error", false, || {
        // SAFETY: this test has its process to itself.
        unsafe { std::env::set_var("CUDA_VISIBLE_DEVICES", "") };
        assert_says(borrow(null_mut()).unwrap_err(), "needs a CUDA driver");
        Ok(())
    });
}

#[cfg(feature = "profile")]
mod profiled {
    use gpu_timer::scope;

    use super::*;
    use crate::profile::{assert_report, installed};

    on_both!(
        a_report_is_read_after_the_owner_has_dropped_everything,
        a_profiler_lets_go_of_a_borrowed_context,
        a_timeline_for_each_scope_makes_no_context_wait_for_another,
        the_null_and_legacy_handles_are_one_stream,
    );

    fn a_report_is_read_after_the_owner_has_dropped_everything() -> AnyResult {
        let (profiler, _on) = installed();
        let rig = Rig::new();
        let on = borrow(rig.stream.cu_stream())?;
        rig.held(|| {
            scope!(&on, "step");
            rig.spin(ms(2));
        });
        let graph = capture(&rig.stream, || {
            scope!(&on, "replayed");
            rig.spin(ms(1));
            Ok(())
        })?;
        graph.launch()?;
        rig.sync();
        drop((graph, on, rig));
        let report = profiler.report()?;
        assert_report(&report, "step 1, replayed 1", &[]);
        assert_near(report.rows()[0].total(), ms(2));
        assert!(!has_primary_context()?);
        Ok(())
    }

    fn a_timeline_for_each_scope_makes_no_context_wait_for_another() -> AnyResult {
        let other = own_stream()?;
        let (profiler, _on) = installed();
        let rig = Rig::new();
        let step = |raw| borrow(raw).map(|on| drop(gpu_timer::Scope::enter(on, "step")));
        let both = || step(rig.stream.cu_stream()).and_then(|()| step(other.cu_stream()));
        both()?;
        rig.held(|| both().and_then(|()| both()))?;
        assert_report(&profiler.report()?, "step 6", &[]);
        Ok(())
    }

    fn the_null_and_legacy_handles_are_one_stream() -> AnyResult {
        let (profiler, _on) = installed();
        let rig = Rig::new();
        {
            scope!(borrow(null_mut())?, "outer");
            scope!(borrow(std::ptr::without_provenance_mut(1))?, "inner");
            rig.spin_on(&rig.gpu.context.default_stream(), ms(2));
        }
        let report = profiler.report()?;
        let outer = &report.rows()[0];
        assert_eq!(outer.total(), outer.self_time() + outer.children()[0].total());
        Ok(())
    }

    /// A new context may get the handle of one that was destroyed.
    fn a_profiler_lets_go_of_a_borrowed_context() -> AnyResult {
        let (profiler, _on) = installed();
        for _ in 0..3 {
            let owner = own_stream()?;
            drop(gpu_timer::Scope::enter(borrow(owner.cu_stream())?, "step"));
            assert_report(&profiler.take_report()?, "step 1", &[]);
            owner.synchronize()?;
        }
        Ok(())
    }
}

#[cfg(feature = "cupti")]
mod kernel_mode {
    use gpu_timer::profile::Profiler;

    use super::*;
    use crate::profile::assert_report;

    on_both!(a_raw_streams_kernels_go_to_its_scope);

    fn a_raw_streams_kernels_go_to_its_scope() -> AnyResult {
        stand_in::load_cupti_if_loaded();
        let rig = Rig::new();
        let profiler = Profiler::builder().kernels().build()?;
        let _on = profiler.install();
        {
            gpu_timer::scope!(borrow(rig.stream.cu_stream())?, "step");
            rig.spin(ms(2));
        }
        let report = profiler.report()?;
        assert_report(&report, "step 1 [spin 1]", &[]);
        assert_near(report.rows()[0].busy().unwrap(), ms(2));
        Ok(())
    }
}
