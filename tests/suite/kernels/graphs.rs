//! Replays, and the scopes that were opened during their capture.

use cudarc::driver::{CudaGraph, sys};
use gpu_timer::profile::Kind;
use gpu_timer::{Timeline, scope};

use super::*;
use crate::rig::graphs::{Cloned, capture_locally, node_count, update};

on_both!(
    a_replay_is_a_call_of_each_captured_scope_under_the_scope_around_its_launch,
    a_clone_is_followed_and_may_go_before_its_records_come,
    a_forked_capture_keeps_each_threads_scopes,
    an_earlier_graph_goes_to_the_scope_around_its_launch,
    a_child_graph_goes_to_the_scope_around_the_launch,
    an_update_of_kernels_moves_them_to_the_new_scopes,
    an_update_of_one_argument_keeps_every_scope,
    an_update_that_cannot_be_followed_goes_to_no_captured_scope,
    an_update_pairs_nodes_that_were_captured_in_no_profiler_too,
    the_end_of_an_earlier_capture_is_not_that_of_a_later_one,
    a_failed_update_changes_nothing,
    a_launch_beside_a_capture_is_its_scopes_own,
    a_read_during_a_capture_leaves_it_valid,
    it_is_replays_that_are_sampled,
    a_capture_is_not_said_to_leave_nothing_of_its_scopes,
    a_graph_outlives_its_profiler,
);

on_stand_in!(
    stand_in_only: a_kernel_that_the_device_launched_is_in_no_scope,
    a_kernel_that_the_device_launched_counts_only_where_its_graph_does,
    a_recapture_loses_no_call_and_adds_none,
);

const UNKNOWN: &str = "graph nodes with no known capture";

/// A graph of one scope around a kernel of 1 ms, for each label.
fn graph_of(rig: &Rig, labels: &[&str]) -> AnyResult<CudaGraph> {
    capture(&rig.stream, || {
        for label in labels {
            scope!(&rig.stream, label);
            rig.spin(ms(1));
        }
        Ok(())
    })
}

fn launch_in(label: &str, graph: &CudaGraph) -> AnyResult {
    scope!(Timeline::host(), label);
    Ok(graph.launch()?)
}

fn a_replay_is_a_call_of_each_captured_scope_under_the_scope_around_its_launch() -> AnyResult {
    let rig = rig();
    let (from, mut to) = (rig.stream.alloc_zeros::<u8>(64)?, rig.stream.alloc_zeros(64)?);
    let (profiler, _on) = installed();
    let graph = {
        scope!(&rig.stream, "set-up");
        capture(&rig.stream, || {
            rig.gpu.empty(&rig.stream)?;
            for _ in 0..2 {
                scope!(&rig.stream, "layer");
                rig.stream.memcpy_dtod(&from, &mut to)?;
                scope!(&rig.stream, "mlp");
                rig.spin(ms(1));
            }
            Ok(())
        })?
    };
    assert_eq!(node_count(&graph), 5);
    (0..3).try_for_each(|_| launch_in("step", &graph))?;
    let report = profiler.take_report()?;
    assert_whole(&report, "set-up 1, step 3 [layer 6 [mlp 6 [spin 6], memcpy DtoD 6], empty 3]");
    let mlp = row(&report, &["step", "layer", "mlp"]);
    assert_eq!((mlp.kind(), mlp.host_time()), (Kind::Graph, None));
    assert_busy(mlp, ms(6));
    assert_eq!(row(&report, &["step"]).launches(), Some(15));
    assert!(!report.to_string().contains(UNKNOWN), "{report}");

    graph.launch()?;
    let expected = "(no scope) 1 [empty 1], layer 2 [mlp 2 [spin 2], memcpy DtoD 2]";
    assert_whole(&profiler.report()?, expected);
    Ok(())
}

