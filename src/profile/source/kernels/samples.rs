//! Operations and finished calls, as samples and trace entries.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::calls::{Ending, Finished, Placed};
use super::names::demangle;
use crate::backend::kernels::{Operation, Shape, StreamNumber, Work};
use crate::output::trace::{Detail, Track};
use crate::profile::model::{
    Batch, DeviceTrack, Kind, Label, Launches, Limit, Reason, Sample, Shared, TraceEntry,
};

/// In nanoseconds. A graph's kernels read as overlapping the one before by up to about 0.3 µs.
const FALSE_OVERLAP: u64 = 1_000;

/// A launch's thread, and its time on the host's clock.
pub(super) type LaunchSite = (Arc<Track>, i64);

pub(super) struct Samples {
    pub batch: Batch,
    /// Calls whose busy time is an estimate.
    pub estimates: u64,
    /// Those of operations: by the id of their scope's label, and then by symbol.
    labels: HashMap<u64, HashMap<Box<[u8]>, Arc<Label>>>,
    label_count: usize,
    /// Of the streams in the trace.
    tracks: HashMap<StreamNumber, StreamTrack>,
    shared: Arc<Shared>,
}

struct StreamTrack {
    track: Arc<Track>,
    /// Of its latest operation.
    end: u64,
}

impl Samples {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            batch: Batch::default(),
            estimates: 0,
            labels: HashMap::new(),
            label_count: 0,
            tracks: HashMap::new(),
            shared,
        }
    }

    /// Draws an operation after the last on its stream where the two barely overlap. Otherwise
    /// every other kernel of a graph, with its scopes, would go to a further track.
    pub(super) fn place(&mut self, stream: StreamNumber, time: &Range<u64>) -> Placed {
        let mut drawn = time.clone();
        if self.shared.is_tracing() {
            let before = std::mem::replace(&mut self.track(stream).end, time.end);
            if before <= time.end.min(time.start + FALSE_OVERLAP) {
                drawn.start = time.start.max(before);
            }
        }
        Placed { stream, time: time.clone(), drawn }
    }

    pub(super) fn name_stream(&mut self, stream: StreamNumber, name: &str) {
        let StreamTrack { track, .. } = self.track(stream);
        if track.name != name {
            *track = track.renamed(name.into());
        }
    }

    fn track(&mut self, stream: StreamNumber) -> &mut StreamTrack {
        // Streams come and go unseen. One that is still in use then goes on in a new track.
        if self.tracks.len() > self.shared.settings.limit(Limit::Streams) {
            self.tracks.clear();
        }
        let name = || format!("GPU {} stream {}", stream.device, stream.id);
        self.tracks
            .entry(stream)
            .or_insert_with(|| StreamTrack { track: Track::new(name()), end: 0 })
    }

    pub(super) fn add_operation(
        &mut self,
        scope: &Arc<Label>,
        operation: &Operation<'_>,
        Placed { stream, time, drawn }: &Placed,
        from: Option<LaunchSite>,
    ) {
        let (kind, bytes, detail) = match operation.work {
            Work::Copy { bytes } => (Kind::Copy, bytes, Detail::Copy { bytes }),
            Work::Kernel(Shape { grid, block, registers, shared_bytes }) => {
                (Kind::Kernel, 0, Detail::Kernel { grid, block, registers, shared_bytes })
            }
        };
        let label = self.label(scope, kind, operation.name);
        let nanos = time.end - time.start;
        if self.shared.is_tracing() {
            let host = from.map(|(thread, at)| (thread, [at; 2]));
            let device = Some(self.on_stream(*stream, drawn, Some(detail)));
            self.batch.entries.push(TraceEntry { label: label.id, nanos, host, device });
        } else {
            self.batch.losses.untraced += 1;
        }
        let launches = Some(Launches { count: 1, total_nanos: nanos, bytes });
        self.batch
            .samples
            .push((label, Sample { nanos, self_nanos: nanos, host_nanos: 0, launches }));
    }

    fn label(&mut self, scope: &Arc<Label>, kind: Kind, symbol: &[u8]) -> Arc<Label> {
        let siblings = self.labels.entry(scope.id).or_default();
        if let Some(known) = siblings.get(symbol) {
            return known.clone();
        }
        if self.label_count >= self.shared.settings.limit(Limit::KernelNames) {
            self.batch.losses.miss(Limit::KernelNames);
            return self.shared.labels.unlimited(Some(scope), kind, "(other names)");
        }
        let text = demangle(&String::from_utf8_lossy(symbol));
        let label = self.shared.labels.unlimited(Some(scope), kind, &text);
        siblings.insert(symbol.into(), label.clone());
        self.label_count += 1;
        label
    }

    pub(super) fn add_call(&mut self, Finished { label, ending, mut tally }: Finished) {
        let host = match ending {
            Ending::Abandoned => return,
            _ if tally.is_incomplete => return self.batch.losses.count(Reason::Incomplete, 1),
            Ending::Scope { is_captured: true, .. } if tally.operations == 0 => return,
            Ending::Scope { host, thread, .. } => Some((thread, host)),
            Ending::Replay => None,
        };
        let [all, own] = tally.times();
        self.estimates += u64::from(all.is_estimate || own.is_estimate);
        let sample = Sample {
            nanos: all.busy,
            self_nanos: own.busy,
            host_nanos: host.as_ref().map_or(0, |(_, [start, end])| (end - start) as u64),
            launches: Some(Launches { count: tally.operations, total_nanos: all.total, bytes: 0 }),
        };

        // The call is drawn around its operations on each stream, and on its thread.
        if self.shared.is_tracing() {
            let entry = |nanos, host, device| TraceEntry { label: label.id, nanos, host, device };
            for (stream, time) in &tally.streams {
                let device = Some(self.on_stream(*stream, time, None));
                self.batch.entries.push(entry(time.end - time.start, None, device));
            }
            self.batch.entries.extend(host.map(|host| entry(all.busy, Some(host), None)));
        } else {
            self.batch.losses.untraced += 1;
        }
        self.batch.samples.push((label, sample));
    }

    fn on_stream(
        &mut self,
        stream: StreamNumber,
        time: &Range<u64>,
        detail: Option<Detail>,
    ) -> (Arc<DeviceTrack>, [i64; 2]) {
        let track = self.track(stream).track.clone();
        let track = Arc::new(DeviceTrack { track, clock: None, detail: detail.map(Arc::new) });
        (track, [time.start, time.end].map(|nanos| self.shared.time_at(nanos as i64)))
    }
}
