//! Finished calls, on their way to the totals.

use std::sync::Arc;

use super::{Label, Losses, TraceEntry};

/// One timed call, from any source. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    /// In kernel mode, the busy time.
    pub nanos: u64,
    /// The part that no child on the same stream covers.
    pub self_nanos: u64,
    pub host_nanos: u64,
    /// In kernel mode.
    pub launches: Option<Launches>,
}

/// The kernels, copies and memsets of one call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Launches {
    pub count: u64,
    /// From the first one's start to the last one's end.
    pub total_nanos: u64,
    /// From the call's opening to its close or its last operation's end, whichever is later.
    pub latency_nanos: u64,
    pub bytes: u64,
}

/// It is merged whole, so a report's rows, trace and counts are of the same scopes.
#[derive(Default)]
pub(crate) struct Batch {
    /// Each holds its label, which a reset would otherwise forget.
    pub samples: Vec<(Arc<Label>, Sample)>,
    /// A sample that has none is counted in the losses.
    pub entries: Vec<TraceEntry>,
    pub losses: Losses,
}

impl Batch {
    /// About how many samples are handled under one hold of a lock.
    pub(crate) const SIZE: usize = 256;

    /// Gives back the memory that a backlog took.
    pub(crate) fn shrink(&mut self) {
        self.samples.shrink_to(32 * Self::SIZE);
        self.entries.shrink_to(32 * Self::SIZE);
    }

    /// Empties `other`, which is left with memory to fill again.
    pub(crate) fn append(&mut self, other: &mut Self) {
        if self.samples.is_empty() && self.entries.is_empty() && other.samples.len() >= Self::SIZE {
            std::mem::swap(&mut self.samples, &mut other.samples);
            std::mem::swap(&mut self.entries, &mut other.entries);
        } else {
            self.samples.append(&mut other.samples);
            self.entries.append(&mut other.entries);
        }
        self.losses.append(&mut other.losses);
    }
}
