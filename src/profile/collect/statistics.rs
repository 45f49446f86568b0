//! What one row keeps of its samples.

use std::borrow::Cow;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::output::summary::Summary;
use crate::profile::model::{Kind, Label, Sample};
use crate::profile::report::Row;

/// A row keeps up to this many readings as they are, so that a rare label needs no histogram.
const FEW: usize = 256;

/// In nanoseconds.
#[derive(Default)]
pub(super) struct Statistics {
    calls: u64,
    /// Without the calls that launched nothing in kernel mode, whose zeros are no readings.
    readings: Readings,
    /// The least and the greatest.
    range: Option<[u64; 2]>,
    sum: u128,
    total: u128,
    self_time: u128,
    host: u128,
    /// In kernel mode.
    launches: Option<u64>,
    bytes: u64,
    latency: u128,
    longest_latency: u64,
}

enum Readings {
    Few(Vec<u64>),
    Many(Histogram<u64>),
}

impl Default for Readings {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Readings {
    #[inline]
    fn record(&mut self, nanos: u64) {
        match self {
            // The histogram grows to fit any reading.
            Self::Many(histogram) => _ = histogram.record(nanos),
            Self::Few(few) => {
                few.push(nanos);
                if few.len() >= FEW {
                    *self = Self::Many(self.histogram().into_owned());
                }
            }
        }
    }

    fn add(&mut self, other: &Self) {
        match other {
            Self::Few(few) => few.iter().for_each(|nanos| self.record(*nanos)),
            Self::Many(many) => {
                let mut sum = self.histogram().into_owned();
                _ = sum.add(many);
                *self = Self::Many(sum);
            }
        }
    }

    #[cold]
    fn histogram(&self) -> Cow<'_, Histogram<u64>> {
        match self {
            Self::Many(histogram) => Cow::Borrowed(histogram),
            Self::Few(few) => {
                // Two digits keep a percentile within 0.4%. Calls of up to a minute fit in 30 KiB.
                let mut new = Histogram::new_with_max(1 << 36, 2).expect("the bounds are valid");
                new.auto(true);
                few.iter().for_each(|nanos| _ = new.record(*nanos));
                Cow::Owned(new)
            }
        }
    }
}

impl Statistics {
    #[inline]
    pub(super) fn record(&mut self, sample: Sample) {
        self.calls += 1;
        self.host += u128::from(sample.host_nanos);
        let mut total = sample.nanos;
        if let Some(launches) = sample.launches {
            *self.launches.get_or_insert(0) += launches.count;
            self.latency += u128::from(launches.latency_nanos);
            self.longest_latency = self.longest_latency.max(launches.latency_nanos);
            if launches.count == 0 {
                return;
            }
            self.bytes = self.bytes.saturating_add(launches.bytes);
            total = launches.total_nanos;
        }
        self.readings.record(sample.nanos);
        self.widen([sample.nanos; 2]);
        self.sum += u128::from(sample.nanos);
        self.total += u128::from(total);
        self.self_time += u128::from(sample.self_nanos);
    }

    #[inline]
    fn widen(&mut self, [min, max]: [u64; 2]) {
        let range = self.range.get_or_insert([min, max]);
        *range = [range[0].min(min), range[1].max(max)];
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.readings.add(&other.readings);
        other.range.inspect(|range| self.widen(*range));
        self.calls += other.calls;
        self.sum += other.sum;
        self.total += other.total;
        self.self_time += other.self_time;
        self.host += other.host;
        self.launches =
            other.launches.map(|more| self.launches.unwrap_or(0) + more).or(self.launches);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.latency += other.latency;
        self.longest_latency = self.longest_latency.max(other.longest_latency);
    }

    pub(super) fn to_row(&self, label: &Label) -> Row {
        let time = |nanos: u128| {
            Duration::new((nanos / 1_000_000_000) as u64, (nanos % 1_000_000_000) as u32)
        };
        let mut row = Row::new(label.text.clone(), label.kind);
        row.calls = self.calls;
        row.total = time(self.total);
        row.self_time = time(self.self_time);
        row.host_time = time(self.host);
        row.launched = self.launches.map(|launches| (launches, time(self.sum)));
        row.latency = self.launches.map(|_| [self.latency, self.longest_latency.into()].map(time));
        row.bytes = (label.kind == Kind::Copy).then_some(self.bytes);
        row.summary = self.range.map(|[min, max]| {
            let histogram = self.readings.histogram();
            let quantile = |fraction| match fraction {
                0.0 => min,
                1.0 => max,
                _ => histogram
                    .median_equivalent(histogram.value_at_quantile(fraction))
                    .clamp(min, max),
            };
            Summary::new(self.sum as f64 / histogram.len() as f64, |fraction| {
                quantile(fraction) as f64
            })
        });
        row
    }
}
