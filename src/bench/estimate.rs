//! Estimates from samples that the machine disturbs.

use crate::output::summary::quantile;

/// A median, with an interval from the samples' ranks, which assumes nothing of their distribution.
#[derive(Clone, Copy, Debug)]
pub(super) struct Median {
    pub value: f64,
    /// `None` if there are too few samples.
    pub interval: Option<[f64; 2]>,
}

impl Median {
    /// The normal distribution's quantiles for intervals of 95% and 99%.
    pub(super) const Z_95: f64 = 1.96;
    pub(super) const Z_99: f64 = 2.576;

    /// There must be at least one sample.
    pub(super) fn of(samples: &[f64], z: f64) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        // How many samples lie below the true median is binomial, and so nearly normal.
        let count = sorted.len() as f64;
        let rank = ((count + 1.0 - z * count.sqrt()) / 2.0) as usize;
        let interval = (rank > 0).then(|| [sorted[rank - 1], sorted[sorted.len() - rank]]);
        Self { value: quantile(&sorted, 0.5), interval }
    }

    /// The interval is as wide as both together.
    pub(super) fn less(self, other: Self) -> Self {
        let interval = self.interval.zip(other.interval).map(|(a, b)| [a[0] - b[1], a[1] - b[0]]);
        Self { value: self.value - other.value, interval }
    }

    pub(super) fn excludes(self, value: f64) -> bool {
        self.interval.is_some_and(|[low, high]| value < low || high < value)
    }
}

/// The mean of the quickest `count` samples, and of one at least. The machine's stalls are in the others.
pub(super) fn mean_of_quickest(samples: &[f64], count: usize) -> f64 {
    let mut quickest = samples.to_vec();
    quickest.sort_unstable_by(f64::total_cmp);
    quickest.truncate(count.max(1));
    quickest.iter().sum::<f64>() / quickest.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_cover_the_median_of_a_skewed_distribution_as_often_as_they_claim() {
        let mut random = fastrand::Rng::with_seed(7);
        for (z, claimed) in [(Median::Z_95, 0.95), (Median::Z_99, 0.99)] {
            for count in [9, 20, 200] {
                let misses = (0..2000).filter(|_| {
                    let samples: Vec<_> = (0..count).map(|_| -random.f64().ln()).collect();
                    Median::of(&samples, z).excludes(2f64.ln())
                });
                let rate = misses.count() as f64 / 2000.0;
                let allowed = 1.0 - claimed;
                assert!(rate < allowed * 1.3 && rate > allowed / 10.0, "{count}: {rate}");
            }
        }
        assert!(Median::of(&[1.0; 5], Median::Z_95).interval.is_none());
    }
}
