//! Kernel mode. Tests that run on both hold the stand-in libcupti to the real one.

mod attribution;
mod conditional;
mod faults;
mod graphs;
#[cfg(feature = "tracing")]
mod layer;
mod leaving;
mod limits;
mod losses;
#[cfg(feature = "opencl")]
mod markers;
mod output;
mod reads;
mod runs;
mod set_up;
mod wall;

use std::time::Duration;

use gpu_timer::profile::{Builder, Installed, Profiler, Reason, Report, Row};

use crate::profile::{left_out, outline};
use crate::rig::*;

/// A rig, in a process where kernel mode finds a libcupti.
pub fn rig() -> Rig {
    stand_in::load_cupti_if_loaded();
    Rig::new()
}

fn installed() -> (Profiler, Installed) {
    install(Profiler::builder())
}

fn install(builder: Builder) -> (Profiler, Installed) {
    let profiler = builder.kernels().build().unwrap();
    let guard = profiler.install();
    (profiler, guard)
}

/// The row at the end of a path of labels.
#[track_caller]
fn row<'a>(report: &'a Report, path: &[&str]) -> &'a Row {
    let find = |rows: &'a [Row], label: &str| rows.iter().find(|row| row.label() == label);
    let first = find(report.rows(), path[0]);
    let found = path[1..].iter().fold(first, |row, label| find(row?.children(), label));
    found.unwrap_or_else(|| panic!("no row {path:?} in:\n{report}"))
}

#[track_caller]
fn assert_busy(row: &Row, length: Duration) {
    assert_near(row.busy().unwrap(), length);
}

/// The whole tree is as outlined, and nothing is pending or left out.
#[track_caller]
fn assert_whole(report: &Report, expected: &str) {
    assert_eq!(outline(report.rows()), expected, "{report}");
    assert_eq!(
        (report.pending(), report.left_out(), report.fault()),
        (0, &[][..], None),
        "{report}"
    );
}

fn set_gpu_timer(value: &str) {
    // SAFETY: no other thread of this process reads the environment.
    unsafe { std::env::set_var("GPU_TIMER", value) };
}

fn lost(report: &Report, reason: Reason) -> u64 {
    left_out(report, |other| other == reason)
}
