//! The rows of two runs side by side, and what each one's change adds to the run.

use std::collections::HashMap;

use super::Row;
use crate::output::change::Change;

/// One place in the tree, in either run or both.
pub(super) struct Pair<'a> {
    pub depth: usize,
    /// Of this run if it has one, and else the baseline's.
    pub row: &'a Row,
    pub before: Option<&'a Row>,
    pub now: Option<&'a Row>,
    /// What its change adds to this run, less the part that its children explain.
    pub own_change: Change,
}

/// Each comes after its parent. Among siblings, those that are gone come last.
pub(super) fn pair_up<'a>(before: &'a [Row], now: &'a [Row]) -> Vec<Pair<'a>> {
    let mut pairs = Vec::new();
    add_siblings(&mut pairs, before, now, 0, 1.0);
    pairs
}

/// The time that a row is compared by, in nanoseconds: in kernel mode, its busy time.
pub(super) fn time(row: &Row) -> f64 {
    row.busy().unwrap_or(row.total()).as_nanos() as f64
}

pub(super) fn per_call(row: &Row) -> Option<f64> {
    (row.calls() > 0).then(|| time(row) / row.calls() as f64)
}

/// Adds the pairs for these siblings and all below them, and gives the change that they add up to.
/// Their parent has `growth` times the calls that it had in the baseline.
fn add_siblings<'a>(
    pairs: &mut Vec<Pair<'a>>,
    before: &'a [Row],
    now: &'a [Row],
    depth: usize,
    growth: f64,
) -> f64 {
    let pair = |row, before, now| {
        let own_change = Change { nanos: 0.0, base: time(row) };
        Pair { depth, row, before, now, own_change }
    };
    let mut unmatched: HashMap<_, _> = before.iter().map(|row| (row.key(), row)).collect();
    let mut sum = 0.0;
    for row in now {
        sum += add(pairs, pair(row, unmatched.remove(&row.key()), Some(row)), growth);
    }
    for row in before.iter().filter(|row| unmatched.contains_key(&row.key())) {
        sum += add(pairs, pair(row, Some(row), None), growth);
    }
    sum
}

fn add<'a>(pairs: &mut Vec<Pair<'a>>, pair: Pair<'a>, growth: f64) -> f64 {
    let Pair { depth, row, before, now, .. } = pair;
    let place = pairs.len();
    pairs.push(pair);

    let own_growth = match [before, now].map(|row| row.map_or(0, Row::calls)) {
        [0, _] | [_, 0] => growth,
        [before, now] => now as f64 / before as f64,
    };
    let children = |row: Option<&'a Row>| row.map_or(&[][..], Row::children);
    let mut explained = add_siblings(pairs, children(before), children(now), depth + 1, own_growth);
    if before.zip(now).is_none() && row.calls() > 0 {
        // A scope that is new or gone is one change, however much is inside it.
        pairs[place + 1..].iter_mut().for_each(|inner| inner.own_change.nanos = 0.0);
        explained = 0.0;
    }
    let change = match (before.and_then(per_call), now.and_then(per_call)) {
        (Some(then), Some(each)) => (each - then) * row.calls() as f64,
        (None, Some(_)) if before.is_none() => time(row),
        (Some(_), None) if now.is_none() => -time(row) * growth,
        // It has not closed in one of the runs.
        _ => explained,
    };
    // Children that run side by side can change by more than their parent does.
    pairs[place].own_change.nanos = (change - explained).clamp(change.min(0.0), change.max(0.0));
    change
}
