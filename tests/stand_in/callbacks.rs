//! The stand-in libcupti's callbacks: around driver calls, and for what happens to graphs.
//!
//! They run on the calling thread with the driver unlocked, as the real ones do.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::*;

pub const INVALID_PARAMETER: Code = 1;
const MULTIPLE_SUBSCRIBERS: Code = 39;

/// In nanoseconds, on a frozen clock.
const COST_OF_A_CALLBACK: u64 = 100;

const DRIVER_DOMAIN: u32 = 1;
const RESOURCE_DOMAIN: u32 = 3;

pub const GRAPH_CREATED: u32 = 9;
pub const GRAPH_DESTROYED: u32 = 10;
pub const NODE_CREATED: u32 = 13;
pub const NODE_CLONED: u32 = 20;
pub const NODE_UPDATED: u32 = 22;

/// The calls that can be subscribed to, with their real ids.
const CALLS: [(u32, &CStr); 25] = [
    (17, c"cuCtxSynchronize"),
    (23, c"cuModuleGetFunction"),
    (118, c"cuEventCreate"),
    (119, c"cuEventRecord"),
    (121, c"cuEventSynchronize"),
    (126, c"cuStreamSynchronize"),
    (216, c"cuMemsetD8Async"),
    (243, c"cuMemAlloc_v2"),
    (245, c"cuMemFree_v2"),
    (277, c"cuMemcpyHtoDAsync_v2"),
    (279, c"cuMemcpyDtoHAsync_v2"),
    (281, c"cuMemcpyDtoDAsync_v2"),
    (295, c"cuStreamWaitEvent"),
    (304, c"cuCtxGetCurrent"),
    (307, c"cuLaunchKernel"),
    (325, c"cuEventDestroy_v2"),
    (467, c"cuMemPrefetchAsync"),
    (497, c"cuStreamEndCapture"),
    (514, c"cuGraphLaunch"),
    (527, c"cuLaunchHostFunc"),
    (539, c"cuStreamBeginCapture_v2"),
    (561, c"cuGraphExecUpdate"),
    (643, c"cuGraphInstantiateWithFlags"),
    (696, c"cuGraphExecUpdate_v2"),
    (846, c"cuStreamBeginRecaptureToGraph"),
];

type Callback = unsafe extern "C" fn(usize, u32, u32, *const ());

struct Subscriber {
    callback: Callback,
    user_data: usize,
    enabled: BTreeSet<(u32, u32)>,
}

static SUBSCRIBER: Mutex<Option<Subscriber>> = Mutex::new(None);
/// How often `cuptiFinalize` has begun.
static DEPARTURES: AtomicU32 = AtomicU32::new(0);
/// What `cuptiGetVersion` gives.
pub static VERSION: AtomicU32 = AtomicU32::new(if cfg!(cuda_12_2) { 20 } else { 130_001 });

/// The next thread is held up just before its callback: 1 once asked, 2 while it is.
pub static STALL: AtomicU32 = AtomicU32::new(0);

pub fn stall(state: &AtomicU32) {
    if state.compare_exchange(1, 2, Relaxed, Relaxed).is_ok() {
        while state.load(Relaxed) == 2 {
            std::thread::yield_now();
        }
    }
}

/// `CUpti_CallbackData`.
#[repr(C)]
struct CallbackData {
    is_exit: u32,
    name: *const c_char,
    arguments: *const usize,
    result: *const Code,
    symbol: *const c_char,
    context: Handle,
    context_id: u32,
    user_data: *mut u64,
    correlation: u32,
}

/// `CUpti_GraphData`. A node's handle serves as its id too.
#[repr(C)]
#[derive(Default)]
pub struct GraphData {
    pub graph: Handle,
    pub original_graph: Handle,
    pub node: Handle,
    pub original_node: Handle,
    pub node_type: u32,
    pub dependency: Handle,
    pub executable: Handle,
}

