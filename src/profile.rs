//! A profiler that never waits (feature `profile`).
//!
//! While a [`Profiler`] is installed, every [`scope!`](crate::scope!) of the process goes to it and
//! not to the log, on any thread, stream or device and inside graph captures too.
//!
//! ```
//! use gpu_timer::{profile::Profiler, scope};
//! # let (s, mut file) = (gpu_timer::Timeline::host(), Vec::new());
//!
//! let profiler = Profiler::new();
//! let _on = profiler.install();
//! for _ in 0..10 {
//!     scope!(&s, "step");
//!     scope!(&s, "attention");
//!     // launch kernels
//! }
//! let report = profiler.report()?;
//! assert_eq!(report.rows()[0].children()[0].calls(), 10);
//! println!("{report}");
//! report.write_chrome_trace(&mut file)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The [manual](crate::manual::profiler) says more.

// # How it works
//
// A scope flows one way, and each folder imports only those below it:
//
// | Folder    | Its job                                                                          |
// |-----------|----------------------------------------------------------------------------------|
// | `env`     | `GPU_TIMER`: its words and its outputs                                           |
// | `collect` | Finds the thread's recorder; merges batches into the totals; reads those         |
// | `record`  | One thread's open scopes and `Parent`; admits, samples and closes each scope     |
// | `source`  | Times a scope: by `events`, by `stamps` in a graph, or from records of `kernels` |
// | `report`  | Rows, tables, the saved form and comparisons, as plain data                      |
// | `model`   | Labels, samples, limits and notes, and the inbox that batches are posted to      |
//
// To follow a scope to its row, read `collect/span.rs`, `record/scope.rs`, `source/events.rs`,
// `collect/totals.rs` and `collect/read.rs`:
// 1. `scope!` makes a `Span`. The recorder finds its `Label`, opens a frame, and has a source open it.
// 2. At its end the recorder takes the frame out, and hands the `Closed` scope to that source.
// 3. The source polls, as later scopes close or for a reader. It posts what has finished as `Sample`s.
// 4. A closing scope, or a reader, merges what was posted into the `Totals`. A report is a snapshot.
//
// A `Profiler` and its guards own the `Collector`, which owns the recorders and the totals. Both
// share the `Sources`, so an open scope keeps its source alive. A thread holds only weak references.
//
// # Locks
//
// | Lock                    | Guards                         | May be taken under it                |
// |-------------------------|--------------------------------|--------------------------------------|
// | `KnownContext::loading` | Loading the stamps             | Their clock; the log and attribution |
// | `Collector::recorders`  | The list of recorders          | A recorder, `Registry::known`        |
// | `Recorder::state`       | One thread's frames and batch  | The labels, the inbox, the log       |
// | `Registry::known`       | Contexts and streams           | A queue                              |
// | `Queue::state`          | A stream's queue and spares    | Its pool, its clock, the inbox       |
// | `Stamps::sites`         | One context's captured scopes  | The inbox                            |
// | `Kernels::attribution`  | Launches and calls in progress | The log, labels, totals and inbox    |
// | `Collector::totals`     | All that a report shows        | The inbox                            |
// | `Clock::chain`          | Anchors                        | Its map, the inbox                   |
//
// Nothing is taken under the other seven: `Pool::free`, `Pool::recent`, `Log`, `Labels::tree`,
// `ClockMap`, `Shared::inbox` and `registry::ALL`. Only `loading` is held across a launch, a record,
// a wait or the making of an event, and neither a read nor CUPTI's callback takes it. None is held
// across a label's `Display`. CUPTI's callback takes the log and the attribution inside a driver call,
// so no such call is made under those or what is below them. The back end's locks are held around
// these only in that way, and as CUPTI's session starts or stops. A child made by `fork` starts a new
// collector, and takes no lock of its parent's.

mod builder;
mod collect;
pub(crate) mod env;
mod model;
mod record;
mod report;
mod source;

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;

pub use builder::Builder;
pub use collect::Installed;
pub(crate) use collect::{Span, current_position, current_recorder, enter_position};
pub use model::{Kind, LeftOut, Limit, Reason};
pub(crate) use record::{Adopted, Counted, Position, Recorder};
pub use report::{Basis, Comparison, Difference, IdleCause, Report, Row, SavedReport};

use crate::backend::free_unused_stamps;
use crate::error::Result;
use crate::timeline::AsTimeline;
use collect::{Instance, Read};
use model::Settings;

/// Collects scopes without waiting for them. See the [module](self) for an example.
///
/// cudarc has a `Profiler` too, so import this one by name and not through a glob.
///
/// It is `Send + Sync` and keeps no thread of its own. Dropping it **waits** for the device if
/// it has loaded the stamp kernel (see [`prepare`](Self::prepare)), which it then unloads, or is
/// the last owner of a context. A kernel that a graph or a guard still needs is unloaded by a later
/// profiler, or with its context. The drop also destroys events, which blocks while any thread of
/// their context is blocked on a full stream.
///
/// The last profiler in kernel mode takes CUPTI out of the process as it goes, which **waits** up
/// to 5 s for the work that is queued. After a graph has been replayed, that can be
/// [put off](crate::manual::kernels#when-cupti-leaves-the-process) to its next replay, which then waits up to about 2 s.
///
/// A scope is still timed if a panic unwinds through it, its thread exits, or it closes out of
/// order. A child made by `fork` starts with an empty profiler, outside kernel mode, and scopes
/// that were open count only in the parent.
pub struct Profiler {
    /// It is replaced only as `GPU_TIMER`'s window ends.
    instance: ArcSwap<Instance>,
    // Declared second, so that it drops after the collector has retired its stamps.
    unload: Unload,
}

