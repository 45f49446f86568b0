//! The driver's answers about captures and graphs.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUstream};

use super::*;
use crate::rig::graphs::{Cloned, node_count, update};

on_both!(
    branches_run_side_by_side_and_must_be_joined,
    a_node_taken_out_of_the_dependencies_need_not_be_joined,
    a_user_object_follows_clones_and_updates,
    an_update_needs_the_same_shape,
    a_capturing_stream_gives_no_id_and_no_answer_to_a_query,
    a_wait_for_the_context_breaks_a_capture_in_any_mode,
);

/// The graph that the stream is capturing, and the nodes that its next one will follow.
fn position(stream: &CudaStream) -> (CUgraph, Vec<CUgraphNode>) {
    type Info = unsafe extern "C" fn(
        CUstream,
        &mut u32,
        &mut u64,
        &mut CUgraph,
        &mut *const CUgraphNode,
        &mut usize,
    ) -> CUresult;
    let (mut graph, mut nodes, mut count) = (null_mut(), null(), 0);
    // SAFETY: that is the type in CUDA 11.3, and the list is copied before the next call.
    unsafe {
        let info = versioned::<Info>(c"cuStreamGetCaptureInfo", 11030).unwrap().unwrap();
        let answer = info(stream.cu_stream(), &mut 0, &mut 0, &mut graph, &mut nodes, &mut count);
        answer.result().unwrap();
        (graph, (0..count).map(|index| *nodes.add(index)).collect())
    }
}

fn set_dependencies(stream: &CudaStream, nodes: &[CUgraphNode]) {
    type Update = unsafe extern "C" fn(CUstream, *const CUgraphNode, usize, u32) -> CUresult;
    const SET: u32 = 1;
    // SAFETY: that is the type in CUDA 11.3, and the nodes are the capture's own.
    unsafe {
        let set = versioned::<Update>(c"cuStreamUpdateCaptureDependencies", 11030);
        set.unwrap().unwrap()(stream.cu_stream(), nodes.as_ptr(), nodes.len(), SET).result()
    }
    .unwrap();
}

fn branches_run_side_by_side_and_must_be_joined() -> AnyResult {
    let rig = Rig::new();
    let (main, side) = (&rig.stream, &rig.new_stream());
    let fork = || -> AnyResult {
        rig.spin(ms(1));
        side.join(main)?;
        assert_eq!(position(side), position(main));
        rig.spin_on(side, ms(30));
        rig.spin(ms(20));
        Ok(())
    };
    assert_says(capture(main, fork).err().unwrap(), "CAPTURE_UNJOINED");
    let graph = capture(main, || {
        fork()?;
        main.join(side)?;
        assert_eq!(position(main).1.len(), 2);
        Ok(())
    })?;
    assert_eq!(side.capture_status()? as u32, 0);
    assert_eq!(node_count(&graph), 3);
    graph.launch()?;
    let timed = Some(CU_EVENT_DEFAULT);
    let [start, end] = rig.held(|| -> AnyResult<_> {
        let start = main.record_event(timed)?;
        graph.launch()?;
        Ok([start, main.record_event(timed)?])
    })?;
    assert!((31.0..32.0).contains(&start.elapsed_ms(&end)?));
    Ok(())
}

fn a_node_taken_out_of_the_dependencies_need_not_be_joined() -> AnyResult {
    let rig = Rig::new();
    let (main, side) = (&rig.stream, &rig.new_stream());
    let late_node = |after: &dyn Fn(&[CUgraphNode])| {
        capture(main, || {
            side.join(main)?;
            rig.spin_on(side, us(1));
            main.join(side)?;
            let (_, old) = position(side);
            rig.spin_on(side, us(1));
            after(&old);
            Ok(())
        })
    };
    assert_says(late_node(&|_| ()).err().unwrap(), "CAPTURE_UNJOINED");
    for by_way_of_none in [false, true] {
        let graph = late_node(&|old| {
            let ((_, new), between) = (position(side), if by_way_of_none { &[] } else { old });
            set_dependencies(side, between);
            assert_eq!(position(side).1, between);
            set_dependencies(side, &new);
        })?;
        assert_eq!(node_count(&graph), 2);
    }
    Ok(())
}

