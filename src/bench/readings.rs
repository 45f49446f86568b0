//! What a run gathers, before any statistics.

use super::estimate::{Median, mean_of_quickest};
use super::load::Load;
use super::sampler::Sample;
use crate::backend::bench::Cycles;
use crate::output::card::Card;

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// The median was known to 0.25%, or to a fiftieth of the floor, or after 500 samples to a
    /// tenth of the floor. That takes at least 20 samples, and as long again as the warm-up, which
    /// is 20 ms or a fifth of the budget.
    Precise,
    /// The [budget](super::Bench::budget) ran out first.
    Budget,
    /// It had the [number of samples](super::Bench::samples) asked for, or the most there can be.
    Samples,
}

pub(super) struct Readings {
    pub floor: Series,
    pub cases: Vec<Series>,
    pub stop: Stop,
    /// `None` on the host.
    pub card: Option<Card>,
    pub load: Load,
    /// The median reading of the two marks alone, if a case read less than the floor.
    pub bare_marks: Option<f64>,
    /// What the device spends between one launch and the next. `None` if there is no kernel to tell.
    pub gap: Option<f64>,
    /// For each case, the share of a balanced flush that was written. Empty for any other flush.
    pub flush_written: Vec<f64>,
    /// Whether the back end has a gate, and whether the samples were taken behind it.
    pub has_gate: bool,
    pub gated: bool,
    pub has_flush: bool,
    /// Whether every gate that timed out did so inside its own launch.
    pub launches_block: bool,
    pub has_persisting_lines: bool,
}

/// The samples of one case, or of the floor.
#[derive(Clone, Default)]
pub(super) struct Series {
    /// In the order taken.
    pub nanos: Vec<f64>,
    host_nanos: Vec<f64>,
    pub cycles: Cycles,
    /// How often the gate opened by itself.
    pub timeouts: usize,
    /// Those of the timeouts that came after the first good sample.
    pub discarded: usize,
}

impl Series {
    pub(super) fn extend(&mut self, samples: impl IntoIterator<Item = Sample>) {
        for sample in samples {
            self.nanos.push(sample.nanos);
            self.host_nanos.push(sample.host.as_nanos() as f64);
            self.cycles += sample.cycles;
        }
    }

    /// Forgets the samples, and remembers whose fault that is.
    pub(super) fn restart(&mut self) {
        *self = Self { timeouts: self.timeouts, ..Self::default() };
    }

    pub(super) fn median(&self) -> f64 {
        Median::of(&self.nanos, Median::Z_95).value
    }

    /// Without the slowest tenth.
    pub(super) fn trimmed_mean(&self) -> f64 {
        mean_of_quickest(&self.nanos, self.nanos.len() - self.nanos.len() / 10)
    }

    /// The median time that the closure took on the host.
    pub(super) fn host(&self) -> f64 {
        Median::of(&self.host_nanos, Median::Z_95).value
    }
}
