//! CUPTI's callbacks around driver calls, which run on the calling thread.
//!
//! The runtime API and libraries such as cuBLAS launch through these same driver calls.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::driver::sys::CUresult::{self, *};

use super::graphs::{self, LAUNCH, Launch};
use super::library::{Cupti, DRIVER_DOMAIN, INVALID_PARAMETER, RESOURCE_DOMAIN, Subscriber, cupti};
use super::listeners::{guarded, listeners};
use super::roles::{self, Role};
use super::under_way::{self, CALLS, LOCKING_CALLS};
use super::{buffers, gate, in_session, leaving, sampling, symbols};
use crate::backend::cuda::driver::failed;
use crate::backend::host;
use crate::backend::kernels::{Obstacle, Payload, Receipt};
use crate::error::{Error, Result};

thread_local! {
    /// With the number of its session: between sessions, the thread may have waited unseen.
    static BEHIND: Cell<Option<(u64, Obstacle)>> = const { Cell::new(None) };
    /// The correlation id of the last quick call that the thread began, and when that was.
    static BEGAN: Cell<Option<(u32, u64)>> = const { Cell::new(None) };
    /// As its launch began.
    static REFUSALS: Cell<u64> = const { Cell::new(0) };
}

static SESSIONS: AtomicU64 = AtomicU64::new(0);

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
    SESSIONS.fetch_add(1, Relaxed);
    let calls = roles::ids(cupti).map(|id| (DRIVER_DOMAIN, id));
    for (domain, id) in calls.chain(graphs::EVENTS.map(|id| (RESOURCE_DOMAIN, id))) {
        // SAFETY: the subscriber is live.
        match unsafe { cupti!(cupti, cuptiEnableCallback(1, subscriber, domain, id)) } {
            // The driver or the library is too old to have this one.
            Err(Error::Cupti { code: INVALID_PARAMETER, .. }) => {}
            other => other?,
        }
    }
    // Only from here on is every end seen. The last session's callbacks can outlast it, too.
    under_way::forget_all();
    graphs::forget_all();
    Ok(())
}

/// # Safety
/// `data` is what CUPTI gives for the domain and the id.
pub(super) unsafe extern "C" fn receive(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if domain != DRIVER_DOMAIN {
        // Following a graph calls CUPTI, which must be left alone while it leaves.
        if !leaving::is_finalizing() {
            // SAFETY: the caller's promise.
            guarded(|| unsafe { graphs::receive(id, data) });
        }
        return;
    }
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        let call = &*data.cast::<DriverCall>();
        let is_exit = call.is_exit != 0;
        let Some((name, role)) = roles::of(id) else {
            if is_exit {
                leaving::finalize_if_asked();
            }
            return;
        };
        if let Role::Copy | Role::Quick | Role::Other = role {
            if is_exit { LOCKING_CALLS.end() } else { LOCKING_CALLS.begin() }
        }
        match (role, is_exit) {
            (Role::Quick | Role::Event, false) => {
                BEGAN.set(Some((call.correlation, host::nanos() as u64)));
            }
            (Role::Quick | Role::Event, true) => exit_quick(name, role, call.correlation),
            (_, false) => {
                CALLS.begin();
                enter(name, role, call);
            }
            (_, true) => {
                exit(name, role, call);
                CALLS.end();
            }
        }
        if is_exit {
            gate::pass(matches!(role, Role::Replay));
        }
    });
}

fn exit_quick(name: &'static str, role: Role, id: u32) {
    let Some((_, began)) = BEGAN.take().filter(|(begun, _)| *begun == id) else { return };
    if let Role::Quick = role {
        listeners().iter().for_each(|to| to.has_called(name, began));
    } else if let weight @ 1.. = sampling::weigh_call() {
        listeners().iter().for_each(|to| to.sampled(name, began, weight));
    }
}

/// # Safety
/// `call` is CUPTI's, for a call of this role.
unsafe fn enter(name: &'static str, role: Role, call: &DriverCall) {
    // SAFETY: the roles that ask have so many handles first.
    let argument = |index| unsafe { *call.arguments.add(index) };
    match role {
        Role::Kernel | Role::Copy | Role::Replay => {
            let is_named = matches!(role, Role::Kernel) && !call.symbol.is_null();
            // SAFETY: both are C strings that live during the call.
            let work = unsafe { CStr::from_ptr(if is_named { call.symbol } else { call.name }) };
            let payload = match role {
                Role::Replay => graphs::replay(argument(0)),
                _ if is_named => symbols::shared(work).map_or(Payload::Other, Payload::Kernel),
                _ => Payload::Other,
            };
            LAUNCH.set(Launch::of(work));
            REFUSALS.set(buffers::refusals());
            return listeners()
                .iter()
                .for_each(|to| to.launching(call.correlation, name, &payload));
        }
        Role::BeginCapture(graph) => graphs::begin_capture(argument(0), graph.map(argument)),
        Role::Update => graphs::begin_update(argument(0), argument(1)),
        Role::Condition => graphs::add_condition(argument(1)),
        _ => {}
    }
    listeners().iter().for_each(|to| to.calling(name));
}

/// # Safety
/// `call` is CUPTI's, for a call of this role that has returned.
unsafe fn exit(name: &'static str, role: Role, call: &DriverCall) {
    // SAFETY: every driver call returns a `CUresult`.
    let result = unsafe { *call.result };
    let succeeded = result == CUDA_SUCCESS;
    // SAFETY: the roles that ask have a handle first: a stream, or an executable graph.
    let first = || unsafe { *call.arguments };
    let session = SESSIONS.load(Relaxed);
    if let Role::Kernel | Role::Copy | Role::Replay = role {
        let receipt = match LAUNCH.replace(Launch::None) {
            Launch::Queued(_) if succeeded => Receipt {
                batches: buffers::ever_lent(),
                // A recapture makes no node, so its launches look as if they were queued.
                has_record: matches!(role, Role::Kernel) && !graphs::is_capturing(),
                is_short: buffers::has_been_short(REFUSALS.get()),
                behind: BEHIND.get().filter(|(of, _)| *of == session).map(|(_, work)| work),
            },
            _ => Receipt::default(),
        };
        listeners().iter().for_each(|to| to.launched(call.correlation, receipt));
        if sampling::count_launch() {
            in_session(sampling::next_stretch);
        }
    } else {
        listeners().iter().for_each(|to| to.called());
    }
    match role {
        // Clean-up after a context has gone fails too, and is no fault of a device.
        Role::Other => return,
        Role::Queue(obstacle) if succeeded => BEHIND.set(Some((session, obstacle))),
        Role::Wait => BEHIND.set(None),
        Role::BeginCapture(_) if !succeeded => graphs::end_capture(first()),
        Role::EndCapture if CAPTURE_ENDED.contains(&result) => graphs::end_capture(first()),
        Role::Update => graphs::end_update(first(), succeeded),
        _ => {}
    }
    if let Some(fault) = result.result().map_err(failed(name)).err().filter(Error::is_fatal) {
        listeners().iter().for_each(|to| to.faulted(fault.clone()));
    }
}

/// With any other answer, the capture may still be open.
const CAPTURE_ENDED: [CUresult; 3] =
    [CUDA_SUCCESS, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_UNJOINED];
