//! Kernel mode: a scope records nothing, and owns what its thread launches while it is open.
//!
//! A thread only logs its scopes, its launches and its other driver calls. The thread that brings a
//! batch of records, or a reader, takes the log and does the rest (`attribution`): it adds each
//! operation to its [`Call`]s, makes samples of those that are finished, and gives each instant
//! that is now known to its place in the account of `wall` time.

mod attribution;
mod bodies;
mod branches;
mod busy;
mod calls;
mod launch;
mod launchers;
mod log;
mod names;
mod own_cost;
mod replay;
mod samples;
mod skew;
mod unmatched;
mod wall;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::{Closed, Drain, Source};
use crate::backend::host::thread_number;
use crate::backend::kernels::{LaunchId, Operation, Payload, Receipt, Tracer};
use crate::backend::nap;
use crate::error::Error;
use crate::output::card::Card;
use crate::output::stderr;
use crate::output::trace::Track;
use crate::profile::model::{Miss, Shared, cause};
use crate::sync::{lock, try_lock};
use crate::timeline::AsTimeline;
use attribution::Attribution;
use calls::Ending;
pub(crate) use calls::{Call, Owner};
use log::{Log, Logged};
use wall::Change;

/// A read that waits gives up once no batch of records has come for this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// A conditional node's body is taken to have ended once it has had no record for this long.
const QUIET: Duration = Duration::from_millis(250);

/// Who makes a launch, where its thread's scopes go to this profiler.
pub(crate) struct Launcher<'a> {
    pub owner: Owner,
    /// Even in one that this profiler did not see begin.
    pub is_in_scope: bool,
    pub track: &'a Arc<Track>,
}

/// The source for all of CUDA and the host.
pub(crate) struct Kernels {
    log: Log,
    attribution: Mutex<Attribution>,
    /// While a capture is open in the process: how many have ever begun. Else 0.
    latest_capture: AtomicU64,
    /// See [`Attribution::is_behind`].
    is_behind: AtomicBool,
    /// Since the last read that waited.
    has_faulted: AtomicBool,
    /// The last read that waited did so in vain.
    has_given_up: AtomicBool,
    /// It is the profiler that keeps the subscription, since ending one may wait.
    tracer: OnceLock<Weak<dyn Tracer>>,
    cards: OnceLock<Vec<Option<Card>>>,
    shared: Arc<Shared>,
}

impl Source for Kernels {
    type Token = ();

    #[inline(always)]
    fn open(&self, on: impl AsTimeline) -> Result<(), Miss> {
        let on = on.timeline_ref();
        if let Some(name) = on.name.filter(|_| self.shared.is_tracing())
            && let Some(stream) = on.stream.number()
        {
            self.log(Logged::Named { stream, name: name.clone() });
        }
        Ok(())
    }

    fn close(&self, (): (), scope: Closed<'_>) -> Result<(), Miss> {
        let Closed { call: Some(call), host, track, .. } = scope else { return Ok(()) };
        let ending = match scope.is_abandoned {
            true => Ending::Abandoned,
            false => Ending::Scope { host, track: track.clone() },
        };
        self.log(Logged::Closed { call, ending });
        Ok(())
    }

    /// The back end brings records by itself, so a scope has nothing to do.
    fn drain(&self, how: Drain) -> bool {
        if how == Drain::Thorough {
            self.tracer().inspect(|tracer| tracer.try_flush());
            self.attribution().end_bodies(QUIET);
        }
        false
    }

    /// It is for the records of every launch made so far, as long as they keep coming.
    fn wait(&self, _: i64) {
        let Some(tracer) = self.tracer() else { return };
        let logged = self.attribution().logged();
        let began = Instant::now();
        let mut progressed = began;
        let mut left = usize::MAX;
        loop {
            // Before the flush, so that a thread that was held up looks once more.
            let is_late = progressed.elapsed() >= PATIENCE;
            tracer.flush();
            // The work that a fault cut off would hold its batch back for good.
            if self.has_faulted.swap(false, Relaxed) {
                tracer.force_flush();
            }
            self.attribution().end_bodies(Duration::ZERO);
            let before = std::mem::replace(&mut left, self.pause().unsettled_among(logged));
            if left == 0 || is_late && left == before {
                break;
            }
            if left < before {
                progressed = Instant::now();
            }
            // A flush costs about 0.1 ms, so this polls less often than a wait for events does.
            nap(began.elapsed() * 10);
        }
        self.has_given_up.store(left > 0, Relaxed);
        if left > 0 {
            let _ = stderr::print(&format!(
                "gpu-timer: gave up waiting for a kernel after {PATIENCE:?}; launches missing from the report: {left}\n"
            ));
        }
    }
}

