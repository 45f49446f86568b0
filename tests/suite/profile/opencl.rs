//! The profiler on OpenCL queues.

use gpu_timer::opencl3::command_queue::{CL_QUEUE_REFERENCE_COUNT, get_command_queue_info};
use gpu_timer::opencl3::error_codes::CL_OUT_OF_RESOURCES;
use gpu_timer::opencl3::event::set_user_event_status;
use gpu_timer::profile::Kind;
use gpu_timer::{Error, Scope, Timeline, scope};

use super::trace::{Slice, assert_inside, slices, track_name};
use super::*;
use crate::rig::opencl::Rig;

on_opencl!(
    scopes_nest_and_never_wait,
    slices_lie_where_their_kernels_ran,
    a_queue_has_one_track_while_any_timeline_is_left,
    a_failed_command_is_the_reports_fault,
    finished_scopes_make_room_and_keep_nothing_of_the_queue,
);

fn scopes_nest_and_never_wait(rig: &Rig) -> AnyResult {
    let (s, (profiler, _on)) = (rig.timeline(), installed());
    profiler.prepare(&s)?;
    let early = rig.held(|| {
        scope!(&s, "step");
        for _ in 0..20 {
            scope!(&s, "layer");
            rig.spin(ms(1));
        }
        profiler.try_report()
    })?;
    assert_eq!(early.pending(), 20);
    let report = profiler.report()?;
    assert_report(&report, "step 1 [layer 20]", &[]);
    let (step, layer) = (&report.rows()[0], &report.rows()[0].children()[0]);
    rig.assert_near(layer.min().unwrap(), ms(1));
    assert_eq!((step.kind(), step.total()), (Kind::Device, step.self_time() + layer.total()));
    Ok(())
}

fn slices_lie_where_their_kernels_ran(rig: &Rig) -> AnyResult {
    let (other, (profiler, _on)) = (rig.sibling(), installed());
    // The scopes are queued long before they run, which only the device's stamps can show.
    let released = rig.held(|| {
        scope!(rig.timeline(), "outer");
        scope!(rig.timeline(), "inner");
        rig.spin(ms(20));
        std::thread::sleep(ms(60));
        std::time::Instant::now()
    });
    rig.sync();
    let stopwatch = released.elapsed();
    {
        scope!(Timeline::host(), "around");
        std::thread::sleep(ms(1));
        drop(Scope::enter(other.timeline(), "later"));
        other.sync();
        std::thread::sleep(ms(1));
    }
    let events = trace_events(&profiler.report()?);
    let one = |category, name| slices(&events, category, name)[0];
    let [outer, inner, later] = ["outer", "inner", "later"].map(|name| one("gpu", name));
    let (launch, around) = (one("host", "outer"), one("host", "around"));
    assert_inside(inner, outer);
    assert_inside(Slice { tid: around.tid, ..later }, around);
    assert!(launch.end - 500.0 < outer.start && outer.end < around.start + 500.0, "{outer:?}");
    assert_covers(us((inner.end - inner.start) as u64), ms(19), stopwatch);
    let tracks = [outer, later].map(|slice| track_name(&events, slice));
    assert_eq!(tracks, ["OpenCL queue 1", "OpenCL queue 2"]);
    Ok(())
}

fn a_queue_has_one_track_while_any_timeline_is_left(rig: &Rig) -> AnyResult {
    let (profiler, _on) = installed();
    drop(Scope::enter(Timeline::from_opencl(&rig.queue)?, "temporary"));
    profiler.report()?;
    drop(Scope::enter(rig.timeline(), "kept"));
    let events = trace_events(&profiler.report()?);
    for name in ["temporary", "kept"] {
        assert_eq!(track_name(&events, slices(&events, "gpu", name)[0]), "OpenCL queue 1");
    }
    Ok(())
}

fn a_failed_command_is_the_reports_fault(rig: &Rig) -> AnyResult {
    let (profiler, _on) = installed();
    drop(Scope::enter(rig.timeline(), "good"));
    let (doom, bad) = (rig.user_event(), Scope::enter(rig.timeline(), "bad"));
    rig.sync();
    let _kernel = rig.spinner.spin(&rig.queue, ms(1), &[doom.get()])?;
    drop(bad);
    set_user_event_status(doom.get(), CL_OUT_OF_RESOURCES).unwrap();
    let report = profiler.report()?;
    assert!(matches!(report.fault(), Some(Error::CommandFailed { .. })), "{report}");
    assert_says(outline(report.rows()), "good 1");
    assert_eq!(report.left_out()[0].reason(), Reason::Failed);
    Ok(())
}

fn finished_scopes_make_room_and_keep_nothing_of_the_queue(rig: &Rig) -> AnyResult {
    let (profiler, _on) = installed_with(Limit::Pending, 4);
    let queue = rig.spinner.queue(rig.properties)?;
    for _ in 0..100 {
        drop(Scope::enter(Timeline::from_opencl(&queue)?, "step"));
        queue.finish()?;
    }
    assert_report(&profiler.report()?, "step 100", &[]);
    // A driver's own thread may hold the last command's reference a little longer.
    let references = || get_command_queue_info(queue.get(), CL_QUEUE_REFERENCE_COUNT).unwrap();
    Ok(poll(|| Ok((references().to_uint() == 1).then_some(())))?)
}
