//! Owning a profiler's recorders and sources, and merging what they post into its totals.

mod install;
mod listener;
mod read;
mod span;
mod statistics;
mod totals;
mod trace;
mod unfinished;

use std::collections::BTreeMap;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub use install::Installed;
pub(crate) use install::{current_position, current_recorder, enter_position};
pub(super) use read::Read;
pub(crate) use span::Span;

use super::model::{Settings, Shared};
use super::record::Recorder;
use super::report::Report;
use super::source::{Drain, Sources};
use crate::backend::fork::PerProcess;
use crate::backend::kernels::Tracer;
use crate::error::Result;
use crate::output::trace::Track;
use crate::sync::{lock, try_lock};
use totals::Totals;

/// A scope does not wait for a reader to leave the totals, until so many samples have been posted.
const MOST_POSTED: usize = 65_536;

/// What a `Profiler` and its guards own. After the last of them, no scope can begin here.
pub(super) struct Instance {
    pub settings: Settings,
    running: PerProcess<Running>,
}

struct Running {
    /// In kernel mode.
    subscription: OnceLock<Arc<dyn Tracer>>,
    collector: Arc<Collector>,
}

// The back ends' trait objects hide that all they share is behind locks or atomics.
impl RefUnwindSafe for Instance {}

impl Instance {
    pub(super) fn new(settings: Settings) -> Self {
        let running = PerProcess::new();
        running.get_or_init(|| Running::new(settings.clone()));
        Self { settings, running }
    }

    /// Starts kernel mode, if the settings ask for it. That **waits** for all the work that is queued.
    pub(super) fn subscribe(&self) -> Result<()> {
        if let Some(tracer) = listener::subscribe(self.collector())? {
            _ = self.running().subscription.set(tracer);
        }
        Ok(())
    }

    pub(super) fn report(&self, read: Read) -> Report {
        let Running { subscription, collector } = self.running();
        // Kernel mode has no run to account for, as outside `GPU_TIMER`'s window.
        if collector.sources.kernels.is_some() && subscription.get().is_none() {
            return read::report(&Collector::new(Settings::default()), read);
        }
        read::report(collector, read)
    }

    pub(super) fn collector(&self) -> &Arc<Collector> {
        &self.running().collector
    }

    /// Tells kernel mode that a window has so many guards more, or fewer.
    fn count_guards(&self, change: i32) {
        if self.settings.is_window
            && let Some(kernels) = &self.collector().sources.kernels
        {
            kernels.count_guards(change);
        }
    }

    /// A child made by `fork` starts empty. CUPTI does not survive that, so it has no kernel mode.
    fn running(&self) -> &Running {
        self.running.get_or_init(|| {
            let mut settings = self.settings.clone();
            settings.is_kernel_mode = false;
            Running::new(settings)
        })
    }
}

impl Running {
    fn new(settings: Settings) -> Self {
        Self { subscription: OnceLock::new(), collector: Collector::new(settings) }
    }
}

pub(super) struct Collector {
    /// By thread.
    recorders: Mutex<BTreeMap<u64, Arc<Recorder>>>,
    totals: Mutex<Totals>,
    pub sources: Arc<Sources>,
}

impl Collector {
    fn new(settings: Settings) -> Arc<Self> {
        let totals = Mutex::new(Totals::new(&settings));
        let sources = Arc::new(Sources::new(Shared::new(settings)));
        Arc::new(Self { recorders: Mutex::default(), totals, sources })
    }

    fn shared(&self) -> &Shared {
        &self.sources.shared
    }

    fn recorder(&self, thread: u64, track: &Arc<Track>) -> Arc<Recorder> {
        let new = || Arc::new(Recorder::new(self.sources.clone(), thread, track.clone()));
        lock(&self.recorders).entry(thread).or_insert_with(new).clone()
    }

    fn recorders(&self) -> BTreeMap<u64, Arc<Recorder>> {
        lock(&self.recorders).clone()
    }

    /// What a thread does now and then as its scope closes. It does not wait for the device.
    fn collect(&self) {
        if self.shared().claim_sweep() {
            self.sources.drain(Drain::Quick);
            self.sweep_recorders();
        }
        self.merge();
    }

    /// Has the recorders post, and forgets the threads that have ended, with their own streams.
    fn sweep_recorders(&self) {
        lock(&self.recorders).retain(|thread, recorder| {
            // A thread that lives has a weak reference.
            let has_ended = Arc::get_mut(recorder).is_some();
            recorder.try_post();
            !(has_ended
                && self.sources.registry.forget_idle_streams(|id| id.thread == Some(*thread)))
        });
    }

    /// Merges what has been posted, unless a reader is there.
    fn merge(&self) {
        match try_lock(&self.totals) {
            Some(mut totals) => totals.merge(self.shared()),
            None if self.shared().posted() >= MOST_POSTED => drop(self.merged_totals()),
            None => {}
        }
    }

    fn merged_totals(&self) -> MutexGuard<'_, Totals> {
        let mut totals = lock(&self.totals);
        totals.merge(self.shared());
        totals
    }
}
