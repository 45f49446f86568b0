//! Naming the scopes that a program may be stuck in.

use std::time::Duration;

use super::Collector;
use crate::backend::host::thread_number;
use crate::profile::model::UnfinishedScope;

/// Each stream's oldest scope that has not finished, the oldest of all first. With none that has
/// closed, that is the innermost one that is open, in which its thread may be waiting.
///
/// A thread that `waits` for this report is not stuck in its own scopes.
pub(super) fn unfinished(collector: &Collector, waits: bool) -> Vec<UnfinishedScope> {
    let mut recorders = collector.recorders();
    recorders.retain(|thread, _| !(waits && *thread == thread_number()));
    let open: Vec<_> = recorders.values().map(|recorder| recorder.open_on_streams()).collect();
    let mut scopes = Vec::new();
    for stream in collector.sources.registry.streams().into_values() {
        let closed = stream.queue.oldest_pending();
        let is_open = closed.is_none();
        let open = open
            .iter()
            .filter_map(|thread| thread.get(&stream.queue.number))
            .min_by_key(|(_, start)| start);
        if let Some((label, start)) = closed.as_ref().or(open) {
            scopes.push((*start, stream.queue.name(), label.path(), is_open));
        }
    }
    scopes.sort();
    let now = collector.shared().now();
    let describe = |(start, stream, path, is_open)| {
        let age = Duration::from_nanos((now - start) as u64);
        UnfinishedScope { stream, path, age, is_open }
    };
    scopes.into_iter().map(describe).collect()
}
