//! Closures against one another.

use std::fmt;
use std::ops::RangeInclusive;

use super::estimate::Median;
use super::rounds::Readings;
use super::{Bench, Measurement, Warning};
use crate::output::duration::display;
use crate::output::table::Table;
use crate::output::text::OneLine;

/// A gap smaller than this is not called a difference, however sure it is.
const SMALLEST_GAP: f64 = 0.005;

/// What [`Bench::compare`] found. It prints as a table, and no method waits.
#[derive(Clone, Debug)]
pub struct Comparison {
    labels: Vec<String>,
    measurements: Vec<Measurement>,
    ratios: Vec<Option<Ratio>>,
    /// The case that most often kept the gate waiting.
    blocker: Option<usize>,
}

/// One case's corrected time over the first case's. It prints with its verdict.
#[derive(Clone, Copy, Debug)]
pub struct Ratio(Median);

impl Comparison {
    pub(super) fn new(bench: &Bench, readings: &Readings, labels: Vec<String>) -> Self {
        let measurements: Vec<_> =
            (0..labels.len()).map(|case| Measurement::new(bench, readings, case)).collect();
        let ratio = |case: usize| {
            let both = measurements[0].median().and(measurements[case].median());
            both.map(|_| Ratio::new(readings, case))
        };
        let blocker = (0..labels.len()).max_by_key(|case| readings.cases[*case].strikes);
        Self { ratios: (0..labels.len()).map(ratio).collect(), labels, measurements, blocker }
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
}

impl Ratio {
    /// The median of each round's own ratio, which a drift in the clocks leaves as it is.
    fn new(readings: &Readings, case: usize) -> Self {
        let above = |floor: f64| {
            let ratio =
                |(this, first): (&f64, &f64)| (this - floor).max(1.0) / (first - floor).max(1.0);
            let rounds = readings.cases[case].nanos.iter().zip(&readings.cases[0].nanos);
            Median::of(&rounds.map(ratio).collect::<Vec<_>>(), Median::Z_99)
        };
        // The interval has room for the floor to lie anywhere in its own.
        let floor = Median::of(&readings.floor.nanos, Median::Z_99);
        let interval = floor.interval.and_then(|floors| {
            let [a, b] = floors.map(|floor| above(floor).interval);
            a.zip(b).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])])
        });
        Self(Median { value: above(floor.value).value, interval })
    }

    /// Above 1 where this case is the slower.
    pub fn value(&self) -> f64 {
        self.0.value
    }

    /// A 99% confidence interval. It takes nine samples.
    pub fn interval(&self) -> Option<RangeInclusive<f64>> {
        self.0.interval.map(|[low, high]| low..=high)
    }

    /// Whether the interval excludes 1 and the gap is over 0.5%.
    pub fn is_different(&self) -> bool {
        self.0.excludes(1.0) && (self.0.value - 1.0).abs() > SMALLEST_GAP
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
        let mut table = Table::new(["case", "median", "noise", "time against the first"]);
        for (case, (label, measured)) in self.labels.iter().zip(&self.measurements).enumerate() {
            let ratio = self.ratio(case).filter(|_| case > 0);
            table.push([
                label.clone(),
                measured.median().map_or("too short".into(), |time| display(time).to_string()),
                measured.noise().map_or("-".into(), |noise| format!("{:.1}%", noise * 100.0)),
                ratio.map_or("-".into(), |ratio| ratio.to_string()),
            ]);
        }
        write!(f, "{table}\n{}", self.measurements[0].method())?;
        for (case, (label, measured)) in self.labels.iter().zip(&self.measurements).enumerate() {
            let is_its_own = |w: &&Warning| **w != Warning::NotGated || self.blocker == Some(case);
            for warning in measured.warnings().iter().filter(is_its_own) {
                write!(f, "\n{}: {warning}", OneLine(label))?;
            }
        }
        Ok(())
    }
}
