//! CUPTI's callbacks around driver calls, which run on the calling thread.
//!
//! The runtime API and libraries such as cuBLAS launch through these same driver calls.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUresult::{self, *};

use super::graphs::{self, LAUNCH, Launch};
use super::library::{
    Cupti, DRIVER_DOMAIN, INVALID_PARAMETER, RESOURCE_DOMAIN, SUCCESS, Subscriber, cupti,
};
use super::listeners::{guarded, listeners};
use super::{buffers, leaving};
use crate::backend::cuda::driver::failed;
use crate::backend::kernels::{Obstacle, Payload, Receipt};
use crate::error::{Error, Result};

/// More than any known version has.
const DRIVER_CALLS: u32 = 1024;

/// What a driver call means here.
#[derive(Clone, Copy)]
enum Role {
    Kernel,
    Copy,
    Replay,
    /// With the place among its arguments of the graph that it adds to, if it has one.
    BeginCapture(Option<usize>),
    EndCapture,
    Update,
    /// A wait, which is where most programs learn of a fault.
    Wait,
    Queue(Obstacle),
    /// It matters only for the time that it takes.
    Other,
}

/// Calls go by the start of their names, which covers `_v2`, `_ptsz` and whatever a version adds.
const ROLES: [(&str, Option<Role>); 17] = [
    ("cuLaunchHostFunc", Some(Role::Queue(Obstacle::HostFunction))),
    ("cuStreamAddCallback", Some(Role::Queue(Obstacle::HostFunction))),
    ("cuMemPrefetch", Some(Role::Queue(Obstacle::Prefetch))),
    ("cuLaunch", Some(Role::Kernel)),
    ("cuMemcpy", Some(Role::Copy)),
    ("cuMemset", Some(Role::Copy)),
    ("cuGraphLaunch", Some(Role::Replay)),
    ("cuStreamBeginCaptureToCig", None),
    ("cuStreamBeginCaptureToGraph", Some(Role::BeginCapture(Some(1)))),
    ("cuStreamBeginRecaptureToGraph", Some(Role::BeginCapture(Some(2)))),
    ("cuStreamBeginCapture", Some(Role::BeginCapture(None))),
    ("cuStreamEndCaptureToCig", None),
    ("cuStreamEndCapture", Some(Role::EndCapture)),
    ("cuGraphExecUpdate", Some(Role::Update)),
    ("cuCtxSynchronize", Some(Role::Wait)),
    ("cuStreamSynchronize", Some(Role::Wait)),
    ("cuEventSynchronize", Some(Role::Wait)),
];

/// Those of [`Role::Other`]. Getters and polls are left as host code: a callback would cost them
/// more than they do, and a loop of them would fill the account's history.
#[rustfmt::skip]
const OTHERS: [&str; 27] = [
    "cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemHostRegister", "cuMemHostUnregister",
    "cuMemCreate", "cuMemRelease", "cuMemMap", "cuMemUnmap", "cuMemSetAccess", "cuMemPoolTrimTo",
    "cuMemGetInfo", "cuModuleLoad", "cuModuleUnload", "cuModuleGetFunction", "cuLibraryLoad",
    "cuEventCreate", "cuEventDestroy", "cuEventRecord", "cuStreamWaitEvent", "cuStreamCreate",
    "cuStreamDestroy", "cuGraphInstantiate", "cuGraphUpload", "cuGraphExecDestroy", "cuCtxCreate",
    "cuDevicePrimaryCtxRetain",
];

/// The most kernels' symbols that a thread keeps.
const SYMBOLS: usize = 1_024;

thread_local! {
    static BEHIND: Cell<Option<Obstacle>> = const { Cell::new(None) };
    /// As its launch began.
    static SHORTAGES: Cell<u64> = const { Cell::new(0) };
    /// By the address of the driver's own, which a later kernel's may have too.
    static KNOWN_SYMBOLS: RefCell<BTreeMap<usize, Arc<CString>>> = const { RefCell::new(BTreeMap::new()) };
}

/// The threads that are in a copy or a call of [`Role::Other`].
static HOLDERS: AtomicU64 = AtomicU64::new(0);

/// By callback id, with their names.
static CALLS: OnceLock<Vec<Option<(&str, Role)>>> = OnceLock::new();

/// `CUpti_CallbackData`.
#[repr(C)]
struct DriverCall {
    is_exit: u32,
    name: *const c_char,
    /// The arguments in order. Those that are read here are handles.
    arguments: *const usize,
    result: *const CUresult,
    /// Set for the launch of a kernel.
    symbol: *const c_char,
    _context: usize,
    _context_id: u32,
    _user_data: *mut u64,
    correlation: u32,
}

pub(super) fn enable(cupti: &Cupti, subscriber: Subscriber) -> Result<()> {
    // The last session's calls ended unseen.
    HOLDERS.store(0, Relaxed);
    let calls = CALLS.get_or_init(|| (0..DRIVER_CALLS).map(|id| role_of(cupti, id)).collect());
    let calls = (0..).zip(calls).filter_map(|(id, call)| call.map(|_| (DRIVER_DOMAIN, id)));
    for (domain, id) in calls.chain(graphs::EVENTS.map(|id| (RESOURCE_DOMAIN, id))) {
        // SAFETY: the subscriber is live.
        match unsafe { cupti!(cupti, cuptiEnableCallback(1, subscriber, domain, id)) } {
            // The driver or the library is too old to have this one.
            Err(Error::Cupti { code: INVALID_PARAMETER, .. }) => {}
            other => other?,
        }
    }
    Ok(())
}

/// Whether a thread is in a call that can wait for the device with the driver locked, as a copy to
/// pageable memory and `cuMemFree` do.
pub(super) fn is_driver_held() -> bool {
    HOLDERS.load(Relaxed) > 0
}