fn a_clone_is_followed_and_may_go_before_its_records_come() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let (clone, other) = (Cloned::new(&graph_of(&rig, &["a", "b"])?)?, rig.new_stream());
    clone.launch(&other)?;
    drop(clone);
    assert_whole(&profiler.report()?, "a 1 [spin 1], b 1 [spin 1]");
    Ok(())
}

fn a_forked_capture_keeps_each_threads_scopes() -> AnyResult {
    let rig = rig();
    let (fork, (profiler, _on)) = (rig.new_stream(), installed());
    let graph = capture_locally(&rig.stream, || {
        fork.join(&rig.stream)?;
        scope!(&rig.stream, "main");
        rig.spin(ms(2));
        on_new_thread(|| {
            scope!(&fork, "fork");
            rig.spin_on(&fork, ms(3));
        });
        Ok(rig.stream.join(&fork)?)
    })?;
    launch_in("step", &graph)?;
    let report = profiler.report()?;
    assert_busy(row(&report, &["step", "main"]), ms(2));
    assert_busy(row(&report, &["step", "fork"]), ms(3));
    assert!(row(&report, &["step"]).busy().unwrap() < ms(4), "{report}");
    Ok(())
}

fn an_earlier_graph_goes_to_the_scope_around_its_launch() -> AnyResult {
    let rig = rig();
    let graph = graph_of(&rig, &["a", "b"])?;
    let (profiler, _on) = installed();
    launch_in("step", &graph)?;
    let report = profiler.report()?;
    assert_whole(&report, "step 1 [spin 2]");
    assert_says(&report, &format!("{UNKNOWN}: 2"));
    Ok(())
}

fn a_child_graph_goes_to_the_scope_around_the_launch() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let (parent, child) = (graph_of(&rig, &["parent"])?, graph_of(&rig, &["a", "b"])?);
    let (mut node, none) = (std::ptr::null_mut(), std::ptr::null());
    // SAFETY: both graphs are alive, and the new node has no dependency.
    unsafe {
        sys::cuGraphAddChildGraphNode(&mut node, parent.cu_graph(), none, 0, child.cu_graph())
    }
    .result()?;
    {
        scope!(&rig.stream, "step");
        Cloned::new(&parent)?.launch(&rig.stream)?;
    }
    let report = profiler.report()?;
    assert_whole(&report, "step 1 [parent 1 [spin 1], spin 2]");
    assert_says(&report, &format!("{UNKNOWN}: 2"));
    Ok(())
}

fn an_update_of_kernels_moves_them_to_the_new_scopes() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = graph_of(&rig, &["old", "old"])?;
    launch_in("before", &graph)?;
    let source = capture(&rig.stream, || {
        for (label, length) in [("a", ms(2)), ("b", ms(3))] {
            scope!(&rig.stream, label);
            rig.spin(length);
        }
        Ok(())
    })?;
    update(&graph, &source)?;
    launch_in("after", &graph)?;
    let report = profiler.report()?;
    assert_whole(&report, "before 1 [old 2 [spin 2]], after 1 [a 1 [spin 1], b 1 [spin 1]]");
    assert_busy(row(&report, &["after", "b"]), ms(3));
    Ok(())
}

fn an_update_of_one_argument_keeps_every_scope() -> AnyResult {
    let rig = rig();
    let from = rig.stream.alloc_zeros::<u8>(64)?;
    let mut to = rig.stream.alloc_zeros::<u8>(64)?;
    let (profiler, _on) = installed();
    let mut token = |length| {
        capture(&rig.stream, || {
            {
                scope!(&rig.stream, "a");
                rig.spin(ms(3));
                rig.stream.memset_zeros(&mut to)?;
            }
            scope!(&rig.stream, "b");
            rig.spin(length);
            Ok(rig.stream.memcpy_dtod(&from, &mut to)?)
        })
    };
    let graph = token(ms(1))?;
    for length in [ms(2), ms(2), ms(1)] {
        update(&graph, &token(length)?)?;
        launch_in("step", &graph)?;
        let report = profiler.take_report()?;
        assert_whole(&report, "step 1 [a 1 [spin 1, memset 1], b 1 [spin 1, memcpy DtoD 1]]");
        assert_busy(row(&report, &["step", "b", "spin"]), length);
    }
    Ok(())
}

