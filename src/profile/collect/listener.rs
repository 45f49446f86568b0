//! Joining the back end's word of each launch to the launching thread's recorder, in kernel mode.

use std::sync::Arc;

use super::Collector;
use super::install::current_recorder;
use crate::backend;
use crate::backend::kernels::{LaunchId, Listener, Operation, Origin, Payload, Receipt, Tracer};
use crate::error::{Error, Result};
use crate::profile::record::Recorder;
use crate::profile::source::Kernels;

/// `None` outside kernel mode. **Waits** for all the work that is queued.
pub(super) fn subscribe(collector: &Arc<Collector>) -> Result<Option<Arc<dyn Tracer>>> {
    let Some(kernels) = collector.sources.kernels.clone() else { return Ok(None) };
    let listener = Subscriber { kernels: kernels.clone(), collector: collector.clone() };
    let tracer = backend::subscribe(Arc::new(listener))?;
    kernels.connect(&tracer);
    Ok(Some(tracer))
}

struct Subscriber {
    kernels: Arc<Kernels>,
    collector: Arc<Collector>,
}

impl Subscriber {
    /// This thread's recorder, if its scopes go to this profiler.
    fn recorder(&self) -> Option<Arc<Recorder>> {
        current_recorder()
            .filter(|recorder| Arc::ptr_eq(&recorder.sources, &self.collector.sources))
    }
}

impl Listener for Subscriber {
    fn calling(&self, name: &'static str) {
        self.kernels.calling(name);
    }

    fn called(&self) {
        self.kernels.called();
    }

    fn has_called(&self, name: &'static str, began: u64) {
        self.kernels.has_called(name, began);
    }

    fn sampled(&self, name: &'static str, began: u64, weight: u64) {
        self.kernels.sampled(name, began, weight);
    }

    fn launching(&self, id: LaunchId, name: &'static str, payload: &Payload) {
        let since = backend::host::nanos() as u64;
        let recorder = self.recorder();
        let launcher = recorder.as_deref().map(Recorder::launcher);
        self.kernels.launching((id, name), payload, launcher, since);
    }

    fn launched(&self, id: LaunchId, receipt: Receipt) {
        self.kernels.launched(id, receipt);
    }

    fn capturing(&self, capture: u64) -> Option<Origin> {
        Some(self.recorder()?.origin(capture))
    }

    fn captures_changed(&self, begun: u64, any_open: bool) {
        self.kernels.captures_changed(begun, any_open);
    }

    fn receive(&self, operations: &[Operation<'_>], dropped: u64) {
        self.kernels.receive(operations, dropped);
    }

    /// A program with no scopes has nothing else to collect for it.
    fn delivered(&self, batches: u64) {
        self.kernels.delivered(batches);
        self.collector.sweep_recorders();
        self.collector.merge();
    }

    fn faulted(&self, error: Error) {
        self.kernels.faulted(error);
    }
}
