//! What one row keeps of its samples.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::totals::Sample;
use super::{Kind, Row};
use crate::output::summary::Summary;

/// In nanoseconds.
pub(super) struct Statistics {
    calls: u64,
    /// Without the calls that launched nothing in kernel mode, whose zeros are no readings.
    histogram: Histogram<u64>,
    sum: u128,
    min: u64,
    max: u64,
    total: u128,
    self_time: u128,
    host: u128,
    /// In kernel mode.
    launches: Option<u64>,
    bytes: u64,
}

impl Statistics {
    pub(super) fn new() -> Self {
        // Two digits keep a percentile within 0.4%. Calls of up to a minute fit in 30 KiB.
        let mut histogram = Histogram::new_with_max(1 << 36, 2).expect("the bounds are valid");
        histogram.auto(true);
        let ([sum, total, self_time, host], min, max) = ([0; 4], u64::MAX, 0);
        Self {
            calls: 0,
            histogram,
            sum,
            min,
            max,
            total,
            self_time,
            host,
            launches: None,
            bytes: 0,
        }
    }

    #[inline]
    pub(super) fn record(&mut self, sample: &Sample) {
        self.calls += 1;
        self.host += u128::from(sample.host_nanos);
        let mut total = sample.nanos;
        if let Some(launches) = sample.launches {
            *self.launches.get_or_insert(0) += launches.count;
            if launches.count == 0 {
                return;
            }
            self.bytes = self.bytes.saturating_add(launches.bytes);
            total = launches.total_nanos;
        }
        // The histogram grows to fit any reading.
        let _ = self.histogram.record(sample.nanos);
        self.sum += u128::from(sample.nanos);
        self.total += u128::from(total);
        self.self_time += u128::from(sample.self_nanos);
        (self.min, self.max) = (self.min.min(sample.nanos), self.max.max(sample.nanos));
    }

    pub(super) fn add(&mut self, other: &Self) {
        let _ = self.histogram.add(&other.histogram);
        self.calls += other.calls;
        self.sum += other.sum;
        self.total += other.total;
        self.self_time += other.self_time;
        self.host += other.host;
        self.launches =
            other.launches.map(|more| self.launches.unwrap_or(0) + more).or(self.launches);
        self.bytes = self.bytes.saturating_add(other.bytes);
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    pub(super) fn fill(&self, row: &mut Row) {
        let quantile = |fraction| match fraction {
            0.0 => self.min,
            1.0 => self.max,
            _ => {
                let bucket = self.histogram.value_at_quantile(fraction);
                self.histogram.median_equivalent(bucket).clamp(self.min, self.max)
            }
        };
        let time = |nanos: u128| {
            Duration::new((nanos / 1_000_000_000) as u64, (nanos % 1_000_000_000) as u32)
        };
        row.calls = self.calls;
        [row.total, row.self_time, row.host_time] =
            [self.total, self.self_time, self.host].map(time);
        row.launched = self.launches.map(|launches| (launches, time(self.sum)));
        row.bytes = (row.kind() == Kind::Copy).then_some(self.bytes);
        let mean = self.sum as f64 / self.histogram.len() as f64;
        row.summary = (!self.histogram.is_empty())
            .then(|| Summary::new(mean, |fraction| quantile(fraction) as f64));
    }
}
