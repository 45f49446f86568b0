//! In a program whose streams, threads and contexts come and go, the profiler neither blocks nor
//! grows.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use cudarc::driver::{CudaContext, CudaStream};
use gpu_timer::{Scope, Timeline, scope};

use super::*;
use crate::rig::process::{allocations, bytes_in_use};

on_both!(
    a_warm_scope_passes_another_threads_full_queue,
    a_read_that_does_not_wait_passes_another_threads_full_queue,
    a_jobs_context_is_released_when_a_scope_meets_the_next,
    so_is_one_that_two_profilers_have_met,
    a_scope_in_a_pthread_keys_destructor_is_counted,
);
on_stand_in!(counted:
    streams_that_come_and_go_share_their_events,
    another_streams_backlog_leaves_a_warm_scope_its_events,
    a_context_that_was_met_while_the_trace_was_full_is_warm,
    a_read_makes_no_event_though_every_anchor_is_in_use,
    threads_that_have_exited_cost_nothing,
    a_warm_scope_allocates_nothing,
);

const PATIENCE: Duration = ms(3000);

fn a_warm_scope_passes_another_threads_full_queue() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let (idle, unseen) = (rig.new_stream(), rig.new_stream());
    let burst = |stream| (0..40).for_each(|_| drop(Scope::enter(stream, "request")));
    rig.held(|| (0..5).for_each(|_| burst(&rig.stream)));
    burst(&idle);
    profiler.report()?;
    assert!(rig.passes_a_full_queue(PATIENCE, || {
        for stream in [&idle, &unseen] {
            burst(stream);
            // The trace's clock is due to be tied to the host's again.
            std::thread::sleep(ms(50));
        }
    }));
    assert_eq!(outline(profiler.report()?.rows()), "request 320");
    Ok(())
}

fn a_read_that_does_not_wait_passes_another_threads_full_queue() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let streams = [(); 4].map(|()| rig.new_stream());
    // The read finds far more finished events than a steady program has use for.
    rig.held(|| {
        for stream in &streams {
            stream.join(&rig.stream).unwrap();
            (0..200).for_each(|_| drop(Scope::enter(stream, "backlog")));
        }
    });
    rig.gpu.context.synchronize()?;
    drop(streams);
    let read = || assert_eq!(outline(profiler.try_report().unwrap().rows()), "backlog 800");
    assert!(rig.passes_a_full_queue(PATIENCE, read));
    Ok(())
}

fn streams_that_come_and_go_share_their_events() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    stand_in::freeze(0);
    // Streams that are still alive keep their handles from being used again.
    let mut served = Vec::new();
    let mut serve = |requests| {
        for _ in 0..requests {
            let stream = rig.new_stream();
            drop(Scope::enter(&stream, "request"));
            stream.synchronize().unwrap();
            stand_in::skip(us(200));
            served.push(stream);
        }
    };
    serve(400);
    let calls = stand_in::calls(|| serve(400));
    assert!(!calls.contains(&"cuEventCreate") && !calls.contains(&"cuEventDestroy_v2"));
    assert!(stand_in::live(c"events") < 200);
    assert_report(&profiler.report()?, "request 800", &[]);
    Ok(())
}

/// The backlog's thread may be blocked after any of its scopes, and no event can be made then.
fn another_streams_backlog_leaves_a_warm_scope_its_events() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let idle = rig.new_stream();
    stand_in::freeze(0);
    let request = || {
        stand_in::skip(ms(30));
        scope!(&idle, "request");
        scope!(&idle, "kernel");
    };
    (0..100).for_each(|_| request());
    rig.spin(ms(20_000));
    for backlog in 1..=200 {
        drop(Scope::enter(&rig.stream, "backlog"));
        let calls = stand_in::calls(|| drop((request(), profiler.try_report())));
        assert!(!calls.contains(&"cuEventCreate"), "behind {backlog} scopes");
    }
    rig.sync();
    assert_report(&profiler.report()?, "request 300 [kernel 300], backlog 200", &[]);
    Ok(())
}

fn a_context_that_was_met_while_the_trace_was_full_is_warm() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 1));
    drop(Scope::enter(Timeline::host(), "fills the trace"));
    profiler.report()?;
    let graph = super::graphs::captured_step(&rig)?;
    let request = || {
        drop(Scope::enter(&rig.stream, "request"));
        super::graphs::replay(&graph, 1);
        rig.sync();
        profiler.try_report().unwrap();
    };
    request();
    profiler.take_report()?;
    assert!(!stand_in::calls(request).contains(&"cuEventCreate"));
    Ok(())
}

/// Making one would block the read behind any full queue.
fn a_read_makes_no_event_though_every_anchor_is_in_use() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    stand_in::freeze(0);
    rig.spin(ms(60_000));
    for _ in 0..40 {
        drop(Scope::enter(&rig.stream, "backlog"));
        stand_in::skip(ms(30));
    }
    stand_in::skip(ms(40_000));
    assert!(!stand_in::calls(|| drop(profiler.try_report())).contains(&"cuEventCreate"));
    rig.sync();
    assert_report(&profiler.report()?, "backlog 40", &[]);
    Ok(())
}

