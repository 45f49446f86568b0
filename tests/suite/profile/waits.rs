//! A read waits for a graph's replays from any thread, and uses none of the program's streams.

use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cudarc::driver::sys::{self, CUgraph, CUgraphInstantiate_flags, CUresult, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, result};
use gpu_timer::{Parent, Scope, scope};

use super::graphs::{captured_step, replay};
use super::*;
use crate::rig::graphs::{Cloned, node_count};

on_both!(
    any_thread_waits_for_replays_on_any_stream,
    scopes_that_are_only_on_a_forked_stream_are_waited_for,
    each_fork_is_waited_for,
    a_graph_that_was_dropped_is_waited_for,
    a_scope_long_after_the_first_is_waited_for_even_after_a_loss,
    a_loss_leaves_the_replays_of_several_streams_in_doubt,
    a_trap_after_the_first_scope_ends_the_wait,
    a_read_ends_though_replays_keep_coming,
    a_read_holds_up_no_other_stream,
    several_threads_may_capture_one_graph,
    a_capture_gains_one_node_besides_its_stamps,
    a_stream_that_made_room_for_others_is_still_waited_for,
);
on_stand_in!(taught: a_conditional_body_gets_no_event_and_the_report_says_so);
mod real {
    use super::{a_conditional_body_runs_with_its_scopes, a_graph_that_allocates_is_waited_for};
    on_gpu!("needs a GPU": a_conditional_body_runs_with_its_scopes, a_graph_that_allocates_is_waited_for);
}

const MISSING: &str = "replays may be missing";

#[track_caller]
fn assert_complete(report: &Report, rows: &str) {
    assert_report(report, rows, &[]);
    assert!(!report.to_string().contains(MISSING), "{report}");
}

/// Replays that have not begun by the time that a read does.
fn replay_late(rig: &Rig, graph: &CudaGraph, times: usize) {
    rig.spin(ms(50));
    replay(graph, times);
}

fn any_thread_waits_for_replays_on_any_stream() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let other = rig.new_stream();
    let graph = captured_step(&rig)?;
    let clone = Cloned::new(&graph)?;
    assert_complete(&on_new_thread(|| profiler.report())?, "");
    replay_late(&rig, &graph, 2);
    assert_complete(&on_new_thread(|| profiler.take_report())?, "step 2 [layer 2]");
    rig.spin_on(&other, ms(50));
    clone.launch(&other)?;
    assert_complete(&on_new_thread(|| profiler.take_report())?, "step 1 [layer 1]");
    assert_no_intrusion();
    Ok(())
}

fn scopes_that_are_only_on_a_forked_stream_are_waited_for() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let side = rig.new_stream();
    let graph = capture(&rig.stream, || {
        side.join(&rig.stream)?;
        scope!(&side, "forked");
        rig.spin_on(&side, ms(5));
        Ok(rig.stream.join(&side)?)
    })?;
    replay_late(&rig, &graph, 5);
    assert_complete(&profiler.report()?, "forked 5");
    Ok(())
}

fn each_fork_is_waited_for() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let graph = capture(&rig.stream, || {
        let start = rig.stream.record_event(None)?;
        for (label, length) in [("short", ms(1)), ("long", ms(100))] {
            let side = rig.new_stream();
            side.wait(&start)?;
            scope!(&side, label);
            rig.spin_on(&side, length);
            rig.stream.join(&side)?;
        }
        Ok(())
    })?;
    replay(&graph, 1);
    assert_complete(&profiler.report()?, "short 1, long 1");
    Ok(())
}

fn a_graph_that_was_dropped_is_waited_for() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    replay_late(&rig, &captured_step(&rig)?, 3);
    assert_complete(&profiler.report()?, "step 3 [layer 3]");
    Ok(())
}

fn a_scope_long_after_the_first_is_waited_for_even_after_a_loss() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed_with(Limit::RingSlots, 4);
    let graph = capture(&rig.stream, || {
        for (label, length) in [("first", us(1)), ("second", ms(20)), ("third", ms(20))] {
            scoped_spin(&rig, label, length);
        }
        Ok(())
    })?;
    for _ in 0..2 {
        replay(&graph, 1);
        assert_complete(&profiler.take_report()?, "first 1, second 1, third 1");
        replay(&graph, 3);
        rig.sync();
        assert_eq!(left_out(&profiler.take_report()?, |_| true), 5);
    }
    Ok(())
}

fn a_loss_leaves_the_replays_of_several_streams_in_doubt() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed_with(Limit::RingSlots, 4);
    let side = rig.new_stream();
    let graph = capture(&rig.stream, || {
        side.join(&rig.stream)?;
        drop(Scope::enter(&side, "side"));
        drop(Scope::enter(&rig.stream, "main"));
        Ok(rig.stream.join(&side)?)
    })?;
    replay(&graph, 5);
    rig.sync();
    assert_says(profiler.report()?, MISSING);
    Ok(())
}

fn a_trap_after_the_first_scope_ends_the_wait() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let graph = capture(&rig.stream, || {
        scoped_spin(&rig, "fine", us(1));
        scope!(&rig.stream, "doomed");
        rig.trap_after(ms(50));
        Ok(())
    })?;
    replay(&graph, 1);
    let report = profiler.report()?;
    assert_eq!(outline(report.rows()), "fine 1");
    assert_fault(report.fault().unwrap());
    Ok(())
}

