//! Kernel mode's two tables: the scopes with their largest parts, and the top kernels of the run.

use std::cmp::Reverse;
use std::time::Duration;

use super::names::ShortNames;
use super::{IdleCause, Profile, Row};
use crate::output::rate::percent;
use crate::output::table::time;
use crate::output::tree::{Label, Tree};
use crate::profile::model::Kind;

pub(super) const WIDTH: usize = 120;
/// The least that the figures leave of it. Branches take up to half of this.
const LABEL_WIDTH: usize = 56;
/// How many kernels and causes are named under each scope, and how many kernels for the whole run.
const TOP_OF_A_SCOPE: usize = 4;
const TOP_OF_THE_RUN: usize = 8;

const SCOPE_HEADINGS: &[&str] =
    &["scope", "wall/call", "share", "busy/call", "launches", "calls", "longest"];
const KERNEL_HEADINGS: &[&str] = &["top kernels", "wall", "share", "launches", "median", "max"];

/// The tables that have a row, and so none outside kernel mode.
pub(super) fn tables(profile: &Profile) -> Vec<String> {
    let Profile { rows, kernels, .. } = profile;
    let name_width = LABEL_WIDTH - (3 * depth(rows)).min(LABEL_WIDTH / 2);
    let tables = Tables {
        steps: Row::without_set_up(rows).map(size).sum(),
        run: rows.iter().map(size).sum(),
        has_wall: profile.account.is_some(),
        names: ShortNames::new(kernels.iter().map(Row::label), name_width),
    };
    let mut scopes = Tree::new(SCOPE_HEADINGS);
    tables.add_parts(&mut scopes, &[], rows);
    let trees = [scopes, tables.top_kernels(kernels)].into_iter().filter(|tree| !tree.is_empty());
    trees.map(|tree| tree.table_within(WIDTH).to_string()).collect()
}

/// What a row has a share by. A file of release 0.1.1 has no wall time.
fn size(row: &Row) -> Duration {
    let busy = row.busy().filter(|_| row.calls() > 0);
    row.wall().or(busy).unwrap_or_else(|| row.children().iter().map(size).sum())
}

/// Whether the row or one below it was timed in kernel mode, and not by events.
fn is_shown(row: &Row) -> bool {
    row.busy().is_some() || row.children().iter().any(is_shown)
}

fn depth(rows: &[Row]) -> usize {
    rows.iter().map(|row| 1 + depth(row.children())).max().unwrap_or(0)
}

struct Tables {
    /// The time [without set-up](Row::without_set_up), and with it.
    steps: Duration,
    run: Duration,
    has_wall: bool,
    names: ShortNames,
}

/// A line that has no branch: a kernel's, a cause's, or that of all which is folded.
struct Detail<'a> {
    label: Label,
    time: Duration,
    operation: Option<&'a Row>,
}

impl Tables {
    /// What a part of this outermost row is small or large beside.
    fn base(&self, root: &Row) -> Duration {
        if root.repeats() { self.steps } else { self.run }
    }

    /// The first two figures, for a part of the scope's time.
    fn wall_and_share(&self, scope: Option<&Row>, part: Duration) -> [String; 2] {
        let each = scope.map_or(part, |scope| scope.wall_per_call(part));
        let share = part.div_duration_f64(self.run.max(Duration::from_nanos(1)));
        [time(Some(each).filter(|_| self.has_wall)), percent(share)]
    }