/// Runs jobs that each make a context, and has each profiler time a scope in it.
fn jobs_release_their_contexts(profilers: &[Profiler]) -> AnyResult {
    let mut earlier = Weak::<CudaContext>::new();
    for job in 0..3 {
        let stream = new_context().new_stream()?;
        for profiler in profilers {
            let _on = profiler.install();
            drop(Scope::enter(&stream, "job"));
            if job == 1 {
                let scoped = || {
                    scope!(&stream, "replay");
                    Ok(())
                };
                capture(&stream, scoped)?.launch()?;
                stream.synchronize()?;
            }
        }
        assert_eq!(earlier.strong_count(), 0, "the context before job {job} is still held");
        earlier = Arc::downgrade(stream.context());
    }
    for profiler in profilers {
        assert_report(&profiler.report()?, "job 3, replay 1", &[]);
    }
    assert_eq!(earlier.strong_count(), 0, "a read that waits left the last context held");
    Ok(())
}

fn a_jobs_context_is_released_when_a_scope_meets_the_next() -> AnyResult {
    jobs_release_their_contexts(&[Profiler::builder().limit(Limit::TraceEvents, 0).build()?])
}

fn so_is_one_that_two_profilers_have_met() -> AnyResult {
    jobs_release_their_contexts(&[Profiler::new(), Profiler::new()])
}

fn threads_that_have_exited_cost_nothing() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::TraceEvents, 0));
    let own = rig.gpu.context.per_thread_stream();
    stand_in::freeze(0);
    let serve = |threads| {
        for _ in 0..threads {
            on_new_thread(|| drop(Scope::enter(&own, "request")));
            stand_in::skip(ms(1));
        }
    };
    // Enough for the row to have its histogram.
    serve(300);
    let (bytes, events) = (bytes_in_use(), stand_in::live(c"events"));
    serve(500);
    assert!(bytes_in_use() - bytes < 20_000, "{} more bytes", bytes_in_use() - bytes);
    assert!(stand_in::live(c"events") - events < 100);
    assert_report(&profiler.report()?, "request 800", &[]);
    Ok(())
}

fn a_warm_scope_allocates_nothing() -> AnyResult {
    const STEPS: usize = 1000;
    let rig = Rig::new();
    let other = rig.new_stream();
    stand_in::freeze(0);
    let step = |number: usize| {
        scope!(Timeline::host(), "request");
        scope!(&rig.stream, "step");
        for layer in 0..2 {
            scope!(&rig.stream, "layer {layer}");
            let _beside = Scope::enter(&other, number % 3);
            stand_in::skip(us(20));
        }
    };
    let warm_allocations = |trace_events| {
        let _on = installed_with(Limit::TraceEvents, trace_events);
        let steps = || (0..STEPS).for_each(step);
        (0..2).for_each(|_| steps());
        allocations(steps).0
    };
    // With no trace, and with one that is full.
    assert_eq!([0, 100].map(warm_allocations), [0, 0]);
    // A trace that has room must grow, but seldom.
    assert!(warm_allocations(usize::MAX) < STEPS / 20);
    Ok(())
}

fn a_scope_in_a_pthread_keys_destructor_is_counted() -> AnyResult {
    static STREAM: OnceLock<Arc<CudaStream>> = OnceLock::new();
    static KEY: AtomicU32 = AtomicU32::new(0);
    static OPENED: AtomicU64 = AtomicU64::new(0);
    fn open_scopes() {
        scope!(Timeline::host(), "outer");
        scope!(STREAM.get(), "inner {}", OPENED.fetch_add(2, SeqCst));
    }
    /// Puts itself off until the round in which the standard library has cleaned up the thread.
    unsafe extern "C" fn destructor(round: *mut c_void) {
        if round.addr() == 3 {
            return open_scopes();
        }
        // SAFETY: the key is alive, and its value is only a number.
        unsafe { libc::pthread_setspecific(KEY.load(SeqCst), round.wrapping_byte_add(1)) };
    }
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    STREAM.get_or_init(|| rig.stream.clone());
    // SAFETY: the pointer is to a static.
    unsafe { libc::pthread_key_create(KEY.as_ptr(), Some(destructor)) };
    for has_used_scopes in [true, false] {
        on_new_thread(|| {
            has_used_scopes.then(open_scopes);
            // SAFETY: as in the destructor.
            unsafe { libc::pthread_setspecific(KEY.load(SeqCst), std::ptr::without_provenance(1)) };
        });
    }
    let report = profiler.report()?;
    let counted = calls(report.rows()) + left_out(&report, |reason| reason != Reason::Unplaced);
    assert_eq!((OPENED.load(SeqCst), counted), (6, 6), "{report}");
    Ok(())
}
