//! What a report's rows lack, as data. `report/notes.rs` has the words.

use std::sync::Arc;
use std::time::Duration;

use super::LeftOut;
use crate::backend::kernels::Overhead;
use crate::error::Error;

/// The most streams, and the most scopes at a fault, that a report names.
pub(in crate::profile) const MOST_NAMED: usize = 32;

/// One with nothing to tell, such as a count of zero or an empty list, prints no line.
#[derive(Clone, Debug)]
pub(in crate::profile) enum Note {
    /// The first so many calls of each outermost scope, which were all the calls of some labels.
    Skipped { calls: u64, only_skipped: Vec<Arc<str>> },
    /// Of the outermost scopes.
    Sampled { one_in: u32 },
    /// The stretch of the run that `GPU_TIMER` profiled.
    Window { after: Duration, length: Duration },
    /// The profiler is a window, whose ends may cut scopes.
    Cut,
    /// The part that a full trace has kept, from its first slice's end to its last one's.
    TracePart { is_latest: bool, length: Duration },
    /// A trace that would keep its latest part had room for all.
    WholeTrace,
    /// Outermost labels with calls inside a scope that began under another profiler or none.
    Strays(Vec<Arc<str>>),
    /// Closed scopes that the device has yet to finish.
    Pending(usize),
    /// The oldest on each stream, the oldest of all first.
    Unfinished(Vec<UnfinishedScope>),
    /// A graph lives that the reader could not wait for.
    ReplaysMayBeMissing,
    /// Scopes that closed while one opened after them was still open.
    OutOfOrder(u64),
    /// Of the scopes that events timed.
    Overlap(Overlap),
    /// What was not kept, for one reason.
    LeftOut(LeftOut),
    /// The first failure on any device.
    Fault(Error),
    /// The scopes that a fault cut off. It `has_more` if there were over [`MOST_NAMED`].
    InFlight { streams: Vec<InFlightScopes>, has_more: bool },
    /// Every report in kernel mode has this.
    KernelMode {
        /// Where threads with no scopes made most of the launches: the name of one.
        other_launcher: Option<String>,
        /// Operations of graphs whose captured scopes are not known.
        untraced_nodes: u64,
        /// Copies whose end is only an upper bound.
        cut_copies: u64,
        /// Calls whose busy time is an estimate.
        estimates: u64,
        overhead: Option<Overhead>,
    },
}

/// How far the scopes on a context's streams ran at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Overlap {
    #[default]
    None,
    Streams,
    /// More streams were busy than the card has hardware queues, which is this many.
    PastQueues(usize),
}

/// A scope that a program may be stuck in.
#[derive(Clone, Debug)]
pub(in crate::profile) struct UnfinishedScope {
    pub stream: String,
    /// Its label after those of its ancestors.
    pub path: String,
    /// Since it opened.
    pub age: Duration,
    /// If not, it has closed and waits for the device.
    pub is_open: bool,
}

/// The scopes that failed on one stream, in their order there.
#[derive(Clone, Debug)]
pub(in crate::profile) struct InFlightScopes {
    pub stream: String,
    pub paths: Vec<String>,
}
