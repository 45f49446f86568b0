//! Operations and finished calls, as samples and trace entries.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::calls::{Closing, Finished, Placed};
use super::names::demangle;
use crate::backend::kernels::{Operation, Stream, Work};
use crate::output::trace::{Detail, Track};
use crate::profile::collector::Collector;
use crate::profile::labels::Node;
use crate::profile::totals::{Batch, Launches, Sample, UNTRACED};
use crate::profile::trace::{Entry, Placement, Tracks};
use crate::profile::{Kind, Limit, Reason};

/// In nanoseconds. A graph's kernels read as overlapping the one before by up to about 0.3 µs.
const FALSE_OVERLAP: u64 = 1_000;

/// A launch's thread, and its time on the host's clock.
pub(super) type LaunchSite = (Arc<Track>, i64);

pub(super) struct Rows {
    pub batch: Batch,
    /// Calls whose busy time is an estimate.
    pub estimates: u64,
    /// The rows of operations: by the id of their scope's node, and then by symbol.
    nodes: HashMap<u64, HashMap<Box<[u8]>, Arc<Node>>>,
    node_count: usize,
    /// Of the streams in the trace.
    tracks: HashMap<Stream, StreamTrack>,
}

struct StreamTrack {
    track: Arc<Track>,
    /// As a timeline gave it.
    name: Option<Arc<str>>,
    /// Of its latest operation.
    end: u64,
}

impl Default for Rows {
    fn default() -> Self {
        let (nodes, tracks) = Default::default();
        Self { batch: Batch::default(), estimates: 0, nodes, node_count: 0, tracks }
    }
}

impl Rows {
    pub(super) fn reset(&mut self) {
        *self = Self::default();
    }

    /// Draws an operation after the last on its stream where the two barely overlap. Otherwise
    /// every other kernel of a graph, with its scopes, would go to a further track.
    pub(super) fn locate(
        &mut self,
        collector: &Collector,
        stream: Stream,
        time: &Range<u64>,
    ) -> Placed {
        let mut drawn = time.clone();
        if collector.is_tracing() {
            let before = std::mem::replace(&mut self.track(collector, stream).end, time.end);
            if before <= time.end.min(time.start + FALSE_OVERLAP) {
                drawn.start = time.start.max(before);
            }
        }
        Placed { stream, time: time.clone(), drawn }
    }

    pub(super) fn name_stream(&mut self, collector: &Collector, stream: Stream, name: Arc<str>) {
        let known = self.track(collector, stream);
        if known.name.as_ref() != Some(&name) {
            (known.track, known.name) = (known.track.renamed(name.to_string()), Some(name));
        }
    }

    fn track(&mut self, collector: &Collector, stream: Stream) -> &mut StreamTrack {
        // Streams come and go unseen. One that is still in use then goes on in a new track.
        if self.tracks.len() > collector.settings.limit(Limit::Streams) {
            self.tracks.clear();
        }
        let name = || format!("GPU {} stream {}", stream.device, stream.id);
        self.tracks.entry(stream).or_insert_with(|| StreamTrack {
            track: Track::new(name()),
            name: None,
            end: 0,
        })
    }

    pub(super) fn add_operation(
        &mut self,
        collector: &Collector,
        scope: &Arc<Node>,
        operation: &Operation<'_>,
        Placed { stream, time, drawn }: &Placed,
        from: Option<LaunchSite>,
    ) {
        let (kind, bytes, detail) = match operation.work {
            Work::Copy { bytes } => (Kind::Copy, bytes, Detail::Copy { bytes }),
            Work::Kernel(shape) => {
                let (grid, block) = (shape.grid, shape.block);
                let (registers, shared_bytes) = (shape.registers, shape.shared_bytes);
                (Kind::Kernel, 0, Detail::Kernel { grid, block, registers, shared_bytes })
            }
        };
        let placement = self.place(collector, *stream, drawn, from);
        let nanos = time.end - time.start;
        let sample = Sample {
            node: self.node(collector, scope, kind, operation.name),
            nanos,
            self_nanos: nanos,
            host_nanos: 0,
            launches: Some(Launches { count: 1, total_nanos: nanos, bytes }),
            placement: placement.map(|at| Placement { detail: Some(Arc::new(detail)), ..at }),
        };
        self.batch.samples.push(sample);
    }

    fn node(
        &mut self,
        collector: &Collector,
        scope: &Arc<Node>,
        kind: Kind,
        name: &[u8],
    ) -> Arc<Node> {
        let siblings = self.nodes.entry(scope.id).or_default();
        if let Some(known) = siblings.get(name) {
            return known.clone();
        }
        if self.node_count >= collector.settings.limit(Limit::KernelNames) {
            self.batch.losses.miss(Limit::KernelNames);
            return collector.labels.unlimited_node(Some(scope), kind, "(other names)");
        }
        let label = demangle(&String::from_utf8_lossy(name));
        let node = collector.labels.unlimited_node(Some(scope), kind, &label);
        siblings.insert(name.into(), node.clone());
        self.node_count += 1;
        node
    }

    pub(super) fn add_call(&mut self, collector: &Collector, finished: Finished) {
        let Finished { node, closing, mut work } = finished;
        let on_host = match closing {
            Closing::Abandoned => return,
            _ if work.is_incomplete => return self.batch.losses.count(Reason::Incomplete, 1),
            Closing::Scope { counts_if_empty: false, .. } if work.operations == 0 => return,
            Closing::Scope { host, tracks, .. } => Some(Placement::on_host(tracks, host)),
            Closing::Replay => None,
        };
        let host_nanos = on_host.as_ref().map_or(0, |at| (at.host[1] - at.host[0]) as u64);
        let [all, own] = work.covers();
        self.estimates += u64::from(all.is_estimate || own.is_estimate);

        // The call is drawn on its thread, and around its operations on each stream.
        let mut placements = Vec::new();
        if collector.is_tracing() {
            let streams = work.streams.iter();
            placements
                .extend(streams.flat_map(|(on, time)| self.place(collector, *on, time, None)));
            placements.extend(on_host);
        }
        let placement = placements.pop().map_or(UNTRACED, Ok);
        let entry = |at: Placement| Entry {
            label: node.label.clone(),
            nanos: (at.device[1] - at.device[0]) as u64,
            at,
        };
        self.batch.entries.extend(placements.into_iter().map(entry));
        self.batch.samples.push(Sample {
            node,
            nanos: all.busy,
            self_nanos: own.busy,
            host_nanos,
            launches: Some(Launches { count: work.operations, total_nanos: all.total, bytes: 0 }),
            placement,
        });
    }

    fn place(
        &mut self,
        collector: &Collector,
        stream: Stream,
        time: &Range<u64>,
        from: Option<LaunchSite>,
    ) -> Result<Placement, Reason> {
        if !collector.is_tracing() {
            return UNTRACED;
        }
        let track = self.track(collector, stream).track.clone();
        let (thread, launched) = from.unzip();
        Ok(Placement {
            tracks: Arc::new(Tracks { thread, device: Some((track, None)) }),
            host: [launched.unwrap_or(0); 2],
            device: [time.start, time.end].map(|nanos| collector.host.at(nanos as i64)),
            detail: None,
        })
    }
}