impl Kernels {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            log: Log::default(),
            attribution: Mutex::new(Attribution::new(shared.clone())),
            latest_capture: 0.into(),
            is_behind: false.into(),
            has_faulted: false.into(),
            has_given_up: false.into(),
            tracer: OnceLock::new(),
            cards: OnceLock::new(),
            shared,
        }
    }

    /// The run begins here.
    pub(crate) fn connect(&self, tracer: &Arc<dyn Tracer>) {
        self.tracer.get_or_init(|| Arc::downgrade(tracer));
        self.cards.get_or_init(|| tracer.cards());
        self.attribution().begin_run(tracer.overhead());
    }

    /// A window's run ends with its last guard.
    pub(crate) fn count_guards(&self, change: i32) {
        self.log(Logged::Guards(change));
    }

    fn tracer(&self) -> Option<Arc<dyn Tracer>> {
        self.tracer.get()?.upgrade()
    }

    /// Of the device that ran the first operation.
    pub(crate) fn card(&self) -> Option<Card> {
        let device = lock(&self.attribution).first_device?;
        self.cards.get()?.get(device as usize)?.clone()
    }

    /// While a capture is open in the process: how many have ever begun. Else 0.
    #[inline]
    pub(crate) fn latest_capture(&self) -> u64 {
        self.latest_capture.load(Relaxed)
    }

    /// After a wait in vain: gives up on the work that still runs, to get the records behind it.
    pub(crate) fn give_up_waiting(&self) {
        if self.has_given_up.load(Relaxed) {
            self.tracer().inspect(|tracer| tracer.force_flush());
        }
    }

    /// Posts all that is finished. No record is taken in while the guard lives.
    pub(crate) fn pause(&self) -> MutexGuard<'_, Attribution> {
        let mut attribution = self.attribution();
        attribution.settle();
        attribution
    }

    /// The attribution, with the log so far taken in.
    fn attribution(&self) -> MutexGuard<'_, Attribution> {
        let mut attribution = lock(&self.attribution);
        attribution.take_in(&self.log);
        attribution
    }

    /// Gives whether the log is due to be taken in.
    #[inline]
    fn log(&self, logged: Logged) -> bool {
        self.log.push(thread_number(), logged)
    }

    /// A thread's innermost scope has changed, which has taken the time `since`, by
    /// [`Shared::now`], if that is known. Gives the argument for [`keep_up`](Self::keep_up).
    pub(crate) fn moved(&self, thread: u64, to: Owner, since: Option<i64>) -> bool {
        let since = since.map_or(u64::MAX, |since| (since - self.shared.time_at(0)) as u64);
        self.log.push(thread, Logged::Moved { to, since })
    }

    /// What a thread does between its driver calls, so that nothing piles up.
    #[inline]
    pub(crate) fn keep_up(&self, is_log_due: bool) {
        let is_behind = self.is_behind.load(Relaxed);
        if !is_log_due && !is_behind {
            return;
        }
        match try_lock(&self.attribution) {
            Some(mut attribution) if is_log_due => self.as_own_cost(|| {
                attribution.take_in(&self.log);
                attribution.settle();
            }),
            // Where records are read more slowly than they are made, as in a flood of replays, this holds
            // the thread back while a batch is read. That is better than losing its launches.
            None if is_behind => self.as_own_cost(|| drop(lock(&self.attribution))),
            _ => {}
        }
    }

    #[cold]
    fn as_own_cost(&self, work: impl FnOnce()) {
        self.calling(cause::PROFILER);
        work();
        self.log(Logged::InDriver(Change::Called));
    }
}

/// What the back end tells, as its [`Listener`](crate::backend::kernels::Listener) describes.
impl Kernels {
    pub(crate) fn calling(&self, name: &'static str) {
        self.log(Logged::InDriver(Change::Calling(name)));
    }

    pub(crate) fn called(&self) {
        self.keep_up(self.log(Logged::InDriver(Change::Called)));
    }

    pub(crate) fn has_called(&self, name: &'static str, began: u64) {
        self.keep_up(self.log(Logged::HasCalled { name, began }));
    }

    pub(crate) fn sampled(&self, name: &'static str, began: u64, weight: u64) {
        self.keep_up(self.log(Logged::InDriver(Change::Sampled { name, began, weight })));
    }

    /// The callback began at the time `since`. With no launcher, the launch is not this profiler's.
    pub(crate) fn launching(
        &self,
        (id, name): (LaunchId, &'static str),
        payload: &Payload,
        by: Option<Launcher<'_>>,
        since: u64,
    ) {
        self.log(match by {
            Some(Launcher { owner, is_in_scope, track }) => {
                let track = (self.shared.is_tracing() || !is_in_scope).then(|| track.clone());
                let payload = payload.clone();
                Logged::Launching { id, name, owner, is_in_scope, payload, track, since }
            }
            None => Logged::Foreign { id, name, is_graph: matches!(payload, Payload::Graph(..)) },
        });
    }

    pub(crate) fn launched(&self, id: LaunchId, receipt: Receipt) {
        self.keep_up(self.log(Logged::Launched { id, receipt }));
    }

    pub(crate) fn captures_changed(&self, begun: u64, any_open: bool) {
        self.latest_capture.store(if any_open { begun } else { 0 }, Relaxed);
    }

    pub(crate) fn receive(&self, operations: &[Operation<'_>], dropped: u64) {
        self.attribution().receive(operations, dropped);
    }

    pub(crate) fn delivered(&self, batches: u64) {
        let mut attribution = self.attribution();
        attribution.batches = attribution.batches.max(batches);
        attribution.end_bodies(QUIET);
        attribution.settle();
        self.is_behind.store(attribution.is_behind(), Relaxed);
    }

    pub(crate) fn faulted(&self, error: Error) {
        self.shared.fail(error);
        lock(&self.attribution).has_faulted = true;
        self.has_faulted.store(true, Relaxed);
    }
}
