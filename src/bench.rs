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

mod balance;
mod case;
mod comparison;
mod estimate;
mod heat;
mod load;
mod measurement;
mod pause;
mod placement;
mod readings;
mod rounds;
mod sampler;
mod settings;
mod size;
#[cfg(feature = "suite")]
mod suite;
mod warning;

use std::time::Duration;

pub use case::{Case, RunError};
pub use comparison::{Comparison, Ratio};
pub use measurement::Measurement;
pub use readings::Stop;
#[cfg(feature = "suite")]
pub use suite::{Suite, SuiteCase};
pub use warning::Warning;

use crate::backend::bench::FlushBy;
#[cfg(doc)]
use crate::error::Error;
use crate::error::require;
use crate::timeline::{AsTimeline, Timeline};
use readings::Readings;
use sampler::Sampler;
use settings::Settings;

/// The settings of a benchmark, which can run any number of closures.
///
/// Each run **waits** for all the work queued in the stream's context. No other method does.
/// During a run, the calling thread's scopes are off, so that they add nothing to the readings.
#[derive(Clone, Debug)]
#[must_use = "a benchmark does nothing until it is run"]
pub struct Bench(Settings);

impl Bench {
    /// A benchmark with a cold L2 cache and a budget of one second.
    ///
    /// The cache's flush is [balanced](crate::manual::bench#the-balanced-flush), so work that writes
    /// pays for its writes as it would in a program. The balance is less exact for long or slow
    /// work, and where every launch blocks, the flush only reads. The host has no flush and no
    /// gate.
    pub fn new(on: impl AsTimeline) -> Self {
        Self(Settings::new(Timeline::new(on)))
    }

    /// Leaves the L2 cache as the previous call left it. The host's caches are never flushed.
    pub fn warm(self) -> Self {
        Self(Settings { flush: None, ..self.0 })
    }

    /// Empties the L2 cache by writing over a whole buffer, as nvbench and Triton do. Use it to
    /// compare with them: even work that only reads then pays to write the buffer's lines back.
    pub fn flush_by_writing(self) -> Self {
        Self(Settings { flush: Some(FlushBy::Writing), ..self.0 })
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
        Self(Settings { heat, ..self.0 })
    }

    /// The wall time after which a run stops, however well the median is known. It begins after
    /// the first call and the balancing of the flush, and again if the run has to do without the
    /// gate. A run takes at least one sample, and a comparison nine of each case.
    pub fn budget(self, budget: Duration) -> Self {
        Self(Settings { budget, ..self.0 })
    }

    /// Takes exactly this many samples, from 1 to 1,000,000, whatever the budget.
    pub fn samples(self, samples: u64) -> Self {
        Self(Settings { samples: Some(samples), ..self.0 })
    }

    /// The bytes that one call moves, for [`Measurement::bytes_per_second`].
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.0.size.bytes = Some(bytes);
        self
    }

    /// The floating-point operations in one call, for [`Measurement::flops_per_second`]. A
    /// multiply-add is two.
    pub fn flops(mut self, flops: u64) -> Self {
        self.0.size.flops = Some(flops);
        self
    }

    /// The items that one call handles, for [`Measurement::items_per_second`].
    pub fn items(mut self, items: u64) -> Self {
        self.0.size.items = Some(items);
        self
    }

    /// Measures what `work` queues on the stream, or on the host, `work` itself. **Waits.**
    ///
    /// What `work` returns is dropped after its reading. Work that cannot fail can return
    /// `Ok::<_, Infallible>(..)`. An error or a panic in it opens the gate at once.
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
    /// Cases that write to one buffer can share it through a `RefCell`. Their order rotates, and
    /// when warm, each is called once more before its sample, so that the cache holds its data.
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
        let readings = self.collect(&mut cases)?;
        Ok(Comparison::new(&self.0, &readings, &cases))
    }

    fn run_one<E>(&self, case: Case<'_, E>) -> Result<Measurement, RunError<E>> {
        let readings = self.collect(&mut [case])?;
        Ok(Measurement::new(&self.0, &readings, 0, self.0.size))
    }

    fn collect<E>(&self, cases: &mut [Case<'_, E>]) -> Result<Readings, RunError<E>> {
        self.0.check()?;
        let timeline = self.0.timeline.as_ref();
        let parts = timeline.stream.bench_parts(self.0.flush.is_some())?;
        let sampler = Sampler::new(timeline, timeline.stream.card()?, parts)?;
        rounds::collect(&self.0, sampler, cases)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;
    use crate::backend::bench::Parts;
    use crate::output::card::Card;

    #[test]
    fn a_back_end_with_marks_alone_is_measured_and_its_result_says_so() {
        let card = Card {
            name: "A".into(),
            driver: None,
            api: "B 1.0".into(),
            core_clock_mhz: 1000,
            memory_clock_mhz: 1000,
            memory_bus_bits: 256,
            peak_bytes_per_second: None,
        };
        let pause = Duration::from_millis(1);
        let Bench(settings) = Bench::new(Timeline::host()).samples(1);
        let sampler = Sampler::new(settings.timeline.as_ref(), Some(card), Parts::default());
        let case = Case::new("", || {
            std::thread::sleep(pause);
            Ok::<_, Infallible>(())
        });
        let readings = rounds::collect(&settings, sampler.unwrap(), &mut [case]).unwrap();
        let measured = Measurement::new(&settings, &readings, 0, settings.size);
        assert!(measured.raw() >= pause);
        assert_eq!(measured.warnings(), [Warning::NoGate]);
        assert!(
            measured.to_string().contains("; L2 not flushed, 1 sample); no gate"),
            "{measured}"
        );
    }
}
