//! Sampling and limits.

use super::{Limit, Profiler};
use crate::error::{Result, require};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub one_in: u32,
    limits: [usize; Limit::ALL.len()],
}

impl Settings {
    pub(super) fn limit(&self, limit: Limit) -> usize {
        self.limits[limit as usize]
    }
}

impl Default for Settings {
    fn default() -> Self {
        let default = |limit| match limit {
            Limit::Pending | Limit::GraphScopes => 65_536,
            Limit::Labels => 4_096,
            Limit::LabelLength => 256,
            Limit::Depth => 64,
            Limit::Streams => 1_024,
            Limit::RingSlots => 262_144,
            Limit::TraceEvents => 200_000,
        };
        Self { one_in: 1, limits: Limit::ALL.map(default) }
    }
}

/// Sets up a [`Profiler`]. No method waits.
///
/// ```
/// use gpu_timer::profile::{Limit, Profiler};
///
/// let profiler = Profiler::builder().sample_one_in(16).limit(Limit::TraceEvents, 0).build()?;
/// # Ok::<(), gpu_timer::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `build`"]
pub struct Builder(Settings);

impl Builder {
    /// Times one in `n` calls of each outermost scope, with its children: the first call, and
    /// then one at random in each run of `n`. A graph's replays are sampled in the same way. Counts and totals are of the timed calls alone.
    pub fn sample_one_in(mut self, n: u32) -> Self {
        self.0.one_in = n;
        self
    }

    /// Changes one limit.
    pub fn limit(mut self, limit: Limit, value: usize) -> Self {
        self.0.limits[limit as usize] = value;
        self
    }

    /// Makes the profiler. Touches no driver.
    ///
    /// # Errors
    /// [`InvalidSetting`](crate::Error::InvalidSetting) for sampling one in zero, or a limit
    /// outside its stated range.
    pub fn build(self) -> Result<Profiler> {
        let Self(mut settings) = self;
        let within = |limit, least, most| (least..=most).contains(&settings.limit(limit));
        require(settings.one_in > 0, "`sample_one_in` must be at least 1")?;
        require(within(Limit::Streams, 1, usize::MAX), "`Limit::Streams` must be at least 1")?;
        require(within(Limit::Depth, 1, 512), "`Limit::Depth` must be from 1 to 512")?;
        require(
            within(Limit::GraphScopes, 0, 1 << 24),
            "`Limit::GraphScopes` must be at most 2^24",
        )?;
        require(within(Limit::RingSlots, 1, 1 << 26), "`Limit::RingSlots` must be from 1 to 2^26")?;
        let slots = &mut settings.limits[Limit::RingSlots as usize];
        *slots = slots.next_power_of_two();
        Ok(Profiler::with(settings))
    }
}