/// Only its changed kernel is announced, and the other's place in the first capture is not known.
fn an_update_that_cannot_be_followed_goes_to_no_captured_scope() -> AnyResult {
    let rig = rig();
    let token = |length| {
        capture(&rig.stream, || {
            scope!(&rig.stream, "layer");
            rig.spin(length);
            Ok(rig.gpu.empty(&rig.stream)?)
        })
    };
    let graph = token(ms(1))?;
    let (profiler, _on) = installed();
    update(&graph, &token(ms(2))?)?;
    launch_in("step", &graph)?;
    let report = profiler.report()?;
    assert_whole(&report, "step 1 [spin 1, empty 1]");
    assert_says(&report, &format!("{UNKNOWN}: 2"));
    Ok(())
}

fn an_update_pairs_nodes_that_were_captured_in_no_profiler_too() -> AnyResult {
    let (rig, (profiler, on)) = (rig(), installed());
    let graph = capture(&rig.stream, || {
        [ms(1), ms(3)].into_iter().for_each(|length| rig.spin(length));
        Ok(())
    })?;
    drop(on);
    let source = capture(&rig.stream, || {
        rig.spin(ms(1));
        let _on = profiler.install();
        scope!(&rig.stream, "second");
        rig.spin(ms(3));
        Ok(())
    })?;
    let _on = profiler.install();
    update(&graph, &source)?;
    launch_in("step", &graph)?;
    let report = profiler.report()?;
    assert_busy(row(&report, &["step", "second"]), ms(3));
    assert_says(&report, &format!("{UNKNOWN}: 1"));
    Ok(())
}

fn the_end_of_an_earlier_capture_is_not_that_of_a_later_one() -> AnyResult {
    let rig = rig();
    let other = rig.new_stream();
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    let flags = sys::CUgraphInstantiate_flags(0);
    other.begin_capture(mode)?;
    rig.spin_on(&other, us(1));
    let (profiler, _on) = installed();
    rig.stream.begin_capture(mode)?;
    other.end_capture(flags)?;
    {
        scope!(&rig.stream, "layer");
        rig.spin(ms(1));
    }
    let graph = rig.stream.end_capture(flags)?.unwrap();
    graph.launch()?;
    assert_whole(&profiler.report()?, "layer 1 [spin 1]");
    Ok(())
}

fn a_recapture_loses_no_call_and_adds_none() -> AnyResult {
    type Begin = unsafe extern "C" fn(sys::CUstream, u32, sys::CUgraph, usize, usize) -> u32;
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = graph_of(&rig, &["layer"])?;
    // SAFETY: the stream and the graph are alive, and the type is the header's.
    unsafe {
        scope!(&rig.stream, "set-up");
        let begin = driver_function::<Begin>("cuStreamBeginRecaptureToGraph");
        assert_eq!(begin(rig.stream.cu_stream(), 0, graph.cu_graph(), 0, 0), 0);
        {
            scope!(&rig.stream, "layer");
            rig.spin(ms(1));
        }
        cudarc::driver::result::stream::end_capture(rig.stream.cu_stream())?;
    }
    graph.launch()?;
    assert_whole(&profiler.report()?, "set-up 1, layer 1 [spin 1]");
    Ok(())
}

fn a_failed_update_changes_nothing() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = graph_of(&rig, &["old"])?;
    assert!(update(&graph, &graph_of(&rig, &["a", "b"])?).is_err());
    graph.launch()?;
    assert_whole(&profiler.report()?, "old 1 [spin 1]");
    Ok(())
}