struct Unload(bool);

impl Profiler {
    /// A profiler that times every scope, with the default [limits](Limit). Touches no driver.
    pub fn new() -> Self {
        Self::with(Settings::default())
    }

    /// For sampling, kernel mode, or other limits.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Kernel mode has yet to be started.
    fn with(settings: Settings) -> Self {
        Self { instance: ArcSwap::from_pointee(Instance::new(settings)), unload: Unload(false) }
    }

    fn instance(&self) -> Arc<Instance> {
        self.instance.load_full()
    }

    /// Does all that dropping does, to a profiler that the program may still have borrowed.
    fn empty(&self) {
        let mut settings = self.instance().settings.clone();
        settings.set_limit(Limit::TraceEvents, 0);
        let empty = Self::with(settings);
        empty.instance.store(self.instance.swap(empty.instance()));
    }

    /// Sends every scope of the process here until the guard drops. Does not wait.
    ///
    /// If several profilers are installed, the latest whose guard lives gets new scopes. A scope
    /// always ends in the profiler that it began in. If this one gets the scopes in the middle of
    /// a step, the step's remaining scopes are outermost, and the report says so.
    pub fn install(&self) -> Installed {
        Installed::new(&self.instance())
    }

    /// Loads the kernel that times scopes inside graphs, into the stream's context.
    ///
    /// This **waits** for all the work queued there, once for each context. Without it the first
    /// scope in a capture does so. Kernel mode needs no such kernel, so there this does nothing.
    ///
    /// Like the first scope in a context, it also releases the contexts that the program has
    /// dropped, and waits for their last scopes. So does any read that waits. The profiler tells
    /// that from the cudarc handles that it has been given, so pass one here that you keep.
    ///
    /// ```
    /// # let stream = gpu_timer::Timeline::host();
    /// let profiler = gpu_timer::profile::Profiler::new();
    /// profiler.prepare(&stream)?;
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`DriverTooOld`](crate::Error::DriverTooOld), or a failed [driver call](crate::Error::Driver).
    pub fn prepare(&self, on: impl AsTimeline) -> Result<()> {
        let instance = self.instance();
        let sources = &instance.collector().sources;
        let stream = on.timeline_ref().stream;
        let id = stream.id().filter(|_| !sources.uses_kernels(stream));
        id.map_or(Ok(()), |id| sources.registry.prepare(id.clock, stream))
    }

    /// Everything since the last reset. **Waits**, asleep, for the scopes that have closed. Any
    /// thread may call it.
    ///
    /// It also waits for the replays that have been launched, of graphs with scopes in them. The
    /// [manual](crate::manual::limits#graphs) has the exceptions.
    ///
    /// In kernel mode it polls for the records of every launch so far, and gives up once none has
    /// come for 30 s. It then says so on stderr, and [`Report::pending`] counts the rest. Behind
    /// another thread's pageable copy or `cuMemFree`, it waits as long as that call does.
    ///
    /// # Errors
    /// A failure on a device is not an error here: it is the report's [`fault`](Report::fault), so
    /// that the samples from before it are not lost.
    pub fn report(&self) -> Result<Report> {
        Ok(self.instance().report(Read::Wait))
    }

    /// What the device has finished so far. Never waits, not even behind another thread's
    /// [`report`](Self::report). [`Report::pending`] counts the rest. The notes name unfinished
    /// scopes on up to 32 streams or, if there is none, the innermost open scope on a stream.
    ///
    /// In kernel mode it has CUPTI hand over its records. Where another thread's driver call blocks
    /// that, it gives up after a few ms, or about 0.2 s if the profiler does not follow that call.
    ///
    /// # Errors
    /// As for [`report`](Self::report).
    pub fn try_report(&self) -> Result<Report> {
        Ok(self.instance().report(Read::Finished))
    }

    /// [`report`](Self::report), and then a reset of the statistics, the trace and the counts.
    /// **Waits.** Each scope is in exactly one such report; one that is open now, in a later one.
    ///
    /// ```no_run
    /// # let profiler = gpu_timer::profile::Profiler::new();
    /// loop {
    ///     std::thread::sleep(std::time::Duration::from_secs(60));
    ///     log::info!("the last minute:\n{}", profiler.take_report()?);
    /// }
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`report`](Self::report).
    pub fn take_report(&self) -> Result<Report> {
        Ok(self.instance().report(Read::WaitAndReset))
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Profiler").field(&self.instance().settings).finish()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        // After a panic, the device may be waiting for something that will never come.
        self.unload.0 =
            !std::thread::panicking() && self.instance().collector().sources.registry.has_stamps();
    }
}

impl Drop for Unload {
    fn drop(&mut self) {
        if self.0 {
            free_unused_stamps();
        }
    }
}
