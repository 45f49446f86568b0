//! Naming the scopes that a program is stuck in, and those that a fault cut off.

use std::collections::BTreeMap;
use std::time::Duration;

use super::collector::Collector;
use super::frames::{Closed, Nesting, TimedOn};
use super::queue::Queue;
use crate::backend::host::thread_number;
use crate::output::duration::display;
use crate::output::text::OneLine;

/// The most streams, and the most scopes at a fault, that a report names.
const MOST_NAMED: usize = 32;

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

    /// A sentence for each stream, and one on how to read them.
    pub(super) fn notes(mut self) -> Vec<String> {
        // A fault takes with it the readings that nobody has collected yet.
        let caveat = match self.0.len() {
            0 | 1 => None,
            ..=MOST_NAMED => Some("the first of these may have finished before the fault, unread"),
            _ => Some("there were more, and the first may have finished before the fault, unread"),
        };
        self.0.truncate(MOST_NAMED);
        self.0.sort_by_key(|one| (one.stream.0, one.closed));
        let note = |scopes: &[Failed]| {
            let paths: Vec<_> = scopes.iter().map(|one| one.path.as_str()).collect();
            let note =
                format!("in flight at the fault on {}: {}", scopes[0].stream.1, paths.join(", "));
            OneLine(&note).to_string()
        };
        self.0
            .chunk_by(|a, b| a.stream.0 == b.stream.0)
            .map(note)
            .chain(caveat.map(String::from))
            .collect()
    }
}

impl Collector {
    /// A sentence for each stream, on its oldest scope that has not finished. With none that has
    /// closed, that is the innermost one that is open, in which its thread may be waiting.
    ///
    /// A thread that `is_waiting` for this report is not stuck in its own scopes.
    pub(super) fn unfinished(&self, is_waiting: bool) -> Vec<String> {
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
                    let what = format!("{}: {}", queue.name(), node.path());
                    oldest.insert(queue.number, ((is_open, start), what));
                }
            }
        }
        let (mut oldest, now) = (Vec::from_iter(oldest.into_values()), self.host.now());
        oldest.sort_by_key(|((_, start), _)| *start);
        let note = |((is_open, start), what): &((bool, i64), String)| {
            let state = if *is_open { "is still open" } else { "has not finished" };
            format!(
                "{} {state} after {}",
                OneLine(what),
                display(Duration::from_nanos((now - start) as u64))
            )
        };
        let rest = oldest.len().checked_sub(MOST_NAMED + 1);
        let rest = rest.map(|more| format!("and later scopes on {} more streams", more + 1));
        oldest.iter().take(MOST_NAMED).map(note).chain(rest).collect()
    }
}
