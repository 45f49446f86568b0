//! Pairing the rows of two runs, and finding which of them are behind a change.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::difference::{Basis, Difference, Figures};
use super::names::stable;
use super::noise::{IdleChange, beyond_speed, host_slowdown, waits_for_host, within};
use super::{IdleCause, Profile, Row};
use crate::output::change::{Change, Threshold, Verdict};
use crate::profile::model::{Kind, cause};

/// A change must pass these percentages of its own row's time and of the whole run's.
pub(super) const ON_THE_DEVICE: [f64; 2] = [3.0, 0.2];
/// Where the host has a part in a time, which then moves more between runs.
pub(super) const WITH_THE_HOST: [f64; 2] = [5.0, 1.0];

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

    fn is_driver_call(self) -> bool {
        self.cause.is_some() && self.basis == Basis::Host
    }

    /// In a run of this length.
    fn threshold(self, run: f64) -> Threshold {
        let is_on_device =
            self.basis == Basis::Device || self.kind().is_some_and(Kind::is_operation);
        let [percent, of_the_run] = if is_on_device { ON_THE_DEVICE } else { WITH_THE_HOST };
        Threshold { percent, nanos: run * of_the_run / 100.0 }
    }

    /// What it has in every build.
    fn key(self) -> (Cow<'a, str>, Option<Kind>, bool) {
        let label = &**self.label();
        let label = if self.kind() == Some(Kind::Kernel) { stable(label) } else { label.into() };
        (label, self.kind(), self.is_driver_call())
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
            let time = nanos(row.of_whole_calls(cause.time()));
            return Figures { calls, time, ..Figures::default() };
        }
        let time = match basis {
            Basis::Wall => row.busy().and(row.wall()).map(|wall| row.of_whole_calls(wall)),
            Basis::Latency => row.latency(),
            Basis::Device => row.busy(),
            Basis::Host => row.host_time(),
        };
        let alone = row.busy().map(|busy| busy + row.of_whole_calls(row.idle_wall()));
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
    for (at, part) in before.iter().enumerate() {
        unmatched.entry(part.key()).or_default().push(at);
    }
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
    let time = |row| Part { row, cause: None, basis }.figures().time;
    let run = now.rows.iter().map(time).sum();
    let steps = Row::without_set_up(&now.rows).map(time).sum();
    let slowdown = if basis == Basis::Wall { host_slowdown([before, now]) } else { 1.0 };
    let mut found = Vec::new();
    for mut pair in pair_up(&Part::of(&before.rows, basis), &Part::of(&now.rows, basis)) {
        let overlaps = |(part, profile): (&Option<Part<'_>>, &Profile)| {
            part.is_some_and(|part| profile.overlaps_itself(part.row))
        };
        if basis == Basis::Wall && pair.iter().zip([before, now]).any(overlaps) {
            pair.iter_mut().flatten().for_each(|part| part.basis = Basis::Latency);
        }
        let base = if pair.iter().flatten().any(|part| part.row.repeats()) { steps } else { run };
        add(&mut found, pair, Around { base, slowdown, ..Around::default() });
    }
    found
}

/// What a pair knows of the scope that it is in.
#[derive(Clone, Copy, Default)]
struct Around<'a> {
    path: &'a [Arc<str>],
    /// The time that a change is large or small beside.
    base: f64,
    is_small: bool,
    /// If it has calls: how many times as many as in the baseline, at least and at most, and its
    /// change. The two differ where a window may have cut one.
    growth: Option<[f64; 2]>,
    change: Option<f64>,
    /// That of its own idle time, if it has calls in both runs.
    idle: Option<IdleChange>,
    /// See [`host_slowdown`].
    slowdown: f64,
}

