//! What a user can set on a benchmark.

use std::time::Duration;

use super::size::Size;
use crate::backend::bench::FlushBy;
use crate::error::{Result, require};
use crate::timeline::Timeline;

pub(super) const MOST_SAMPLES: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub timeline: Timeline,
    /// `None` if warm. Each case finds its own share for a mixed flush, starting from this one.
    pub flush: Option<FlushBy>,
    pub heat: Duration,
    pub budget: Duration,
    pub samples: Option<u64>,
    pub size: Size,
    /// Calls the work once, with no gate. A suite does this under `cargo test`.
    pub once: bool,
    /// A suite compares its runs, and so needs the gap between calls.
    pub is_in_suite: bool,
}

impl Settings {
    pub(super) fn new(timeline: Timeline) -> Self {
        Self {
            timeline,
            flush: Some(FlushBy::READING),
            heat: Duration::ZERO,
            budget: Duration::from_secs(1),
            samples: None,
            size: Size::default(),
            once: false,
            is_in_suite: false,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        require(!self.budget.is_zero(), "a benchmark's `budget` must be more than zero")?;
        require(
            self.samples.is_none_or(|samples| (1..=MOST_SAMPLES).contains(&samples)),
            "a benchmark's `samples` must be from 1 to 1,000,000",
        )
    }
}
