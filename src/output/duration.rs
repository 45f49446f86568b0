//! How a duration prints, and how one is typed.

use std::fmt;
use std::time::Duration;

use super::text::pad;

/// Prints a duration the way a [`GpuTimer`](crate::GpuTimer) prints. Never waits.
///
/// The unit is `µs` under a millisecond, `ms` under a second and `s` from there on, and is chosen
/// before rounding. There are two decimals unless a precision is given. Width, fill and alignment
/// work, and `{:#}` spells out long runs.
///
/// ```
/// use gpu_timer::display;
/// use std::time::Duration;
///
/// let d = Duration::from_micros(1500);
/// assert_eq!(display(d).to_string(), "1.50 ms");
/// assert_eq!(format!("{:>10.1}", display(d)), "    1.5 ms");
/// assert_eq!(format!("{:#}", display(Duration::from_secs(3690))), "1h 1m 30s");
/// ```
pub fn display(duration: Duration) -> impl fmt::Display + fmt::Debug + Copy {
    Shown(duration)
}

/// Reads a duration as people type it. Nothing at all is zero.
pub(crate) fn parse(value: &str) -> Result<Duration, humantime::DurationError> {
    match value.trim() {
        "" => Ok(Duration::ZERO),
        // Keyboards give the Greek letter as often as the micro sign.
        value => humantime::parse_duration(&value.replace('\u{3bc}', "u")),
    }
}

#[derive(Clone, Copy, Debug)]
struct Shown(Duration);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            return pad(f, &humantime::format_duration(self.0).to_string());
        }
        let nanos = self.0.as_nanos();
        let (scale, unit) = match nanos {
            ..1_000_000 => (1e3, "µs"),
            1_000_000..1_000_000_000 => (1e6, "ms"),
            _ => (1e9, "s"),
        };
        let decimals = f.precision().unwrap_or(2);
        pad(f, &format!("{:.decimals$} {unit}", nanos as f64 / scale))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_parses_in_its_ordinary_forms() {
        for text in
            ["5ms", "5 ms", " 5ms\n", "5.00 ms", "0.005s", "5000us", "5000 µs", "5000\u{3bc}s"]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(5)), "{text:?}");
        }
        for text in ["", "0"] {
            assert_eq!(parse(text), Ok(Duration::ZERO));
        }
        for text in ["5", "-5ms", "soon"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn the_unit_is_chosen_before_rounding() {
        for (nanos, text) in [
            (0, "0.00 \u{b5}s"),
            (500_000, "500.00 µs"),
            (999_999, "1000.00 µs"),
            (1_000_000, "1.00 ms"),
            (999_999_999, "1000.00 ms"),
            (1_000_000_000, "1.00 s"),
            (3_600_000_000_000, "3600.00 s"),
        ] {
            assert_eq!(display(Duration::from_nanos(nanos)).to_string(), text);
        }
    }

    #[test]
    fn width_counts_characters() {
        let d = display(Duration::from_micros(5));
        assert_eq!(format!("{d:9}|{d:>9}|{d:*^10}"), "5.00 µs  |  5.00 µs|*5.00 µs**");
        assert_eq!(format!("{d:3.0}|{d:>#6.1}"), "5 µs|   5us");
    }
}
