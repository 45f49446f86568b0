//! A report beside a baseline, and how that prints.

use std::fmt;

use super::differences::{self, Figures, ON_THE_DEVICE, WITH_THE_HOST};
use super::names::ShortNames;
use super::{Basis, Difference, Profile, Report, Row, SavedReport, notes};
use crate::output::change::Change;
use crate::output::duration::display;
use crate::output::summary::from_nanos;
use crate::output::table::Table;
use crate::output::text::OneLine;
use crate::output::tree::Tree;
use crate::profile::model::Kind;

/// How many of the largest changes are printed.
const LISTED: usize = 5;
const KERNEL_NAME_WIDTH: usize = 60;

/// How a run differs from a saved one, from [`Report::compare`].
///
/// It prints the largest changes, and then each row's mean time for a call, before and now.
///
/// ```no_run
/// use gpu_timer::profile::{Profiler, SavedReport};
///
/// # let profiler = Profiler::new();
/// let comparison = profiler.report()?.compare(&SavedReport::read("before.json")?);
/// for change in comparison.changes().filter(|change| change.seconds_added() > 0.0) {
///     println!("slower: {:?}", change.path().collect::<Vec<_>>());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Comparison {
    created: String,
    caveats: Vec<String>,
    /// The rows by each basis that the runs share.
    trees: Vec<(Basis, Vec<Difference>)>,
    is_kernel_mode: bool,
}

impl Comparison {
    pub(super) fn new(now: &Report, before: &SavedReport) -> Self {
        let modes = [before.rows(), now.rows()].map(is_kernel_mode);
        let mut caveats = Vec::new();
        let without_wall = [("the baseline", &before.profile), ("this run", &now.profile)]
            .into_iter()
            .find_map(|(run, profile)| lacks_wall(run, profile));
        let bases = match (modes, without_wall) {
            (_, None) => &[Basis::Wall][..],
            ([true, true], Some(reason)) => {
                caveats.push(reason);
                &[Basis::Device, Basis::Host]
            }
            _ => &[Basis::Device],
        };
        if !before.rows().is_empty() && !now.rows().is_empty() && modes[0] != modes[1] {
            caveats.push("only one run is in kernel mode, whose times leave out idle gaps".into());
        }
        if !modes[1] && has_stream(now.rows()) {
            caveats.push(
                "these times include waiting for other streams and for launches; \
                 kernel mode tells them apart"
                    .into(),
            );
        }
        caveats.extend(notes::differences(&before.profile.coverage, &now.profile.coverage));
        caveats.extend(before.machine.differences(now.card.as_ref()));
        let tree =
            |basis: &Basis| (*basis, differences::between(&before.profile, &now.profile, *basis));
        let trees = bases.iter().map(tree).collect();
        Self { created: before.created.clone(), caveats, trees, is_kernel_mode: modes[1] }
    }

    /// Every scope, kernel and idle cause of either run, each after the scope around it.
    pub fn rows(&self) -> impl Iterator<Item = &Difference> {
        self.trees.iter().flat_map(|(_, rows)| rows)
    }

    /// The rows that are behind a change, the largest first. There is none if the runs are alike.
    pub fn changes(&self) -> impl Iterator<Item = &Difference> {
        let rows: Vec<_> = self.rows().collect();
        largest(&rows).into_iter().map(move |place| rows[place])
    }

    /// What sets the runs apart besides their times, such as another card. The wording may change.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }
}

/// Why a run cannot be compared by wall time. Time that is unknown would read as a gain.
fn lacks_wall(run: &str, profile: &Profile) -> Option<String> {
    let Some(wall) = profile.wall() else {
        return Some(format!("{run} has no wall time; to compare that, save it again"));
    };
    let unknown = profile.unknown();
    (unknown > wall / 100)
        .then(|| format!("{} of {run} is unknown, so wall time is not compared", display(unknown)))
}

fn is_kernel_mode(rows: &[Row]) -> bool {
    rows.iter().any(|row| row.busy().is_some())
}

fn has_stream(rows: &[Row]) -> bool {
    rows.iter().any(|row| row.kind() == Kind::Device || has_stream(row.children()))
}