/// Gives the graph that the stream is capturing a reference to `value`.
fn attach(stream: &CudaStream, value: &Arc<()>) -> AnyResult {
    unsafe extern "C" fn release(value: *mut c_void) {
        // SAFETY: the pointer is from `Arc::into_raw`, and is released once.
        drop(unsafe { Arc::from_raw(value.cast::<()>()) });
    }
    let (mut object, value) = (null_mut(), Arc::into_raw(value.clone()).cast_mut().cast());
    // SAFETY: the capture keeps its graph alive, and the one reference moves to it.
    unsafe {
        sys::cuUserObjectCreate(&mut object, value, Some(release), 1, 1).result()?;
        Ok(sys::cuGraphRetainUserObject(position(stream).0, object, 1, 1).result()?)
    }
}

fn a_user_object_follows_clones_and_updates() -> AnyResult {
    let rig = Rig::new();
    let values = [Arc::new(()), Arc::new(())];
    let assert_held = |expected: [bool; 2]| {
        rig.sync();
        // The driver releases a user object in its own time.
        std::thread::sleep(ms(200));
        assert_eq!(values.each_ref().map(|value| Arc::strong_count(value) > 1), expected);
    };
    let graph_with = |value| {
        capture(&rig.stream, || {
            rig.spin(us(1));
            attach(&rig.stream, value)
        })
    };
    let (first, second) = (graph_with(&values[0])?, graph_with(&values[1])?);
    let clone = Cloned::new(&first)?;
    update(&first, &second)?;
    drop(second);
    first.launch()?;
    assert_held([true, true]);
    drop(first);
    clone.launch(&rig.stream)?;
    assert_held([true, false]);
    drop(clone);
    assert_held([false, false]);
    Ok(())
}

fn an_update_needs_the_same_shape() -> AnyResult {
    let rig = Rig::new();
    let graph_of = |lengths: &[u64]| {
        capture(&rig.stream, || {
            lengths.iter().for_each(|length| rig.spin(ms(*length)));
            Ok(())
        })
    };
    let graph = graph_of(&[1])?;
    assert_eq!(code(update(&graph, &graph_of(&[1, 1])?)), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    update(&graph, &graph_of(&[20])?)?;
    let start = rig.stream.record_event(Some(CU_EVENT_DEFAULT))?;
    graph.launch()?;
    assert!(start.elapsed_ms(&rig.stream.record_event(Some(CU_EVENT_DEFAULT))?)? >= 20.0);
    Ok(())
}

fn a_capturing_stream_gives_no_id_and_no_answer_to_a_query() -> AnyResult {
    let rig = Rig::new();
    let other = rig.new_stream();
    let in_capture = |call: &dyn Fn() -> CUresult| {
        let mut answer = CUDA_SUCCESS;
        let graph = capture(&rig.stream, || {
            answer = call();
            Ok(())
        });
        (answer, graph.is_ok())
    };
    let answers = [&rig.stream, &other]
        .map(|stream| [in_capture(&|| code(stream_id(stream))), in_capture(&|| query(stream))]);
    let (passes, breaks) = ((CUDA_SUCCESS, true), (CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, false));
    assert_eq!(answers, [[breaks, breaks], [passes, breaks]]);
    Ok(())
}

fn a_wait_for_the_context_breaks_a_capture_in_any_mode() -> AnyResult {
    let rig = Rig::new();
    rig.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    let answer = on_new_thread(|| rig.gpu.context.synchronize());
    assert_eq!(code(answer), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    let ended = rig.stream.end_capture(sys::CUgraphInstantiate_flags(0));
    assert_eq!(code(ended), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    Ok(())
}
