//! A report's intervals as a trace (feature `profile`).

use std::io;

use super::{Interval, Report, footer};
use crate::output::trace::{self, Slice, Track};

impl Report {
    /// Writes the [intervals](Self::intervals) as Chrome trace JSON, with a track for each SM and in
    /// it a row for each resident warp. The output is buffered and flushed here.
    ///
    /// # Errors
    /// Those of the writer.
    pub fn write_chrome_trace(&self, out: impl io::Write) -> io::Result<()> {
        let mut notes = footer::lines(self);
        if self.intervals.is_empty() {
            notes.push("no intervals: ask for them with `Recorder::with_intervals`".into());
        }
        trace::write(None, &slices(self), &notes, out)
    }
}

/// Gives each SM a track, with a row for each hardware warp: on one row, viewers would nest one
/// warp's calls in another's.
fn slices(report: &Report) -> Vec<Slice> {
    let mut intervals = report.intervals.clone();
    intervals.sort_by_key(|interval| (interval.sm, interval.hardware_warp));
    let mut slices = Vec::with_capacity(intervals.len());
    for on_sm in intervals.chunk_by(|a, b| a.sm == b.sm) {
        for (row, on_row) in on_sm.chunk_by(|a, b| a.hardware_warp == b.hardware_warp).enumerate() {
            let track = Track::new(match row {
                0 => format!("SM {}", on_sm[0].sm),
                _ => format!("SM {} ({})", on_sm[0].sm, row + 1),
            });
            slices.extend(on_row.iter().map(|&Interval { start_nanos, nanos, region, .. }| {
                let start = start_nanos as i64;
                let end = (start_nanos + nanos) as i64;
                let device = Some(trace::Interval { track: track.clone(), start, end });
                let label = report.rows[usize::from(region)].label.clone();
                Slice { label, nanos, host: None, device, detail: None }
            }));
        }
    }
    slices
}
