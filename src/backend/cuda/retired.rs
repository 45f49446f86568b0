//! The kernels and rings of profilers that are gone, until they can be freed.
//!
//! A graph may need them for longer than the crate has any claim on their context, and a scope that
//! may not wait can be their last owner. So they wait here, without keeping the context alive.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUevent, CUmodule, CUstream};

use super::driver::call;
use super::handles::Handles;
use crate::backend::fork::PerProcess;
use crate::sync::lock;

static RETIRED: PerProcess<Mutex<Vec<Retired>>> = PerProcess::new();

/// A handle that its owner has given up without freeing it.
pub(super) enum Resource {
    Stream(CUstream),
    Event(CUevent),
    Module(CUmodule),
    Pinned(*mut c_void),
}

// SAFETY: the driver lets any thread free these.
unsafe impl Send for Resource {}

pub(super) struct Retired {
    /// A stream comes before what its work uses, so that the work has finished first.
    pub resources: Vec<Resource>,
    /// How many living graphs use them.
    pub leases: Arc<AtomicUsize>,
    pub context: Handles,
}

impl Retired {
    pub(super) fn is_unused(&self) -> bool {
        self.leases.load(Ordering::Acquire) == 0
    }

    pub(super) fn keep(self) {
        lock(RETIRED.get()).push(self);
    }

    /// Waits for the device. What has outlived its context was freed with that.
    pub(super) fn free(self) {
        let Some(context) = self.context.upgrade().filter(|_| self.is_unused()) else { return };
        for resource in self.resources {
            // This fails only in a lost context, which tells the application so at its next call.
            // SAFETY: the handle is ours, no graph needs it, and the stream's work is waited for.
            let _ = context.relaxed(|| unsafe {
                match resource {
                    Resource::Stream(stream) => {
                        call!(cuStreamSynchronize(stream)).and(call!(cuStreamDestroy_v2(stream)))
                    }
                    Resource::Event(event) => call!(cuEventDestroy_v2(event)),
                    Resource::Module(module) => call!(cuModuleUnload(module)),
                    Resource::Pinned(memory) => call!(cuMemFreeHost(memory)),
                }
            });
        }
    }
}

/// Frees all that no graph needs. Waits for the device if there is any.
pub(crate) fn free_unused() {
    let is_over = |one: &mut Retired| one.is_unused() || one.context.holders() == 0;
    let unused: Vec<_> = lock(RETIRED.get()).extract_if(.., is_over).collect();
    // Only now, so that nobody waits for the lock while this waits for the device.
    unused.into_iter().for_each(Retired::free);
}
