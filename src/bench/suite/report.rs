//! What a suite prints and plots.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use super::baseline::{Baseline, Finding};
use super::name::Name;
use super::results::{Outcome, Timing};
use super::runner::Row;
use crate::bench::placement;
use crate::bench::size::RATE_HEADINGS;
use crate::output::card::Card;
use crate::output::change::Verdict;
use crate::output::document::Document;
use crate::output::duration::display;
use crate::output::plot::{Chart, Line};
use crate::output::rate::{Unit, whole_percent};
use crate::output::summary::from_nanos;
use crate::output::table::Table;

const OLD_FLUSH: &str = "not judged: this work writes, and gpu-timer 0.1.1, which saved its \
    baseline, left the last writes out of its time. Save the baseline again, with no --baseline.";

const UNCONFIRMED: &str = "the change did not show three times running, so it does not count";

pub(super) struct Report<'a> {
    pub card: Option<&'a Card>,
    pub rows: &'a [Row<'a>],
    pub baseline: Option<&'a Baseline>,
    /// The baseline's cases that the suite no longer has.
    pub gone: Vec<Name>,
}

impl Report<'_> {
    pub(super) fn passed(&self) -> bool {
        let passed =
            |row: &Row<'_>| row.timing().is_some() && row.verdict() != Some(Verdict::Slower);
        self.rows.iter().all(passed) && !self.judged_nothing()
    }

    fn judged_nothing(&self) -> bool {
        self.baseline.is_some() && self.rows.iter().all(|row| row.verdict().is_none())
    }

    pub(super) fn title(&self) -> String {
        self.card.map_or("On the host's CPU".into(), Card::to_string)
    }

    pub(super) fn render(&self, markdown: bool) -> Document {
        let mut out = Document::new(markdown);
        out.paragraph(&self.title());
        if let Some(baseline) = self.baseline {
            let created = &baseline.saved.created;
            let percent = baseline.threshold.percent;
            let time = display(from_nanos(baseline.threshold.nanos));
            let or =
                if baseline.is_time_given { "" } else { ", or 1 µs for cold work that writes" };
            out.paragraph(&format!(
                "Against the baseline of {created}, with a threshold of {percent}% and {time}{or}"
            ));
            let differences = baseline.saved.machine.differences(self.card);
            out.list(differences.iter().map(|difference| format!("warning: {difference}")));
        }
        let mut has_gap = false;
        for (group, rows) in self.groups() {
            let mut footnotes = Footnotes::default();
            let contests = group_by(rows, |row| row.name.inputs());
            let contests: Vec<_> = contests.into_iter().map(|(_, rivals)| rivals).collect();
            has_gap |=
                contests.iter().flat_map(|rivals| best(rivals)).any(|best| best.gap_ns.is_some());
            out.heading(group);
            out.table(&self.table(&contests, &mut footnotes));
            out.list(footnotes.lines.into_iter());
        }
        if has_gap {
            out.paragraph("Ratios to the best count the device's gap after each call");
        }
        self.summarize(&mut out);
        out
    }

    fn groups(&self) -> Vec<(&str, Vec<&Row<'_>>)> {
        group_by(self.rows, |row| &*row.name.group)
    }

    fn peak(&self) -> Option<u64> {
        self.card?.peak_bytes_per_second
    }

    /// A contest is of the cases that have the same inputs, which stand together.
    fn table(&self, contests: &[Vec<&Row<'_>>], footnotes: &mut Footnotes) -> Table {
        let axes =
            group_by(contests.iter().flatten().flat_map(|row| &row.name.axes), |axis| &*axis.name);
        let axes: Vec<_> = axes.into_iter().map(|(name, _)| name).collect();
        let mut lines = Vec::new();
        for rivals in contests {
            let best = best(rivals);
            for row in rivals {
                let mut cells = Vec::from_iter(axes.iter().map(|axis| row.name.value(axis)));
                let rates =
                    |timing: &Timing| timing.size().rates(timing.median_nanos(), self.peak());
                let marks = self.notes(row, best).into_iter().map(|note| footnotes.mark(note));
                cells.push(Some(time(&row.outcome)));
                cells.extend(row.timing().map(rates).unwrap_or_default());
                cells.push(row.timing().and_then(Timing::written).map(whole_percent));
                cells.push(row.timing().zip(best).map(|(own, best)| against_best(own, best)));
                cells.push(self.time_in_baseline(row));
                cells.push(row.finding.and_then(change));
                cells.push(marks.reduce(|marks, mark| marks + &mark));
                lines.push(cells);
            }
        }
        let headings = [
            &axes[..],
            &["time"],
            &RATE_HEADINGS,
            &["flush written", "vs best", "baseline", "change", "notes"],
        ];
        Table::without_empty_columns(headings.concat(), lines).labels(axes.len())
    }

    fn time_in_baseline(&self, row: &Row<'_>) -> Option<String> {
        Some(match self.baseline?.case(row.name) {
            Some(case) => case.timing.as_ref().map_or("no time".into(), median),
            None => "new".into(),
        })
    }

    fn notes(&self, row: &Row<'_>, best: Option<&Timing>) -> Vec<String> {
        let Some(now) = row.timing() else { return vec![row.outcome.to_string()] };
        let mut notes = now.warnings.clone();
        if best.is_some_and(|best| best.nanos() < now.nanos() && now.may_differ_by_address(best)) {
            notes.push(format!("this may be as fast as the best: {}", placement::REASON));
        }
        let before = self.baseline.and_then(|baseline| baseline.case(row.name)?.timing.as_ref());
        if let Some(before) = before {
            if before.conditions != now.conditions {
                let before = &before.conditions;
                let now = &now.conditions;
                notes.push(format!("the conditions differ: {before} in the baseline, {now} now"));
            }
            if let Some(driver) = &before.driver {
                notes.push(format!("its baseline time is from the driver {driver}"));
            }
            if before.size() != now.size() {
                notes.push("the baseline has another number of bytes, flops or items".into());
            }
            let doubts = before.warnings.iter().filter(|warning| !now.warnings.contains(warning));
            notes.extend(doubts.map(|warning| format!("in the baseline: {warning}")));
        }
        match row.finding {
            Some(Finding::OldFlush) => notes.push(OLD_FLUSH.into()),
            Some(Finding::Placement(_)) => {
                notes.push(format!("this change does not count: {}", placement::REASON));
            }
            Some(Finding::Unconfirmed(_)) => notes.push(UNCONFIRMED.into()),
            _ => {}
        }
        notes
    }

    /// Ends the report with the cases that need a look, and a count of each outcome.
    fn summarize(&self, out: &mut Document) {
        let names = |is: &dyn Fn(&Row<'_>) -> bool| -> Vec<&Name> {
            self.rows.iter().filter(|row| is(row)).map(|row| row.name).collect()
        };
        let kinds = [
            ("new", names(&|row| matches!(row.finding, Some(Finding::New)))),
            ("without a baseline time", names(&|row| matches!(row.finding, Some(Finding::NoTime)))),
            (
                "not judged",
                names(&|row| {
                    matches!(row.finding, Some(Finding::OldFlush | Finding::OtherCard(_)))
                }),
            ),
            ("gone", self.gone.iter().collect()),
            ("unconfirmed", names(&|row| row.is_unconfirmed())),
            ("faster", names(&|row| row.verdict() == Some(Verdict::Faster))),
            ("slower", names(&|row| row.verdict() == Some(Verdict::Slower))),
            ("failed", names(&|row| matches!(row.outcome, Outcome::Failed(_)))),
            ("not run", names(&|row| matches!(row.outcome, Outcome::NotRun))),
        ];
        let mut counts = vec![format!("{} measured", names(&|row| row.timing().is_some()).len())];
        if self.baseline.is_some() {
            let unchanged = names(&|row| row.verdict() == Some(Verdict::Unchanged));
            counts.push(format!("{} unchanged", unchanged.len()));
        }
        for (kind, names) in kinds.iter().filter(|(_, names)| !names.is_empty()) {
            out.list(names.iter().map(|name| format!("{kind}: {name}")));
            counts.push(format!("{} {kind}", names.len()));
        }
        out.paragraph(&format!("Cases: {}", counts.join(", ")));
        if self.judged_nothing() && self.rows.iter().any(|row| row.timing().is_some()) {
            let advice = match self.rows.iter().any(Row::is_unconfirmed) {
                true => "Run it again, on an idle card.",
                false => "Make a new baseline on this card, with --save and no --baseline.",
            };
            out.paragraph(&format!("No case could be judged, so the run fails. {advice}"));
        }
    }

    /// One for each throughput of each group.
    pub(super) fn charts(&self) -> Vec<Chart> {
        let charts = |(group, rows): (&str, Vec<&Row<'_>>)| {
            [Unit::Bytes, Unit::Flops, Unit::Items].map(|unit| self.chart(group, &rows, unit))
        };
        self.groups().into_iter().flat_map(charts).flatten().collect()
    }

    fn chart(&self, group: &str, rows: &[&Row<'_>], unit: Unit) -> Option<Chart> {
        let point = |timing: &Timing| {
            let count = timing.size().count(unit).filter(|count| *count > 0)?;
            Some((count as f64, timing.size().per_second(unit, timing.median_nanos())?))
        };
        let drawn = rows.iter().filter_map(|row| Some((row.name, point(row.timing()?)?)));
        let lines = group_by(drawn, |(name, _)| line_label(name)).into_iter();
        let lines = Vec::from_iter(lines.map(|(label, points)| Line {
            label,
            points: points.into_iter().map(|(_, point)| point).collect(),
        }));
        let peak = self.peak().filter(|_| unit == Unit::Bytes).map(|peak| peak as f64);
        (!lines.is_empty()).then(|| Chart { title: group.into(), unit, peak, lines })
    }
}

/// Every axis but the first input, along which the line runs.
fn line_label(name: &Name) -> String {
    let along = name.axes.iter().position(|axis| axis.is_input);
    let others = name.axes.iter().enumerate().filter(|(index, _)| Some(*index) != along);
    others.map(|(_, axis)| axis.to_string()).collect::<Vec<_>>().join(", ")
}

fn time(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Measured(timing) => median(timing),
        Outcome::Failed(_) => "FAILED".into(),
        Outcome::NotRun => "not run".into(),
    }
}

