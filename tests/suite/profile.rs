//! The profiler.

mod faults;
mod graphs;
mod install;
mod limits;
#[cfg(feature = "opencl")]
mod opencl;
mod parents;
mod reads;
mod replays;
mod sampling;
pub mod saved;
mod servers;
pub mod strays;
mod streams;
mod stress;
pub mod trace;
mod unfinished;
mod waits;

use std::time::Duration;

use gpu_timer::profile::{Installed, Limit, Profiler, Reason, Report, Row};
use serde_json::Value;

use crate::rig::*;

pub fn installed() -> (Profiler, Installed) {
    install(Profiler::new())
}

fn installed_with(limit: Limit, value: usize) -> (Profiler, Installed) {
    install(Profiler::builder().limit(limit, value).build().unwrap())
}

fn install(profiler: Profiler) -> (Profiler, Installed) {
    let guard = profiler.install();
    (profiler, guard)
}

/// The tree with each row's calls, as in `outer 1 [inner 2], next 1`.
pub fn outline(rows: &[Row]) -> String {
    let one = |row: &Row| match row.children() {
        [] => format!("{} {}", row.label(), row.calls()),
        children => format!("{} {} [{}]", row.label(), row.calls(), outline(children)),
    };
    rows.iter().map(one).collect::<Vec<_>>().join(", ")
}

/// The calls of these rows and of all under them.
fn calls(rows: &[Row]) -> u64 {
    rows.iter().map(|row| row.calls() + calls(row.children())).sum()
}

/// How much was left out for the `chosen` reasons.
pub fn left_out(report: &Report, chosen: impl Fn(Reason) -> bool) -> u64 {
    report.left_out().iter().filter(|left| chosen(left.reason())).map(|left| left.count()).sum()
}

/// No thread has queued work on a stream that another captures. Only the stand-in can tell.
#[track_caller]
fn assert_no_intrusion() {
    assert!(
        !stand_in::is_loaded() || stand_in::intrusions() == 0,
        "another thread's stream was used"
    );
}

/// Also that there is no fault, and nothing else left out.
#[track_caller]
pub fn assert_report(report: &Report, rows: &str, left_out: &[(Reason, u64)]) {
    assert_eq!(outline(report.rows()), rows);
    let found: Vec<_> = report.left_out().iter().map(|l| (l.reason(), l.count())).collect();
    assert_eq!((&found[..], report.fault()), (left_out, None));
}

pub fn trace_events(report: &Report) -> Vec<Value> {
    let mut json = Vec::new();
    report.write_chrome_trace(&mut json).unwrap();
    serde_json::from_slice::<Value>(&json).unwrap()["traceEvents"].as_array().unwrap().clone()
}

pub fn scoped_spin(rig: &Rig, label: &str, length: Duration) {
    gpu_timer::scope!(&rig.stream, label);
    rig.spin(length);
}
