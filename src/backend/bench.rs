//! What a benchmark needs of a device, besides marks.

use std::time::Duration;

use crate::error::Result;
use crate::output::card::Card;

/// A stream's gate, cache flush and probes. Making and dropping one wait for the device.
pub(crate) trait BenchDevice {
    fn card(&self) -> &Card;
    /// Queues a cache flush, if one is named and the device was made for cold readings. Fails if
    /// the stream is capturing.
    fn prepare(&self, flush: Option<FlushBy>) -> Result<()>;
    /// Whether the program has asked for lines of the cache that no flush evicts.
    fn has_persisting_lines(&self) -> Result<bool>;

    /// Holds back what is queued after this, until [`open_gate`](Self::open_gate) or the deadline.
    fn close_gate(&self, deadline: Duration) -> Result<()>;
    fn open_gate(&self);
    /// Whether the last gate has opened by itself.
    fn gate_timed_out(&self) -> bool;

    fn launch_empty(&self) -> Result<()>;
    /// Queues a kernel that takes `length` if it has the device to itself, and at least twice that
    /// if other work holds a part of it.
    fn launch_full_wave(&self, length: Duration) -> Result<()>;

    /// Queues a reading of the cycle counter.
    fn start_counting_cycles(&self) -> Result<()>;
    /// Queues the second reading.
    fn stop_counting_cycles(&self) -> Result<()>;
    /// Waits for both readings. It is zero if they cannot be compared.
    fn cycles(&self) -> Result<Cycles>;
}

/// How the L2 cache is emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlushBy {
    Reading,
    Writing,
}

/// How many cycles of the SM clock went by in how long.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cycles {
    pub count: u64,
    pub nanos: u64,
}

impl Cycles {
    /// `None` for under 100 µs, since some cards' timers step by 1 µs.
    pub(crate) fn mhz(self) -> Option<u32> {
        (self.nanos >= 100_000)
            .then(|| (self.count as f64 * 1e3 / self.nanos as f64).round() as u32)
    }
}

impl std::ops::AddAssign for Cycles {
    fn add_assign(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, nanos: self.nanos + other.nanos };
    }
}
