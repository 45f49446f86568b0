//! Closures against one another.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::case::Case;
use super::estimate::Median;
use super::measurement::Measurement;
use super::placement;
use super::readings::Readings;
use super::settings::Settings;
use super::size::RATE_HEADINGS;
use super::warning::Warning;
use crate::output::duration::display;
use crate::output::rate::{percent, whole_percent};
use crate::output::table::Table;
use crate::output::text::OneLine;

/// A ratio nearer to 1 than this is not called a difference, however sure it is.
const SMALLEST_DIFFERENCE: f64 = 0.005;

/// What [`Bench::compare`](super::Bench::compare) found. It prints as a table, and no method waits.
/// Medians can name the wrong winner, so a line under it adds the ratio of the means if a case is
/// `Skewed`, and if one is `HostBound`, that of the longer of each case's host and device times.
#[derive(Clone, Debug)]
pub struct Comparison {
    labels: Vec<String>,
    measurements: Vec<Measurement>,
    ratios: Vec<Option<Ratio>>,
    /// The case that most often kept the gate waiting, if any did.
    gate_blocker: Option<usize>,
}

/// One case's time over the first case's, as a program that repeats them would see it: each is the
/// corrected time and the device's gap before the next call, which is what a second empty kernel
/// adds to the floor. It prints with its verdict.
#[derive(Clone, Copy, Debug)]
pub struct Ratio(Median);

