//! CUPTI's callbacks around driver calls, which run on the calling thread.
//!
//! The runtime API and libraries such as cuBLAS launch through these same driver calls.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use cudarc::driver::sys::CUresult::{self, *};

use super::buffers;
use super::graphs::{self, LAUNCH, Launch};
use super::library::{Cupti, INVALID_PARAMETER, SUCCESS, Subscriber, cupti};
use super::listeners::{guarded, listeners};
use crate::backend::cuda::driver::failed;
use crate::backend::kernels::{Obstacle, Receipt};
use crate::error::{Error, Result};

const DRIVER_DOMAIN: u32 = 1;
const RESOURCE_DOMAIN: u32 = 3;
/// More than any known version has.
const DRIVER_CALLS: u32 = 1024;

/// What a driver call means here.
#[derive(Clone, Copy)]
enum Role {
    Kernel,
    Copy,
    Replay,
    BeginCapture,
    BeginCaptureToGraph,
    EndCapture,
    Update,
    /// A wait, which is where most programs learn of a fault.
    Wait,
    Queue(Obstacle),
    /// It matters only for the time that it takes.
    Other,
}

/// Calls go by the start of their names, which covers `_v2`, `_ptsz` and whatever a version adds.
const ROLES: [(&str, Option<Role>); 16] = [
    ("cuLaunchHostFunc", Some(Role::Queue(Obstacle::HostFunction))),
    ("cuStreamAddCallback", Some(Role::Queue(Obstacle::HostFunction))),
    ("cuMemPrefetch", Some(Role::Queue(Obstacle::Prefetch))),
    ("cuLaunch", Some(Role::Kernel)),
    ("cuMemcpy", Some(Role::Copy)),
    ("cuMemset", Some(Role::Copy)),
    ("cuGraphLaunch", Some(Role::Replay)),
    ("cuStreamBeginCaptureToCig", None),
    ("cuStreamBeginCaptureToGraph", Some(Role::BeginCaptureToGraph)),
    ("cuStreamBeginCapture", Some(Role::BeginCapture)),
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

thread_local!(static BEHIND: Cell<Option<Obstacle>> = const { Cell::new(None) });

/// By callback id, with their names.
static CALLS: OnceLock<Vec<Option<(&str, Role)>>> = OnceLock::new();

/// `CUpti_CallbackData`.
#[repr(C)]
struct DriverCall {
    is_exit: u32,
    _name: *const c_char,
    /// The arguments in order. Those that are read here are handles.
    arguments: *const usize,
    result: *const CUresult,
    _symbol: *const c_char,
    _context: usize,
    _context_id: u32,
    _user_data: *mut u64,
    correlation: u32,
}

pub(super) fn enable(cupti: &Cupti, subscriber: Subscriber) -> Result<()> {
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
}

/// # Safety
/// `call` is CUPTI's, for a call of this role.
unsafe fn enter(name: &'static str, role: Role, call: &DriverCall) {
    // SAFETY: the roles that ask have so many handles first.
    let argument = |index| unsafe { *call.arguments.add(index) };
    match role {
        Role::Kernel | Role::Copy | Role::Replay => {
            LAUNCH.set(Launch::Queued);
            let replay = matches!(role, Role::Replay).then(|| graphs::origins(argument(0)));
            let id = call.correlation;
            return listeners().iter().for_each(|to| to.launching(id, name, replay.as_ref()));
        }
        Role::BeginCapture => graphs::begin_capture(None),
        Role::BeginCaptureToGraph => graphs::begin_capture(Some(argument(1))),
        Role::Update => graphs::begin_update(argument(0), argument(1)),
        Role::EndCapture | Role::Wait | Role::Queue(_) | Role::Other => {}
    }
    listeners().iter().for_each(|to| to.calling(name));
}

/// # Safety
/// `call` is CUPTI's, for a call of this role that has returned.
unsafe fn exit(name: &'static str, role: Role, call: &DriverCall) {
    // SAFETY: every driver call returns a `CUresult`.
    let result = unsafe { *call.result };
    let succeeded = result == CUDA_SUCCESS;
    if let Role::Kernel | Role::Copy | Role::Replay = role {
        let behind = BEHIND.get();
        let has_record = matches!(role, Role::Kernel);
        let receipt = match LAUNCH.replace(Launch::None) {
            Launch::Queued if succeeded => {
                Receipt { batches: buffers::ever_lent(), has_record, behind }
            }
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
        Role::BeginCapture | Role::BeginCaptureToGraph if !succeeded => graphs::end_capture(),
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