thread_local! {
    /// Of the call that this thread is in.
    pub static CORRELATION: Cell<u32> = const { Cell::new(0) };
    /// It is in that call's exit callback.
    static IS_RETURNING: Cell<bool> = const { Cell::new(false) };
    /// What that call has done to graphs. Never dropped, as [`CONTEXTS`] is not.
    static EVENTS: RefCell<ManuallyDrop<Vec<(u32, GraphData)>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

fn subscriber_to(domain: u32, id: u32) -> Option<(Callback, usize)> {
    let subscriber = SUBSCRIBER.lock().unwrap();
    let subscriber = subscriber.as_ref().filter(|one| one.enabled.contains(&(domain, id)))?;
    Some((subscriber.callback, subscriber.user_data))
}

/// Notes a graph event, for the end of the call that this thread is in.
pub fn graph_event(id: u32, data: GraphData) {
    if subscriber_to(RESOURCE_DOMAIN, id).is_some() {
        EVENTS.with_borrow_mut(|events| events.push((id, data)));
    }
}

/// An argument as it lies among a call's parameters, if it is a handle.
pub fn word<T>(argument: &T) -> usize {
    if size_of::<T>() == size_of::<usize>() {
        unsafe { std::mem::transmute_copy(argument) }
    } else {
        0
    }
}

/// Runs a driver call between its callbacks.
pub unsafe fn around(name: &str, arguments: &[usize], call: impl FnOnce() -> Code) -> Code {
    static LAST_CORRELATION: AtomicU32 = AtomicU32::new(0);
    CORRELATION.set(LAST_CORRELATION.fetch_add(1, Relaxed) + 1);
    let known = CALLS.iter().find(|(_, known)| known.to_bytes() == name.as_bytes());
    let mut user_word = 0;
    let mut tell = |is_exit, result: Code| {
        let Some((id, name)) = known else { return };
        let Some((callback, user_data)) = subscriber_to(DRIVER_DOMAIN, *id) else { return };
        stall(&STALL);
        let launched = arguments.first().filter(|_| *name == c"cuLaunchKernel");
        let symbol = launched.and_then(|function| driver().functions.get(function).cloned());
        let symbol = symbol.map(|function| CString::new(function.name).unwrap());
        let data = CallbackData {
            is_exit,
            name: name.as_ptr(),
            arguments: arguments.as_ptr(),
            result: &result,
            symbol: symbol.as_ref().map_or(std::ptr::null(), |symbol| symbol.as_ptr()),
            context: current().unwrap_or(0),
            context_id: 1,
            user_data: &mut user_word,
            correlation: CORRELATION.get(),
        };
        IS_RETURNING.set(is_exit == 1);
        let departures = DEPARTURES.load(Relaxed);
        callback(user_data, DRIVER_DOMAIN, *id, (&raw const data).cast());
        let has_left = DEPARTURES.load(Relaxed) > departures && !driver().activity.is_attached;
        assert!(is_exit == 1 || !has_left, "the real one crashes if it left during this callback");
        IS_RETURNING.set(false);
        driver().clock.skip(COST_OF_A_CALLBACK);
    };
    tell(0, 0);
    let result = call();
    for (id, event) in EVENTS.with_borrow_mut(|events| std::mem::take(&mut **events)) {
        if let Some((callback, user_data)) = subscriber_to(RESOURCE_DOMAIN, id) {
            let resource = [std::ptr::null(), std::ptr::null(), &raw const event];
            callback(user_data, RESOURCE_DOMAIN, id, resource.as_ptr().cast());
        }
    }
    tell(1, result);
    result
}

/// Defines CUPTI's entry points, which neither lock the driver nor show in its log.
#[macro_export]
macro_rules! cupti_entry_points {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_variables, clippy::redundant_closure_call)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            (|| -> $crate::Answer { $body; Ok(()) })().err().unwrap_or(0)
        }
    )*};
}

cupti_entry_points! {
    fn cuptiGetVersion(version: *mut u32) { *version = VERSION.load(Relaxed) }
    fn cuptiSubscribe(handle: *mut Handle, callback: Callback, user_data: usize) {
        let mut subscriber = SUBSCRIBER.lock().unwrap();
        subscriber.is_none().then_some(()).ok_or(MULTIPLE_SUBSCRIBERS)?;
        (*subscriber, *handle) = (Some(Subscriber { callback, user_data, enabled: BTreeSet::new() }), 1)
    }
    fn cuptiUnsubscribe(handle: Handle) { SUBSCRIBER.lock().unwrap().take().ok_or(INVALID_PARAMETER)? }
    fn cuptiFinalize() {
        assert!(IS_RETURNING.get(), "only an exit callback may finalize while threads launch");
        SUBSCRIBER.lock().unwrap().take();
        DEPARTURES.fetch_add(1, Relaxed);
        activity::finalize()
    }
    fn cuptiEnableCallback(enable: u32, handle: Handle, domain: u32, id: u32) {
        let is_too_new = (domain, id) == (RESOURCE_DOMAIN, NODE_UPDATED) && VERSION.load(Relaxed) < 130_000;
        let mut subscriber = SUBSCRIBER.lock().unwrap();
        let enabled = &mut subscriber.as_mut().filter(|_| !is_too_new).ok_or(INVALID_PARAMETER)?.enabled;
        if enable == 1 { enabled.insert((domain, id)) } else { enabled.remove(&(domain, id)) }
    }
    fn cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char) {
        let known = CALLS.iter().find(|(known, _)| (DRIVER_DOMAIN, *known) == (domain, id));
        *name = known.ok_or(INVALID_PARAMETER)?.1.as_ptr()
    }
    fn cuptiGetGraphNodeId(node: Handle, id: *mut Handle) { *id = node }
}
