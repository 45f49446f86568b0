//! Sharing tracks among a replay's branches, each of which CUPTI gives a stream of its own.

use std::collections::HashMap;
use std::ops::Range;

use crate::backend::kernels::{LaunchId, Operation, StreamNumber};

/// In nanoseconds. A graph's kernels read as overlapping the one before by up to about 0.3 µs.
pub(super) const FALSE_OVERLAP: u64 = 1_000;

type Start = (StreamNumber, u64);

#[derive(Default)]
pub(super) struct Branches {
    /// By the stream that graphs are launched on.
    lanes: HashMap<StreamNumber, Lanes>,
    /// Where the latest batch's operations are drawn, by where they began.
    moved: HashMap<Start, Start>,
}

#[derive(Default)]
struct Lanes {
    latest_launch: LaunchId,
    /// The launching stream's own is first.
    all: Vec<Lane>,
}

struct Lane {
    /// The stream and the graph node that first needed it.
    track: StreamNumber,
    first_node: u64,
    /// The stream and the end of its latest operation.
    used_by: StreamNumber,
    end: u64,
}

impl Branches {
    /// On which stream's track an operation of the latest batch is drawn, and from when.
    pub(super) fn drawn_at(&self, start: Start) -> Start {
        self.moved.get(&start).copied().unwrap_or(start)
    }

    /// Takes a whole batch, since its records are in no order of time.
    pub(super) fn arrange(&mut self, batch: &[Operation<'_>], most_streams: usize) {
        self.moved.clear();
        if self.lanes.len() > most_streams {
            self.lanes.clear();
        }
        let is_node = |node: &&Operation<'_>| node.graph_node != 0 && node.time.is_some();
        let mut nodes: Vec<_> = batch.iter().filter(is_node).collect();
        let replay_of = |node: &Operation<'_>| (node.launch, node.stream.device);
        nodes.sort_by_key(|node| (replay_of(node), time(node).start));
        for replay in nodes.chunk_by_mut(|a, b| replay_of(a) == replay_of(b)) {
            let own = self.launching_stream(replay);
            let lanes = self.lanes.entry(own).or_default();
            lanes.latest_launch = replay[0].launch;
            // Its own operations choose first, so that no branch takes its track from them.
            replay.sort_by_key(|node| node.stream != own);
            for node in replay {
                self.moved.insert((node.stream, time(node).start), lanes.take(node));
            }
        }
    }

    /// No record names it, and a batch may hold only some branches of a replay. With nothing
    /// known of those, it is the stream of the first operation.
    fn launching_stream(&self, replay: &[&Operation<'_>]) -> StreamNumber {
        let first = replay[0];
        let is_its =
            |lane: &Lane| lane.track == first.stream || lane.first_node == first.graph_node;
        let mut on_device = self.lanes.iter().filter(|(own, _)| own.device == first.stream.device);
        let begun = on_device.clone().find(|(_, lanes)| lanes.latest_launch == first.launch);
        let known = || replay.iter().find_map(|node| self.lanes.get_key_value(&node.stream));
        let branched = || on_device.find(|(_, lanes)| lanes.all[1..].iter().any(is_its));
        begun.or_else(known).or_else(branched).map_or(first.stream, |(own, _)| *own)
    }
}

impl Lanes {
    /// A stream stays in its lane while that is free, so that a scope is drawn in one piece.
    fn take(&mut self, node: &Operation<'_>) -> Start {
        let Range { start, end } = time(node);
        let stream = node.stream;
        let free = self.all.iter_mut().filter(|lane| lane.end <= end.min(start + FALSE_OVERLAP));
        // Of equals the last, since the launching stream's operations may be in the next batch.
        if let Some(lane) =
            free.rev().min_by_key(|lane| (lane.track != stream, lane.used_by != stream))
        {
            lane.used_by = stream;
            return (lane.track, start.max(std::mem::replace(&mut lane.end, end)));
        }
        // Else its own operations overlap, as dependent launches do. The trace's writer parts those.
        if self.all.iter().all(|lane| lane.track != stream) {
            self.all.push(Lane {
                track: stream,
                first_node: node.graph_node,
                used_by: stream,
                end,
            });
        }
        (stream, start)
    }
}

fn time(node: &Operation<'_>) -> Range<u64> {
    node.time.clone().unwrap_or_default()
}
