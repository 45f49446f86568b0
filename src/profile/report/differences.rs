//! The rows of two runs side by side, and which of them are behind a change.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::names::stable;
use super::{IdleCause, Row};
use crate::output::change::{Change, Threshold, Verdict};
use crate::output::summary::from_nanos;
use crate::profile::model::Kind;

/// A change must pass these percentages of its own row's time and of the whole run's.
pub(super) const ON_THE_DEVICE: [f64; 2] = [3.0, 0.2];
/// Where the host has a part in a time, which then moves more between runs.
pub(super) const WITH_THE_HOST: [f64; 2] = [5.0, 1.0];

/// Which time a [`Difference`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// [`Row::wall`], where both runs have it.
    Wall,
    /// [`Row::latency`], for an outermost scope whose calls overlap other work.
    Latency,
    /// [`Row::busy`] in kernel mode, and [`Row::total`] outside it.
    Device,
    /// [`Row::host_time`], where both runs are in kernel mode and one has no wall time.
    Host,
}

/// One scope, kernel or idle cause, in either run or both. See [`Comparison`](super::Comparison).
#[derive(Clone, Debug)]
pub struct Difference {
    pub(super) path: Vec<Arc<str>>,
    pub(super) kind: Option<Kind>,
    pub(super) basis: Basis,
    pub(super) before: Option<Figures>,
    pub(super) now: Option<Figures>,
    /// How many times as often it is called, for each call of its parent.
    pub(super) frequency: f64,
    /// In nanoseconds. Zero unless it is behind a change.
    pub(super) added: f64,
    /// The greater of its shares of this run, at its times before and now.
    pub(super) share: f64,
}

/// Of one run. Times are of all calls together, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Figures {
    pub calls: u64,
    pub time: f64,
    pub median: Option<f64>,
    /// Of a kernel or a copy, however much other work it overlaps.
    busy: Option<f64>,
}

impl Figures {
    pub(super) fn per_call(self) -> Option<f64> {
        (self.calls > 0).then(|| self.time / self.calls as f64)
    }
}

impl Difference {
    /// Its label, after those of the scopes around it.
    pub fn path(&self) -> impl Iterator<Item = &str> {
        self.path.iter().map(|label| &**label)
    }

    /// `None` for an [idle cause](IdleCause).
    pub fn kind(&self) -> Option<Kind> {
        self.kind
    }

    /// Which time is compared.
    pub fn basis(&self) -> Basis {
        self.basis
    }

    /// The mean time of one call in the baseline, if it had any. A cause's calls are its scope's.
    pub fn before(&self) -> Option<Duration> {
        self.before?.per_call().map(from_nanos)
    }

    /// The same in this run.
    pub fn now(&self) -> Option<Duration> {
        self.now?.per_call().map(from_nanos)
    }

    /// How many times as often it is called or launched, for each call of the scope around it.
    pub fn frequency(&self) -> f64 {
        self.frequency
    }

    /// What its change adds to this run, less what changes inside it explain. It is negative for a
    /// gain, and zero for a row that is not among the [changes](super::Comparison::changes).
    pub fn seconds_added(&self) -> f64 {
        self.added / 1e9
    }
}

/// A row, or one of a row's own causes.
#[derive(Clone, Copy)]
enum Part<'a> {
    Row(&'a Row),
    Cause(&'a IdleCause, &'a Row),
}

impl<'a> Part<'a> {
    fn label(self) -> &'a Arc<str> {
        match self {
            Self::Row(row) => &row.label,
            Self::Cause(cause, _) => &cause.label,
        }
    }

    fn row(self) -> Option<&'a Row> {
        if let Self::Row(row) = self { Some(row) } else { None }
    }

    /// What it has in every build.
    fn key(self) -> (Cow<'a, str>, Option<Kind>) {
        let kind = self.row().map(Row::kind);
        let label = &**self.label();
        (if kind == Some(Kind::Kernel) { stable(label) } else { label.into() }, kind)
    }

    fn parts(self, basis: Basis) -> Vec<Self> {
        let Self::Row(row) = self else { return Vec::new() };
        let causes = row.own_causes.iter().filter(|_| basis == Basis::Wall);
        let mut parts = parts_of(row.children(), basis);
        parts.extend(causes.map(|cause| Self::Cause(cause, row)));
        parts
    }

    fn figures(self, basis: Basis) -> Figures {
        let row = match self {
            Self::Row(row) => row,
            Self::Cause(cause, scope) => {
                return Figures {
                    calls: scope.calls(),
                    time: nanos(cause.time()),
                    ..Figures::default()
                };
            }
        };
        let time = match basis {
            Basis::Wall => row.wall().filter(|_| row.busy().is_some()),
            Basis::Latency => row.latency(),
            Basis::Device => row.busy(),
            Basis::Host => row.host_time(),
        };
        Figures {
            // How much is launched in no scope goes by the length of the run.
            calls: if row.kind() == Kind::Unscoped { 0 } else { row.calls() },
            time: nanos(time.unwrap_or(row.total())),
            median: row.median().map(nanos),
            busy: row.kind().is_operation().then(|| nanos(row.total())),
        }
    }
}

