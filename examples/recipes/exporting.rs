//! Exporting the periodic report through the `metrics` crate.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpu_timer::Result;
use gpu_timer::profile::{LeftOut, Profiler, Row};
use metrics::{counter, gauge};

/// Exports a report each `period`, and a last one when the sender of `stop` is dropped.
pub fn export_every(profiler: &Profiler, period: Duration, stop: &Receiver<()>) -> Result<()> {
    loop {
        let stopped = stop.recv_timeout(period) != Err(RecvTimeoutError::Timeout);
        let report = profiler.take_report()?;
        export(report.rows(), "");
        counter!("gpu_left_out").increment(report.left_out().iter().map(LeftOut::count).sum());
        counter!("gpu_faults").increment(report.fault().is_some().into());
        if stopped {
            return Ok(());
        }
    }
}

fn export(rows: &[Row], parent: &str) {
    for row in rows {
        let path = format!("{parent}/{}", row.label());
        let labels = [("scope", path.clone()), ("clock", row.kind().to_string())];
        counter!("gpu_calls", &labels).increment(row.calls());
        counter!("gpu_nanoseconds", &labels).increment(row.total().as_nanos() as u64);
        if let Some(p99) = row.p99() {
            gauge!("gpu_p99_seconds", &labels).set(p99);
        }
        export(row.children(), &path);
    }
}
