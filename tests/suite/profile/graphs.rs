//! Scopes inside graph captures. `capture` fails if the capture is invalidated.

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use gpu_timer::profile::Kind;
use gpu_timer::{Scope, scope};

use super::*;

on_both!(
    every_replay_is_a_sample,
    once_prepared_a_captured_scope_does_not_wait,
    nothing_on_any_thread_breaks_a_capture,
    a_scope_with_one_end_in_a_capture_is_left_out,
    a_graph_outlives_its_profiler,
    a_full_ring_loses_the_oldest_and_says_so,
    the_room_of_a_destroyed_graph_is_used_again,
    two_handles_on_a_context_share_its_stamps,
    a_stream_keeps_its_track_when_another_handle_is_dropped,
    copies_of_a_graph_that_overlap_give_no_false_reading,
);
on_stand_in!(counted:
    the_stamps_are_freed_after_their_last_graph,
    a_report_waits_for_a_graph_whose_stream_is_gone,
    the_stamps_stay_while_any_handle_does_and_are_freed_through_it,
);

pub fn captured_step(rig: &Rig) -> AnyResult<CudaGraph> {
    capture(&rig.stream, || {
        scope!(&rig.stream, "step");
        rig.spin(us(100));
        scoped_spin(rig, "layer", us(300));
        Ok(())
    })
}

pub fn replay(graph: &CudaGraph, times: usize) {
    (0..times).for_each(|_| graph.launch().unwrap());
}

fn every_replay_is_a_sample() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let graph = captured_step(&rig)?;
    assert_report(&profiler.report()?, "", &[]);
    replay(&graph, 500);
    let report = profiler.report()?;
    assert_report(&report, "step 500 [layer 500]", &[]);
    let (step, layer) = (&report.rows()[0], &report.rows()[0].children()[0]);
    assert_near(step.median().unwrap(), us(400));
    assert_near(layer.median().unwrap(), us(300));
    assert_eq!(step.self_time(), step.total() - layer.total());
    assert_eq!((step.kind(), step.host_time()), (Kind::Graph, None));

    // The samples of a graph that is gone still arrive.
    replay(&graph, 5);
    drop(graph);
    rig.sync();
    assert_report(&profiler.report()?, "step 505 [layer 505]", &[]);
    Ok(())
}

fn once_prepared_a_captured_scope_does_not_wait() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let other = rig.new_stream();
    profiler.prepare(&other)?;
    let graph = rig.held(|| {
        profiler.prepare(&other)?;
        capture(&other, || {
            scope!(&other, "captured");
            profiler.try_report()?;
            Ok(())
        })
    })?;
    replay(&graph, 2);
    assert_report(&profiler.report()?, "captured 2", &[]);
    Ok(())
}

fn nothing_on_any_thread_breaks_a_capture() -> AnyResult {
    let rig = Rig::new();
    let other = rig.new_stream();
    let whole_life = || {
        let (profiler, _on) = installed();
        profiler.prepare(&other).unwrap();
        for _ in 0..40 {
            scope!(&other, "beside");
            rig.spin_on(&other, us(100));
        }
        profiler.try_report().unwrap();
        assert_report(&profiler.take_report().unwrap(), "beside 40", &[]);
    };
    for stream in [rig.stream.clone(), rig.blocking_stream()] {
        let (profiler, _on) = installed();
        drop(Scope::enter(&stream, "before"));
        let graph = capture(&stream, || {
            drop(Scope::enter(&stream, "inside"));
            whole_life();
            on_new_thread(whole_life);
            on_new_thread(|| profiler.report())?;
            Ok(profiler.report().map(drop)?)
        })?;
        replay(&graph, 3);
        assert_report(&profiler.report()?, "before 1, inside 3", &[]);
    }
    Ok(())
}

fn a_scope_with_one_end_in_a_capture_is_left_out() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let enter = |label| Scope::enter(&rig.stream, label);
    let (around, ends_inside, mut open) = (enter("around"), enter("ends inside"), Vec::new());
    let first = capture(&rig.stream, || {
        drop(ends_inside);
        scoped_spin(&rig, "whole", us(10));
        open.extend([enter("ends outside"), enter("ends in the next")]);
        Ok(())
    })?;
    let second = capture(&rig.stream, || {
        open.pop();
        rig.spin(us(1));
        Ok(())
    })?;
    drop((open, around));
    [first, second].iter().for_each(|graph| replay(graph, 2));
    rig.sync();
    assert_report(&profiler.report()?, "around 1, whole 2", &[(Reason::SplitByCapture, 3)]);
    Ok(())
}

fn a_graph_outlives_its_profiler() -> AnyResult {
    let (rig, first) = (Rig::new(), installed());
    let graph = captured_step(&rig)?;
    replay(&graph, 3);
    drop(first);
    // Another profiler's whole life is a chance to free the first one's ring too early.
    let second = installed();
    second.0.prepare(&rig.stream)?;
    replay(&graph, 3);
    assert_report(&second.0.report()?, "", &[]);
    drop(second);
    replay(&graph, 3);
    Ok(rig.stream.synchronize()?)
}

