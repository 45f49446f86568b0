//! A report beside a baseline.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use super::kernel_table::short_name;
use super::notes::first_calls;
use super::{Report, Row, SavedReport};
use crate::output::duration::display;
use crate::output::table::Table;
use crate::output::text::OneLine;
use crate::profile::model::Kind;

/// How many of the largest changes are listed.
const LISTED: usize = 5;
/// A change is listed if it is this part of its own row's time,
const OF_THE_ROW: f64 = 0.03;
/// and this part of the whole run's.
const OF_THE_RUN: f64 = 0.002;

pub(super) struct Comparison<'a> {
    pub now: &'a Report,
    pub before: &'a SavedReport,
}

/// One place in the tree, in either run or both.
struct Pair<'a> {
    /// Its label, with its branch before it.
    label: String,
    path: String,
    before: Option<&'a Row>,
    now: Option<&'a Row>,
    /// The nanoseconds that its change adds to this run, less those that its children explain.
    own_change: f64,
}

/// The time that a row is compared by, in nanoseconds: in kernel mode, its busy time.
fn time(row: &Row) -> f64 {
    row.busy().unwrap_or(row.total()).as_nanos() as f64
}

fn per_call(row: Option<&Row>) -> Option<f64> {
    row.filter(|row| row.calls() > 0).map(|row| time(row) / row.calls() as f64)
}

/// Adds the pairs for these siblings and all below them, and gives the change that they add up to.
/// Their parent has `growth` times the calls that it had in the baseline.
fn pair_up<'a>(
    pairs: &mut Vec<Pair<'a>>,
    [before, now]: [&'a [Row]; 2],
    (parent, trunk): (&str, Option<&str>),
    growth: f64,
) -> f64 {
    let key = |row: &'a Row| (row.label(), row.kind());
    let mut left: HashMap<_, _> = before.iter().map(|row| (key(row), row)).collect();
    let mut siblings: Vec<_> =
        now.iter().map(|row| (row, left.remove(&key(row)), Some(row))).collect();
    let gone = before.iter().filter(|row| left.contains_key(&key(row)));
    siblings.extend(gone.map(|row| (row, Some(row), None)));

    let mut sum = 0.0;
    for (index, &(row, before, now)) in siblings.iter().enumerate() {
        let name = match row.kind() {
            Kind::Kernel => short_name(row.label(), 60),
            Kind::Graph | Kind::Host if row.busy().is_none() => {
                format!("{} ({})", row.label(), row.kind())
            }
            _ => row.label().into(),
        };
        let [branch, more] = match trunk {
            None => [String::new(), String::new()],
            Some(trunk) if index + 1 == siblings.len() => {
                ["└─ ", "   "].map(|end| format!("{trunk}{end}"))
            }
            Some(trunk) => ["├─ ", "│  "].map(|end| format!("{trunk}{end}")),
        };
        let (path, place) = (format!("{parent}{name}"), pairs.len());
        let inside = format!("{path} > ");
        pairs.push(Pair { label: branch + &name, path, before, now, own_change: 0.0 });
        let children = [before, now].map(|row| row.map_or(&[][..], Row::children));
        let own_growth = match [before, now].map(|row| row.map_or(0, Row::calls)) {
            [0, _] | [_, 0] => growth,
            [before, now] => now as f64 / before as f64,
        };
        let mut explained = pair_up(pairs, children, (&inside, Some(&more)), own_growth);
        if before.zip(now).is_none() && row.calls() > 0 {
            // A scope that is new or gone is one change, however much is inside it.
            pairs[place + 1..].iter_mut().for_each(|inner| inner.own_change = 0.0);
            explained = 0.0;
        }
        let change = match (per_call(before), per_call(now)) {
            (Some(then), Some(each)) => (each - then) * row.calls() as f64,
            (None, Some(_)) if before.is_none() => time(row),
            (Some(_), None) if now.is_none() => -time(row) * growth,
            // It has not closed in one of the runs.
            _ => explained,
        };
        // Children that run side by side can change by more than their parent does.
        pairs[place].own_change = (change - explained).clamp(change.min(0.0), change.max(0.0));
        sum += change;
    }
    sum
}