fn change(finding: Finding) -> Option<String> {
    let (word, change) = match finding {
        Finding::Judged(change, Verdict::Unchanged)
        | Finding::Placement(change)
        | Finding::OtherCard(change) => ("", change),
        Finding::Judged(change, Verdict::Faster) => ("faster ", change),
        Finding::Judged(change, Verdict::Slower) => ("SLOWER ", change),
        Finding::Unconfirmed(change) => ("unconfirmed ", change),
        _ => return None,
    };
    let amount = change.percent().unwrap_or_else(|| format!("{:+.2} µs", change.nanos / 1e3));
    Some(format!("{word}{amount}"))
}

fn median(timing: &Timing) -> String {
    timing.median_ns.map_or("too short".into(), |ns| display(Duration::from_nanos(ns)).to_string())
}

/// `None` if there is no contest, or a case is too short to tell, since that may not be a real time.
fn best<'a>(rivals: &[&'a Row<'_>]) -> Option<&'a Timing> {
    let timings = || rivals.iter().filter_map(|row| row.timing());
    let best = timings().min_by_key(|timing| timing.median_ns)?;
    (best.median_ns.is_some() && timings().count() > 1).then_some(best)
}

fn against_best(own: &Timing, best: &Timing) -> String {
    let gap = best.gap_ns.unwrap_or(0) as f64;
    let ratio = (own.nanos() + gap) / (best.nanos() + gap);
    if ratio == 1.0 { "best".into() } else { format!("{ratio:.2}x") }
}

/// The notes under one table. Rows with the same note share its number.
#[derive(Default)]
struct Footnotes {
    numbers: HashMap<String, usize>,
    lines: Vec<String>,
}

impl Footnotes {
    fn mark(&mut self, note: String) -> String {
        let number = self.numbers.entry(note).or_insert_with_key(|note| {
            self.lines.push(format!("[{}] {note}", self.lines.len() + 1));
            self.lines.len()
        });
        format!("[{number}]")
    }
}

/// The groups are in the order in which their keys first appear.
fn group_by<T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut positions = HashMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let position = positions.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[*position].1.push(item);
    }
    groups
}