fn a_full_ring_loses_the_oldest_and_says_so() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::RingSlots, 10));
    let graph = captured_step(&rig)?;
    replay(&graph, 50);
    rig.sync();
    let (report, lost) = (profiler.take_report()?, Reason::Over(Limit::RingSlots));
    assert_report(&report, "step 8 [layer 8]", &[(lost, 84)]);
    assert_says(&report, "left out: 84 (Limit::RingSlots is 16)");
    replay(&graph, 8);
    assert_report(&profiler.report()?, "step 8 [layer 8]", &[]);
    Ok(())
}

fn the_room_of_a_destroyed_graph_is_used_again() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed_with(Limit::GraphScopes, 2));
    let graphs = [captured_step(&rig)?, captured_step(&rig)?];
    graphs.iter().for_each(|graph| replay(graph, 1));
    let over = [(Reason::Over(Limit::GraphScopes), 2)];
    assert_report(&profiler.take_report()?, "step 1 [layer 1]", &over);
    drop(graphs);
    // The driver tells of a graph's end in its own time.
    std::thread::sleep(ms(200));
    let graph = captured_step(&rig)?;
    replay(&graph, 3);
    assert_report(&profiler.report()?, "step 3 [layer 3]", &[]);
    Ok(())
}

fn copies_of_a_graph_that_overlap_give_no_false_reading() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let other = rig.new_stream();
    rig.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    scoped_spin(&rig, "long", ms(500));
    let graph = rig.stream.end_capture(CUgraphInstantiate_flags(0))?.unwrap();
    let mut copy = std::ptr::null_mut();
    // SAFETY: the graph and the stream are alive, and the copy is never destroyed.
    unsafe {
        sys::cuGraphInstantiateWithFlags(&mut copy, graph.cu_graph(), 0).result()?;
        replay(&graph, 1);
        sys::cuGraphLaunch(copy, other.cu_stream()).result()?;
    }
    other.synchronize()?;
    replay(&graph, 1);
    assert_report(&profiler.report()?, "long 1", &[(Reason::Overlapped, 2)]);
    Ok(())
}

fn two_handles_on_a_context_share_its_stamps() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    profiler.prepare(cudarc::driver::CudaContext::new(0)?.default_stream())?;
    let (other, blocking) = (rig.new_stream(), rig.blocking_stream());
    let captured_scope = |captured, on: &_| {
        capture(captured, || {
            scope!(on, "captured");
            Ok(())
        })
    };
    let graph = rig.held(|| {
        // Neither does a scope wait that is beside a capture, and cannot be stamped.
        let unprepared = installed();
        captured_scope(&blocking, &rig.gpu.context.default_stream())?;
        drop(unprepared);
        captured_scope(&other, &other)
    })?;
    for replays in 1..=2 {
        replay(&graph, 1);
        assert_report(&profiler.report()?, &format!("captured {replays}"), &[]);
    }
    Ok(())
}

fn a_stream_keeps_its_track_when_another_handle_is_dropped() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    // Both handles' default streams are one stream.
    drop(Scope::enter(cudarc::driver::CudaContext::new(0)?.default_stream(), "first"));
    for _ in 0..3 {
        drop(Scope::enter(rig.gpu.context.default_stream(), "later"));
        profiler.report()?;
    }
    let mut trace = Vec::new();
    profiler.report()?.write_chrome_trace(&mut trace)?;
    assert_eq!(String::from_utf8(trace)?.matches("GPU 0 stream").count(), 1);
    Ok(())
}

fn the_stamps_stay_while_any_handle_does_and_are_freed_through_it() -> AnyResult {
    let rig = Rig::new();
    let live = || [c"modules", c"allocations"].map(stand_in::live);
    let (before, (profiler, on)) = (live(), installed());
    profiler.prepare(cudarc::driver::CudaContext::new(0)?.default_stream())?;
    profiler.prepare(&rig.stream)?;
    let calls = stand_in::calls(|| drop(profiler.take_report()));
    assert!(!calls.iter().any(|call| call.contains("Unload")), "{calls:?}");
    let graph = captured_step(&rig)?;
    drop((on, profiler));
    assert_eq!(live(), before.map(|count| count + 1));
    drop(graph);
    Profiler::new().prepare(&rig.stream)?;
    assert_eq!(live(), before);
    Ok(())
}

fn a_report_waits_for_a_graph_whose_stream_is_gone() -> AnyResult {
    let (rig, (profiler, _on)) = (Rig::new(), installed());
    let other = rig.new_stream();
    let graph = capture(&other, || {
        scope!(&other, "orphan");
        Ok(rig.gpu.spin(&other, ms(5))?)
    })?;
    replay(&graph, 20);
    drop((graph, other));
    std::thread::scope(|threads| {
        // The stand-in's devices run only while it is being called.
        threads.spawn(|| rig.gpu.context.synchronize());
        assert_report(&profiler.report().unwrap(), "orphan 20", &[]);
    });
    Ok(())
}

fn the_stamps_are_freed_after_their_last_graph() -> AnyResult {
    let rig = Rig::new();
    let live = || [c"modules", c"allocations"].map(stand_in::live);
    let (before, first) = (live(), installed());
    let graph = captured_step(&rig)?;
    drop(first);
    assert_eq!(live(), before.map(|count| count + 1));
    drop(graph);
    Profiler::new().prepare(&rig.stream)?;
    assert_eq!(live(), before);

    let second = installed();
    drop((captured_step(&rig)?, rig, second));
    assert_eq!([c"contexts", c"events"].map(stand_in::live), [0, 0]);
    Ok(())
}
