//! The profiler.

mod faults;
mod graphs;
mod install;
mod limits;
#[cfg(feature = "opencl")]
mod opencl;
mod streams;
mod trace;

use std::time::Duration;

use gpu_timer::profile::{Installed, Limit, Profiler, Reason, Report, Row};
use serde_json::Value;

use crate::rig::*;

fn installed() -> (Profiler, Installed) {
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
fn outline(rows: &[Row]) -> String {
    let one = |row: &Row| match row.children() {
        [] => format!("{} {}", row.label(), row.calls()),
        children => format!("{} {} [{}]", row.label(), row.calls(), outline(children)),
    };
    rows.iter().map(one).collect::<Vec<_>>().join(", ")
}

/// Also that there is no fault, and nothing else left out.
#[track_caller]
pub fn assert_report(report: &Report, rows: &str, left_out: &[(Reason, u64)]) {
    assert_eq!(outline(report.rows()), rows);
    let found: Vec<_> = report.left_out().iter().map(|l| (l.reason(), l.count())).collect();
    assert_eq!((&found[..], report.fault()), (left_out, None));
}

fn trace_events(report: &Report) -> Vec<Value> {
    let mut json = Vec::new();
    report.write_chrome_trace(&mut json).unwrap();
    serde_json::from_slice::<Value>(&json).unwrap()["traceEvents"].as_array().unwrap().clone()
}

fn scoped_spin(rig: &Rig, label: &str, length: Duration) {
    gpu_timer::scope!(&rig.stream, label);
    rig.spin(length);
}
