//! A report beside a baseline, and how that prints.

use std::fmt;

use super::changes::{self, ON_THE_DEVICE, WITH_THE_HOST};
use super::difference::Figures;
use super::names::ShortNames;
use super::{Basis, Difference, Profile, Report, Row, SavedReport, noise, notes};
use crate::output::change::Change;
use crate::output::duration::display;
use crate::output::summary::from_nanos;
use crate::output::table::{Table, time};
use crate::output::text::OneLine;
use crate::output::tree::Tree;
use crate::profile::model::Kind;

/// How many of the largest changes are printed.
const LISTED: usize = 5;
const KERNEL_NAME_WIDTH: usize = 60;

/// How a run differs from a saved one, from [`Report::compare`].
///
/// It prints the largest changes, and then each row's mean time for a call, before and now. By wall
/// time, that tree leaves out rows under 1% of the run. Work in no scope is compared for one launch.
/// A kernel matches its baseline even if its name holds a hash of the build.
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
///
/// # When a change is listed
///
/// | Runs | Compared by | Smallest change listed (% of the row, % of the run) |
/// |---|---|---|
/// | Outside kernel mode | The total | 3, 0.2 |
/// | In kernel mode | Wall time, or latency for an outermost scope whose calls overlap | 3, 0.2 for an operation; 5, 1 for a scope or an idle cause |
/// | The same, if the baseline is of release 0.1.1 or over 1% of either run is unknown | Busy time, and then host time | 3, 0.2 for busy time; 5, 1 for host time |
///
/// For a scope that repeats, the run's time leaves out scopes that are called once. Changes that are
/// each too small count in the scope around them.
///
/// An idle cause is a change only if its scope's wall time or own host time changed the same way,
/// and `profiler` never is. Nor is a row whose wall time moved only because of the work beside it.
/// A row such as `host time in cuEventCreate` is no wall time, but tells why launches come later.
///
/// # Noise in idle time
///
/// The tree shows idle time as it was measured, but the list leaves out two kinds of noise:
///
/// - A shared host changes speed. If launch calls and most scopes' host time take 10% longer, idle time
///   may grow by that factor squared, 21%, and a [caveat](Self::caveats) says so. This needs launch
///   calls that fill a tenth of either run, no graphs, and a factor under 1.5.
/// - Small amounts of idle time shift between causes and scopes from run to run. A shift smaller than
///   the scope's `launching` plus `profiler` time in both runs counts only as far as its host time
///   changed too. It is listed under the scope, as any change in `launching` is, unless its cause is a
///   driver call that is new or gone.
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
        let slowdown = noise::host_slowdown([&before.profile, &now.profile]);
        if bases == [Basis::Wall] && (slowdown - 1.0).abs() >= 0.01 {
            let [launch, most] = [slowdown, slowdown * slowdown].map(|it| 100.0 * (it - 1.0));
            let speed = if slowdown > 1.0 { "slower" } else { "faster" };
            caveats.push(format!(
                "the host was {speed} in this run ({launch:+.0}% for launch calls and most scopes), \
                 so up to {most:+.0}% of idle time is not listed as a change"
            ));
        }
        let tree =
            |basis: &Basis| (*basis, changes::between(&before.profile, &now.profile, *basis));
        let trees = bases.iter().map(tree).collect();
        Self { created: before.created.clone(), caveats, trees, is_kernel_mode: modes[1] }
    }

    /// Every scope, kernel and idle cause of either run, each after the scope around it.
    pub fn rows(&self) -> impl Iterator<Item = &Difference> {
        self.trees.iter().flat_map(|(_, rows)| rows)
    }

    /// All the rows that are behind a change, the largest first. Only the first five are printed.
    /// There is none if the runs are alike, or differ only by [noise](Self#noise-in-idle-time).
    pub fn changes(&self) -> impl Iterator<Item = &Difference> {
        largest(self.rows(), |row| row.added)
    }

    /// What sets the runs apart besides their times, such as another card. The wording may change.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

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

/// Those that have `added` anything, the largest first.
fn largest<T>(rows: impl Iterator<Item = T>, added: fn(&T) -> f64) -> impl Iterator<Item = T> {
    let mut changes: Vec<_> = rows.filter(|row| added(row) != 0.0).collect();
    changes.sort_by(|a, b| added(b).abs().total_cmp(&added(a).abs()));
    changes.into_iter()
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
                let created = OneLine(&self.created);
                write!(f, "Mean {figure} of a call, against the baseline of {created}")?;
                self.caveats.iter().try_for_each(|caveat| write!(f, "\n{caveat}"))?;
            } else {
                write!(f, "\n\nMean {figure} of a call")?;
            }
            let mut path = Vec::new();
            let named = |row| {
                let name = self.name(row, &names);
                path.truncate(row.path.len() - 1);
                path.push(name);
                Named { row, path: path.clone() }
            };
            let rows: Vec<_> = rows.iter().map(named).collect();
            write!(f, "\n\n{}\n\n{}", list(&rows, *basis), tree(&rows, *basis))?;
        }
        Ok(())
    }
}

/// A row, with the names that it and the scopes around it print as.
struct Named<'a> {
    row: &'a Difference,
    path: Vec<String>,
}

fn list(rows: &[Named<'_>], basis: Basis) -> String {
    if rows.iter().all(|named| named.row.added == 0.0) {
        let [own, run] = if basis == Basis::Device { ON_THE_DEVICE } else { WITH_THE_HOST };
        let noise = if basis == Basis::Wall { ", apart from noise in idle time" } else { "" };
        return format!(
            "no row changed by more than {own}% of its own time and {run}% of the run's{noise}"
        );
    }
    let mut list = Table::new(["largest changes", "calls", "before", "now", "change", "in all"]);
    for Named { row, path } in largest(rows.iter(), |named| named.row.added).take(LISTED) {
        let sign = if row.added < 0.0 { '-' } else { '+' };
        let in_all = format!("{sign}{}", display(from_nanos(row.added.abs())));
        list.push([path.join(" > ")].into_iter().chain(cells(row)).chain([in_all]));
    }
    list.to_string()
}

/// By wall time it leaves out what is under 1% of the run. Only the device's times have medians.
fn tree(rows: &[Named<'_>], basis: Basis) -> Table {
    const HEADINGS: &[&str] = &["scope", "calls", "before", "now", "change", "median"];
    let has_median = basis == Basis::Device;
    let mut tree = Tree::new(&HEADINGS[..5 + usize::from(has_median)]);
    for Named { row, path } in
        rows.iter().filter(|named| basis != Basis::Wall || !named.row.is_small)
    {
        let depth = path.len() - 1;
        let median = has_median.then(|| percent(row, |figures| figures.median));
        let figures: Vec<_> = cells(row).into_iter().chain(median).collect();
        tree.push(depth, path[depth].clone().into(), figures);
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
    let mut change = match (row.before, row.now) {
        (None, _) => "new".into(),
        (_, None) => "gone".into(),
        _ => percent(row, Figures::per_call),
    };
    if (row.frequency - 1.0).abs() > 0.01 {
        change = format!("{:.2}× as often, {change}", row.frequency);
    }
    [calls, time(row.before()), time(row.now()), change]
}

/// The change in one figure, or a dash if either run lacks it.
fn percent(row: &Difference, figure: fn(Figures) -> Option<f64>) -> String {
    let both = row.before.and_then(figure).zip(row.now.and_then(figure));
    both.and_then(|(before, now)| Change::between(before, now).percent()).unwrap_or("-".into())
}
