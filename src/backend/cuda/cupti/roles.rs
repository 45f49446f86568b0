//! The driver calls that get a callback, and what each one means here.

use std::ffi::CStr;
use std::ptr::null;
use std::sync::OnceLock;

use super::library::{Cupti, DRIVER_DOMAIN, SUCCESS};
use crate::backend::kernels::Obstacle;

/// More than any known version has.
const DRIVER_CALLS: u32 = 1024;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Kernel,
    Copy,
    Replay,
    /// With the place among its arguments of the graph that it adds to, if it has one.
    BeginCapture(Option<usize>),
    EndCapture,
    Update,
    /// It comes before a conditional node is added to a graph.
    Condition,
    /// A wait, which is where most programs learn of a fault.
    Wait,
    Queue(Obstacle),
    /// A call on an event, of which a sample is timed.
    Event,
    /// It is frequent, and hardly ever waits. So it is told of only once it has returned.
    Quick,
    /// It matters only for the time that it takes.
    Other,
}

/// Calls go by the start of their names, which covers `_v2`, `_ptsz` and whatever a version adds.
const ROLES: [(&str, Option<Role>); 26] = [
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
    ("cuGraphConditionalHandleCreate", Some(Role::Condition)),
    ("cuCtxSynchronize", Some(Role::Wait)),
    ("cuStreamSynchronize", Some(Role::Wait)),
    ("cuEventSynchronize", Some(Role::Wait)),
    ("cuEventCreate", Some(Role::Event)),
    ("cuEventDestroy", Some(Role::Event)),
    ("cuEventRecord", Some(Role::Event)),
    ("cuStreamWaitEvent", Some(Role::Event)),
    ("cuMemAllocAsync", Some(Role::Quick)),
    ("cuMemAllocFromPoolAsync", Some(Role::Quick)),
    ("cuMemFreeAsync", Some(Role::Quick)),
    ("cuModuleGetFunction", Some(Role::Quick)),
];

/// Those of [`Role::Other`]. Getters and polls are left as host code: a callback would cost them
/// more than they do, and a loop of them would fill the account's history.
#[rustfmt::skip]
const OTHERS: [&str; 22] = [
    "cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemHostRegister", "cuMemHostUnregister",
    "cuMemCreate", "cuMemRelease", "cuMemMap", "cuMemUnmap", "cuMemSetAccess", "cuMemPoolTrimTo",
    "cuMemGetInfo", "cuModuleLoad", "cuModuleUnload", "cuLibraryLoad", "cuStreamCreate",
    "cuStreamDestroy", "cuGraphInstantiate", "cuGraphUpload", "cuGraphExecDestroy", "cuCtxCreate",
    "cuDevicePrimaryCtxRetain",
];

/// By callback id, with their names.
static CALLS: OnceLock<Vec<Option<(&str, Role)>>> = OnceLock::new();

/// The callback ids of the calls that have a role.
pub(super) fn ids(cupti: &Cupti) -> impl Iterator<Item = u32> {
    let calls = CALLS.get_or_init(|| (0..DRIVER_CALLS).map(|id| look_up(cupti, id)).collect());
    (0..).zip(calls).filter_map(|(id, call)| call.map(|_| id))
}

/// The name and the role of one of [`ids`].
pub(super) fn of(id: u32) -> Option<(&'static str, Role)> {
    *CALLS.get()?.get(id as usize)?
}

fn look_up(cupti: &Cupti, id: u32) -> Option<(&'static str, Role)> {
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
