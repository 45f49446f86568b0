//! A kernel benchmark that keeps the host, and the cost of measuring, out of its readings.
//!
//! ```
//! use gpu_timer::bench::Bench;
//! # let s = gpu_timer::Timeline::host();
//! # fn launch(_: &gpu_timer::Timeline) -> std::io::Result<()> { Ok(std::thread::yield_now()) }
//!
//! let m = Bench::new(&s).run(|| launch(&s))?;
//! println!("{m}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The [manual](crate::manual::bench) says more.

mod case;
mod comparison;
mod estimate;
mod heat;
mod load;
mod measurement;
mod readings;
mod rounds;
mod sampler;
#[cfg(feature = "suite")]
mod suite;
mod warning;

use std::time::Duration;

pub use case::{Case, RunError};
pub use comparison::{Comparison, Ratio};
pub use measurement::{Measurement, Stop};
#[cfg(feature = "suite")]
pub use suite::{Suite, SuiteCase};
pub use warning::Warning;

use crate::backend::bench::FlushBy;
#[cfg(doc)]
use crate::error::Error;
use crate::error::require;
use crate::timeline::{AsTimeline, Timeline};
use case::Size;

/// The settings of a benchmark, which can run any number of closures.
///
/// Each run **waits** for all the work queued in the stream's context. No other method does.
/// During a run, the calling thread's scopes are off, so that they add nothing to the readings.
#[derive(Clone, Debug)]
#[must_use = "a benchmark does nothing until it is run"]
pub struct Bench {
    timeline: Timeline,
    /// `None` if warm.
    flush: Option<FlushBy>,
    heat: Duration,
    budget: Duration,
    samples: Option<u64>,
    size: Size,
    /// Calls the work once, with no gate. A suite does this under `cargo test`.
    once: bool,
}

impl Bench {
    /// A benchmark with a cold L2 cache and a budget of one second.
    pub fn new(on: impl AsTimeline) -> Self {
        Self {
            timeline: Timeline::new(on),
            flush: Some(FlushBy::Reading),
            heat: Duration::ZERO,
            budget: Duration::from_secs(1),
            samples: None,
            size: Size::default(),
            once: false,
        }
    }

    /// Leaves the L2 cache as the previous call left it. The host's caches are never flushed.
    pub fn warm(self) -> Self {
        Self { flush: None, ..self }
    }

    /// Empties the L2 cache by writing over a buffer, as nvbench and Triton do, and not by reading
    /// one. Use it to compare with them: the work then pays to write the buffer's lines back.
    pub fn flush_by_writing(self) -> Self {
        Self { flush: Some(FlushBy::Writing), ..self }
    }

    /// Runs the work back to back for this long before the budget begins, and for a few
    /// milliseconds before each sample. That gives the time that a card sustains at its power limit.
    ///
    /// ```
    /// # use {gpu_timer::bench::Bench, std::time::Duration};
    /// # let s = gpu_timer::Timeline::host();
    /// let sustained = Bench::new(&s).heat(Duration::from_secs(1));
    /// ```
    pub fn heat(self, heat: Duration) -> Self {
        Self { heat, ..self }
    }

    /// The wall time after which a run stops, however well the median is known. It begins after
    /// the first call, and again if the run has to do without the gate. A run takes at least one
    /// sample, and a comparison nine of each case.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// Takes exactly this many samples, from 1 to 1,000,000, whatever the budget.
    pub fn samples(self, samples: u64) -> Self {
        Self { samples: Some(samples), ..self }
    }

    /// The bytes that one call moves, for [`Measurement::bytes_per_second`].
    pub fn bytes(self, bytes: u64) -> Self {
        Self { size: Size { bytes: Some(bytes), ..self.size }, ..self }
    }

    /// The items that one call handles, for [`Measurement::items_per_second`].
    pub fn items(self, items: u64) -> Self {
        Self { size: Size { items: Some(items), ..self.size }, ..self }
    }

    /// Measures what `work` queues on the stream, or on the host, `work` itself. **Waits.**
    ///
    /// What `work` returns is dropped after its reading. Work that cannot fail can return
    /// `Ok::<_, Infallible>(..)`.
    ///
    /// # Errors
    /// [`RunError::Closure`] with the closure's first error. Otherwise [`RunError::Timer`]:
    /// [`Error::InvalidSetting`], [`Error::Capturing`], [`Error::DriverTooOld`],
    /// [`Error::Unsupported`] on an OpenCL queue, or a failed [driver call](Error::Driver), which is
    /// how a kernel's fault shows.
    pub fn run<T, E>(
        &self,
        work: impl FnMut() -> Result<T, E>,
    ) -> Result<Measurement, RunError<E>> {
        self.run_one(Case::new("", work))
    }

    /// [`run`](Self::run), with `setup` called before each call of `work`, and not timed. Both get
    /// `state`, which two closures could not otherwise both change. **Waits.**
    ///
    /// ```
    /// # let host = gpu_timer::Timeline::host();
    /// let mut keys: Vec<u32> = (0..10_000).collect();
    /// let m = gpu_timer::bench::Bench::new(&host).run_with_setup(
    ///     &mut keys,
    ///     |keys| Ok(keys.reverse()),
    ///     |keys| Ok::<_, std::io::Error>(keys.sort()),
    /// )?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_with_setup<S: ?Sized, T, E>(
        &self,
        state: &mut S,
        setup: impl FnMut(&mut S) -> Result<(), E>,
        work: impl FnMut(&mut S) -> Result<T, E>,
    ) -> Result<Measurement, RunError<E>> {
        self.run_one(Case::with_setup("", state, setup, work))
    }

    /// Measures two or more cases in turn, and each against the first. **Waits.**
    ///
    /// Cases that write to one buffer can share it through a `RefCell`.
    ///
    /// ```
    /// use gpu_timer::bench::{Bench, Case};
    /// # let s = gpu_timer::Timeline::host();
    /// # fn naive(_: &gpu_timer::Timeline) -> std::io::Result<()> { Ok(std::thread::yield_now()) }
    /// # use naive as tiled;
    ///
    /// let cases = [Case::new("naive", || naive(&s)), Case::new("tiled", || tiled(&s))];
    /// println!("{}", Bench::new(&s).compare(cases)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn compare<'a, E>(
        &self,
        cases: impl IntoIterator<Item = Case<'a, E>>,
    ) -> Result<Comparison, RunError<E>> {
        let mut cases: Vec<_> = cases.into_iter().collect();
        require(cases.len() >= 2, "`compare` needs at least two cases")?;
        let readings = rounds::collect(self, &mut cases)?;
        Ok(Comparison::new(self, &readings, &cases))
    }

    fn run_one<E>(&self, case: Case<'_, E>) -> Result<Measurement, RunError<E>> {
        Ok(Measurement::new(self, &rounds::collect(self, &mut [case])?, 0, Size::default()))
    }
}
