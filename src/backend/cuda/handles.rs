//! Telling when the program has dropped a context that profilers still hold.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaContext;

use super::borrowed::holders;
use super::context::{Context, Retained};
use crate::backend::fork::PerProcess;
use crate::error::Result;
use crate::sync::lock;

/// By the driver's handle.
static ALL: PerProcess<Mutex<HashMap<usize, Weak<SharedContext>>>> = PerProcess::new();

/// The one reference to a context that all of the process's profilers share, so that none takes
/// another's for the program's.
pub(super) struct SharedContext {
    pub context: Context,
    pub handles: Handles,
}

impl SharedContext {
    pub(super) fn of(handle: &Arc<CudaContext>) -> Result<Arc<Self>> {
        let address = handle.cu_ctx().addr();
        let mut all = lock(ALL.get());
        let known = all.get(&address).and_then(Weak::upgrade);
        let shared = match known {
            Some(shared) => shared,
            None => {
                let new =
                    Arc::new(Self { context: Context::new(handle)?, handles: Handles::default() });
                all.retain(|_, other| other.strong_count() > 0);
                all.insert(address, Arc::downgrade(&new));
                new
            }
        };
        shared.handles.add(handle);
        Ok(shared)
    }

    /// cudarc does not say when the program drops a context, so this counts who else holds it.
    pub(super) fn is_abandoned(&self) -> bool {
        self.handles.holders() == 1
    }
}

/// The cudarc handles known to share a context, which this does not keep alive.
///
/// Each was added while another lived, so a live one is never on a later context at the same address.
#[derive(Clone, Default)]
pub(super) struct Handles(Arc<Mutex<Vec<Weak<CudaContext>>>>);

impl Handles {
    pub(super) fn add(&self, handle: &Arc<CudaContext>) {
        let mut known = lock(&self.0);
        if !known.iter().any(|known| known.as_ptr() == Arc::as_ptr(handle)) {
            known.retain(|known| holders(known) > 0);
            known.push(Arc::downgrade(handle));
        }
    }

    /// How many references keep the context alive.
    pub(super) fn holders(&self) -> usize {
        lock(&self.0).iter().map(holders).sum()
    }

    /// The context, if it still lives.
    pub(super) fn upgrade(&self) -> Option<Context> {
        let held = lock(&self.0).iter().filter(|known| holders(known) > 0).find_map(Weak::upgrade);
        let handle = Retained::new(held?);
        Context::new(&handle).ok()
    }
}
