//! A stand-in `libcuda.so` with two devices, built and loaded by the test suite. It has
//! libcupti's functions too.
//!
//! Kernels do not run: each is known by name and takes a known time on a virtual device clock.
//! `tests/suite/driver.rs` holds its answers to those of the real driver.

#![allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod activity;
mod bench;
mod callbacks;
mod captures;
mod contexts;
mod control;
mod copies;
mod device;
mod events;
mod graphs;
mod kernels;
mod memory;
mod nvtx;
mod streams;
mod versions;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

use device::{Clock, Stream};

type Code = u32;
type Answer<T = ()> = Result<T, Code>;
type Handle = usize;

const INVALID_VALUE: Code = 1;
const INVALID_CONTEXT: Code = 201;
const INVALID_HANDLE: Code = 400;
const ILLEGAL_STATE: Code = 401;
const NOT_FOUND: Code = 500;
const NOT_READY: Code = 600;
const ILLEGAL_ADDRESS: Code = 700;
const LAUNCH_FAILED: Code = 719;
const CAPTURE_UNSUPPORTED: Code = 900;
const CAPTURE_INVALIDATED: Code = 901;
const CAPTURE_MERGE: Code = 902;
const CAPTURE_UNMATCHED: Code = 903;
const CAPTURE_UNJOINED: Code = 904;
const CAPTURE_ISOLATION: Code = 905;
const CAPTURE_IMPLICIT: Code = 906;
const CAPTURED_EVENT: Code = 907;
const CAPTURE_WRONG_THREAD: Code = 908;
const GRAPH_EXEC_UPDATE_FAILURE: Code = 910;
const UNKNOWN: Code = 999;

#[derive(Default)]
struct Driver {
    activity: activity::Activity,
    card: bench::Card,
    clock: Clock,
    controls: control::Controls,
    last_handle: Handle,
    /// Retain counts, by context. Device `n` has the primary context `n + 1`.
    retained: BTreeMap<Handle, usize>,
    context_ids: BTreeMap<Handle, Handle>,
    faults: BTreeMap<Handle, Code>,
    /// A context for each thread that is blocked on one of its streams' full queues.
    blocked: Vec<Handle>,
    /// How many threads wait inside `cuMemFree` or a pageable copy. CUPTI's flush waits behind them.
    holders: usize,
    /// By id. Unlike a handle, an id is never used again.
    streams: BTreeMap<Handle, Stream>,
    /// By handle, for the streams that were created and not yet destroyed.
    stream_ids: BTreeMap<Handle, Handle>,
    free_stream_handles: Vec<Handle>,
    /// The null and per-thread streams, by context and thread.
    implicit: BTreeMap<(Handle, usize), Handle>,
    events: BTreeMap<Handle, events::Event>,
    modules: BTreeMap<Handle, kernels::Module>,
    functions: BTreeMap<Handle, kernels::Function>,
    /// What CUPTI's records called the functions that were unloaded while it was attached.
    stale_names: Vec<String>,
    allocations: BTreeMap<usize, memory::Allocation>,
    graphs: BTreeMap<Handle, graphs::Graph>,
    /// The open ones, by graph.
    captures: BTreeMap<Handle, captures::Capture>,
    user_objects: BTreeMap<Handle, graphs::UserObject>,
    log: VecDeque<&'static str>,
}

thread_local! {
    /// Never dropped, since the driver also serves a thread whose locals are being destroyed.
    static CONTEXTS: RefCell<ManuallyDrop<Vec<Handle>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
        std::thread::spawn(device::run_in_background);
        Mutex::default()
    });
    DRIVER.lock().unwrap()
}

fn current() -> Answer<Handle> {
    CONTEXTS.with_borrow(|stack| stack.last().copied()).ok_or(INVALID_CONTEXT)
}

/// A number that no other thread has had, from 1.
fn thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

/// Gives a result that the caller may decline with a null pointer.
unsafe fn write_optional<T>(out: *mut T, value: T) {
    if !out.is_null() {
        out.write(value);
    }
}

impl Driver {
    fn handle(&mut self) -> Handle {
        self.last_handle += 0x10;
        self.last_handle
    }

    fn healthy(&self, context: Handle) -> Answer {
        self.faults.get(&context).map_or(Ok(()), |fault| Err(*fault))
    }
}

/// Defines entry points that are logged, can be made to fail, and first bring the devices up to
/// date. The body gets the locked driver and gives an [`Answer`].
#[macro_export]
macro_rules! entry_points {
    ($($(#[$attribute:meta])* fn $name:ident($d:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        #[allow(unused_mut, unused_variables, clippy::redundant_closure_call)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let arguments = [$($crate::callbacks::word(&$argument)),*];
            $crate::callbacks::around(stringify!($name), &arguments, move || {
                let mut $d = $crate::driver();
                let entered = $d.enter(stringify!($name));
                entered.and_then(move |()| -> $crate::Answer { $body; Ok(()) }).err().unwrap_or(0)
            })
        }
    )*};
}
