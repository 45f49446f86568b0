//! Operations and finished calls, as samples and trace entries.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::branches::{Branches, FALSE_OVERLAP};
use super::calls::{Ending, Finished, Placed};
use super::names::demangle;
use super::wall::Drawn;
use crate::backend::kernels::{Operation, Shape, StreamNumber, Work};
use crate::output::trace::{Detail, Ids, Track};
use crate::profile::model::{
    Batch, DeviceTrack, Kind, Label, Launches, Limit, Reason, Sample, Shared, TraceEntry,
};

pub(super) struct Samples {
    pub batch: Batch,
    /// Calls whose busy time is an estimate.
    pub estimates: u64,
    /// Of the gaps and driver calls in the trace. See [`TraceEntry::label`].
    pub names: Vec<&'static str>,
    /// Those of operations: by the id of their scope's label, and then by symbol.
    labels: HashMap<u64, HashMap<Box<[u8]>, Arc<Label>>>,
    label_count: usize,
    /// Of the streams in the trace.
    tracks: HashMap<StreamNumber, StreamTrack>,
    branches: Branches,
    threads: HashMap<u64, Arc<Track>>,
    gaps: Arc<DeviceTrack>,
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
            names: Vec::new(),
            labels: HashMap::new(),
            label_count: 0,
            tracks: HashMap::new(),
            branches: Branches::default(),
            threads: HashMap::new(),
            gaps: DeviceTrack::new(Track::new("GPU idle".into()), None),
            shared,
        }
    }

    /// Comes before any of these is placed.
    pub(super) fn begin_batch(&mut self, records: &[Operation<'_>]) {
        let drawn = if self.shared.is_tracing() { records } else { &[] };
        self.branches.arrange(drawn, self.shared.settings.limit(Limit::Streams));
    }

    /// Draws an operation after the last on its stream where the two barely overlap. Otherwise
    /// every other kernel of a graph, with its scopes, would go to a further track.
    pub(super) fn place(&mut self, stream: StreamNumber, time: &Range<u64>) -> Placed {
        let (stream, start) = self.branches.drawn_at((stream, time.start));
        let mut drawn = start.min(time.end)..time.end;
        if self.shared.is_tracing() {
            let before = std::mem::replace(&mut self.track(stream).end, time.end);
            if before <= time.end.min(time.start + FALSE_OVERLAP) {
                drawn.start = drawn.start.max(before);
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

    pub(super) fn name_thread(&mut self, thread: u64, track: &Arc<Track>) {
        // Threads come and go unseen too.
        if self.threads.len() > self.shared.settings.limit(Limit::Streams) {
            self.threads.clear();
        }
        self.threads.entry(thread).or_insert_with(|| track.clone());
    }

    /// Empties the list. There are no entries while the trace has no room.
    pub(super) fn entries_of(&mut self, drawn: &mut Vec<Drawn>) -> Vec<TraceEntry> {
        let is_tracing = self.shared.is_tracing();
        drawn.drain(..).filter(|_| is_tracing).filter_map(|drawn| self.entry_of(drawn)).collect()
    }

    /// `None` on a thread that has neither launched nor closed a scope.
    fn entry_of(&mut self, Drawn { name, thread, time }: Drawn) -> Option<TraceEntry> {
        let index = self.names.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.names.push(name);
            self.names.len() - 1
        });
        let nanos = time.end - time.start;
        let time = [time.start, time.end].map(|nanos| self.shared.time_at(nanos as i64));
        let (host, device) = match thread {
            Some(thread) => (Some((self.threads.get(&thread)?.clone(), time)), None),
            None => (None, Some((self.gaps.clone(), time))),
        };
        Some(TraceEntry { label: !(index as u64), nanos, host, device })
    }

    /// Gives its row's label. `from` is its launch's thread and time.
    pub(super) fn add_operation(
        &mut self,
        scope: &Arc<Label>,
        operation: &Operation<'_>,
        Placed { stream, time, drawn }: &Placed,
        from: Option<(Arc<Track>, u64)>,
    ) -> Arc<Label> {
        let ids = Ids::new(stream.device, stream.id, operation.launch);
        let (kind, bytes, detail) = match operation.work {
            Work::Copy { bytes } => (Kind::Copy, bytes, Detail::Copy { bytes, ids }),
            Work::Kernel(Shape { grid, block, registers, shared_bytes }) => {
                (Kind::Kernel, 0, Detail::Kernel { grid, block, registers, shared_bytes, ids })
            }
        };
        let label = self.label(scope, kind, operation.name);
        let nanos = time.end - time.start;
        if self.shared.is_tracing() {
            let host = from.map(|(thread, at)| (thread, [self.shared.time_at(at as i64); 2]));
            let device = Some(self.on_stream(*stream, drawn, Some(detail)));
            self.batch.entries.push(TraceEntry { label: label.id, nanos, host, device });
        } else {
            self.batch.losses.untraced += 1;
        }
        let launches = Some(Launches { count: 1, total_nanos: nanos, latency_nanos: nanos, bytes });
        let sample = Sample { nanos, self_nanos: nanos, host_nanos: 0, launches };
        self.batch.samples.push((label.clone(), sample));
        label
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

    pub(super) fn add_call(&mut self, Finished { call, ending, mut tally }: Finished) {
        let label = call.label.clone();
        let host = match ending {
            Ending::Abandoned => return,
            _ if tally.is_incomplete => return self.batch.losses.count(Reason::Incomplete, 1),
            _ if call.is_captured && tally.operations == 0 => return,
            Ending::Scope { host, track } => Some((track, host)),
            Ending::Replay => None,
        };
        let [all, own] = tally.times();
        self.estimates += u64::from(all.is_estimate || own.is_estimate);
        let last_end = self.shared.time_at(tally.last_end as i64);
        let latency = host.as_ref().map(|(_, [start, end])| (last_end.max(*end) - start) as u64);
        let launches = Launches {
            count: tally.operations,
            total_nanos: all.total,
            latency_nanos: latency.unwrap_or(all.total),
            bytes: 0,
        };
        let sample = Sample {
            nanos: all.busy,
            self_nanos: own.busy,
            host_nanos: host.as_ref().map_or(0, |(_, [start, end])| (end - start) as u64),
            launches: Some(launches),
        };

        // The call is drawn around its operations on each stream, and on its thread.
        if self.shared.is_tracing() {
            host.as_ref().inspect(|(track, _)| self.name_thread(call.thread, track));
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
