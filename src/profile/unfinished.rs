//! Naming the scopes that a program is stuck in, and those that a fault cut off.

use std::collections::BTreeMap;
use std::time::Duration;

use super::collector::Collector;
use super::frames::{Closed, Nesting, TimedOn};
use super::model::{InFlightScopes, MOST_NAMED, Note, UnfinishedScope};
use super::queue::Queue;
use crate::backend::host::thread_number;

/// The scopes that failed on their streams, one for each place in the tree.
#[derive(Clone, Default)]
pub(super) struct InFlight(Vec<Failed>);

#[derive(Clone)]
struct Failed {
    stream: (u64, String),
    /// By the host's clock. It gives their order on the stream.
    closed: i64,
    node: u64,
    path: String,
}

impl InFlight {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn wants(&self, stream: u64, node: u64) -> bool {
        // One more than is named shows that there were more.
        self.0.len() <= MOST_NAMED
            && !self.0.iter().any(|one| (one.stream.0, one.node) == (stream, node))
    }

    #[cold]
    pub(super) fn add(&mut self, queue: &Queue, Closed { node, host, .. }: &Closed) {
        if self.wants(queue.number, node.id) {
            let stream = (queue.number, queue.name());
            self.0.push(Failed { stream, closed: host[1], node: node.id, path: node.path() });
        }
    }

    pub(super) fn take_from(&mut self, other: &mut Self) {
        for one in other.0.drain(..) {
            self.0.extend(self.wants(one.stream.0, one.node).then_some(one));
        }
    }

    pub(super) fn note(mut self) -> Note {
        let has_more = self.0.len() > MOST_NAMED;
        self.0.truncate(MOST_NAMED);
        self.0.sort_by_key(|one| (one.stream.0, one.closed));
        let streams =
            self.0.chunk_by(|a, b| a.stream.0 == b.stream.0).map(|scopes| InFlightScopes {
                stream: scopes[0].stream.1.clone(),
                paths: scopes.iter().map(|one| one.path.clone()).collect(),
            });
        Note::InFlight { streams: streams.collect(), has_more }
    }
}

impl Collector {
    /// Each stream's oldest scope that has not finished. With none that has
    /// closed, that is the innermost one that is open, in which its thread may be waiting.
    ///
    /// A thread that `is_waiting` for this report is not stuck in its own scopes.
    pub(super) fn unfinished(&self, is_waiting: bool) -> Vec<UnfinishedScope> {
        let mut oldest = BTreeMap::new();
        for recorder in self.recorders() {
            let (state, is_reader) = (recorder.lock(), recorder.thread == thread_number());
            for queue in &state.queues.all {
                let closed =
                    queue.pending.front().map(|next| (false, next.scope.host[0], &next.scope.node));
                let on_stream = TimedOn::Stream(queue.number);
                let open = state
                    .frames
                    .iter()
                    .rfind(|frame| frame.timed_on == on_stream && !frame.is_captured);
                let open =
                    open.filter(|_| !(is_waiting && is_reader)).and_then(|frame| {
                        match &frame.nesting {
                            Nesting::Under(node) => Some((true, frame.start, node)),
                            _ => None,
                        }
                    });
                let Some((is_open, start, node)) = closed.or(open) else { continue };
                if oldest.get(&queue.number).is_none_or(|(known, _)| (is_open, start) < *known) {
                    let what = (queue.name(), node.path());
                    oldest.insert(queue.number, ((is_open, start), what));
                }
            }
        }
        let (mut oldest, now) = (Vec::from_iter(oldest.into_values()), self.host.now());
        oldest.sort_by_key(|((_, start), _)| *start);
        let scopes = oldest.into_iter().map(|((is_open, start), (stream, path))| {
            let age = Duration::from_nanos((now - start) as u64);
            UnfinishedScope { stream, path, age, is_open }
        });
        scopes.collect()
    }
}
