//! What moves idle time between two runs of the same program.

use std::collections::HashMap;

use super::{IdleCause, Profile, Row};
use crate::output::summary::from_nanos;
use crate::profile::model::{Kind, cause};

/// Launch calls tell the host's speed only if they fill this part of a run,
const LEAST_SHARE: f64 = 0.1;
/// and a greater factor than this is taken to be the program's doing.
const MOST_SLOWDOWN: f64 = 1.5;

/// How many times as long a kernel's launch call takes as in the baseline, or 1 if that tells nothing.
/// A program can make its launches dearer too, so it counts only as far as most scopes agree.
pub(super) fn host_slowdown(runs: [&Profile; 2]) -> f64 {
    let mut ratios = Vec::new();
    add_host_ratios(runs.map(|run| &run.rows[..]), &mut ratios);
    ratios.sort_by(f64::total_cmp);
    let both = launch_slowdown(runs).zip(ratios.get(ratios.len() / 2));
    both.map_or(1.0, |(launches, scopes)| 1.0 + within(launches - 1.0, scopes - 1.0))
}

fn launch_slowdown(runs: [&Profile; 2]) -> Option<f64> {
    fn kernels(row: &Row) -> f64 {
        let own = if row.kind() == Kind::Kernel { row.calls() as f64 } else { 0.0 };
        own + row.children().iter().map(kernels).sum::<f64>()
    }
    let [before, now] = runs.map(|run| {
        let steps = || Row::without_set_up(&run.rows).filter(|row| !row.driver_calls.is_empty());
        let calls = || steps().flat_map(|row| &row.driver_calls);
        let time = sum(calls(), |call| call.starts_with("cuLaunchKernel"));
        let wall: f64 = steps().filter_map(Row::wall).map(|wall| wall.as_nanos() as f64).sum();
        // A graph's kernels have no launch calls of their own.
        let mut all = calls().chain(steps().flat_map(Row::idle_causes));
        let has_graph = all.any(|call| call.label().starts_with("cuGraphLaunch"));
        (!has_graph).then(|| (time / steps().map(kernels).sum::<f64>(), time / wall))
    });
    let (call_before, share_before) = before?;
    let (call_now, share_now) = now?;
    let slowdown = call_now / call_before;
    let is_plausible = (1.0 / MOST_SLOWDOWN..MOST_SLOWDOWN).contains(&slowdown);
    (is_plausible && share_before.max(share_now) >= LEAST_SHARE).then_some(slowdown)
}

/// For each scope in both runs: the host time of a call, now over before.
fn add_host_ratios([before, now]: [&[Row]; 2], ratios: &mut Vec<f64>) {
    let per_call = |row: &Row| row.host_time.as_secs_f64() / row.calls() as f64;
    let before: HashMap<_, _> = before.iter().map(|row| (row.key(), row)).collect();
    for (then, row) in now.iter().filter_map(|row| Some((*before.get(&row.key())?, row))) {
        ratios.extend(Some(per_call(row) / per_call(then)).filter(|ratio| ratio.is_normal()));
        add_host_ratios([then.children(), row.children()], ratios);
    }
}

/// The part of a change in the host's time that its speed cannot explain. A sleep does not follow
/// that speed at all, and plain code about twice as far as a launch, which partly waits for the bus.
pub(super) fn beyond_speed(before: f64, now: f64, slowdown: f64) -> f64 {
    let most = before * slowdown * slowdown;
    now - now.clamp(before.min(most), before.max(most))
}

pub(super) fn waits_for_host(cause: &str) -> bool {
    cause == cause::LAUNCHING || !cause::AFTER_LAUNCH.contains(&cause)
}

fn sum<'a>(causes: impl Iterator<Item = &'a IdleCause>, counts: fn(&str) -> bool) -> f64 {
    causes.filter(|it| counts(it.label())).map(|it| it.time().as_nanos() as f64).sum()
}

/// How a scope's waiting for the host has changed, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct IdleChange {
    /// What the program's change accounts for, and the rest.
    pub real: f64,
    pub noise: f64,
    /// The change in the scope's host time, beyond the host's speed.
    pub host: f64,
    /// How much may have gone to another cause or scope. `launching` depends on how the two clocks
    /// were aligned and `profiler` on a calibration, and both differ from one process to the next.
    pub doubt: f64,
}

impl IdleChange {
    /// The scope's own, and that with its children's. `scale` makes the baseline as long as this run.
    pub(super) fn of(rows: [&Row; 2], scale: f64, slowdown: f64) -> [Self; 2] {
        [true, false].map(|is_own| {
            let [before, now] = rows.map(|row| {
                let causes = if is_own { &row.own_causes } else { row.idle_causes() };
                let whole = |time: f64| row.of_whole_calls(from_nanos(time)).as_nanos() as f64;
                let inner = row.children().iter().filter(|_| is_own).map(|row| row.host_time).sum();
                let is_doubtful = |it: &str| [cause::LAUNCHING, cause::PROFILER].contains(&it);
                let host = row.host_time.saturating_sub(inner).as_nanos() as f64;
                [whole(sum(causes.iter(), waits_for_host)), host, sum(causes.iter(), is_doubtful)]
            });
            let [idle_before, host_before, doubt_before] = before.map(|time| time * scale);
            let [idle_now, host_now, doubt_now] = now;
            let idle = beyond_speed(idle_before, idle_now, slowdown);
            let host = beyond_speed(host_before, host_now, slowdown);
            let doubt = doubt_before + doubt_now;
            let real = within(idle, host).clamp(idle - doubt, idle + doubt);
            Self { real, noise: idle_now - idle_before - real, host, doubt }
        })
    }
}

/// As much of `part` as lies between zero and `whole`.
pub(super) fn within(part: f64, whole: f64) -> f64 {
    part.clamp(whole.min(0.0), whole.max(0.0))
}