/// The places of the changes.
fn largest(rows: &[&Difference]) -> Vec<usize> {
    let mut places: Vec<_> = (0..rows.len()).filter(|place| rows[*place].added != 0.0).collect();
    places.sort_by(|a, b| rows[*b].added.abs().total_cmp(&rows[*a].added.abs()));
    places
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernels = self.rows().filter(|row| row.kind == Some(Kind::Kernel));
        let names = ShortNames::new(kernels.filter_map(|row| row.path().last()), KERNEL_NAME_WIDTH);
        for (index, (basis, rows)) in self.trees.iter().enumerate() {
            let figure = match basis {
                Basis::Wall => "wall time",
                Basis::Host => "host time",
                _ if self.is_kernel_mode => "busy time",
                _ => "time",
            };
            if index == 0 {
                write!(
                    f,
                    "Mean {figure} of a call, against the baseline of {}",
                    OneLine(&self.created)
                )?;
                self.caveats.iter().try_for_each(|caveat| write!(f, "\n{caveat}"))?;
            } else {
                write!(f, "\n\nMean {figure} of a call")?;
            }
            let rows: Vec<_> = rows.iter().collect();
            let names: Vec<_> = rows.iter().map(|row| self.name(row, &names)).collect();
            write!(f, "\n\n{}\n\n{}", list(&rows, &names, *basis), tree(&rows, &names, *basis))?;
        }
        Ok(())
    }
}

impl Comparison {
    fn name(&self, row: &Difference, kernels: &ShortNames) -> String {
        let label = row.path().last().unwrap_or_default();
        match row.kind {
            None if row.basis == Basis::Host => format!("host time in {label}"),
            None => format!("idle: {label}"),
            Some(Kind::Kernel) => kernels.get(label).into(),
            _ if row.basis == Basis::Latency => format!("{label} (latency)"),
            Some(kind @ (Kind::Graph | Kind::Host)) if !self.is_kernel_mode => {
                format!("{label} ({kind})")
            }
            _ => label.into(),
        }
    }
}

fn list(rows: &[&Difference], names: &[String], basis: Basis) -> String {
    let places = largest(rows);
    if places.is_empty() {
        let [own, run] = if basis == Basis::Device { ON_THE_DEVICE } else { WITH_THE_HOST };
        return format!(
            "no row changed by more than {own}% of its own time and {run}% of the run's"
        );
    }
    let mut list = Table::new(["largest changes", "calls", "before", "now", "change", "in all"]);
    for place in places.into_iter().take(LISTED) {
        let mut path = Vec::new();
        for (row, name) in rows[..=place].iter().zip(names) {
            path.truncate(row.path.len() - 1);
            path.push(name.as_str());
        }
        let nanos = rows[place].added;
        let in_all = format!("{}{}", if nanos < 0.0 { '-' } else { '+' }, duration(nanos.abs()));
        list.push([path.join(" > ")].into_iter().chain(cells(rows[place])).chain([in_all]));
    }
    list.to_string()
}

/// By wall time it leaves out what is under 1% of the run. Only the device's times have medians.
fn tree(rows: &[&Difference], names: &[String], basis: Basis) -> Table {
    const HEADINGS: &[&str] = &["scope", "calls", "before", "now", "change", "median"];
    let has_median = basis == Basis::Device;
    let mut tree = Tree::new(&HEADINGS[..5 + usize::from(has_median)]);
    let mut deepest = 0;
    for (row, name) in rows.iter().zip(names) {
        let depth = row.path.len() - 1;
        if depth <= deepest {
            let is_shown = basis != Basis::Wall || row.share >= 0.01;
            deepest = depth + usize::from(is_shown);
            let median = has_median.then(|| percent(row, |figures| figures.median));
            let figures: Vec<_> = cells(row).into_iter().chain(median).collect();
            is_shown.then(|| tree.push(depth, name.clone().into(), figures));
        }
    }
    tree.table()
}

/// The calls, the time of one before and now, and the change.
fn cells(row: &Difference) -> [String; 4] {
    let calls = match [row.before, row.now].map(|run| run.map(|run| run.calls)) {
        _ if matches!(row.kind, None | Some(Kind::Unscoped)) => String::new(),
        [Some(before), Some(now)] if before != now => format!("{before} → {now}"),
        [before, now] => now.or(before).unwrap_or_default().to_string(),
    };
    let time = |run: Option<Figures>| run.and_then(Figures::per_call).map_or("-".into(), duration);
    let mut change = match (row.before, row.now) {
        (None, _) => "new".into(),
        (_, None) => "gone".into(),
        _ => percent(row, Figures::per_call),
    };
    if (row.frequency - 1.0).abs() > 0.01 {
        change = format!("{:.2}× as often, {change}", row.frequency);
    }
    [calls, time(row.before), time(row.now), change]
}

/// The change in one figure, or a dash if either run lacks it.
fn percent(row: &Difference, figure: fn(Figures) -> Option<f64>) -> String {
    let both = row.before.and_then(figure).zip(row.now.and_then(figure));
    both.and_then(|(before, now)| Change::between(before, now).percent()).unwrap_or("-".into())
}

fn duration(nanos: f64) -> String {
    display(from_nanos(nanos)).to_string()
}
