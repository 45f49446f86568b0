//! Kernel mode: a scope records nothing, and owns what its thread launches while it is open.
//!
//! A launching thread only finds its innermost [`Call`] (`scopes`) and leaves a [`Note`]. The thread
//! that brings a batch of records, or a reader, takes the notes and does the rest (`attribution`):
//! it adds each operation to its calls, and makes samples of the calls that are finished.
//!
//! The attribution's lock comes before the totals' and the labels'. The notes' is taken last.

mod attribution;
mod busy;
mod calls;
mod names;
mod notes;
mod replay;
mod rows;
mod scopes;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::Limit;
use super::collector::Collector;
use super::recorder::Recorder;
use crate::backend::kernels::{self, LaunchId, Operation, Origin, Origins, Receipt, Tracer};
use crate::backend::profile::describe_card;
use crate::backend::{host, nap};
use crate::error::{Error, Result};
use crate::sync::{lock, try_lock};
use attribution::Attribution;
pub(super) use calls::Call;
use notes::{Note, Notes};
use replay::Turn;
pub(super) use scopes::{Captured, InCapture, OpenScope};

/// A read that waits gives up once no launch has finished for this long.
const PATIENCE: Duration = Duration::from_secs(5);
/// Launches in a capture bring no batch, so a thread takes the notes itself at this many.
const MOST_NOTES: usize = 65_536;

/// A profiler's part in kernel mode.
#[derive(Default)]
pub(super) struct Kernels {
    notes: Notes,
    attribution: Mutex<Attribution>,
    /// While a capture is open in the process: how many have ever begun. Else 0.
    latest_capture: AtomicU64,
    /// Half as many launches are pending as may be.
    is_behind: AtomicBool,
    /// Since the last read that waited.
    has_faulted: AtomicBool,
}

impl Kernels {
    #[inline]
    fn note(&self, collector: &Collector, note: Note) {
        if let Some(notes) = self.notes.push(note) {
            self.keep_up(collector, notes);
        }
    }

    /// What a launching thread does now and then, so that nothing piles up.
    #[cold]
    fn keep_up(&self, collector: &Collector, notes: usize) {
        // Where records are read more slowly than they are made, as in a debug build, this holds
        // the thread back while a batch is read. That is better than losing its launches.
        if self.is_behind.load(Relaxed) {
            drop(lock(&self.attribution));
        }
        if notes >= MOST_NOTES
            && let Some(mut attribution) = try_lock(&self.attribution)
        {
            attribution.take_notes(collector, &self.notes);
            attribution.settle(collector);
        }
        // A program with no scopes has nothing else to forget the threads that have ended.
        collector.sweep_if_due(collector.host.now());
    }

    /// The attribution, with all the notes so far taken in.
    fn attribution(&self, collector: &Collector) -> MutexGuard<'_, Attribution> {
        let mut attribution = lock(&self.attribution);
        attribution.take_notes(collector, &self.notes);
        attribution
    }

    /// Merges all that is finished into the totals. No record is taken in while the guard lives.
    pub(super) fn pause(&self, collector: &Collector) -> MutexGuard<'_, Attribution> {
        let mut attribution = self.attribution(collector);
        attribution.settle(collector);
        attribution
    }
}

/// A profiler's subscription to the back end's records.
pub(super) struct Subscription {
    listener: Arc<Listener>,
    tracer: Box<dyn Tracer>,
}

impl Subscription {
    /// `None` outside kernel mode. **Waits** for all the work that is queued.
    pub(super) fn new(collector: &Arc<Collector>) -> Result<Option<Self>> {
        let Some(kernels) = collector.kernels.clone() else { return Ok(None) };
        let listener = Arc::new(Listener { kernels, collector: collector.clone() });
        let tracer = kernels::subscribe(listener.clone())?;
        _ = collector.card.set(describe_card(0)?);
        Ok(Some(Self { tracer, listener }))
    }

    /// Collects the records that are ready. If it may `wait`, it polls for those of every launch
    /// made so far, as long as they keep coming.
    pub(super) fn catch_up(&self, wait: bool) {
        let Listener { kernels, collector } = &*self.listener;
        let notes = kernels.attribution(collector).notes_taken();
        let (began, mut left) = (Instant::now(), usize::MAX);
        let mut progressed = began;
        loop {
            self.tracer.flush();
            if !wait || self.tracer.is_inherited() {
                return;
            }
            // The work that a fault cut off would hold its batch back for good.
            if kernels.has_faulted.swap(false, Relaxed) {
                self.tracer.force_flush();
            }
            let before = left;
            left = kernels.pause(collector).unsettled_among(notes);
            if left < before {
                progressed = Instant::now();
            }
            if left == 0 || progressed.elapsed() >= PATIENCE {
                return;
            }
            // A flush costs about 0.1 ms, so this polls less often than a wait for events does.
            nap(began.elapsed() * 10);
        }
    }

    /// Gives up on the work that is still running, to get the records that it holds back.
    pub(super) fn give_up_waiting(&self) {
        self.tracer.force_flush();
    }
}

struct Listener {
    kernels: Arc<Kernels>,
    collector: Arc<Collector>,
}

impl Listener {
    /// This thread's recorder, if its scopes go to this profiler.
    fn recorder(&self) -> Option<Arc<Recorder>> {
        Recorder::current().filter(|recorder| Arc::ptr_eq(&recorder.collector, &self.collector))
    }
}

impl kernels::Listener for Listener {
    fn launching(&self, id: LaunchId, replay: Option<&Arc<Origins>>) {
        let recorder = self.recorder();
        if replay.is_some() {
            let turn = Turn { began: host::nanos() as u64, is_ours: recorder.is_some() };
            self.kernels.note(&self.collector, Note::Turn(turn));
        }
        let Some(recorder) = recorder else { return };
        let Some(call) = recorder.lock().frames.launching_call() else { return };
        let (collector, replay) = (&*self.collector, replay.cloned());
        let from = collector.is_tracing().then(|| (recorder.track.clone(), collector.host.now()));
        self.kernels.note(collector, Note::Launching { id, call, replay, from });
    }

    fn launched(&self, id: LaunchId, receipt: Receipt) {
        self.kernels.note(&self.collector, Note::Launched { id, receipt });
    }

    fn capturing(&self, capture: u64) -> Option<Origin> {
        Some(self.recorder()?.lock().captured.since(capture))
    }

    fn captures_changed(&self, begun: u64, any_open: bool) {
        self.kernels.latest_capture.store(if any_open { begun } else { 0 }, Relaxed);
    }

    fn receive(&self, operations: &[Operation<'_>], dropped: u64) {
        self.kernels.attribution(&self.collector).receive(&self.collector, operations, dropped);
    }

    fn delivered(&self, batches: u64) {
        let mut attribution = self.kernels.attribution(&self.collector);
        attribution.batches = attribution.batches.max(batches);
        attribution.settle(&self.collector);
        let is_behind =
            attribution.pending_launches() > self.collector.settings.limit(Limit::Pending) / 2;
        self.kernels.is_behind.store(is_behind, Relaxed);
    }

    fn faulted(&self, error: Error) {
        self.collector.fail(error);
        lock(&self.kernels.attribution).has_faulted = true;
        self.kernels.has_faulted.store(true, Relaxed);
    }
}