fn role_of(cupti: &Cupti, id: u32) -> Option<(&'static str, Role)> {
    let mut name = null();
    // SAFETY: the pointer is to a local, which on success is set to a static C string.
    let name = unsafe {
        let status = (cupti.cuptiGetCallbackName)(DRIVER_DOMAIN, id, &mut name);
        (status == SUCCESS && !name.is_null()).then(|| CStr::from_ptr(name))?
    };
    let name = name.to_str().ok()?.split('_').next()?;
    let mut roles = ROLES.into_iter().chain(OTHERS.map(|start| (start, Some(Role::Other))));
    Some((name, roles.find(|(start, _)| name.starts_with(start))?.1?))
}

/// # Safety
/// `data` is what CUPTI gives for the domain and the id.
pub(super) unsafe extern "C" fn receive(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        let call = CALLS.get().and_then(|calls| *calls.get(id as usize)?);
        match (domain, call) {
            (RESOURCE_DOMAIN, _) => graphs::receive(id, data),
            (DRIVER_DOMAIN, Some((name, role))) => match &*data.cast::<DriverCall>() {
                call if call.is_exit == 0 => enter(name, role, call),
                call => exit(name, role, call),
            },
            _ => {}
        }
    });
    // SAFETY: as above.
    if domain == DRIVER_DOMAIN && unsafe { (*data.cast::<DriverCall>()).is_exit } != 0 {
        leaving::answer();
    }
}

/// # Safety
/// `call` is CUPTI's, for a call of this role.
unsafe fn enter(name: &'static str, role: Role, call: &DriverCall) {
    // SAFETY: the roles that ask have so many handles first.
    let argument = |index| unsafe { *call.arguments.add(index) };
    if let Role::Copy | Role::Other = role {
        HOLDERS.fetch_add(1, Relaxed);
    }
    match role {
        Role::Kernel | Role::Copy | Role::Replay => {
            let is_named = matches!(role, Role::Kernel) && !call.symbol.is_null();
            // SAFETY: both are C strings that live during the call.
            let work = unsafe { CStr::from_ptr(if is_named { call.symbol } else { call.name }) };
            let payload = match role {
                Role::Replay => Payload::Graph(graphs::origins(argument(0))),
                _ if is_named => shared(work).map_or(Payload::Other, Payload::Kernel),
                _ => Payload::Other,
            };
            LAUNCH.set(Launch::of(work));
            SHORTAGES.set(buffers::shortages());
            return listeners()
                .iter()
                .for_each(|to| to.launching(call.correlation, name, &payload));
        }
        Role::BeginCapture(graph) => graphs::begin_capture(graph.map(argument)),
        Role::Update => graphs::begin_update(argument(0), argument(1)),
        Role::EndCapture | Role::Wait | Role::Queue(_) | Role::Other => {}
    }
    listeners().iter().for_each(|to| to.calling(name));
}

/// A copy that the launches of one kernel share. `None` on a thread that is ending.
fn shared(symbol: &CStr) -> Option<Arc<CString>> {
    let find = |known: &RefCell<BTreeMap<usize, Arc<CString>>>| {
        let mut known = known.borrow_mut();
        if known.len() > SYMBOLS {
            known.clear();
        }
        let copy = known.entry(symbol.as_ptr().addr()).or_default();
        if copy.as_c_str() != symbol {
            *copy = Arc::new(symbol.into());
        }
        copy.clone()
    };
    KNOWN_SYMBOLS.try_with(find).ok()
}

/// # Safety
/// `call` is CUPTI's, for a call of this role that has returned.
unsafe fn exit(name: &'static str, role: Role, call: &DriverCall) {
    // SAFETY: every driver call returns a `CUresult`.
    let result = unsafe { *call.result };
    let succeeded = result == CUDA_SUCCESS;
    if let Role::Copy | Role::Other = role {
        // A call that began before the session was never counted.
        let _ = HOLDERS.fetch_update(Relaxed, Relaxed, |holders| holders.checked_sub(1));
    }
    if let Role::Kernel | Role::Copy | Role::Replay = role {
        let receipt = match LAUNCH.replace(Launch::None) {
            Launch::Queued(_) if succeeded => Receipt {
                batches: buffers::ever_lent(),
                // A recapture makes no node, so its launches look as if they were queued.
                has_record: matches!(role, Role::Kernel) && !graphs::is_capturing(),
                is_short: buffers::has_been_short(SHORTAGES.get()),
                behind: BEHIND.get(),
            },
            _ => Receipt::default(),
        };
        listeners().iter().for_each(|to| to.launched(call.correlation, receipt));
    } else {
        listeners().iter().for_each(|to| to.called());
    }
    match role {
        // Clean-up after a context has gone fails too, and is no fault of a device.
        Role::Other => return,
        Role::Queue(obstacle) if succeeded => BEHIND.set(Some(obstacle)),
        Role::Wait => BEHIND.set(None),
        Role::BeginCapture(_) if !succeeded => graphs::end_capture(),
        Role::EndCapture if CAPTURE_ENDED.contains(&result) => graphs::end_capture(),
        // SAFETY: an update's first argument is the executable graph.
        Role::Update => graphs::end_update(unsafe { *call.arguments }, succeeded),
        _ => {}
    }
    if let Some(fault) = result.result().map_err(failed(name)).err().filter(Error::is_fatal) {
        listeners().iter().for_each(|to| to.faulted(fault.clone()));
    }
}

/// With any other answer, the capture may still be open.
const CAPTURE_ENDED: [CUresult; 3] =
    [CUDA_SUCCESS, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_UNJOINED];