    /// Adds the causes and the `rows` of the last scope of the path, or with none those of the run.
    fn add_parts(&self, tree: &mut Tree, path: &[&Row], rows: &[Row]) {
        let scope = path.last().copied();
        let base = path.first().map_or(self.run, |root| self.base(root));
        let is_small = |row: &Row| size(row) < self.base(path.first().unwrap_or(&row)) / 100;
        let (operations, mut scopes): (Vec<_>, Vec<_>) =
            rows.iter().filter(|row| is_shown(row)).partition(|row| row.kind().is_operation());
        let mut details = self.details(operations, scope.map_or(&[], |scope| &scope.own_causes));

        let large = details.iter().take(TOP_OF_A_SCOPE).filter(|detail| detail.time >= base / 100);
        let named = large.count();
        let small: Vec<_> = scopes.iter().copied().filter(|row| is_small(row)).map(size).collect();
        let is_folded = fold(&mut details, named, &small);
        if is_folded {
            scopes.retain(|row| !is_small(row));
        }
        // A last line whose share reads as zero says nothing, unless it stands for scopes.
        let stands_for_scopes = is_folded && !small.is_empty();
        details.pop_if(|last| !stands_for_scopes && last.time < base / 2_000);

        for Detail { label, time: part, operation } in details {
            let own = operation.zip(scope).map_or_else(Default::default, |(operation, scope)| {
                let busy = time(operation.busy().map(|busy| scope.wall_per_call(busy)));
                [busy, operation.calls().to_string(), String::new(), time(operation.max())]
            });
            let figures = [&self.wall_and_share(scope, part)[..], &own].concat();
            tree.push_detail(path.len(), label, figures);
        }
        for row in scopes {
            tree.push(path.len(), row.label_with_kind(), self.figures(row));
            if !is_small(row) {
                self.add_parts(tree, &[path, &[row]].concat(), row.children());
            }
        }
    }

    fn figures(&self, row: &Row) -> Vec<String> {
        let count = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
        let own = [
            time(row.busy().filter(|busy| !busy.is_zero()).map(|busy| row.per_call(busy))),
            count(row.launches().filter(|_| row.calls() > 0)),
            count((row.kind() != Kind::Unscoped).then_some(row.calls())),
            time(row.max_latency()),
        ];
        [&self.wall_and_share(Some(row), size(row))[..], &own].concat()
    }

    fn top_kernels(&self, kernels: &[Row]) -> Tree {
        let mut details = self.details(kernels.iter().collect(), &[]);
        fold(&mut details, TOP_OF_THE_RUN, &[]);
        let mut tree = Tree::new(KERNEL_HEADINGS);
        for Detail { label, time: part, operation } in details {
            let own = operation.map_or_else(Default::default, |operation| {
                [operation.calls().to_string(), time(operation.median()), time(operation.max())]
            });
            tree.push(0, label, [&self.wall_and_share(None, part)[..], &own].concat());
        }
        tree
    }

    /// The largest first.
    fn details<'a>(&self, operations: Vec<&'a Row>, causes: &[IdleCause]) -> Vec<Detail<'a>> {
        let mut details: Vec<_> = operations.into_iter().map(|row| self.detail(row)).collect();
        details.extend(causes.iter().map(|cause| Detail {
            label: format!("idle: {}", cause.label()).into(),
            time: cause.time(),
            operation: None,
        }));
        details.sort_by_key(|detail| Reverse(detail.time));
        details
    }

    fn detail<'a>(&self, operation: &'a Row) -> Detail<'a> {
        let tail = operation.bytes().map_or(String::new(), |bytes| {
            let rate = bytes as f64 / operation.total().as_nanos().max(1) as f64;
            let decimals = if rate < 1.0 { 3 } else { 1 };
            format!(", {rate:.decimals$} GB/s")
        });
        let is_kernel = operation.kind() == Kind::Kernel;
        let name = if is_kernel { self.names.get(operation.label()) } else { operation.label() };
        let label = Label { name: name.into(), tail };
        Detail { label, time: size(operation), operation: Some(operation) }
    }
}

/// Puts one line in place of the details after the first few and of these small scopes, unless it
/// would stand for only one. Gives whether it did.
fn fold(details: &mut Vec<Detail<'_>>, named: usize, scopes: &[Duration]) -> bool {
    let rest = details.iter().skip(named).map(|detail| detail.time);
    let times: Vec<_> = rest.chain(scopes.iter().copied()).collect();
    if times.len() <= 1 {
        return false;
    }
    details.truncate(named);
    let label = format!("{} more", times.len()).into();
    details.push(Detail { label, time: times.iter().sum(), operation: None });
    true
}