/// Adds a pair and all below it, and gives the sum of the changes among them.
fn add(found: &mut Vec<Difference>, pair: Pair<'_>, around: Around<'_>) -> f64 {
    let Some(part) = pair[1].or(pair[0]) else { return 0.0 };
    let [before, now] = pair.map(|part| part.map(Part::figures));
    // If not, it has yet to close in one of the runs.
    let has_calls = [before, now].iter().flatten().all(|figures| figures.calls > 0);
    let both = before.zip(now).filter(|_| has_calls);
    let growth = both.map(|(before, now)| now.calls as f64 / before.calls as f64);
    let [cut_before, cut_now] = pair.map(|it| f64::from(it.is_some_and(|it| it.row.may_be_cut)));
    let range = both.map(|(before, now)| {
        let [before, now] = [before.calls as f64, now.calls as f64];
        [now / (before + cut_before), (now + cut_now) / before]
    });
    let scale = around.growth.map(|[least, most]| growth.unwrap_or(least).clamp(least, most));
    let runs = Runs {
        before: before.unwrap_or_default(),
        now: now.unwrap_or_default(),
        scale: scale.or(growth).unwrap_or(1.0),
    };
    let rows = pair[0].zip(pair[1]).filter(|_| both.is_some() && part.cause.is_none());
    let rows = rows.filter(|_| matches!(part.basis, Basis::Wall | Basis::Latency));
    let idle =
        rows.map(|(then, now)| IdleChange::of([then.row, now.row], runs.scale, around.slowdown));
    let noise = idle.map_or(0.0, |[_, all]| all.noise);
    let change = within(runs.change() - noise, runs.change());
    let inside = Around {
        path: &[around.path, &[part.label().clone()]].concat(),
        base: around.base,
        is_small: around.is_small || runs.size() < around.base.max(1.0) / 100.0,
        growth: range.or(around.growth),
        change: has_calls.then_some(change),
        idle: idle.map(|[own, _]| own),
        slowdown: around.slowdown,
    };
    let place = found.len();
    found.push(Difference {
        path: inside.path.to_vec(),
        kind: part.kind(),
        basis: part.basis,
        before,
        now,
        frequency: growth.map_or(1.0, |growth| growth / runs.scale),
        added: 0.0,
        is_small: inside.is_small,
    });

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
    let own = runs.own_change(part, change, explained, around);
    if runs.passes(own, part.threshold(around.base)) {
        found[place].added = own;
    }
    if part.is_driver_call() { 0.0 } else { explained + found[place].added }
}

/// One part's figures, which are zero in a run that lacks it.
struct Runs {
    before: Figures,
    now: Figures,
    /// What makes the baseline as long as this run.
    scale: f64,
}

impl Runs {
    fn change(&self) -> f64 {
        self.now.time - self.before.time * self.scale
    }

    fn size(&self) -> f64 {
        self.now.time.max(self.before.time * self.scale)
    }

    /// The `change` less what those inside it have `explained`.
    fn own_change(&self, part: Part<'_>, change: f64, explained: f64, around: Around<'_>) -> f64 {
        let of_scope = around.change.unwrap_or(self.now.time - self.before.time);
        match part.cause {
            Some(cause) if cause.label() == cause::PROFILER => 0.0,
            // Idle time moves between causes, and from set-up to a longer run, while nothing has changed.
            Some(cause) if waits_for_host(cause.label()) => {
                let own =
                    beyond_speed(self.before.time * self.scale, self.now.time, around.slowdown);
                let is_new_or_gone = self.before.calls == 0 || self.now.calls == 0;
                match around.idle.filter(|_| !part.is_driver_call()) {
                    Some(idle) if own.abs() > idle.doubt => {
                        let own = within(own, idle.real);
                        // If the host's time does not agree, a shorter kernel may just hide less of it.
                        if own * idle.host > 0.0 { own } else { within(own, of_scope) }
                    }
                    Some(idle) if is_new_or_gone && cause.label().starts_with("cu") => {
                        within(own, idle.host)
                    }
                    Some(_) => 0.0,
                    None => within(own, of_scope),
                }
            }
            Some(_) => within(change, of_scope),
            None if part.basis == Basis::Latency => {
                let wall = Part { basis: Basis::Wall, ..part }.figures().time;
                within(change - explained * self.now.time / wall.max(1.0), change)
            }
            // Children that run side by side can change by more than their parent does.
            None => within(change - explained, change),
        }
    }

    /// Whether a change of its own is large enough, and not only due to the work beside it.
    fn passes(&self, own: f64, threshold: Threshold) -> bool {
        let passes = |nanos, base| Change { nanos, base }.verdict(threshold) != Verdict::Unchanged;
        let undivided = self.before.undivided.zip(self.now.undivided);
        let is_itself = undivided.is_none_or(|(before, now)| {
            before.into_iter().zip(now).any(|(before, now)| passes(now - before * self.scale, now))
        });
        is_itself && passes(own, self.size())
    }
}
