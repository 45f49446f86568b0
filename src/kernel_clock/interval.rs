//! Single calls.

use std::time::Duration;

/// One warp's call of one region. No method waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub(super) start_nanos: u64,
    pub(super) nanos: u64,
    pub(super) cycles: u64,
    pub(super) block: u32,
    pub(super) sm: u32,
    /// `%warpid`: which of its SM's places for a warp it had. Each holds one warp at a time.
    pub(super) hardware_warp: u16,
    pub(super) warp: u8,
    pub(super) region: u8,
}

impl Interval {
    /// The region's number, and so its place in [`Report::rows`](super::Report::rows).
    pub fn region(&self) -> usize {
        self.region.into()
    }

    /// The block's number in the grid, with x counting fastest.
    pub fn block(&self) -> u32 {
        self.block
    }

    /// The warp's number in its block.
    pub fn warp(&self) -> u32 {
        self.warp.into()
    }

    /// The SM that ran it.
    pub fn sm(&self) -> u32 {
        self.sm
    }

    /// How long after the report's earliest interval it began.
    pub fn start(&self) -> Duration {
        Duration::from_nanos(self.start_nanos)
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.nanos)
    }

    /// How long it took, in its SM's cycles.
    pub fn cycles(&self) -> u64 {
        self.cycles
    }
}
