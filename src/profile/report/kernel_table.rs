//! Kernel mode's two tables: the scopes with their top kernels, and the top kernels of the run.

use std::time::Duration;

use super::Row;
use super::names::shorten;
use crate::output::duration::display;
use crate::output::rate::percent;
use crate::output::tree::{Label, Tree};
use crate::profile::model::Kind;

pub(super) const WIDTH: usize = 120;
/// How many kernels are named under each scope, and for the whole run.
const TOP_OF_A_SCOPE: usize = 3;
const TOP_OF_THE_RUN: usize = 12;

const SCOPE_HEADINGS: &[&str] =
    &["scope", "busy", "share", "idle", "launches", "host", "calls", "median"];
const KERNEL_HEADINGS: &[&str] = &["top kernels", "busy", "share", "launches", "median", "max"];

/// The tables that have a row, and so none outside kernel mode. `kernels` is in order of time.
pub(super) fn tables(rows: &[Row], kernels: &[Row]) -> Vec<String> {
    let mut scopes = Tree::new(SCOPE_HEADINGS);
    for row in rows.iter().filter(|row| is_shown(row)) {
        // Between launches in no scope the device may be running the scopes' work.
        let has_idle = row.kind() != Kind::Unscoped || rows.len() == 1;
        add_scope(&mut scopes, row, has_idle, 0);
    }
    let mut top_kernels = Tree::new(KERNEL_HEADINGS);
    for kernels in top(kernels.iter().collect(), TOP_OF_THE_RUN) {
        let (label, figures) = summarize(&kernels);
        top_kernels.push(0, label, figures);
    }
    let trees = [scopes, top_kernels].into_iter().filter(|tree| !tree.is_empty());
    trees.map(|tree| tree.table_within(WIDTH).to_string()).collect()
}

/// Whether the row or one below it was timed in kernel mode, and not by OpenCL's markers.
fn is_shown(row: &Row) -> bool {
    row.busy().is_some() || row.children().iter().any(is_shown)
}

fn add_scope(tree: &mut Tree, row: &Row, has_idle: bool, depth: usize) {
    let cell = |text: Option<String>| text.filter(|_| row.calls() > 0).unwrap_or("-".into());
    let launched = |text: Option<String>| cell(text.filter(|_| row.launches() > Some(0)));
    let is_scope = row.kind() != Kind::Unscoped;
    let figures = [
        launched(row.busy().map(time)),
        launched(Some(percent(row.share()))),
        launched(row.idle().filter(|_| has_idle).map(time)),
        cell(row.launches().map(|launches| launches.to_string())),
        cell(row.host_time().map(time)),
        cell(is_scope.then(|| row.calls().to_string())),
        launched(row.median().filter(|_| is_scope).map(time)),
    ];
    tree.push(depth, row.label_with_kind(), figures);

    let children = row.children().iter().filter(|row| is_shown(row));
    let (kernels, scopes): (Vec<_>, Vec<_>) = children.partition(|row| row.kind().is_operation());
    for kernels in top(kernels, TOP_OF_A_SCOPE) {
        let (label, [busy, share, launches, median, _]) = summarize(&kernels);
        let none = String::new;
        tree.push_detail(depth + 1, label, [busy, share, none(), launches, none(), none(), median]);
    }
    for scope in scopes {
        add_scope(tree, scope, true, depth + 1);
    }
}

/// The first `count` kernels one by one, and then the rest together.
fn top(mut kernels: Vec<&Row>, count: usize) -> impl Iterator<Item = Vec<&Row>> {
    let rest = kernels.split_off(count.min(kernels.len()));
    kernels.into_iter().map(|kernel| vec![kernel]).chain((!rest.is_empty()).then_some(rest))
}

/// The label of one kernel or of several, and their busy time, share, launches, median and max.
fn summarize(kernels: &[&Row]) -> (Label, [String; 5]) {
    let only = kernels.first().filter(|_| kernels.len() == 1);
    let figures = [
        time(kernels.iter().map(|kernel| kernel.total()).sum()),
        percent(kernels.iter().map(|kernel| kernel.share()).sum()),
        kernels.iter().map(|kernel| u128::from(kernel.calls())).sum::<u128>().to_string(),
        only.and_then(|only| only.median()).map(time).unwrap_or_default(),
        only.and_then(|only| only.max()).map(time).unwrap_or_default(),
    ];
    (only.map_or_else(|| format!("{} more", kernels.len()).into(), |only| label_of(only)), figures)
}

fn label_of(operation: &Row) -> Label {
    let Some(bytes) = operation.bytes() else { return shorten(operation.label()).into() };
    let rate = bytes as f64 / operation.total().as_nanos().max(1) as f64;
    let decimals = if rate < 1.0 { 3 } else { 1 };
    Label { name: operation.label().into(), tail: format!(", {rate:.decimals$} GB/s") }
}

fn time(time: Duration) -> String {
    display(time).to_string()
}
