//! What a profiler keeps for one context.

use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::CudaContext;

use super::anchors::{Anchor, Anchors};
use super::graphs::Graphs;
use super::ledger::Ledger;
use crate::backend::cuda::context::Context;
use crate::error::Result;
use crate::sync::lock;

pub(super) struct Device {
    pub anchors: Anchors,
    graphs: OnceLock<Graphs>,
    loading: Mutex<()>,
    pub context: Context,
}

impl Device {
    pub(super) fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let context = Context::new(context)?;
        let anchors = Anchors::new(context.clone())?;
        Ok(Self { anchors, graphs: OnceLock::new(), loading: Mutex::new(()), context })
    }

    pub(super) fn anchor(&self, ledger: &Ledger) -> Result<Arc<Anchor>> {
        self.anchors.current(&self.context, ledger)
    }

    /// The first call waits for the device. Only other callers of this wait with it.
    pub(super) fn graphs(&self, ledger: &Ledger) -> Result<&Graphs> {
        let _loading = lock(&self.loading);
        match self.graphs.get() {
            Some(graphs) => Ok(graphs),
            None => Graphs::load(&self.context, ledger).map(|new| self.graphs.get_or_init(|| new)),
        }
    }

    pub(super) fn loaded_graphs(&self) -> Option<&Graphs> {
        self.graphs.get()
    }
}
