//! Earlier results, and what counts as a change from them.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use super::name::{Key, Name};
use super::results::{SavedCase, SavedSuite, Timing};
use crate::output::duration::display;
use crate::output::file::cannot_read;
use crate::output::saved::Saved;

/// A change must pass both parts. An interval would not do: it covers one run's sampling, and
/// times move by more than that from one process to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Threshold {
    percent: f64,
    time: Duration,
}

impl Default for Threshold {
    fn default() -> Self {
        Self { percent: 3.0, time: Duration::from_nanos(300) }
    }
}

/// A percentage, a time or both. A part that is left out keeps its default.
impl FromStr for Threshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "give a percentage, a time or both, as in 2.5%, 0.5us or 5%,1us";
        let mut percent = None;
        let mut time = None;
        for part in text.split(',').map(str::trim) {
            let is_repeated = match part.strip_suffix('%') {
                Some(number) => {
                    let number = number.trim().parse().ok().filter(|n| (0.0..f64::MAX).contains(n));
                    percent.replace(number.ok_or(FORMS)?).is_some()
                }
                // humantime takes a bare 0, which here may be the start of `0,5%`.
                None if part == "0" => return Err(FORMS),
                None => time.replace(humantime::parse_duration(part).or(Err(FORMS))?).is_some(),
            };
            if is_repeated {
                return Err(FORMS);
            }
        }
        let default = Self::default();
        Ok(Self { percent: percent.unwrap_or(default.percent), time: time.unwrap_or(default.time) })
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}% and {}", self.percent, display(self.time))
    }
}

pub(super) struct Baseline {
    pub saved: Saved<SavedSuite>,
    pub threshold: Threshold,
    index: BTreeMap<Key, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Unchanged,
    Faster,
    Slower,
    /// It passes the threshold, but did not in every measurement, or could not be measured again.
    Unconfirmed,
}

/// One case's time against the baseline's.
pub(super) struct Change {
    pub verdict: Verdict,
    nanos: f64,
    /// `None` if either time was too short to tell from the floor.
    percent: Option<f64>,
}

impl Baseline {
    pub(super) fn read(path: &Path, threshold: Threshold) -> io::Result<Self> {
        let saved = Saved::<SavedSuite>::read(path)?;
        let mut index = BTreeMap::new();
        for (position, case) in saved.result.cases.iter().enumerate() {
            if index.insert(case.key(), position).is_some() {
                let cause = io::Error::other(format!("it has the case `{}` twice", case.name()));
                return Err(cannot_read(path, &cause));
            }
        }
        Ok(Self { saved, threshold, index })
    }

    pub(super) fn cases(&self) -> &[SavedCase] {
        &self.saved.result.cases
    }

    pub(super) fn case(&self, name: &Name) -> Option<&SavedCase> {
        self.index.get(&name.key()).map(|position| &self.cases()[*position])
    }

    /// `None` if the baseline has no time for this case.
    pub(super) fn change(&self, name: &Name, now: &Timing) -> Option<Change> {
        let before = self.case(name)?.timing.as_ref()?;
        let nanos = now.nanos() - before.nanos();
        let Threshold { percent, time } = self.threshold;
        let least = (before.nanos() * percent / 100.0).max(time.as_nanos() as f64);
        let verdict = match nanos.abs() > least {
            true if nanos > 0.0 => Verdict::Slower,
            true => Verdict::Faster,
            false => Verdict::Unchanged,
        };
        let base = now.median_ns.and(before.median_ns).filter(|base| *base > 0);
        Some(Change { verdict, nanos, percent: base.map(|base| 100.0 * nanos / base as f64) })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.verdict {
            Verdict::Unchanged => "",
            Verdict::Faster => "faster ",
            Verdict::Slower => "SLOWER ",
            Verdict::Unconfirmed => "unconfirmed ",
        })?;
        match self.percent {
            Some(percent) => write!(f, "{percent:+.1}%"),
            None => write!(f, "{:+.2} µs", self.nanos / 1e3),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_read_in_its_usual_forms_and_never_guessed() {
        for (text, percent, nanos) in [
            ("5%", 5.0, 300),
            (" 2.5 % ", 2.5, 300),
            ("0.5us", 3.0, 500),
            ("1 µs", 3.0, 1000),
            ("0ns, 0%", 0.0, 0),
        ] {
            let time = Duration::from_nanos(nanos);
            assert_eq!(text.parse(), Ok(Threshold { percent, time }), "{text}");
        }
        for text in ["", "5", "0.05", "2,5%", "0,5%", "-5%", "NaN%", "inf%", "5%,6%"] {
            assert!(text.parse::<Threshold>().is_err(), "{text}");
        }
    }
}
