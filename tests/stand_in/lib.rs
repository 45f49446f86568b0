//! A stand-in `libcuda.so` with two devices, built and loaded by the test suite.
//!
//! Kernels do not run: each is known by name and takes a known time on a virtual device clock.
//! `tests/suite/driver.rs` holds its answers to those of the real driver.

#![allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod bench;
mod contexts;
mod control;
mod device;
mod graphs;
mod kernels;
mod memory;
mod streams;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{LazyLock, Mutex, MutexGuard};

use device::{Clock, Event, Stream};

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
const CAPTURE_IMPLICIT: Code = 906;
const CAPTURED_EVENT: Code = 907;

#[derive(Default)]
struct Driver {
    card: bench::Card,
    clock: Clock,
    controls: control::Controls,
    last_handle: Handle,
    /// Retain counts, by context. Device `n` has context `n + 1`.
    retained: BTreeMap<Handle, usize>,
    faults: BTreeMap<Handle, Code>,
    streams: BTreeMap<Handle, Stream>,
    /// The null and per-thread streams, by context and thread.
    implicit: BTreeMap<(Handle, usize), Handle>,
    events: BTreeMap<Handle, Event>,
    modules: BTreeMap<Handle, kernels::Module>,
    /// Each function's module, name and number of parameters.
    functions: BTreeMap<Handle, (Handle, String, usize)>,
    allocations: BTreeMap<usize, memory::Allocation>,
    graphs: BTreeMap<Handle, graphs::Graph>,
    user_objects: BTreeMap<Handle, graphs::UserObject>,
    log: VecDeque<&'static str>,
}

thread_local! {
    static CONTEXTS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
    DRIVER.lock().unwrap()
}

fn current() -> Answer<Handle> {
    CONTEXTS.with_borrow(|stack| stack.last().copied()).ok_or(INVALID_CONTEXT)
}

fn thread() -> usize {
    CAPTURE_MODE.with(|local| std::ptr::from_ref(local).addr())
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
    ($(fn $name:ident($d:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_mut, unused_variables, clippy::redundant_closure_call)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let mut $d = $crate::driver();
            let entered = $d.enter(stringify!($name));
            entered.and_then(move |()| -> $crate::Answer { $body; Ok(()) }).err().unwrap_or(0)
        }
    )*};
}
