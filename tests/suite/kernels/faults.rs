//! Faults, and ends with work pending.

use std::time::Instant;

use gpu_timer::scope;

use super::*;

on_both!(
    a_fault_that_the_program_has_not_seen_is_in_the_report,
    a_fault_that_the_program_has_seen_is_known_on_any_thread,
    a_process_may_exit_with_work_pending,
    a_forked_child_may_read_and_drop_the_profiler,
    a_forked_child_does_not_wait_for_its_parents_launches,
    a_forked_child_cannot_start_kernel_mode,
);

on_stand_in!(injected: each_error_that_ends_a_context_is_a_fault);

fn each_error_that_ends_a_context_is_a_fault() -> AnyResult {
    let rig = rig();
    let is_fault = |code: &i64| {
        let (profiler, _on) = installed();
        stand_in::control(c"fail", 0, *code);
        // SAFETY: the stream is alive.
        let answer = unsafe { cudarc::driver::sys::cuStreamSynchronize(rig.stream.cu_stream()) };
        assert_eq!(answer as i64, *code);
        profiler.report().unwrap().fault().is_some()
    };
    let fatal = [4, 214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];
    let found: Vec<_> = [1, 2, 701, 999].into_iter().chain(fatal).filter(is_fault).collect();
    assert_eq!(found, fatal);
    Ok(())
}

/// Leaves one call finished, and one cut off by a fault.
fn fault(rig: &Rig, profiler: &Profiler) -> AnyResult {
    {
        scope!(&rig.stream, "before");
        rig.spin(ms(1));
    }
    profiler.report()?;
    scope!(&rig.stream, "faulty");
    rig.trap_after(ms(1));
    Ok(())
}

#[track_caller]
fn assert_cut_off(report: &Report) {
    assert_eq!(
        (outline(report.rows()).as_str(), report.pending()),
        ("before 1 [spin 1], faulty 0", 0),
        "{report}"
    );
    assert_eq!([Reason::Failed, Reason::Incomplete].map(|reason| lost(report, reason)), [1, 1]);
    assert_fault(report.fault().unwrap());
}

fn a_fault_that_the_program_has_not_seen_is_in_the_report() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    fault(&rig, &profiler)?;
    assert_cut_off(&profiler.report()?);
    Ok(())
}

fn a_fault_that_the_program_has_seen_is_known_on_any_thread() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    fault(&rig, &profiler)?;
    assert!(rig.stream.synchronize().is_err());
    assert_cut_off(&on_new_thread(|| profiler.report())?);
    Ok(())
}

/// The check is that of every test: its process must end well.
fn a_process_may_exit_with_work_pending() -> AnyResult {
    let (rig, profiler) = (rig(), installed());
    std::mem::forget(gpu_timer::Scope::enter(&rig.stream, "open"));
    (0..3_000).for_each(|_| rig.spin(us(100)));
    assert!(profiler.0.try_report()?.rows().iter().all(|row| row.calls() == 0));
    std::mem::forget((rig, profiler));
    Ok(())
}

/// The child's check holds, and the parent keeps `kept` as if nothing had happened.
#[track_caller]
fn assert_in_child<T>(kept: T, check: impl FnOnce(T) -> bool) -> T {
    let mut status = -1;
    // SAFETY: no other thread is in the profiler, and the child ends without returning.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::_exit(i32::from(!check(kept)));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
    kept
}

fn a_forked_child_may_read_and_drop_the_profiler() -> AnyResult {
    let (rig, (profiler, on)) = (rig(), installed());
    rig.spin(ms(1));
    profiler.report()?;
    let (profiler, _on) = assert_in_child((profiler, on), |(profiler, _on)| {
        profiler.report().is_ok_and(|report| report.rows().is_empty())
    });
    rig.spin(ms(1));
    assert_whole(&profiler.report()?, "(no scope) 1 [spin 2]");
    Ok(())
}

fn a_forked_child_does_not_wait_for_its_parents_launches() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    rig.held(|| {
        assert_in_child(Instant::now(), |began| {
            profiler.report().is_ok_and(|report| report.pending() == 0)
                && began.elapsed() < ms(4_000)
        })
    });
    assert_whole(&profiler.report()?, "(no scope) 1 [hold 1]");
    Ok(())
}

fn a_forked_child_cannot_start_kernel_mode() -> AnyResult {
    let (_rig, _installed) = (rig(), installed());
    assert_in_child((), |()| {
        let built = Profiler::builder().kernels().build();
        built.is_err_and(|error| error.to_string().contains("after the fork"))
    });
    Ok(())
}
