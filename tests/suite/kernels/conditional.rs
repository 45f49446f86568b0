//! Graphs with a WHILE node, whose body the device launches.

use std::mem::zeroed;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUcontext, CUgraph, CUgraphNode, CUresult, CUstream};
use cudarc::driver::{CudaFunction, CudaSlice, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use gpu_timer::{Timeline, scope};

use super::*;
use crate::common::ONE_THREAD;

on_gpu!("needs a GPU with a driver of CUDA 12.4 or later":
    a_body_is_under_the_scope_around_its_launch,
    a_body_finds_its_replay_among_many_batches,
);

const ROUNDS: u64 = 3;
/// Lets the loop go on but for every third time.
const AGAIN: &str = ".version 8.3\n.target sm_50\n.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry again(.param .u64 counter, .param .u64 handle) {
    .reg .b32 count;
    .reg .b64 word;
    .param .b64 first;
    .param .b32 second;
    ld.param.u64 word, [counter];
    atom.inc.u32 count, [word], 2;
    sub.u32 count, 2, count;
    ld.param.u64 word, [handle];
    st.param.b64 [first], word;
    st.param.b32 [second], count;
    call.uni cudaGraphSetConditional, (first, second);
    ret;
}";

/// `CUgraphNodeParams`, for a conditional node.
#[repr(C)]
struct Node {
    kind: u32,
    _reserved: [u32; 3],
    handle: u64,
    is_while: u32,
    bodies: u32,
    body: *mut CUgraph,
    context: CUcontext,
    _rest: [u64; 26],
}

type Nodes = *const CUgraphNode;
type MakeHandle = unsafe extern "C" fn(*mut u64, CUgraph, CUcontext, u32, u32) -> CUresult;
type AddNode = unsafe extern "C" fn(*mut CUgraphNode, CUgraph, Nodes, usize, *mut Node) -> CUresult;
type CaptureTo = unsafe extern "C" fn(CUstream, CUgraph, Nodes, usize, usize, u32) -> CUresult;

/// Captures launches into a graph of at most three nodes, `after` one if given. Gives the last.
///
/// # Safety
/// The graph and the node are alive.
unsafe fn add(
    rig: &Rig,
    graph: CUgraph,
    after: Option<CUgraphNode>,
    launch: &dyn Fn() -> AnyResult,
) -> AnyResult<CUgraphNode> {
    const RELAXED: u32 = 2;
    let (stream, after) = (rig.stream.cu_stream(), after.as_slice());
    let (mut nodes, mut count) = ([null_mut(); 3], 3);
    // SAFETY: the caller's promise, and the type is that of `cuda.h`.
    unsafe {
        let begin = driver_function::<CaptureTo>("cuStreamBeginCaptureToGraph");
        begin(stream, graph, first(after), 0, after.len(), RELAXED).result()?;
        launch()?;
        sys::cuStreamEndCapture(stream, &mut null_mut()).result()?;
        sys::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count).result()?;
    }
    Ok(nodes[count - 1])
}

/// The driver takes null for an empty list.
fn first(nodes: &[CUgraphNode]) -> Nodes {
    nodes.first().map_or(std::ptr::null(), std::ptr::from_ref)
}

/// A loop of [`ROUNDS`] kernels of this length, with an empty kernel before and after it if asked.
struct Loop {
    executable: sys::CUgraphExec,
    _counter: CudaSlice<u32>,
    _again: CudaFunction,
}

impl Loop {
    fn new(rig: &Rig, length: Duration, [has_head, has_tail]: [bool; 2]) -> AnyResult<Self> {
        let again = rig.gpu.context.load_module(Ptx::from_src(AGAIN))?.load_function("again")?;
        let counter = rig.stream.alloc_zeros::<u32>(1)?;
        rig.sync();
        let empty = || Ok(rig.gpu.empty(&rig.stream)?);
        let context = rig.gpu.context.cu_ctx();
        let (mut graph, mut handle, mut node) = (null_mut(), 0, null_mut());
        // SAFETY: the types are those of `cuda.h`, and `again` takes these arguments.
        let executable = unsafe {
            sys::cuGraphCreate(&mut graph, 0).result()?;
            let head = has_head.then(|| add(rig, graph, None, &empty)).transpose()?;
            // Each launch begins with the condition true.
            let make = driver_function::<MakeHandle>("cuGraphConditionalHandleCreate");
            make(&mut handle, graph, context, 1, 1).result()?;
            let mut about = Node { kind: 13, handle, is_while: 1, bodies: 1, context, ..zeroed() };
            let (head, add_node) = (head.as_slice(), driver_function::<AddNode>("cuGraphAddNode"));
            add_node(&mut node, graph, first(head), head.len(), &mut about).result()?;
            add(rig, *about.body, None, &|| {
                rig.spin(length);
                rig.stream.launch_builder(&again).arg(&counter).arg(&handle).launch(ONE_THREAD)?;
                Ok(())
            })?;
            has_tail.then(|| add(rig, graph, Some(node), &empty)).transpose()?;
            result::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0))?
        };
        Ok(Self { executable, _counter: counter, _again: again })
    }

    fn launch_in(&self, label: &str, rig: &Rig) -> AnyResult {
        scope!(Timeline::host(), label);
        // SAFETY: both are alive.
        Ok(unsafe { result::graph::launch(self.executable, rig.stream.cu_stream()) }?)
    }
}

/// Each of these scopes has so many calls, each with its own loop, and nothing is in no scope.
#[track_caller]
fn assert_loops(report: &Report, labels: &[&str], calls: u64, length: Duration) {
    for label in labels {
        let scope = row(report, &[label]);
        assert_eq!(row(report, &[label, "spin"]).calls(), ROUNDS * calls, "{report}");
        assert_eq!(scope.calls(), calls, "{report}");
        let looped = length * ROUNDS as u32;
        let is_near = |busy: Option<Duration>| (looped..looped + us(100)).contains(&busy.unwrap());
        assert!(is_near(scope.min()) && is_near(scope.max()), "{scope:?}");
    }
    assert!(report.rows().iter().all(|row| row.label() != "(no scope)"), "{report}");
    assert_eq!((report.pending(), report.left_out()), (0, &[][..]), "{report}");
}

fn a_body_is_under_the_scope_around_its_launch() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    for ends in [[true, true], [true, false], [false, true], [false, false]] {
        let graph = Loop::new(&rig, ms(10), ends)?;
        profiler.take_report()?;
        for label in ["a", "b", "a", "b"] {
            graph.launch_in(label, &rig)?;
            // Nothing would show where one queued replay ends and the next begins.
            if ends == [false, false] {
                rig.sync();
            }
        }
        rig.sync();
        let report = profiler.take_report()?;
        assert_loops(&report, &["a", "b"], 2, ms(10));
        assert!(row(&report, &["a", "spin"]).wall() >= Some(ms(59)), "{ends:?}\n{report}");
    }
    Ok(())
}

fn a_body_finds_its_replay_among_many_batches() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let graph = Loop::new(&rig, us(300), [true, false])?;
    profiler.take_report()?;
    for _ in 0..600 {
        graph.launch_in("loop", &rig)?;
        scope!(Timeline::host(), "others");
        (0..20).try_for_each(|_| rig.gpu.empty(&rig.stream))?;
    }
    rig.sync();
    assert_loops(&profiler.report()?, &["loop"], 600, us(300));
    Ok(())
}
