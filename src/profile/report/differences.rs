//! The rows of two runs side by side, and which of them are behind a change.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::names::stable;
use super::{IdleCause, Profile, Row};
use crate::output::change::{Change, Threshold, Verdict};
use crate::output::summary::from_nanos;
use crate::profile::model::{Kind, cause};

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
    /// [`Row::latency`], for an outermost scope whose calls are open at the same time.
    Latency,
    /// [`Row::busy`] in kernel mode, and [`Row::total`] outside it.
    Device,
    /// An outermost scope's host time in one kind of short driver call. Or else [`Row::host_time`],
    /// where both runs are in kernel mode and one has no wall time, or over 1% of it unknown.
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
    /// Where the time is wall time, two that are the same however much other work runs beside the
    /// row: its busy time with its idle causes, and its latency.
    undivided: Option<[f64; 2]>,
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

    /// `None` for an [idle cause](IdleCause), and for the host's time in a driver call.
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
    /// gain, and zero for a row that is not among the [changes](super::Comparison::changes). It is of
    /// the row's [basis](Self::basis), and so not always wall time.
    pub fn seconds_added(&self) -> f64 {
        self.added / 1e9
    }
}

/// A row, one of a row's own causes, or its time in a driver call, with the basis to compare it by.
#[derive(Clone, Copy)]
struct Part<'a> {
    row: &'a Row,
    cause: Option<&'a IdleCause>,
    basis: Basis,
}

impl<'a> Part<'a> {
    fn of(rows: &'a [Row], basis: Basis) -> Vec<Self> {
        let has_time = |row: &&Row| basis != Basis::Host || row.host_time().is_some();
        rows.iter().filter(has_time).map(|row| Self { row, cause: None, basis }).collect()
    }

    fn label(self) -> &'a Arc<str> {
        self.cause.map_or(&self.row.label, |cause| &cause.label)
    }

    fn kind(self) -> Option<Kind> {
        self.cause.is_none().then(|| self.row.kind())
    }

    /// What it has in every build.
    fn key(self) -> (Cow<'a, str>, Option<Kind>, bool) {
        let label = &**self.label();
        let label = if self.kind() == Some(Kind::Kernel) { stable(label) } else { label.into() };
        (label, self.kind(), self.basis == Basis::Host)
    }

    fn parts(self) -> Vec<Self> {
        let Self { row, cause: None, basis } = self else { return Vec::new() };
        if !matches!(basis, Basis::Wall | Basis::Latency) {
            return Self::of(row.children(), basis);
        }
        let inner = if row.kind() == Kind::Unscoped { Basis::Device } else { Basis::Wall };
        let mut parts = Self::of(row.children(), inner);
        for (causes, basis) in [(&row.own_causes, Basis::Wall), (&row.driver_calls, Basis::Host)] {
            parts.extend(causes.iter().map(|cause| Self { row, cause: Some(cause), basis }));
        }
        parts
    }

    fn figures(self) -> Figures {
        let Self { row, cause, basis } = self;
        // How much is launched in no scope goes by the length of the run.
        let calls = if row.kind() == Kind::Unscoped { 0 } else { row.calls() };
        if let Some(cause) = cause {
            let inner = || row.children().iter().map(Row::calls).fold(0, u64::saturating_add);
            let calls = if calls > 0 { calls } else { inner() };
            return Figures { calls, time: nanos(cause.time()), ..Figures::default() };
        }
        let time = match basis {
            Basis::Wall => row.wall().filter(|_| row.busy().is_some()),
            Basis::Latency => row.latency(),
            Basis::Device => row.busy(),
            Basis::Host => row.host_time(),
        };
        let alone = row.busy().map(|busy| busy + row.idle_wall());
        let undivided = alone.zip(row.latency()).filter(|_| basis == Basis::Wall);
        Figures {
            calls,
            time: nanos(time.unwrap_or(row.total())),
            median: row.median().map(nanos),
            undivided: undivided.map(|(alone, latency)| [alone, latency].map(nanos)),
        }
    }
}

fn nanos(time: Duration) -> f64 {
    time.as_nanos() as f64
}

/// One part in the baseline and in this run. At least one has it.
type Pair<'a> = [Option<Part<'a>>; 2];