impl Pair<'_> {
    fn is_notable(&self, run: f64) -> bool {
        let whole = self.now.or(self.before).map_or(0.0, time);
        self.own_change.abs() > (OF_THE_ROW * whole).max(OF_THE_RUN * run)
    }

    /// The calls, the time of one before and now, and the change.
    fn cells(&self) -> [String; 4] {
        let calls = match [self.before, self.now].map(|row| row.map(Row::calls)) {
            [Some(before), Some(now)] if before != now => format!("{before} → {now}"),
            [before, now] => now.or(before).unwrap_or(0).to_string(),
        };
        let [before, now] = [self.before, self.now].map(per_call);
        let change = match (self.before, self.now) {
            (None, _) => "new".into(),
            (_, None) => "gone".into(),
            _ => percent(before, now),
        };
        let [before, now] = [before, now].map(|nanos| nanos.map_or("-".into(), duration));
        [calls, before, now, change]
    }
}

fn duration(nanos: f64) -> String {
    display(Duration::from_nanos(nanos.abs().round() as u64)).to_string()
}

fn percent(before: Option<f64>, now: Option<f64>) -> String {
    let both = before.filter(|before| *before > 0.0).zip(now);
    both.map_or("-".into(), |(before, now)| format!("{:+.1}%", (now / before - 1.0) * 100.0))
}

impl Comparison<'_> {
    /// What sets the runs apart besides their times. The baseline's own notes are not in sight.
    fn caveats(&self) -> Vec<String> {
        let before = &self.before.profile.coverage;
        let now = &self.now.profile.coverage;
        let mut caveats = Vec::new();
        if before.skipped_calls != now.skipped_calls {
            caveats.push(format!(
                "the baseline skipped {}, and this run {}",
                first_calls(before.skipped_calls),
                first_calls(now.skipped_calls)
            ));
        }
        if let Some(fault) = &before.fault {
            caveats.push(format!("the baseline ended early, at a fault: {}", OneLine(fault)));
        }
        caveats.extend(self.before.machine.differences(self.now.card.as_ref()));
        caveats
    }
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pairs = Vec::new();
        pair_up(&mut pairs, [self.before.rows(), self.now.rows()], ("", None), 1.0);
        let modes = [self.before.rows(), self.now.rows()]
            .map(|rows| rows.iter().any(|row| row.busy().is_some()));
        let figure = if modes[1] { "busy time" } else { "time" };
        write!(
            f,
            "Mean {figure} of a call, against the baseline of {}",
            OneLine(&self.before.created)
        )?;
        if modes[0] != modes[1] && !self.before.rows().is_empty() && !self.now.rows().is_empty() {
            write!(f, "\nonly one run is in kernel mode, whose times leave out idle gaps")?;
        }
        if !modes[1]
            && pairs.iter().any(|pair| pair.now.is_some_and(|row| row.kind() == Kind::Device))
        {
            write!(
                f,
                "\nthese times include waiting for other streams and for launches; kernel mode leaves that out"
            )?;
        }
        for caveat in self.caveats() {
            write!(f, "\n{caveat}")?;
        }

        let run = self.now.rows().iter().map(time).sum();
        let mut notable: Vec<_> = pairs.iter().filter(|pair| pair.is_notable(run)).collect();
        notable.sort_by(|a, b| b.own_change.abs().total_cmp(&a.own_change.abs()));
        let mut list =
            Table::new(["largest changes", "calls", "before", "now", "change", "in all"]);
        for pair in notable.iter().take(LISTED) {
            let sign = if pair.own_change < 0.0 { '-' } else { '+' };
            let in_all = format!("{sign}{}", duration(pair.own_change));
            list.push([pair.path.clone()].into_iter().chain(pair.cells()).chain([in_all]));
        }
        match notable.is_empty() {
            true => write!(
                f,
                "\n\nno row changed by more than {:.0}% of its own time and {:.1}% of the run's",
                OF_THE_ROW * 100.0,
                OF_THE_RUN * 100.0
            ),
            false => write!(f, "\n\n{list}"),
        }?;

        let mut table = Table::new(["scope", "calls", "before", "now", "change", "median"]);
        for pair in &pairs {
            let median = |row: Option<&Row>| Some(row?.median()?.as_nanos() as f64);
            let median = percent(median(pair.before), median(pair.now));
            table.push([pair.label.clone()].into_iter().chain(pair.cells()).chain([median]));
        }
        write!(f, "\n\n{table}")
    }
}