fn a_read_ends_though_replays_keep_coming() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let graph = capture(&rig.stream, || {
        scoped_spin(&rig, "step", ms(20));
        Ok(())
    })?;
    let has_read = AtomicBool::new(false);
    replay(&graph, 5);
    std::thread::scope(|threads| -> AnyResult {
        let reader = threads.spawn(|| {
            let report = profiler.report();
            has_read.store(true, SeqCst);
            report
        });
        // Four or more are always queued.
        let mut launched = 5;
        while !has_read.load(SeqCst) {
            if launched - calls(profiler.try_report()?.rows()) < 5 {
                replay(&graph, 1);
                launched += 1;
            }
            std::thread::sleep(ms(1));
        }
        assert!(calls(reader.join().unwrap()?.rows()) >= 5);
        Ok(())
    })
}

fn a_read_holds_up_no_other_stream() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    // Fewer than the hardware has queues, so that none shares one with the held stream.
    let others = [(); 4].map(|()| rig.new_stream());
    let graph = captured_step(&rig)?;
    let report = std::thread::scope(|threads| {
        let reader = rig.held(|| {
            replay(&graph, 1);
            let reader = threads.spawn(|| profiler.report());
            std::thread::sleep(ms(100));
            for stream in &others {
                rig.spin_on(stream, us(10));
                stream.synchronize().unwrap();
            }
            assert!(!reader.is_finished());
            reader
        });
        reader.join().unwrap()
    })?;
    assert_complete(&report, "step 1 [layer 1]");
    Ok(())
}

fn several_threads_may_capture_one_graph() -> AnyResult {
    const ROUNDS: usize = 20;
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let sides = [(); 4].map(|()| rig.new_stream());
    profiler.prepare(&rig.stream)?;
    for _ in 0..ROUNDS {
        rig.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        sides.iter().try_for_each(|side| side.join(&rig.stream))?;
        let parent = Parent::current();
        std::thread::scope(|threads| {
            for side in &sides {
                threads.spawn(|| {
                    for _ in 0..25 {
                        scope!(parent: &parent, &*side, "piece");
                        rig.spin_on(side, us(1));
                    }
                });
            }
        });
        sides.iter().try_for_each(|side| rig.stream.join(side))?;
        replay(&rig.stream.end_capture(CUgraphInstantiate_flags(0))?.unwrap(), 1);
    }
    assert_complete(&profiler.report()?, &format!("piece {}", ROUNDS * 100));
    Ok(())
}

fn a_capture_gains_one_node_besides_its_stamps() -> AnyResult {
    let rig = Rig::new();
    let _installed = installed();
    let graph = capture(&rig.stream, || {
        (0..10).for_each(|_| drop(Scope::enter(&rig.stream, "empty")));
        Ok(())
    })?;
    assert_eq!(node_count(&graph), 2 * 10 + 1);
    Ok(())
}

fn a_stream_that_made_room_for_others_is_still_waited_for() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed_with(Limit::Streams, 1);
    let graph = captured_step(&rig)?;
    drop(Scope::enter(rig.new_stream(), "request"));
    replay_late(&rig, &graph, 2);
    assert_complete(&profiler.report()?, "step 2 [layer 2], request 1");
    Ok(())
}

fn a_conditional_body_gets_no_event_and_the_report_says_so() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    stand_in::control(c"capture a body", 0, 0);
    let body = captured_step(&rig)?;
    assert_eq!(node_count(&body), 2 * 2 + 2);
    assert_says(profiler.report()?, MISSING);
    drop(body);
    assert_complete(&profiler.report()?, "");
    Ok(())
}

fn a_conditional_body_runs_with_its_scopes() -> AnyResult {
    type CreateHandle = unsafe extern "C" fn(*mut u64, CUgraph, usize, u32, u32) -> CUresult;
    type AddNode =
        unsafe extern "C" fn(*mut usize, CUgraph, *const (), usize, *mut u64) -> CUresult;
    type Begin = unsafe extern "C" fn(usize, u64, *const (), *const (), usize, u32) -> CUresult;
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let context = rig.gpu.context.cu_ctx().addr();
    let stream = rig.stream.cu_stream();
    // SAFETY: the types are those of CUDA 12.3, and each pointer is to a local of the right size.
    unsafe {
        let mut graph = null_mut();
        sys::cuGraphCreate(&mut graph, 0).result()?;
        // `CUgraphNodeParams` of a conditional node: an `if` with one body, whose condition is true.
        let mut node = [0_u64; 32];
        (node[0], node[3], node[5]) = (13, 1 << 32, context as u64);
        let create = driver_function::<CreateHandle>("cuGraphConditionalHandleCreate");
        create(&mut node[2], graph, context, 1, 1).result()?;
        let add = driver_function::<AddNode>("cuGraphAddNode");
        add(&mut 0, graph, null(), 0, node.as_mut_ptr()).result()?;
        let begin = driver_function::<Begin>("cuStreamBeginCaptureToGraph");
        begin(stream.addr(), *(node[4] as *const u64), null(), null(), 0, 0).result()?;
        scoped_spin(&rig, "body", us(100));
        result::stream::end_capture(stream)?;
        let executable = result::graph::instantiate(graph, CUgraphInstantiate_flags(0))?;
        (0..3).try_for_each(|_| result::graph::launch(executable, stream))?;
    }
    rig.sync();
    let report = profiler.report()?;
    assert_report(&report, "body 3", &[]);
    assert_says(report, MISSING);
    Ok(())
}

fn a_graph_that_allocates_is_waited_for() -> AnyResult {
    let rig = Rig::new();
    let (profiler, _on) = installed();
    let graph = capture(&rig.stream, || {
        let _scratch = rig.stream.alloc_zeros::<u8>(1 << 20)?;
        scoped_spin(&rig, "step", us(100));
        Ok(())
    })?;
    replay_late(&rig, &graph, 3);
    assert_complete(&profiler.report()?, "step 3");
    Ok(())
}