impl Comparison {
    pub(super) fn new<E>(settings: &Settings, readings: &Readings, cases: &[Case<'_, E>]) -> Self {
        let labels: Vec<_> = cases.iter().map(|case| case.label.clone()).collect();
        let size = |index: usize| cases[index].size.or(settings.size);
        let measure = |index| Measurement::new(settings, readings, index, size(index));
        let measurements: Vec<_> = (0..cases.len()).map(measure).collect();
        let ratio = |case: usize| {
            let [first, this] = [0, case].map(|index| &measurements[index]);
            let error = first.allowance().max(this.allowance());
            first.median().and(this.median()).map(|_| Ratio::new(readings, case, error))
        };
        let timeouts = |case: &usize| readings.cases[*case].timeouts;
        let gate_blocker = (0..labels.len()).filter(|case| timeouts(case) > 0).max_by_key(timeouts);
        Self { ratios: (0..labels.len()).map(ratio).collect(), labels, measurements, gate_blocker }
    }

    /// One for each case, in the order given.
    pub fn measurements(&self) -> &[Measurement] {
        &self.measurements
    }

    /// The case at this index against the first. `None` if there is no such case, or if either is
    /// too short to tell from the floor.
    pub fn ratio(&self, case: usize) -> Option<Ratio> {
        *self.ratios.get(case)?
    }

    fn table(&self) -> Table {
        let cells = |(index, measured): (usize, &Measurement)| {
            let median = measured.median().map(|time| display(time).to_string());
            let ratio = self.ratio(index).filter(|_| index > 0).map(|ratio| ratio.to_string());
            let label = self.labels[index].clone();
            let noise = measured.noise().map(percent);
            let first = [Some(label), median.or(Some("too short".into())), noise];
            let written =
                measured.flush_written.filter(|written| *written > 0.0).map(whole_percent);
            first.into_iter().chain(measured.rates()).chain([written, ratio]).collect()
        };
        let headings = ["case", "median", "noise"].into_iter().chain(RATE_HEADINGS);
        Table::without_empty_columns(
            headings.chain(["flush written", "time against the first"]),
            self.measurements.iter().enumerate().map(cells).collect(),
        )
    }

    /// The case's time over the first's by another figure, if a warning on either says that the
    /// medians can name the wrong winner.
    fn other_ratio(
        &self,
        case: usize,
        applies: fn(&Warning) -> bool,
        figure: impl Fn(&Measurement) -> Option<Duration>,
    ) -> Option<f64> {
        let [first, this] = [0, case].map(|index| &self.measurements[index]);
        let is_warned = first.warnings().iter().chain(this.warnings()).any(applies);
        Some(figure(this)?.div_duration_f64(figure(first)?)).filter(|_| is_warned && case > 0)
    }
}

impl Ratio {
    /// The median of each round's own ratio, which a drift in the clocks leaves as it is.
    fn new(readings: &Readings, case: usize, error: f64) -> Self {
        // Several launches have the gaps between them in their reading, and one launch has none.
        let gap = readings.gap.unwrap_or(0.0);
        let above = |floor: f64, error: f64| {
            let period = |raw: f64| (raw - floor + gap).max(1.0);
            let ratio = |(this, first): (&f64, &f64)| period(this + error) / period(*first);
            let rounds = readings.cases[case].nanos.iter().zip(&readings.cases[0].nanos);
            Median::of(&rounds.map(ratio).collect::<Vec<_>>(), Median::Z_99)
        };
        // The interval has room for the floor to lie anywhere in its own, and for `error` nanoseconds.
        let floor = Median::of(&readings.floor.nanos, Median::Z_99);
        let ends =
            |floor| Some([above(floor, -error).interval?[0], above(floor, error).interval?[1]]);
        let interval = floor.interval.and_then(|floors| {
            let [a, b] = floors.map(ends);
            a.zip(b).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])])
        });
        Self(Median { value: above(floor.value, 0.0).value, interval })
    }

    /// Above 1 where this case is the slower.
    pub fn value(&self) -> f64 {
        self.0.value
    }

    /// A 99% confidence interval. It takes nine samples. If either case is cold and writes, or the
    /// flush is by writing, it also allows 1 µs for
    /// [the buffers' addresses](crate::manual::bench#a-buffers-address).
    pub fn interval(&self) -> Option<RangeInclusive<f64>> {
        self.0.interval.map(|[low, high]| low..=high)
    }

    /// Whether the interval excludes 1 and the difference is over 0.5%.
    pub fn is_different(&self) -> bool {
        self.0.excludes(1.0) && (self.0.value - 1.0).abs() > SMALLEST_DIFFERENCE
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.is_different() {
            true if self.0.value > 1.0 => "slower",
            true => "faster",
            false => "no difference found",
        };
        write!(f, "{verdict}: {:.3}x", self.0.value)?;
        match self.0.interval {
            Some([low, high]) => write!(f, " ({low:.3} to {high:.3})"),
            None => f.write_str(" (too few samples)"),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.table(), self.measurements[0].method(None))?;
        let gap = self.measurements[0].gap;
        gap.map_or(Ok(()), |gap| {
            write!(f, "\nratios count a gap of {} after each call", display(gap))
        })?;
        if self.measurements.iter().any(|measured| measured.allowance() > 0.0) {
            write!(f, "\n{}, and the intervals allow for that", placement::REASON)?;
        }
        let period = |time: Option<Duration>| Some(time? + gap.unwrap_or_default());
        for (case, (label, measured)) in self.labels.iter().zip(&self.measurements).enumerate() {
            let label = OneLine(label);
            for warning in measured.warnings() {
                match warning {
                    // Only the case that the gate waited for is to blame, if any is.
                    Warning::NotGated if self.gate_blocker.is_some_and(|c| c != case) => Ok(()),
                    Warning::NotGated if self.gate_blocker.is_some() => {
                        write!(f, "\n{label}: {warning}")
                    }
                    _ if warning.is_about_the_run() && case > 0 => Ok(()),
                    _ if warning.is_about_the_run() => write!(f, "\n{warning}"),
                    _ => write!(f, "\n{label}: {warning}"),
                }?;
            }
            let is_skewed = |warning: &Warning| matches!(warning, Warning::Skewed { .. });
            if let Some(ratio) = self.other_ratio(case, is_skewed, |m| period(m.mean())) {
                write!(f, "\n{label}: by the mean, it takes {ratio:.3}x the first's time")?;
            }
            let is_host_bound = |warning: &Warning| matches!(warning, Warning::HostBound { .. });
            if let Some(ratio) =
                self.other_ratio(case, is_host_bound, |m| period(m.median()).max(m.host_time()))
            {
                write!(f, "\n{label}: at the host's pace, it takes {ratio:.3}x the first's time")?;
            }
        }
        Ok(())
    }
}