/// Those that are gone come last.
fn pair_up<'a>(before: &[Part<'a>], now: &[Part<'a>]) -> Vec<Pair<'a>> {
    let mut unmatched = HashMap::<_, Vec<_>>::new();
    before
        .iter()
        .enumerate()
        .for_each(|(at, part)| unmatched.entry(part.key()).or_default().push(at));
    let mut pairs = Vec::new();
    for part in now {
        let alike = unmatched.get_mut(&part.key()).filter(|alike| !alike.is_empty());
        let then = alike.map(|alike| {
            let same = alike.iter().position(|at| before[*at].label() == part.label());
            before[alike.remove(same.unwrap_or(0))]
        });
        pairs.push([then, Some(*part)]);
    }
    let mut gone: Vec<_> = unmatched.into_values().flatten().collect();
    gone.sort();
    pairs.extend(gone.into_iter().map(|at| [Some(before[at]), None]));
    pairs
}

/// Each comes after its parent.
pub(super) fn between(before: &Profile, now: &Profile, basis: Basis) -> Vec<Difference> {
    let profiles = [before, now];
    let [before, now] = profiles.map(|profile| &profile.rows[..]);
    let time = |row| Part { row, cause: None, basis }.figures().time;
    let run = now.iter().map(time).sum();
    let steps = now.iter().find(|row| row.is_step()).map(|step| step.peers(now).map(time).sum());
    let mut found = Vec::new();
    for mut pair in pair_up(&Part::of(before, basis), &Part::of(now, basis)) {
        let overlaps = |(part, profile): (&Option<Part<'_>>, &Profile)| {
            part.is_some_and(|part| profile.overlaps_itself(part.row))
        };
        if basis == Basis::Wall && pair.iter().zip(profiles).any(overlaps) {
            pair.iter_mut().flatten().for_each(|part| part.basis = Basis::Latency);
        }
        let repeats = pair.iter().flatten().any(|part| part.row.calls() > 1);
        let base = steps.filter(|_| repeats).unwrap_or(run);
        add(&mut found, pair, Around { path: &[], base, growth: None, change: None });
    }
    found
}

/// What a pair knows of the scope that it is in.
#[derive(Clone, Copy)]
struct Around<'a> {
    path: &'a [Arc<str>],
    /// The time that a change is large or small beside. See [`Row::peers`].
    base: f64,
    /// How many times as many calls it has as in the baseline, and its change, if it has calls.
    growth: Option<f64>,
    change: Option<f64>,
}

/// Adds a pair and all below it, and gives the sum of the changes among them.
fn add(found: &mut Vec<Difference>, pair: Pair<'_>, around: Around<'_>) -> f64 {
    let Some(either) = pair[1].or(pair[0]) else { return 0.0 };
    let [before, now] = pair.map(|part| part.map(Part::figures));
    let [then, present] = [before, now].map(Option::unwrap_or_default);
    // If not, it has yet to close in one of the runs.
    let has_calls = [before, now].iter().flatten().all(|figures| figures.calls > 0);
    let growth =
        before.and(now).filter(|_| has_calls).map(|_| present.calls as f64 / then.calls as f64);
    let expected = around.growth.or(growth).unwrap_or(1.0);
    let change = present.time - then.time * expected;
    let size = present.time.max(then.time * expected);

    let place = found.len();
    let path = [around.path, &[either.label().clone()]].concat();
    found.push(Difference {
        path: path.clone(),
        kind: either.kind(),
        basis: either.basis,
        before,
        now,
        frequency: growth.map_or(1.0, |growth| growth / expected),
        added: 0.0,
        share: size / around.base.max(1.0),
    });
    let inside = Around {
        path: &path,
        growth: growth.or(around.growth),
        change: has_calls.then_some(change),
        ..around
    };
    let [parts_before, parts_now] = pair.map(|part| part.map(Part::parts).unwrap_or_default());
    let inner = pair_up(&parts_before, &parts_now).into_iter().map(|pair| add(found, pair, inside));
    let mut explained: f64 = inner.sum();
    if !has_calls {
        return explained;
    }
    if growth.is_none() {
        // A scope that is new or gone is one change, however much is inside it.
        found[place..].iter_mut().for_each(|inner| inner.added = 0.0);
        explained = 0.0;
    }

    let within = |part: f64, whole: f64| part.clamp(whole.min(0.0), whole.max(0.0));
    let own = match either.cause {
        Some(cause) if cause.label() == cause::PROFILER => 0.0,
        // Idle time moves between causes, and from set-up to a longer run, while nothing has changed.
        Some(_) => within(change, around.change.unwrap_or(present.time - then.time)),
        None if either.basis == Basis::Latency => {
            let wall = Part { basis: Basis::Wall, ..either }.figures().time;
            within(change - explained * present.time / wall.max(1.0), change)
        }
        // Children that run side by side can change by more than their parent does.
        None => within(change - explained, change),
    };
    let is_on_device =
        either.basis == Basis::Device || either.kind().is_some_and(Kind::is_operation);
    let [percent, of_the_run] = if is_on_device { ON_THE_DEVICE } else { WITH_THE_HOST };
    let threshold = Threshold { percent, nanos: around.base * of_the_run / 100.0 };
    let passes = |nanos, base| Change { nanos, base }.verdict(threshold) != Verdict::Unchanged;
    // A row's part of the wall time also moves with what runs beside it.
    let is_itself = then.undivided.zip(present.undivided).is_none_or(|(then, now)| {
        then.into_iter().zip(now).any(|(then, now)| passes(now - then * expected, now))
    });
    if is_itself && passes(own, size) {
        found[place].added = own;
    }
    let is_driver_call = either.cause.is_some() && either.basis == Basis::Host;
    if is_driver_call { 0.0 } else { explained + found[place].added }
}
