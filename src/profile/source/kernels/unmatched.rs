//! Records whose id is of no launch that is being followed: whether they are this profiler's.

use std::collections::VecDeque;

use crate::backend::kernels::{LaunchId, Operation};

/// Of finished replays, and of turns between profilers.
const MOST_REMEMBERED: usize = 1_024;
/// A launch that was under way as the profiler began is never heard of. Its id can be later than that
/// of the first one that is, but not by this much.
const UNHEARD_IDS: LaunchId = 256;

#[derive(Default)]
pub(super) struct Unmatched {
    /// The latest launch that was not followed. A later one's records should all be known.
    last_unfollowed: Option<LaunchId>,
    /// The device may yet add records to them.
    finished_replays: VecDeque<LaunchId>,
    /// The times at which graphs began or ceased to be launched under this profiler, the latest first.
    turns: VecDeque<(u64, bool)>,
}

impl Unmatched {
    pub(super) fn hear_of(&mut self, id: LaunchId, is_followed: bool) {
        let last = self.last_unfollowed.get_or_insert(id.saturating_add(UNHEARD_IDS));
        if !is_followed {
            *last = id.max(*last);
        }
    }

    /// For the launch of a graph anywhere in the process.
    pub(super) fn begin_replay(&mut self, began: u64, is_ours: bool) {
        if self.turns.front().is_some_and(|(_, was_ours)| *was_ours) != is_ours {
            self.turns.truncate(MOST_REMEMBERED - 1);
            self.turns.push_front((began, is_ours));
        }
    }

    pub(super) fn finish_replay(&mut self, id: LaunchId) {
        self.finished_replays.truncate(MOST_REMEMBERED - 1);
        self.finished_replays.push_front(id);
    }

    /// What the device launches may have no id. It then goes to the profiler that had the last graph
    /// before it.
    pub(super) fn is_ours_with_no_id(&self, operation: &Operation<'_>) -> bool {
        let start = operation.time.as_ref().map_or(u64::MAX, |time| time.start);
        let turn = || self.turns.iter().find(|(began, _)| *began <= start);
        operation.launch == 0 && turn().is_some_and(|(_, is_ours)| *is_ours)
    }

    /// As a graph that a kernel launches is, or a body that has outlasted its replay's hold.
    pub(super) fn is_launched_by_device(&self, operation: &Operation<'_>) -> bool {
        self.is_ours_with_no_id(operation)
            || operation.graph_node != 0 && self.finished_replays.contains(&operation.launch)
    }

    /// Whether its launch should have been known. It is then as good as dropped.
    pub(super) fn is_lost(&self, operation: &Operation<'_>) -> bool {
        self.last_unfollowed.is_some_and(|last| operation.launch > last)
            && !self.is_launched_by_device(operation)
    }
}
