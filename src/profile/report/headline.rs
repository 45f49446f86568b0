//! The lines with which a report in kernel mode opens: what holds the main scope up.

use std::time::Duration;

use super::{IdleCause, Profile, Row};
use crate::output::duration::display;
use crate::output::rate::percent;
use crate::output::tree::cut;
use crate::profile::model::{Kind, cause};

const MOST_NAMED: usize = 4;
/// The GPU is the limit if the host sets the pace for less than this part of the time,
const GPU_BOUND: f64 = 0.25;
/// and the host if for more than this.
const HOST_BOUND: f64 = 0.67;

/// A paragraph on the main scope and, if that happens only once, one on the step that repeats.
pub(super) fn paragraphs(profile: &Profile) -> Vec<Vec<String>> {
    let roots = || profile.rows.iter().filter(|row| !wall(row).is_zero());
    let main = roots().max_by_key(|row| wall(row));
    let step = roots().filter(|row| row.is_step()).max_by_key(|row| wall(row));
    let step = step.filter(|_| main.is_some_and(|main| !main.repeats()));
    let paragraph = |row| [length(row, profile), vec![parts(row)], limit(row, profile)].concat();
    main.into_iter().chain(step).map(paragraph).collect()
}

fn wall(row: &Row) -> Duration {
    row.wall().unwrap_or_default()
}

fn length(main: &Row, profile: &Profile) -> Vec<String> {
    let name = name(main);
    let share = percent(wall(main).div_duration_f64(profile.wall().unwrap_or_default()));
    let takes = |words: String| format!("{words}, and is {share} of the wall time.");
    let a_call = |time| takes(format!("{name} takes {} a call", display(time)));
    let part = main.wall_per_call(wall(main));
    let latency = main.per_call(main.latency().unwrap_or(wall(main)));
    match main.calls() {
        _ if main.kind() == Kind::Unscoped => {
            vec![takes(format!("The work in no scope takes {}", display(part)))]
        }
        0 => vec![takes(format!("{name} has taken {} so far", display(part)))],
        _ if profile.overlaps_itself(main) => vec![
            a_call(latency),
            format!(
                "Its calls overlap each other or other work, so each accounts for {}.",
                display(part)
            ),
        ],
        2.. if latency > part + part / 20 => vec![
            a_call(part),
            format!("Beside or behind other work, a call's latency is {}.", display(latency)),
        ],
        // A call that is still open has wall time, and is not counted yet.
        _ => vec![a_call(part.min(latency))],
    }
}

/// The time that these rows have from these causes.
fn time_of(rows: &[&Row], causes: &[&str]) -> Duration {
    let all = rows.iter().flat_map(|row| row.idle_causes());
    all.filter(|cause| causes.contains(&cause.label())).map(IdleCause::time).sum()
}

/// The part of these rows' time in which the GPU waits for the host, or runs only as fast as the host
/// launches. The profiler's own cost is in neither.
fn host_share(rows: &[&Row]) -> f64 {
    let own = time_of(rows, &[cause::PROFILER]);
    let on_the_device = time_of(rows, &[cause::DEVICE_GAP, cause::PREFETCH, cause::OTHER_WAIT]);
    let waiting: Duration = rows.iter().map(|row| row.idle_wall() + row.paced).sum();
    let host = waiting - own - on_the_device;
    let whole = rows.iter().map(|row| wall(row)).sum::<Duration>().saturating_sub(own);
    if host < whole { host.div_duration_f64(whole) } else { 1.0 }
}

fn limit(main: &Row, profile: &Profile) -> Vec<String> {
    let no_verdict = |reason| vec![format!("{reason}, so this cannot tell what the limit is.")];
    if !profile.unknown().is_zero() {
        return no_verdict("Part of the run is unknown");
    }
    if time_of(&[main], &[cause::OTHER_WAIT]) >= wall(main).mul_f64(GPU_BOUND) {
        return no_verdict("The GPU waits for something that leaves no record");
    }
    let verdict = |share| match share {
        ..GPU_BOUND => "GPU is the limit",
        GPU_BOUND..HOST_BOUND => "host and the GPU take turns as the limit",
        _ => "host is the limit",
    };
    let words = |share| {
        format!("{}: the host sets the pace {} of the time.", verdict(share), percent(share))
    };
    let own = host_share(&[main]);
    let all = host_share(&Row::without_set_up(&profile.rows).collect::<Vec<_>>());
    let mut lines = match main.repeats() && verdict(own) != verdict(all) {
        true => vec![
            format!("In {}, the {}", name(main), words(own)),
            format!("With the other scopes, the {}", words(all)),
        ],
        false => vec![format!("The {}", words(own))],
    };
    // A gap is mostly the last call before its launch, but every call before that made it late.
    let calls = list(main, &main.driver_calls, usize::MAX, |_| String::new());
    if own >= GPU_BOUND && !calls.is_empty() {
        lines.push(format!(
            "The host's time in short driver calls, beside the GPU's work or not: {calls}."
        ));
    }
    lines
}

fn parts(main: &Row) -> String {
    let wall = wall(main);
    let working = wall.saturating_sub(main.idle_wall());
    let line = format!(
        "The GPU works for {} of the {} ({})",
        display(main.wall_per_call(working)),
        display(main.wall_per_call(wall)),
        percent(working.div_duration_f64(wall))
    );
    let place = |cause: &IdleCause| {
        let inner = main.children().iter().find_map(|child| holder(child, cause));
        inner.map(|row| format!(" (mostly in {})", name(row))).unwrap_or_default()
    };
    match list(main, main.idle_causes(), MOST_NAMED, place).as_str() {
        "" => format!("{line}."),
        causes => format!("{line}. Idle: {causes}."),
    }
}

/// The first `most` that are at least 1% of the wall time, for each call.
fn list(
    main: &Row,
    causes: &[IdleCause],
    most: usize,
    tail: impl Fn(&IdleCause) -> String,
) -> String {
    let large = causes.iter().take(most).filter(|cause| cause.time() >= wall(main) / 100);
    let words = |cause: &IdleCause| {
        format!("{} {}{}", cause.label(), display(main.wall_per_call(cause.time())), tail(cause))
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
