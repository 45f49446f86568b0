//! How much one call does, and the throughputs that follow from it.

use crate::output::rate::{Rate, Unit, percent};

/// The columns of [`Size::rates`].
pub(super) const RATE_HEADINGS: [&str; 4] = ["bytes/s", "of peak", "FLOP/s", "items/s"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Size {
    pub bytes: Option<u64>,
    pub flops: Option<u64>,
    pub items: Option<u64>,
}

impl Size {
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.or(other.bytes),
            flops: self.flops.or(other.flops),
            items: self.items.or(other.items),
        }
    }

    pub(super) fn count(self, unit: Unit) -> Option<u64> {
        match unit {
            Unit::Bytes => self.bytes,
            Unit::Flops => self.flops,
            Unit::Items => self.items,
        }
    }

    /// For a call that takes `nanos`.
    pub(super) fn per_second(self, unit: Unit, nanos: Option<f64>) -> Option<f64> {
        Some(self.count(unit)? as f64 * 1e9 / nanos?)
    }

    /// Each throughput that is known, as text. `peak` is in bytes a second.
    pub(super) fn rates(self, nanos: Option<f64>, peak: Option<u64>) -> [Option<String>; 4] {
        let text = |unit| self.per_second(unit, nanos).map(|rate| Rate(rate, unit).to_string());
        let bytes = self.per_second(Unit::Bytes, nanos);
        let share = bytes.zip(peak).map(|(rate, peak)| percent(rate / peak as f64));
        [text(Unit::Bytes), share, text(Unit::Flops), text(Unit::Items)]
    }
}
