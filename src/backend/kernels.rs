//! What kernel mode needs of a back end: word of each call of the driver that can take time, and
//! later the records of what ran.
//!
//! A launch is one call of the driver that queues kernels, copies or memsets. Its records come in
//! numbered batches, and a batch comes only once all the work in it and in earlier ones has ended.
#![cfg_attr(not(feature = "cupti"), allow(dead_code, reason = "no back end gives records"))]

use std::collections::HashMap;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;

use crate::error::Error;
use crate::output::card::Card;

/// A back end's source of records. The listener hears from it until this drops.
pub(crate) trait Tracer: Send + Sync {
    /// By their numbers in records. A device that the program never uses may fail to tell.
    fn cards(&self) -> Vec<Option<Card>>;
    /// `None` if it could not be measured.
    fn overhead(&self) -> Option<Overhead>;
    /// Has the batches that are complete delivered before it returns, and looks for a fault. It may
    /// wait behind another thread's driver call.
    fn flush(&self);
    /// The same, but behind such a call it soon gives up, and the batches come later.
    fn try_flush(&self);
    /// Has all batches delivered. Work that has not ended comes with no time, and never again.
    fn force_flush(&self);
}

/// An estimate of the host time that tracing adds, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overhead {
    /// To each driver call that the listener hears of.
    pub call: u64,
    /// To a launch besides, for each of its records.
    pub record: u64,
    /// What a kernel's launch took in all, with both of those.
    pub launch: u64,
}

/// No method may call the driver, and none may wait for the device.
pub(crate) trait Listener: Send + Sync {
    /// This thread is about to make a driver call that is no launch.
    fn calling(&self, name: &'static str);
    /// That call has returned.
    fn called(&self);
    /// Both of those in one, for half the cost. The call `began` by [`host::nanos`](super::host::nanos).
    fn has_called(&self, name: &'static str, began: u64);
    /// The same for one of a sample, which stands for `weight` calls.
    fn sampled(&self, name: &'static str, began: u64, weight: u64);
    /// This thread is about to launch.
    fn launching(&self, launch: LaunchId, name: &'static str, payload: &Payload);
    /// This thread's launch has been made, or has failed.
    fn launched(&self, launch: LaunchId, receipt: Receipt);
    /// This thread's launch is becoming a node of the graph whose capture has this number. `None`
    /// if the listener does not know what scopes the thread is in.
    fn capturing(&self, capture: u64) -> Option<Origin>;
    /// This many captures have ever begun, and some are open or none is.
    fn captures_changed(&self, begun: u64, any_open: bool);
    /// A batch, on any thread. `dropped` more records were lost since the last.
    fn receive(&self, operations: &[Operation<'_>], dropped: u64);
    /// The first `batches` have now all been received.
    fn delivered(&self, batches: u64);
    /// A device has faulted, and its unfinished work will never end.
    fn faulted(&self, error: Error);
}

/// Tells a launch from the four billion before it. A record can have 0 if the device made the launch.
pub(crate) type LaunchId = u32;

/// What a launch queues.
#[derive(Clone)]
pub(crate) enum Payload {
    /// Its symbol. The one in its record can be that of a kernel whose module was unloaded.
    Kernel(Arc<CString>),
    /// If it has conditional nodes: with the ids of the nodes that are in no body.
    Graph(Arc<Origins>, Option<Range<u64>>),
    Other,
}

/// A number that the nodes of one executable graph share, those in its bodies too.
pub(crate) fn graph_of(node: u64) -> u32 {
    (node >> 32) as u32
}

/// What records to expect of a launch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Receipt {
    /// They are all within the first so many batches.
    pub batches: u64,
    /// There is at least one, unless it is dropped. A copy of no bytes, for one, has none.
    pub has_record: bool,
    /// There may have been no room for some of them.
    pub is_short: bool,
    /// What its thread has queued last of the kind, unless it has waited since.
    pub behind: Option<Obstacle>,
}

/// Work that holds up a stream and has no record.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Obstacle {
    HostFunction,
    Prefetch,
}

/// A stream, as records number it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StreamNumber {
    pub device: u32,
    pub id: u32,
}

/// One kernel, copy or memset that a device ran.
#[derive(Clone)]
pub(crate) struct Operation<'a> {
    pub launch: LaunchId,
    /// 0 outside a graph.
    pub graph_node: u64,
    pub stream: StreamNumber,
    /// By [`host::nanos`](super::host::nanos). `None` if it did not end.
    pub time: Option<Range<u64>>,
    /// Its own end was wrong, so it is given the start of the next work on its stream.
    pub is_cut: bool,
    /// A kernel's symbol, or what kind of copy it is.
    pub name: &'a [u8],
    pub work: Work,
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Kernel(Shape),
    /// A copy or a memset.
    Copy {
        bytes: u64,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// For each thread.
    pub registers: u16,
    /// For each block, static and dynamic together.
    pub shared_bytes: u32,
}

/// Where each node of a graph was captured, for the nodes of which that is known.
pub(crate) type Origins = HashMap<u64, Origin>;

/// The scopes that were opened during a capture and were open around one node, outermost first.
pub(crate) type Origin = Arc<[Arc<CapturedScope>]>;

/// One scope that was opened during a capture. It belongs to no profiler, so a graph may outlive
/// the one that saw it captured.
pub(crate) struct CapturedScope {
    pub label: Box<str>,
    /// The number of the latest capture as it began.
    pub capture: u64,
    pub outer: Option<Arc<Self>>,
    depth: usize,
}

impl CapturedScope {
    /// Puts a new scope inside the `innermost`, unless that is at the `deepest` level.
    #[cold]
    pub(crate) fn nest(
        innermost: &mut Option<Arc<Self>>,
        capture: u64,
        label: &str,
        deepest: usize,
    ) {
        let depth = innermost.as_ref().map_or(1, |outer| outer.depth + 1);
        if depth <= deepest {
            let outer = innermost.take();
            *innermost = Some(Arc::new(Self { label: label.into(), capture, outer, depth }));
        }
    }
}
