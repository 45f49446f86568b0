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
#![doc = include_str!("../docs/profiler.md")]

mod anchors;
mod device;
pub(crate) mod env;
mod fit;
mod graphs;
pub(crate) mod installed;
mod ledger;
mod limits;
mod nesting;
#[cfg(feature = "opencl")]
mod opencl;
mod queue;
mod report;
mod settings;
pub(crate) mod span;
mod state;
mod tree;

use std::fmt;
use std::sync::Arc;

pub use installed::Installed;
pub use limits::{LeftOut, Limit, Reason};
pub use report::{Kind, Report, Row};
pub use settings::Builder;
pub(crate) use state::State;

use crate::backend::cuda::stamp::free_retired;
use crate::error::Result;
use crate::timeline::{AsTimeline, Timeline};
use settings::Settings;
use state::Read;

/// Collects scopes without waiting for them. See the [module](self) for an example.
///
/// cudarc has a `Profiler` too, so import this one by name and not through a glob.
///
/// It is `Send + Sync` and has no thread of its own. Dropping it **waits** for the device only if
/// it has loaded the stamp kernel (see [`prepare`](Self::prepare)), which it then unloads, or is
/// the last owner of a context. A kernel that a graph or a guard still needs is unloaded by a later
/// profiler, or with its context.
pub struct Profiler {
    state: Arc<State>,
    // Declared second, so that it drops after the state has retired its stamps.
    unload: Unload,
}

struct Unload(bool);

impl Profiler {
    /// A profiler that times every scope, with the default [limits](Limit). Touches no driver.
    pub fn new() -> Self {
        Self::with(Settings::default())
    }

    /// For sampling, or other limits.
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn with(settings: Settings) -> Self {
        Self { state: Arc::new(State::new(settings)), unload: Unload(false) }
    }

    /// Sends every scope of the process here until the guard drops. Does not wait.
    ///
    /// If several profilers are installed, the latest whose guard lives gets new scopes. A scope
    /// always ends in the profiler that it began in.
    pub fn install(&self) -> Installed {
        Installed::new(self.state.clone())
    }

    /// Loads the kernel that times scopes inside graphs, into the stream's context.
    ///
    /// This **waits** for all the work queued there, once for each context. Without it the first
    /// scope in a capture does so, which is the one time that a profiled scope waits.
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
        Timeline::new(on).stream().map_or(Ok(()), |stream| self.state.prepare(stream))
    }

    /// Everything since the last reset. **Waits**, asleep, for the scopes that have closed, and for
    /// each stream on which a living graph's scopes were captured. If that stream is gone, it waits
    /// up to a second for the graph's last replay.
    ///
    /// # Errors
    /// A failure on a device is not an error here: it is the report's [`fault`](Report::fault), so
    /// that the samples from before it are not lost.
    pub fn report(&self) -> Result<Report> {
        Ok(self.state.report(Read::Wait))
    }

    /// What the device has finished so far. Never waits, not even behind another thread's
    /// [`report`](Self::report). [`Report::pending`] counts the rest.
    ///
    /// # Errors
    /// As for [`report`](Self::report).
    pub fn try_report(&self) -> Result<Report> {
        Ok(self.state.report(Read::Finished))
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
        Ok(self.state.report(Read::WaitAndReset))
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Profiler").field(&self.state.ledger.settings).finish()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        // After a panic, the device may be waiting for something that will never come.
        self.unload.0 = self.state.has_stamps() && !std::thread::panicking();
    }
}

impl Drop for Unload {
    fn drop(&mut self) {
        if self.0 {
            free_retired();
        }
    }
}
