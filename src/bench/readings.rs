//! What a run gathers, before any statistics.

use super::Stop;
use super::estimate::Median;
use super::load::Load;
use super::sampler::Sample;
use crate::backend::bench::Cycles;
use crate::output::card::Card;

pub(super) struct Readings {
    pub floor: Series,
    pub cases: Vec<Series>,
    pub stop: Stop,
    /// `None` on the host.
    pub card: Option<Card>,
    pub load: Load,
    /// The median reading of the two marks alone, if a case read less than the floor.
    pub bare_marks: Option<f64>,
    pub gated: bool,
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

    /// The median time that the closure took on the host.
    pub(super) fn host(&self) -> f64 {
        Median::of(&self.host_nanos, Median::Z_95).value
    }
}
