//! How a report prints beside a baseline.

use std::fmt;

use super::names::shorten;
use super::pairs::{self, Pair, per_call};
use super::{Report, Row, SavedReport};
use crate::output::change::{Change, Threshold, Verdict};
use crate::output::duration::display;
use crate::output::summary::from_nanos;
use crate::output::table::Table;
use crate::output::text::OneLine;
use crate::output::tree::{Tree, cut};
use crate::profile::model::Kind;

/// How many of the largest changes are listed.
const LISTED: usize = 5;
/// A change is listed if it passes this percentage of its own row's time,
const OF_THE_ROW: f64 = 3.0;
/// and this one of the whole run's.
const OF_THE_RUN: f64 = 0.2;
const KERNEL_NAME_WIDTH: usize = 60;

pub(super) struct Comparison<'a> {
    pub now: &'a Report,
    pub before: &'a SavedReport,
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = pairs::pair_up(self.before.rows(), self.now.rows());
        let figure = if is_kernel_mode(self.now.rows()) { "busy time" } else { "time" };
        let created = OneLine(&self.before.created);
        write!(f, "Mean {figure} of a call, against the baseline of {created}")?;
        for caveat in self.caveats(&pairs) {
            write!(f, "\n{caveat}")?;
        }
        write!(f, "\n\n{}\n\n{}", self.largest_changes(&pairs), every_row(&pairs))
    }
}

impl Comparison<'_> {
    /// What sets the runs apart besides their times. The baseline's own notes are not in sight.
    fn caveats(&self, pairs: &[Pair<'_>]) -> Vec<String> {
        let before = &self.before.profile;
        let now = &self.now.profile;
        let mut caveats = Vec::new();
        let both_have_rows = !before.rows.is_empty() && !now.rows.is_empty();
        if both_have_rows && is_kernel_mode(&before.rows) != is_kernel_mode(&now.rows) {
            caveats.push("only one run is in kernel mode, whose times leave out idle gaps".into());
        }
        let is_on_device = |pair: &Pair<'_>| pair.now.is_some_and(|row| row.kind() == Kind::Device);
        if !is_kernel_mode(&now.rows) && pairs.iter().any(is_on_device) {
            caveats.push(
                "these times include waiting for other streams and for launches; \
                 kernel mode leaves that out"
                    .into(),
            );
        }
        caveats.extend(super::notes::differences(&before.coverage, &now.coverage));
        caveats.extend(self.before.machine.differences(self.now.card.as_ref()));
        caveats
    }

    fn largest_changes(&self, pairs: &[Pair<'_>]) -> String {
        let run: f64 = self.now.rows().iter().map(pairs::time).sum();
        let threshold = Threshold { percent: OF_THE_ROW, nanos: run * OF_THE_RUN / 100.0 };
        let change = |place: &usize| pairs[*place].own_change;
        let is_change = |place: &usize| change(place).verdict(threshold) != Verdict::Unchanged;
        let mut changed: Vec<_> = (0..pairs.len()).filter(is_change).collect();
        if changed.is_empty() {
            return format!(
                "no row changed by more than {OF_THE_ROW}% of its own time and {OF_THE_RUN}% of the run's"
            );
        }
        changed.sort_by(|a, b| change(b).nanos.abs().total_cmp(&change(a).nanos.abs()));

        let mut list =
            Table::new(["largest changes", "calls", "before", "now", "change", "in all"]);
        for place in changed.into_iter().take(LISTED) {
            let nanos = change(&place).nanos;
            let sign = if nanos < 0.0 { '-' } else { '+' };
            let in_all = format!("{sign}{}", duration(nanos.abs()));
            let [calls, before, now, change] = cells(&pairs[place]);
            list.push([path(&pairs[..=place]), calls, before, now, change, in_all]);
        }
        list.to_string()
    }
}

fn is_kernel_mode(rows: &[Row]) -> bool {
    rows.iter().any(|row| row.busy().is_some())
}

fn every_row(pairs: &[Pair<'_>]) -> Table {
    let mut tree = Tree::new(&["scope", "calls", "before", "now", "change", "median"]);
    for pair in pairs {
        let [calls, before, now, change] = cells(pair);
        let median = percent(pair, |row| Some(row.median()?.as_nanos() as f64));
        tree.push(pair.depth, name(pair.row).into(), [calls, before, now, change, median]);
    }
    tree.table()
}

fn name(row: &Row) -> String {
    match row.kind() {
        Kind::Kernel => cut(&shorten(row.label()), KERNEL_NAME_WIDTH),
        Kind::Graph | Kind::Host if row.busy().is_none() => {
            format!("{} ({})", row.label(), row.kind())
        }
        _ => row.label().into(),
    }
}

/// The last pair's name, after those of its ancestors.
fn path(pairs: &[Pair<'_>]) -> String {
    let mut rows = Vec::new();
    for pair in pairs {
        rows.truncate(pair.depth);
        rows.push(pair.row);
    }
    rows.into_iter().map(name).collect::<Vec<_>>().join(" > ")
}

/// The calls, the time of one before and now, and the change.
fn cells(pair: &Pair<'_>) -> [String; 4] {
    let calls = match pair.before.map(Row::calls) {
        Some(before) if before != pair.row.calls() => format!("{before} → {}", pair.row.calls()),
        _ => pair.row.calls().to_string(),
    };
    let time = |row: Option<&Row>| row.and_then(per_call).map_or("-".into(), duration);
    let change = match (pair.before, pair.now) {
        (None, _) => "new".into(),
        (_, None) => "gone".into(),
        _ => percent(pair, per_call),
    };
    [calls, time(pair.before), time(pair.now), change]
}

/// The change in one figure, or a dash if either run lacks it.
fn percent(pair: &Pair<'_>, figure: fn(&Row) -> Option<f64>) -> String {
    let both = pair.before.and_then(figure).zip(pair.now.and_then(figure));
    both.and_then(|(before, now)| Change::between(before, now).percent()).unwrap_or("-".into())
}

fn duration(nanos: f64) -> String {
    display(from_nanos(nanos)).to_string()
}
