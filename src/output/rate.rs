//! How a throughput or a share prints.

use std::fmt;

/// What a throughput counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Bytes,
    Flops,
    Items,
}

/// A figure with an SI prefix on its unit, as in `1.25 TB/s`. It has two decimals by default.
pub(crate) struct Rate(pub f64, pub Unit);

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(rate, unit) = *self;
        let unit = match unit {
            Unit::Bytes => "B/s",
            Unit::Flops => "FLOP/s",
            Unit::Items => "item/s",
        };
        let power = ((rate.log10() / 3.0) as usize).min(5);
        let scaled = rate / 1e3f64.powi(power as i32);
        let decimals = f.precision().unwrap_or(2);
        write!(f, "{scaled:.decimals$} {}{unit}", ["", "k", "M", "G", "T", "P"][power])
    }
}

/// A fraction as a percentage with one decimal.
pub(crate) fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// A fraction as a percentage, rounded up so that only none is 0%.
pub(crate) fn whole_percent(fraction: f64) -> String {
    format!("{}%", (fraction * 100.0).ceil())
}