fn a_launch_beside_a_capture_is_its_scopes_own() -> AnyResult {
    let rig = rig();
    let (other, (profiler, _on)) = (rig.new_stream(), installed());
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "both");
        rig.spin(ms(1));
        Ok(rig.gpu.empty(&other)?)
    })?;
    launch_in("step", &graph)?;
    assert_whole(&profiler.report()?, "both 1 [empty 1], step 1 [both 1 [spin 1]]");
    Ok(())
}

fn a_read_during_a_capture_leaves_it_valid() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    rig.spin(ms(1));
    let graph = capture(&rig.stream, || {
        scope!(&rig.stream, "inside");
        rig.spin(ms(1));
        assert_eq!(outline(profiler.take_report()?.kernels()), "spin 1");
        Ok(())
    })?;
    graph.launch()?;
    assert_whole(&profiler.report()?, "inside 1 [spin 1]");
    Ok(())
}

fn it_is_replays_that_are_sampled() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), install(Profiler::builder().sample_one_in(4)));
    // Only the first of these calls is sampled.
    let mut graphs = (0..2).map(|_| {
        scope!(&rig.stream, "set-up");
        graph_of(&rig, &["layer"])
    });
    let (_, graph) = (graphs.next(), graphs.next().unwrap()?);
    (0..8).try_for_each(|_| launch_in("step", &graph))?;
    (0..12).try_for_each(|_| graph.launch())?;
    assert_whole(&profiler.report()?, "set-up 1, step 2 [layer 2 [spin 2]], layer 3 [spin 3]");
    Ok(())
}

fn a_graph_outlives_its_profiler() -> AnyResult {
    let (rig, first) = (rig(), installed());
    let graph = graph_of(&rig, &["layer"])?;
    graph.launch()?;
    let second = installed();
    drop(first);
    graph.launch()?;
    assert_whole(&second.0.report()?, "layer 1 [spin 1]");

    graph.launch()?;
    drop(second);
    graph.launch()?;
    rig.sync();
    // With no profiler in between, the graph might have been updated unseen.
    let (third, _on) = installed();
    launch_in("step", &graph)?;
    assert_whole(&third.report()?, "step 1 [spin 1]");
    Ok(())
}

fn a_kernel_that_the_device_launched_is_in_no_scope() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = graph_of(&rig, &["a", "b"])?;
    stand_in::control(c"launch from device", 1, 0);
    launch_in("step", &graph)?;
    let report = profiler.report()?;
    assert_whole(&report, "step 1 [b 1 [spin 1]], (no scope) 1 [spin 1]");
    assert_says(&report, &format!("{UNKNOWN}: 1"));
    Ok(())
}

fn a_kernel_that_the_device_launched_counts_only_where_its_graph_does() -> AnyResult {
    let rig = rig();
    let graph = graph_of(&rig, &["body"])?;
    let [first, second, unused] = [(); 3].map(|()| Profiler::builder().kernels().build().unwrap());
    for profiler in [Some(&first), Some(&second), None, Some(&first)] {
        let _on = profiler.map(Profiler::install);
        stand_in::control(c"launch from device", 1, 0);
        graph.launch()?;
        rig.sync();
    }
    assert_whole(&first.report()?, "(no scope) 1 [spin 2]");
    assert_whole(&second.report()?, "(no scope) 1 [spin 1]");
    assert_whole(&unused.report()?, "");
    Ok(())
}

fn a_capture_is_not_said_to_leave_nothing_of_its_scopes() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), install(Profiler::builder().skip(1)));
    let graph = graph_of(&rig, &["layer"])?;
    for (expected, is_all_skipped) in [("", true), ("layer 1 [spin 1]", false)] {
        graph.launch()?;
        let report = profiler.report()?;
        assert_whole(&report, expected);
        let text = report.to_string();
        assert_eq!(text.contains("nothing of layer"), is_all_skipped, "{text}");
        assert!(!text.contains("layer, layer"), "{text}");
    }
    Ok(())
}
