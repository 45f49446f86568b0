//! What a back end may give a benchmark, besides marks.

use std::time::Duration;

use crate::error::Result;

/// A benchmark does without any part that is missing, and its result says what that means. Making
/// and dropping them may wait for the device. None may queue work on a stream that is capturing.
#[derive(Default)]
pub(crate) struct Parts<'a> {
    pub gate: Option<Box<dyn Gate + 'a>>,
    pub flush: Option<Box<dyn Flush + 'a>>,
    pub empty_kernel: Option<Box<dyn EmptyKernel + 'a>>,
    pub full_wave: Option<Box<dyn FullWave + 'a>>,
    pub cycle_counter: Option<Box<dyn CycleCounter + 'a>>,
}

/// Keeps the host's time out of a reading.
pub(crate) trait Gate {
    /// Holds back what is queued after this, until [`open`](Self::open) or the deadline.
    fn close(&self, deadline: Duration) -> Result<()>;
    fn open(&self);
    /// Whether the last gate has opened by itself.
    fn timed_out(&self) -> bool;
}

/// Empties the device's cache.
pub(crate) trait Flush {
    fn queue(&self, by: FlushBy) -> Result<()>;
    /// Whether the program has asked for lines of the cache that no flush evicts.
    fn has_persisting_lines(&self) -> Result<bool>;
}

/// Its reading is the floor. Without one, the floor is the reading of two marks alone.
pub(crate) trait EmptyKernel {
    fn launch(&self) -> Result<()>;
}

/// Finds other work on the device.
pub(crate) trait FullWave {
    /// Queues a kernel that takes `length` if it has the device to itself, and at least twice that
    /// if other work holds a part of it.
    fn launch(&self, length: Duration) -> Result<()>;
}

/// Finds the clock that the device really runs at.
pub(crate) trait CycleCounter {
    /// Queues the first reading.
    fn start(&self) -> Result<()>;
    /// Queues the second.
    fn stop(&self) -> Result<()>;
    /// Waits for both. It is zero if they cannot be compared.
    fn read(&self) -> Result<Cycles>;
}

/// How the L2 cache is emptied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FlushBy {
    /// Writing this share of a buffer, evenly spread, and reading the rest.
    Mixing { written: f64 },
    /// A memset, as other benchmarks do it.
    Writing,
}

impl FlushBy {
    pub(crate) const READING: Self = Self::Mixing { written: 0.0 };
}

/// How many cycles of the core clock went by in how long.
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
