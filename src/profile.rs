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
// A scope's way to a row:
// 1. `scope!` finds its thread's `Recorder` through `install`, and makes a `Span`.
// 2. The span gets a `Node` for its label (`labels`), opens a frame (`frames`) and records a pooled
//    mark. At its end it records another, and joins its stream's `Queue`. In a capture it adds two
//    stamp kernels instead (`graphs`), and on the host it only reads the clock. In kernel mode it
//    records nothing, and its samples are made from the back end's records (`kernels`).
// 3. Later scopes and readers poll the queues and the rings. What has finished becomes a `Sample`
//    in a `Batch`, with its place on the device's `Clock`.
// 4. Batches are merged into the `Totals`, and a report (`read`) is one snapshot of those.
//
// Who owns what: a `Profiler` and its guards own the `Collector`, which owns the recorders, a
// `Device` for each context, the labels and the totals. An open span keeps its recorder, and through
// it the collector. A thread-local holds only a weak reference.
//
// Locks are taken in this order: the list of recorders; one recorder, or one ring; then at most one
// of the totals, the labels, a pool and a clock (with its map). Kernel mode's attribution stands
// where a recorder does. The registry of streams is taken alone. The list of streams' last users
// may be taken under any. None is held across a record on the program's stream, a wait, or a
// label's `Display`.

mod clock;
mod clock_map;
mod collector;
mod device;
pub(crate) mod env;
mod frames;
mod graphs;
mod install;
mod kernels;
mod labels;
mod last_user;
mod model;
mod position;
mod queue;
mod read;
mod recorder;
mod report;
mod settings;
mod span;
mod statistics;
mod totals;
mod trace;
mod unfinished;

use std::fmt;
use std::sync::Arc;

pub use install::Installed;
pub use model::{Kind, LeftOut, Limit, Reason};
pub(crate) use position::{Adopted, Position};
pub(crate) use recorder::Recorder;
pub use report::{Report, Row, SavedReport};
pub use settings::Builder;
pub(crate) use span::Span;

use crate::backend::profile::free_unused_stamps;
use crate::error::Result;
use crate::timeline::{AsTimeline, Timeline};
use collector::Collector;
use install::Owner;
use read::Read;
use settings::Settings;

/// Collects scopes without waiting for them. See the [module](self) for an example.
///
/// cudarc has a `Profiler` too, so import this one by name and not through a glob.
///
/// It is `Send + Sync` and has no thread of its own. Dropping it **waits** for the device only if
/// it has loaded the stamp kernel (see [`prepare`](Self::prepare)), which it then unloads, or is
/// the last owner of a context. A kernel that a graph or a guard still needs is unloaded by a later
/// profiler, or with its context. The drop also destroys events, which blocks while any thread of
/// their context is blocked on a full stream.
pub struct Profiler {
    owner: Arc<Owner>,
    // Declared second, so that it drops after the collector has retired its stamps.
    unload: Unload,
}

struct Unload(bool);

impl Profiler {
    /// A profiler that times every scope, with the default [limits](Limit). Touches no driver.
    pub fn new() -> Self {
        Self::with(Owner { collector: Collector::new(Settings::default()), subscription: None })
    }

    /// For sampling, kernel mode, or other limits.
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn with(owner: Owner) -> Self {
        Self { owner: Arc::new(owner), unload: Unload(false) }
    }

    /// Sends every scope of the process here until the guard drops. Does not wait.
    ///
    /// If several profilers are installed, the latest whose guard lives gets new scopes. A scope
    /// always ends in the profiler that it began in.
    pub fn install(&self) -> Installed {
        Installed::new(self.owner.clone())
    }

    /// Loads the kernel that times scopes inside graphs, into the stream's context.
    ///
    /// This **waits** for all the work queued there, once for each context. Without it the first
    /// scope in a capture does so. Kernel mode needs no such kernel, so there this does nothing.
    ///
    /// Like the first scope in a context, it also releases the contexts that the program has
    /// dropped, and waits for their last scopes.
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
        let (timeline, collector) = (Timeline::new(on), &self.owner.collector);
        let stream = timeline.as_ref().stream;
        let needs_marks = collector.kernels_for(stream).is_none();
        let Some(id) = stream.id().filter(|_| needs_marks) else { return Ok(()) };
        let Some(device) = collector.device(id.clock, stream)? else { return Ok(()) };
        device.backend.seen_through(stream);
        device.load_graphs(&collector.settings, collector.host).map(drop)
    }

    /// Everything since the last reset. **Waits**, asleep, for the scopes that have closed. Any
    /// thread may call it.
    ///
    /// It also waits for the stream of each graph that this thread captured, unless another thread
    /// has opened a scope on that stream since. If the stream is gone, it waits up to a second for
    /// the graph's last replay. Where it cannot wait, the report says that replays may be missing.
    ///
    /// In kernel mode it polls for the records of every launch so far, and gives up once none has
    /// come for 5 s. [`Report::pending`] counts the rest.
    ///
    /// # Errors
    /// A failure on a device is not an error here: it is the report's [`fault`](Report::fault), so
    /// that the samples from before it are not lost.
    pub fn report(&self) -> Result<Report> {
        Ok(self.owner.report(Read::Wait))
    }

    /// What the device has finished so far. Never waits, not even behind another thread's
    /// [`report`](Self::report). [`Report::pending`] counts the rest.
    ///
    /// # Errors
    /// As for [`report`](Self::report).
    pub fn try_report(&self) -> Result<Report> {
        Ok(self.owner.report(Read::Finished))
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
        Ok(self.owner.report(Read::WaitAndReset))
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Profiler").field(&self.owner.collector.settings).finish()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        // After a panic, the device may be waiting for something that will never come.
        self.unload.0 = !std::thread::panicking()
            && self.owner.collector.devices().iter().any(|device| device.graphs().is_some());
    }
}

impl Drop for Unload {
    fn drop(&mut self) {
        if self.0 {
            free_unused_stamps();
        }
    }
}
