//! What a profiler did not keep, and why.

/// A bound on something that could grow. Past one, the profiler neither waits nor grows: it counts
/// what it [left out](crate::profile::Report::left_out). Unless said otherwise, a further scope is not timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// Scopes on streams that have closed and are not yet collected. Default 65,536. Those that
    /// are open when it is reached are still timed. In kernel mode it counts the launches whose
    /// records have not come, which are often a few thousand.
    Pending,
    /// Rows in the report. Default 4,096. A scope with no row takes its children with it. A row
    /// takes up to 2 KiB, or 30 KiB from 256 calls on.
    Labels,
    /// Bytes in a label. Default 256. A longer label is cut, ends in `…`, and is still timed.
    LabelLength,
    /// Levels of nesting. Default 64, from 1 to 512.
    Depth,
    /// Streams with scopes pending at once, and contexts. Default 1,024, at least 1.
    Streams,
    /// Scopes in a context's living graphs, and those that ever got only their first stamp.
    /// Default 65,536, at most 2²⁴.
    GraphScopes,
    /// Graph samples that a context holds between collections, at 32 bytes of pinned memory each.
    /// Default 262,144, from 1 to 2²⁶, rounded up to a power of two. The oldest are lost.
    RingSlots,
    /// Scopes in the trace, which keeps the first ones since the last reset, or the latest in a
    /// [window](crate::profile::Builder::window) or under `GPU_TIMER=every=…`. Default 200,000. The
    /// others are still in the statistics. At 0 there is no trace, and none counts as left out.
    TraceEvents,
    /// Rows of kernels and copies in kernel mode, one for each name in each scope. Default 8,192.
    /// Further ones are still timed, in a row of their scope's that is called `(other names)`.
    KernelNames,
    /// In kernel mode, the beginnings and ends of scopes and driver calls that are kept until the
    /// records of their time have come, at about 100 bytes each. Default 300,000. Past it the oldest are
    /// forgotten, and the idle time among them is unknown. Reading more often avoids that.
    History,
}

impl Limit {
    /// In the order of declaration.
    pub(crate) const ALL: [Self; 10] = [
        Self::Pending,
        Self::Labels,
        Self::LabelLength,
        Self::Depth,
        Self::Streams,
        Self::GraphScopes,
        Self::RingSlots,
        Self::TraceEvents,
        Self::KernelNames,
        Self::History,
    ];
}

/// Why something was [left out](LeftOut).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A limit was reached.
    Over(Limit),
    /// The scope's two ends were not in one valid graph capture, nor both outside any. On HIP, any
    /// scope in a capture.
    SplitByCapture,
    /// Two copies of one captured graph were inside the scope at once.
    Overlapped,
    /// A `tracing` span was entered on a thread and not exited there.
    NotExited,
    /// The device or the driver failed.
    Failed,
    /// The scope is in the statistics, but could not be placed on the trace's clock.
    Unplaced,
    /// CUPTI had no room for these records of kernels and copies, or they could not be read
    /// or matched to a launch.
    Dropped,
    /// These kernels and copies were still running when their records had to be taken.
    Unfinished,
    /// In kernel mode, the call lost a record, so its times would be too short. Its other kernels
    /// are still in their rows.
    Incomplete,
}

/// How much was left out for one reason. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub(crate) reason: Reason,
    pub(crate) count: u64,
    pub(crate) limit: Option<usize>,
}

impl LeftOut {
    /// Why.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How many scopes or replays, or in kernel mode launches or records.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The limit's value, if the reason is one.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }
}
