//! What a profiler needs of a device, besides marks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::host::nanos;
use super::{Mark, StreamRef};
use crate::error::Result;

/// Which clock a stream's marks are on: the driver's handles for its context and device.
pub(crate) type ClockId = [usize; 2];

/// Tells streams apart, whichever object wraps the driver's handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamId {
    pub handle: usize,
    /// Set where the same handle means another stream on every thread.
    pub thread: Option<u64>,
    pub clock: ClockId,
}

/// A context and its device. It keeps them alive, so dropping one may wait.
pub(crate) trait Device: SyncSource {
    /// What its streams are called in a trace, before their number.
    fn stream_name(&self) -> String;
    /// Whether a mark from [`new_mark`](SyncSource::new_mark) can be recorded on any of its streams.
    fn shares_marks(&self) -> bool;
    /// How many hardware queues its streams share, if that is known.
    fn queues(&self) -> Option<usize> {
        None
    }
    /// Notes that the program holds the context through this stream.
    fn seen_through(&self, _: StreamRef<'_>) {}
    /// Whether the program has dropped all that it was seen to hold the context through.
    fn is_abandoned(&self) -> bool;
    /// Whether another library owns the context, so that it may well be used again once abandoned.
    fn is_borrowed(&self) -> bool {
        false
    }
    /// Waits for the device. `None` where there are no graphs. `slots` is a power of two.
    fn load_stamps(&self, _cells: usize, _slots: usize) -> Result<Option<Arc<dyn StampRing>>> {
        Ok(None)
    }
}

/// Makes sync points: moments that are known on both a device's clock and the host's.
pub(crate) trait SyncSource: Send + Sync {
    fn new_mark(&self) -> Result<Mark>;
    /// Records the mark on a private stream, where it waits behind no work of the program's.
    fn sync_point(&self, mark: &mut Mark) -> Result<SyncPoint>;
    /// The device's clock at the latest sync point, in nanoseconds, once it has got there.
    /// By default it is counted from the first, by way of `previous`, an earlier one.
    fn device_time(&self, mark: &Mark, previous: Option<(&Mark, i64)>) -> Result<Option<i64>> {
        let (previous, time) = previous.unwrap_or((mark, 0));
        mark.locate(previous, Some(time))
    }
}

/// The host's side of a sync point.
#[derive(Clone, Copy)]
pub(crate) struct SyncPoint {
    /// By [`nanos`].
    pub at: i64,
    /// False if the device was slow to answer, and `at` is only when it was asked.
    pub is_precise: bool,
}

impl SyncPoint {
    /// Records a mark, and watches briefly for the device to reach it: once by `query`, and then
    /// by `poll`.
    pub(super) fn catch(
        record: impl Fn() -> Result<()>,
        query: impl Fn() -> Result<bool>,
        poll: impl Fn() -> Result<bool>,
    ) -> Result<Self> {
        /// How many nanoseconds to poll a mark before giving up on seeing it happen.
        const LONGEST_POLL: i64 = 50_000;
        /// The longest gap between "not yet" and "done" that still dates a mark.
        const LONGEST_GAP: i64 = 10_000;
        /// The first calls after an idle spell are slow, which blurs the first try.
        const TRIES: usize = 3;

        let mut queued = nanos();
        for _ in 0..TRIES {
            let mut not_yet = nanos();
            record()?;
            queued = nanos();
            let mut asked = queued;
            let mut reached = query()?;
            while !reached {
                not_yet = std::mem::replace(&mut asked, nanos());
                if asked - queued > LONGEST_POLL {
                    return Ok(Self { at: queued, is_precise: false });
                }
                reached = poll()?;
            }
            let at = nanos();
            if at - not_yet <= LONGEST_GAP {
                return Ok(Self { at, is_precise: true });
            }
        }
        Ok(Self { at: queued, is_precise: false })
    }
}

/// Whether work queued on a stream now would run, or join a graph.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Capture {
    None,
    Active,
    /// A capture holds the stream, and work would fail or break it.
    Unusable,
}

/// Times scopes inside graphs, with a pair of kernels that write the device's clock to a ring.
/// Each scope has a cell, a number under which its replays arrive.
pub(crate) trait StampRing: SyncSource {
    /// Adds a scope's first stamp to the stream's capture.
    fn begin(&self, stream: StreamRef<'_>, cell: usize) -> Result<Stamped>;
    /// Adds the second. [`Error::Capturing`](crate::Error::Capturing) in any other capture, or none.
    fn end(&self, stream: StreamRef<'_>, scope: &Stamped) -> Result<()>;
    /// Waits, asleep, until every replay launched so far is past its first scope. False if there is
    /// a graph that it cannot wait for.
    fn wait(&self) -> Result<bool>;
    /// Fails once the device has faulted.
    fn health(&self) -> Result<()>;
    /// The record after the `read` ones that have been taken or lost, if it is there yet.
    fn next(&self, read: &mut u64) -> Option<Record>;
}

/// A scope in a graph.
pub(crate) struct Stamped {
    pub cell: usize,
    /// The driver's number for the capture.
    pub capture: u64,
    pub(super) ring: usize,
    pub(super) graph_lives: Arc<AtomicBool>,
}

impl Stamped {
    /// False once the graph and all made from it are destroyed and have finished running.
    pub(crate) fn graph_lives(&self) -> bool {
        self.graph_lives.load(Ordering::Acquire)
    }
}

/// What a ring of stamps holds next.
pub(crate) enum Record {
    Replay {
        cell: usize,
        begin: u64,
        end: u64,
    },
    /// Two replays were inside the scope at once.
    Overlapped {
        cell: usize,
    },
    /// This many records were overwritten before they were read.
    Lost(u64),
}
