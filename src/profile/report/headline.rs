//! The lines with which a report in kernel mode opens: what holds the main scope up.

use std::time::Duration;

use super::{IdleCause, Profile, Row};
use crate::output::duration::display;
use crate::output::rate::percent;
use crate::output::tree::cut;
use crate::profile::model::{Kind, cause};

const MOST_NAMED: usize = 4;
/// The GPU is the limit if it waits for the host for less than this part of the time,
const GPU_BOUND: f64 = 0.2;
/// and the host if for more than this.
const HOST_BOUND: f64 = 0.5;

pub(super) fn lines(profile: &Profile) -> Vec<String> {
    let main = profile.rows.iter().filter_map(|row| Some((row, row.wall()?)));
    let main = main.filter(|(_, wall)| !wall.is_zero()).max_by_key(|(_, wall)| *wall);
    let (Some((main, wall)), Some(account)) = (main, &profile.account) else { return Vec::new() };
    let share = percent(wall.div_duration_f64(profile.wall().unwrap_or(wall)));
    let mut lines = vec![length(main, wall, &share), parts(main, wall)];
    if account.unknown_ns > 0 {
        lines.push("Part of the run is unknown, so this cannot tell what the limit is.".into());
        return lines;
    }

    let time_of = |causes: &[&str]| -> Duration {
        let named = main.idle_causes().iter().filter(|cause| causes.contains(&cause.label()));
        named.map(IdleCause::time).sum()
    };
    let own = time_of(&[cause::PROFILER]);
    let waiting = idle(main) - own - time_of(&[cause::DEVICE_GAP, cause::PREFETCH]);
    let waiting = waiting.as_secs_f64() / wall.saturating_sub(own).as_secs_f64().max(1e-9);
    let verdict = match waiting {
        ..GPU_BOUND => "The GPU is the limit",
        GPU_BOUND..HOST_BOUND => "The host and the GPU take turns as the limit",
        _ => "The host is the limit",
    };
    let apart = if own * 100 > wall { ", the profiler's cost apart" } else { "" };
    lines.push(format!(
        "{verdict}: the GPU waits for the host {} of the time{apart}.",
        percent(waiting)
    ));

    // A gap is mostly the last call before its launch, but every call before that made it late.
    let calls = list(main, wall, &main.driver_calls, |_| String::new());
    if waiting >= GPU_BOUND && !calls.is_empty() {
        lines.push(format!(
            "The host's time in short driver calls, beside the GPU's work or not: {calls}."
        ));
    }
    lines
}

fn idle(row: &Row) -> Duration {
    row.idle_causes().iter().map(IdleCause::time).sum()
}

fn length(main: &Row, wall: Duration, share: &str) -> String {
    let each = main.per_call(wall);
    let latency = main.per_call(main.latency().unwrap_or(wall));
    let name = name(main);
    let start = match main.calls() {
        _ if main.kind() == Kind::Unscoped => {
            format!("The work in no scope takes {}", display(wall))
        }
        0 => format!("{name} has taken {} so far", display(wall)),
        _ if latency > each.mul_f64(1.05) => format!(
            "{name} takes {} a call. Its calls overlap other work, so each accounts for {}",
            display(latency),
            display(each)
        ),
        _ => format!("{name} takes {} a call", display(latency)),
    };
    format!("{start}, and is {share} of the wall time.")
}

fn parts(main: &Row, wall: Duration) -> String {
    let working = wall.saturating_sub(idle(main));
    let line = format!(
        "The GPU works for {} of it ({})",
        display(main.per_call(working)),
        percent(working.div_duration_f64(wall))
    );
    let place = |cause: &IdleCause| {
        let inner = main.children().iter().find_map(|child| holder(child, cause));
        inner.map(|row| format!(" (mostly in {})", name(row))).unwrap_or_default()
    };
    match list(main, wall, main.idle_causes(), place).as_str() {
        "" => format!("{line}."),
        causes => format!("{line}. The largest causes of the rest: {causes}."),
    }
}

/// The first few that are at least 1% of the wall time, for each call.
fn list(
    main: &Row,
    wall: Duration,
    causes: &[IdleCause],
    tail: impl Fn(&IdleCause) -> String,
) -> String {
    let large = causes.iter().take(MOST_NAMED).filter(|cause| cause.time() >= wall / 100);
    let words = |cause: &IdleCause| {
        format!("{} {}{}", cause.label(), display(main.per_call(cause.time())), tail(cause))
    };
    large.map(words).collect::<Vec<_>>().join(", ")
}

/// The innermost scope that has over half of the cause's time.
fn holder<'a>(row: &'a Row, of: &IdleCause) -> Option<&'a Row> {
    let is_most = |cause: &IdleCause| cause.label == of.label && cause.time() > of.time() / 2;
    let inner = || row.children().iter().find_map(|child| holder(child, of)).unwrap_or(row);
    row.idle_causes().iter().any(is_most).then(inner)
}

fn name(row: &Row) -> String {
    format!("`{}`", cut(row.label(), 40))
}
