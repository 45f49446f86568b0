//! The statistics that every report gives of its samples.

use std::time::Duration;

/// In the samples' own unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Summary {
    pub min: f64,
    pub median: f64,
    pub mean: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

impl Summary {
    /// Sorts the samples. `None` if there is none.
    pub(crate) fn of(samples: &mut [f64]) -> Option<Self> {
        samples.sort_unstable_by(f64::total_cmp);
        let mean = samples.iter().sum::<f64>() / samples.len() as f64;
        (!samples.is_empty()).then(|| Self::new(mean, |fraction| quantile(samples, fraction)))
    }

    pub(crate) fn new(mean: f64, quantile: impl Fn(f64) -> f64) -> Self {
        let [min, median, p95, p99, max] = [0.0, 0.5, 0.95, 0.99, 1.0].map(quantile);
        Self { min, median, mean, p95, p99, max }
    }
}

/// Interpolates between the two nearest samples, of which there must be at least one.
pub(crate) fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let position = (sorted.len() - 1) as f64 * fraction;
    let below = sorted[position as usize];
    let above = sorted[position.ceil() as usize];
    below + (above - below) * position.fract()
}

/// A figure that is in nanoseconds, and not negative.
pub(crate) fn from_nanos(nanos: f64) -> Duration {
    Duration::from_nanos(nanos.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_has_the_right_figures_for_any_number_of_samples() {
        let mut samples: Vec<f64> = (0..=100).rev().map(|n| f64::from(n * n)).collect();
        let Summary { min, median, mean, p95, p99, max } = Summary::of(&mut samples).unwrap();
        assert_eq!([min, median, mean, p95, p99, max], [0., 2500., 3350., 9025., 9801., 10000.]);
        assert_eq!(Summary::of(&mut [3.0, 1.0]).unwrap().median, 2.0);
        assert_eq!(Summary::of(&mut [7.0]), Some(Summary::new(7.0, |_| 7.0)));
        assert_eq!(Summary::of(&mut []), None);
    }
}