fn parts_of(rows: &[Row], basis: Basis) -> Vec<Part<'_>> {
    let has_time = |row: &&Row| basis != Basis::Host || row.host_time().is_some();
    rows.iter().filter(has_time).map(Part::Row).collect()
}

fn nanos(time: Duration) -> f64 {
    time.as_nanos() as f64
}

/// Each comes after its parent. Among siblings, those that are gone come last.
pub(super) fn between(before: &[Row], now: &[Row], basis: Basis) -> Vec<Difference> {
    let [before, now] = [before, now].map(|rows| parts_of(rows, basis));
    let run = now.iter().map(|part| part.figures(basis).time).sum();
    let mut walk = Walk { found: Vec::new(), path: Vec::new(), run };
    walk.siblings([before, now], basis, None);
    walk.found
}

struct Walk {
    found: Vec<Difference>,
    path: Vec<Arc<str>>,
    run: f64,
}

impl Walk {
    /// Adds these siblings and all below them, and gives the sum of the changes among them. Their
    /// parent, if it has calls, has `growth` times as many as it had in the baseline.
    fn siblings(
        &mut self,
        [before, now]: [Vec<Part<'_>>; 2],
        basis: Basis,
        growth: Option<f64>,
    ) -> f64 {
        let mut unmatched = HashMap::<_, Vec<_>>::new();
        before
            .iter()
            .enumerate()
            .for_each(|(at, part)| unmatched.entry(part.key()).or_default().push(at));
        let mut sum = 0.0;
        for part in now {
            let alike = unmatched.get_mut(&part.key()).filter(|alike| !alike.is_empty());
            let then = alike.map(|alike| {
                let same = alike.iter().position(|at| before[*at].label() == part.label());
                before[alike.remove(same.unwrap_or(0))]
            });
            sum += self.pair(part, [then, Some(part)], basis, growth);
        }
        let mut gone: Vec<_> = unmatched.into_values().flatten().collect();
        gone.sort();
        gone.into_iter().fold(sum, |sum, at| {
            sum + self.pair(before[at], [Some(before[at]), None], basis, growth)
        })
    }

    fn pair(
        &mut self,
        either: Part<'_>,
        pair: [Option<Part<'_>>; 2],
        basis: Basis,
        growth: Option<f64>,
    ) -> f64 {
        let kind = either.row().map(Row::kind);
        let overlaps = |row: &Row| row.host_time() > row.wall().map(|wall| wall.mul_f64(1.05));
        let mut rows = pair.iter().flatten().filter_map(|part| part.row());
        let is_latency = basis == Basis::Wall && self.path.is_empty() && rows.any(overlaps);
        let own_basis = if is_latency { Basis::Latency } else { basis };
        let inner_basis = if kind == Some(Kind::Unscoped) { Basis::Device } else { basis };
        let [before, now] = pair.map(|part| part.map(|part| part.figures(own_basis)));
        let [then, present] = [before, now].map(Option::unwrap_or_default);
        let own_growth =
            (then.calls > 0 && present.calls > 0).then(|| present.calls as f64 / then.calls as f64);
        let expected = growth.or(own_growth).unwrap_or(1.0);

        let place = self.found.len();
        self.path.push(either.label().clone());
        self.found.push(Difference {
            path: self.path.clone(),
            kind,
            basis: own_basis,
            before,
            now,
            frequency: own_growth.map_or(1.0, |own| own / expected),
            added: 0.0,
            share: present.time.max(then.time * expected) / self.run.max(1.0),
        });
        let parts = pair.map(|part| part.map_or(Vec::new(), |part| part.parts(inner_basis)));
        let mut explained = self.siblings(parts, inner_basis, own_growth.or(growth));
        self.path.pop();
        // It has not closed in one of the runs.
        if [before, now].iter().flatten().any(|figures| figures.calls == 0) {
            return explained;
        }
        if own_growth.is_none() {
            // A scope that is new or gone is one change, however much is inside it.
            self.found[place..].iter_mut().for_each(|inner| inner.added = 0.0);
            explained = 0.0;
        }

        let change = present.time - then.time * expected;
        let scale =
            if is_latency { present.time / either.figures(basis).time.max(1.0) } else { 1.0 };
        // Children that run side by side can change by more than their parent does.
        let own = (change - explained * scale).clamp(change.min(0.0), change.max(0.0));
        let is_on_device = basis == Basis::Device || kind.is_some_and(Kind::is_operation);
        let [percent, of_the_run] = if is_on_device { ON_THE_DEVICE } else { WITH_THE_HOST };
        let threshold = Threshold { percent, nanos: self.run * of_the_run / 100.0 };
        let passes = |nanos, base| Change { nanos, base }.verdict(threshold) != Verdict::Unchanged;
        // A kernel's part of the wall time also moves with what runs beside it.
        let is_itself = then
            .busy
            .zip(present.busy)
            .is_none_or(|(then, now)| passes(now - then * expected, now));
        if is_itself && passes(own, present.time.max(then.time * expected)) {
            self.found[place].added = own;
        }
        explained + self.found[place].added
    }
}
