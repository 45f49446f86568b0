//! Choosing a profiler's settings.

use super::Profiler;
use super::model::{Limit, Settings};
use crate::error::{Result, require};

/// Sets up a [`Profiler`]. Only [`build`](Self::build) can wait, and only for kernel mode.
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
    /// then one at random in each run of `n`. A graph's replays are sampled in the same way.
    /// Counts and totals are of the timed calls alone. A graph still runs its stamps in every
    /// replay, and in kernel mode launches in no scope are all counted.
    pub fn sample_one_in(mut self, n: u32) -> Self {
        self.0.sampling.one_in = n;
        self
    }

    /// Leaves out the first `calls` of each outermost label, with their children, to show the steady
    /// state. A first pass sets the profiler up, and often loads or compiles kernels. For a graph, the
    /// calls are replays. Sampling begins after them, and a reset does not make a label skip again. To
    /// remember that, outermost labels keep up to half of [`Limit::Labels`].
    ///
    /// ```
    /// let profiler = gpu_timer::profile::Profiler::builder().skip(2).build()?;
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    pub fn skip(mut self, calls: u64) -> Self {
        self.0.sampling.skip = calls;
        self
    }

    /// Turns on kernel mode (feature `cupti`): scopes record no events, and the report shows which
    /// kernels, copies and memsets each one launched, and [what holds it up](crate::manual::wall_time).
    ///
    /// - It starts CUDA, which a forked child cannot use. So start it after the fork, in each
    ///   child.
    /// - Several profilers share CUPTI, and the latest one installed gets the launches.
    /// - A scope that a [`Limit`] gives no row leaves its launches to its parent.
    /// - A captured graph takes about 150 bytes a node while it lives. Its scopes are forgotten
    ///   once no profiler is in kernel mode.
    /// - An open call keeps its latest 32,768 operations one by one. If a late record lands among
    ///   older ones, the report says that the busy time is an estimate.
    /// - CUPTI 13.0 can end a copy after the next work on its stream has begun. The copy is then
    ///   cut there, and the report counts it. It also drops one record in about one window in 50,
    ///   if other threads launch and capture as it starts and stops.
    /// - If a conditional node is all of its graph, CUPTI 13.0 gives the kernels of queued replays to
    ///   the latest. In a graph instantiated before the profiler, it records only a loop's last round.
    /// - CUPTI's clock can be 10 µs off the host's. Where kernels on an idle GPU show that, all times
    ///   are shifted so that those start 2 µs after their launches return.
    /// - If one thread makes all the calls on events, their host time is estimated from one in 16,
    ///   from about 4,000 launches after the last report.
    ///
    /// ```no_run
    /// let profiler = gpu_timer::profile::Profiler::builder().kernels().build()?;
    /// let _on = profiler.install();
    /// // launch kernels, in scopes or not
    /// for kernel in profiler.report()?.kernels() {
    ///     println!("{}: {} launches, {:?}", kernel.label(), kernel.calls(), kernel.total());
    /// }
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    #[cfg(feature = "cupti")]
    pub fn kernels(mut self) -> Self {
        self.0.is_kernel_mode = true;
        self
    }

    /// For a profiler that is installed for a stretch of a running program, as in the
    /// [recipe](crate::manual::recipes#look-closer-at-a-running-server).
    ///
    /// - A full trace keeps its latest part, and not its first.
    /// - A scope that ends while this profiler does not get the scopes is no call, since it would
    ///   lack its last children and launches.
    /// - Wall time ends with the last guard, or with the work that was launched by then.
    /// - A child made by `fork` does not inherit the installation.
    ///
    /// ```
    /// let profiler = gpu_timer::profile::Profiler::builder().window().build()?;
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    pub fn window(mut self) -> Self {
        self.0.is_window = true;
        self.0.keeps_latest = true;
        self
    }

    /// Changes one limit.
    pub fn limit(mut self, limit: Limit, value: usize) -> Self {
        self.0.set_limit(limit, value);
        self
    }

    /// Makes the profiler. Touches no driver, except in kernel mode: that loads CUPTI, measures
    /// [its cost](crate::manual::kernels#what-it-costs), and **waits** for all the work that is
    /// queued. It measures in an active primary context, or makes one for a moment if there is only
    /// one device. It times a few calls before and after CUPTI starts, and later scales the difference
    /// by how long the program's launches take. That misses CUPTI's effect on the CPU's caches, and is
    /// least sure if the host changes speed during set-up.
    ///
    /// # Errors
    /// [`InvalidSetting`](crate::Error::InvalidSetting) for sampling one in zero, or a limit
    /// outside its stated range. In kernel mode, [`Unsupported`](crate::Error::Unsupported) where
    /// there is no CUDA device, and `CuptiMissing`, `CuptiVersion`, `CuptiInUse` or `Cupti`.
    pub fn build(self) -> Result<Profiler> {
        let Self(mut settings) = self;
        let within = |limit, least, most| (least..=most).contains(&settings.limit(limit));
        require(settings.sampling.one_in > 0, "`sample_one_in` must be at least 1")?;
        require(within(Limit::Streams, 1, usize::MAX), "`Limit::Streams` must be at least 1")?;
        require(within(Limit::Depth, 1, 512), "`Limit::Depth` must be from 1 to 512")?;
        require(
            within(Limit::GraphScopes, 0, 1 << 24),
            "`Limit::GraphScopes` must be at most 2^24",
        )?;
        require(within(Limit::RingSlots, 1, 1 << 26), "`Limit::RingSlots` must be from 1 to 2^26")?;
        let slots = settings.limit(Limit::RingSlots).next_power_of_two();
        settings.set_limit(Limit::RingSlots, slots);
        let profiler = Profiler::with(settings);
        profiler.instance().subscribe()?;
        Ok(profiler)
    }
}
