//! What a suite prints and plots.

use std::time::Duration;

use super::baseline::{Baseline, Verdict};
use super::name::Name;
use super::results::{Outcome, Timing};
use super::runner::Row;
use crate::output::card::Card;
use crate::output::document::Document;
use crate::output::duration::display;
use crate::output::plot::{Chart, Line, Unit};
use crate::output::rate::{Rate, percent};
use crate::output::table::Table;

pub(super) struct Report<'a> {
    pub card: Option<&'a Card>,
    pub rows: &'a [Row<'a>],
    pub baseline: Option<&'a Baseline>,
    /// The baseline's cases that the suite no longer has.
    pub gone: Vec<Name>,
}

impl Report<'_> {
    pub(super) fn title(&self) -> String {
        self.card.map_or("On the host's CPU".into(), Card::to_string)
    }

    pub(super) fn render(&self, markdown: bool) -> Document {
        let mut out = Document::new(markdown);
        out.paragraph(&self.title());
        if let Some(baseline) = self.baseline {
            let created = &baseline.saved.created;
            let threshold = baseline.threshold;
            out.paragraph(&format!(
                "Against the baseline of {created}, with a threshold of {threshold}"
            ));
            let differences = baseline.saved.machine.differences(self.card);
            out.list(differences.iter().map(|difference| format!("warning: {difference}")));
        }
        for (group, rows) in self.groups() {
            let mut footnotes = Vec::new();
            out.heading(group);
            out.table(&self.table(&rows, &mut footnotes));
            out.list((1..).zip(footnotes).map(|(number, note)| format!("[{number}] {note}")));
        }
        self.summarize(&mut out);
        out
    }

    fn groups(&self) -> Vec<(&str, Vec<&Row<'_>>)> {
        group_by(self.rows, |row| &*row.name.group)
    }

    fn peak(&self) -> Option<f64> {
        Some(self.card?.peak_bytes_per_second? as f64)
    }

    fn table(&self, rows: &[&Row<'_>], footnotes: &mut Vec<String>) -> Table {
        const FIGURES: [&str; 8] =
            ["time", "bytes/s", "of peak", "items/s", "vs best", "baseline", "change", "notes"];
        let axes = group_by(rows.iter().flat_map(|row| &row.name.axes), |axis| &*axis.name);
        let axes: Vec<_> = axes.into_iter().map(|(name, _)| name).collect();
        let cells = |row: &&Row<'_>| {
            let value =
                |name: &&str| Some(row.name.axes.iter().find(|a| a.name == *name)?.value.clone());
            let bytes = row.timing().and_then(|timing| timing.rate(timing.bytes));
            let items = row.timing().and_then(|timing| timing.rate(timing.items));
            let marks = self.notes(row).into_iter().map(|note| footnote(footnotes, note));
            let figures = [
                Some(time(&row.outcome)),
                bytes.map(|rate| Rate(rate, "B/s").to_string()),
                bytes.zip(self.peak()).map(|(rate, peak)| percent(rate / peak)),
                items.map(|rate| Rate(rate, "item/s").to_string()),
                against_best(row, rows),
                self.time_in_baseline(row),
                row.change.as_ref().map(ToString::to_string),
                marks.reduce(|marks, mark| marks + &mark),
            ];
            axes.iter().map(value).chain(figures).collect()
        };
        let headings = axes.iter().copied().chain(FIGURES);
        Table::without_empty_columns(headings, rows.iter().map(cells).collect()).labels(axes.len())
    }

    fn time_in_baseline(&self, row: &Row<'_>) -> Option<String> {
        Some(match self.baseline?.case(row.name) {
            Some(case) => case.timing.as_ref().map_or("no time".into(), median),
            None => "new".into(),
        })
    }

    fn notes(&self, row: &Row<'_>) -> Vec<String> {
        let Some(now) = row.timing() else { return vec![row.outcome.to_string()] };
        let mut notes = now.warnings.clone();
        let before = self.baseline.and_then(|baseline| baseline.case(row.name)?.timing.as_ref());
        if let Some(before) = before {
            if before.conditions != now.conditions {
                let before = &before.conditions;
                let now = &now.conditions;
                notes.push(format!("the conditions differ: {before} in the baseline, {now} now"));
            }
            if (before.bytes, before.items) != (now.bytes, now.items) {
                notes.push("the baseline has another number of bytes or items".into());
            }
            let doubts = before.warnings.iter().filter(|warning| !now.warnings.contains(warning));
            notes.extend(doubts.map(|warning| format!("in the baseline: {warning}")));
        }
        if row.verdict() == Some(Verdict::Unconfirmed) {
            notes.push("the change did not show three times running, so it does not count".into());
        }
        notes
    }

    /// Ends the report with the cases that need a look, and a count of each outcome.
    fn summarize(&self, out: &mut Document) {
        let is_new = |row: &Row<'_>| self.baseline.is_some_and(|old| old.case(row.name).is_none());
        let names = |is: &dyn Fn(&Row<'_>) -> bool| -> Vec<&Name> {
            self.rows.iter().filter(|row| is(row)).map(|row| row.name).collect()
        };
        let has_no_time = |row: &Row<'_>| {
            let saved = self.baseline.and_then(|old| old.case(row.name));
            row.timing().is_some() && saved.is_some_and(|case| case.timing.is_none())
        };
        let kinds = [
            ("new", names(&is_new)),
            ("without a baseline time", names(&has_no_time)),
            ("gone", self.gone.iter().collect()),
            ("unconfirmed", names(&|row| row.verdict() == Some(Verdict::Unconfirmed))),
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
    }

    /// One for each group that has a throughput.
    pub(super) fn charts(&self) -> Vec<Chart> {
        let chart = |(group, rows): (&str, Vec<&Row<'_>>)| {
            [Unit::Bytes, Unit::Items].into_iter().find_map(|unit| {
                let point = |row: &Row<'_>| {
                    let timing = row.timing()?;
                    let size = if unit == Unit::Bytes { timing.bytes } else { timing.items };
                    Some((size.filter(|size| *size > 0)? as f64, timing.rate(size)?))
                };
                let drawn = rows.iter().filter_map(|row| Some((line_label(row.name), point(row)?)));
                let lines = group_by(drawn, |(label, _)| label.clone()).into_iter();
                let lines = Vec::from_iter(lines.map(|(label, points)| Line {
                    label,
                    points: points.into_iter().map(|(_, point)| point).collect(),
                }));
                let peak = self.peak().filter(|_| unit == Unit::Bytes);
                (!lines.is_empty()).then(|| Chart { title: group.into(), unit, peak, lines })
            })
        };
        self.groups().into_iter().filter_map(chart).collect()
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

fn median(timing: &Timing) -> String {
    timing.median_ns.map_or("too short".into(), |ns| display(Duration::from_nanos(ns)).to_string())
}

/// `None` if the row has no rival, or one is too short to tell, since that may not be a real time.
fn against_best(row: &Row<'_>, group: &[&Row<'_>]) -> Option<String> {
    let own = row.timing()?.median_ns?;
    let inputs = row.name.inputs();
    let rivals = group.iter().filter(|other| other.name.inputs() == inputs);
    let times: Option<Vec<_>> = rivals.filter_map(|r| r.timing()).map(|t| t.median_ns).collect();
    let best = times.filter(|times| times.len() > 1)?.into_iter().min()?;
    Some(if own == best { "best".into() } else { format!("{:.2}x", own as f64 / best as f64) })
}

/// The note's mark. Rows with the same note share one.
fn footnote(footnotes: &mut Vec<String>, note: String) -> String {
    let index = footnotes.iter().position(|known| *known == note).unwrap_or_else(|| {
        footnotes.push(note);
        footnotes.len() - 1
    });
    format!("[{}]", index + 1)
}

/// The groups are in the order in which their keys first appear.
fn group_by<T, K: PartialEq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let key = key(&item);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) => group.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups
}
