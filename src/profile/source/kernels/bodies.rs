//! The bodies of conditional graph nodes, which the device launches.
//!
//! Their records come after the replay's own, in the order that they ran, and nothing marks the last
//! one. So such a replay is held open for them. CUPTI 13.0 gives them no launch's id either. But the
//! replays of one graph run one after another, so a record's time tells whose it is.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::backend::kernels::{LaunchId, Operation, graph_of};

/// By their numbers in records.
#[derive(Default)]
pub(super) struct Bodies(BTreeMap<u32, Graph>);

#[derive(Default)]
struct Graph {
    /// Those that are in no body.
    own_nodes: Range<u64>,
    replays: VecDeque<Held>,
    /// The replay that had the latest record of a body, and when that came.
    latest: (LaunchId, u64),
}

struct Held {
    id: LaunchId,
    /// Its body cannot have started before this.
    earliest: u64,
    /// Since when all its own records have come.
    delivered: Option<u64>,
}

impl Graph {
    fn index_of(&self, id: LaunchId) -> Option<usize> {
        self.replays.binary_search_by_key(&id, |held| held.id).ok()
    }
}

impl Bodies {
    pub(super) fn hold(&mut self, id: LaunchId, own_nodes: Range<u64>, began: u64) {
        let graph = self.0.entry(graph_of(own_nodes.start)).or_default();
        graph.own_nodes = own_nodes;
        graph.replays.push_back(Held { id, earliest: began, delivered: None });
    }

    pub(super) fn holds(&self, id: LaunchId) -> bool {
        self.0.values().any(|graph| graph.index_of(id).is_some())
    }

    /// For every record, as it comes. Gives the replay of one that is a body's.
    pub(super) fn receive(&mut self, operation: &Operation<'_>, now: u64) -> Option<LaunchId> {
        let Operation { launch, graph_node: node, .. } = *operation;
        let graph = self.0.get_mut(&graph_of(node))?;
        let time = operation.time.as_ref()?;
        if !graph.own_nodes.contains(&node) {
            let by_time = || {
                let begun = graph.replays.partition_point(|held| held.earliest <= time.start);
                Some(graph.replays[begun.checked_sub(1)?].id)
            };
            graph.latest = (if launch == 0 { by_time()? } else { launch }, now);
            return Some(graph.latest.0);
        }
        let index = graph.index_of(launch)?;
        // Any other node may follow the body.
        if node == graph.own_nodes.start {
            graph.replays[index].earliest = time.start;
        }
        let next = graph.replays.get_mut(index + 1)?;
        next.earliest = next.earliest.max(time.end);
        None
    }

    /// Lets go of the replays that a later one's body has followed, and of those that have all their
    /// own records and have had none of either kind for the time `quiet`.
    pub(super) fn release(
        &mut self,
        [now, quiet]: [u64; 2],
        has_own_records: impl Fn(LaunchId) -> bool,
    ) {
        self.0.retain(|_, Graph { replays, latest: (latest, heard), .. }| {
            let delivered = replays.iter_mut().take_while(|held| has_own_records(held.id));
            delivered.for_each(|held| _ = held.delivered.get_or_insert(now));
            let is_quiet =
                |held: &Held| held.delivered.is_some_and(|at| at.max(*heard) + quiet <= now);
            let over = replays.iter().take_while(|held| held.id < *latest || is_quiet(held));
            replays.drain(..over.count());
            !replays.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::kernels::{StreamNumber, Work};

    const FIRST: u64 = 9 << 32;
    const BODY: u64 = FIRST + 3;

    fn record(launch: LaunchId, graph_node: u64, start: u64) -> Operation<'static> {
        let (stream, time) = (StreamNumber { device: 0, id: 7 }, Some(start..start + 5));
        let work = Work::Copy { bytes: 0 };
        Operation { launch, graph_node, stream, time, is_cut: false, name: b"", work }
    }

    /// Replays 1 to 3, all launched before the first ran.
    fn queued() -> Bodies {
        let mut bodies = Bodies::default();
        (1..=3).for_each(|id| bodies.hold(id, FIRST..BODY, id.into()));
        bodies
    }

    /// Replay n runs from 100 n, with its own nodes before the body, after it, or both.
    #[test]
    fn a_body_goes_to_the_replay_that_was_running() {
        let [head, tail] = [(FIRST, 0), (FIRST + 2, 90)];
        for own_nodes in [&[head][..], &[tail], &[head, tail]] {
            let mut bodies = queued();
            for (id, (node, after)) in (1..=3).flat_map(|id| own_nodes.iter().map(move |n| (id, n)))
            {
                let own = record(id, *node, u64::from(id) * 100 + after);
                assert_eq!(bodies.receive(&own, 500), None);
            }
            let owners =
                [110, 180, 210, 280, 310].map(|at| bodies.receive(&record(0, BODY, at), 500));
            assert_eq!(owners, [1, 1, 2, 2, 3].map(Some), "{own_nodes:?}");
            assert_eq!(bodies.receive(&record(0, BODY + (1 << 32), 310), 500), None);
        }
    }

    #[test]
    fn a_replay_is_held_until_no_more_of_its_body_can_be_expected() {
        let mut bodies = queued();
        assert_eq!(bodies.receive(&record(2, BODY, 210), 500), Some(2));
        let mut held_after = |now, with_own_records| {
            bodies.release([now, 100], |id| id <= with_own_records);
            [1, 2, 3].map(|id| bodies.holds(id))
        };
        assert_eq!(held_after(400, 2), [false, true, true]);
        assert_eq!(held_after(599, 2), [false, true, true]);
        assert_eq!(held_after(600, 3), [false, false, true]);
        assert_eq!(held_after(700, 3), [false; 3]);
        assert!(bodies.0.is_empty());
    }
}
