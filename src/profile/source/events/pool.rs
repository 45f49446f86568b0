//! One context's marks, which its streams share and use again.
//!
//! Making or destroying an event blocks while any thread of the context is blocked on a full queue.
//! So the pool grows ahead of need, and destroys nothing before the context goes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::overlap::Recent;
use crate::backend::profile::Device;
use crate::backend::{Mark, StreamRef};
use crate::error::Result;
use crate::profile::model::{DeviceTrack, Overlap, Shared};
use crate::profile::source::clock::{Anchor, Clock};
use crate::sync::lock;

/// The pool grows by this many pairs, which is more than a stream leaves uncollected.
pub(super) const STEP: usize = 48;

/// Boxed and used again, so that a scope is small to move.
pub(super) type Pair = Box<Marks>;

/// The marks at a scope's two ends, with what places them in the trace.
pub(super) struct Marks {
    pub ends: [Mark; 2],
    /// `None` if the trace had no room as the scope began.
    pub track: Option<Arc<DeviceTrack>>,
    /// What each end is placed from. With none for the end, the scope's length places it.
    pub anchors: [Option<Arc<Anchor>>; 2],
    /// Once it is read: when it opened by the host's clock, and its length.
    pub reading: Option<(i64, u64)>,
}

fn pair(ends: [Mark; 2]) -> Pair {
    Box::new(Marks { ends, track: None, anchors: [None, None], reading: None })
}

pub(in crate::profile::source) struct Pool {
    free: Mutex<Vec<Pair>>,
    /// The length of that list.
    available: AtomicUsize,
    made: AtomicUsize,
    /// If not, nothing is pooled, and each scope has its stream make marks.
    shares_marks: bool,
    pub clock: Clock,
    pub(super) recent: Mutex<Recent>,
    device: Arc<dyn Device>,
}

impl Pool {
    pub(in crate::profile::source) fn new(device: Arc<dyn Device>, shared: Arc<Shared>) -> Self {
        Self {
            free: Mutex::default(),
            available: 0.into(),
            made: 0.into(),
            shares_marks: device.shares_marks(),
            clock: Clock::new(device.clone(), shared),
            recent: Recent::new(device.queues()).into(),
            device,
        }
    }

    /// Whether so many pairs can be taken with no event made.
    #[inline]
    pub(super) fn holds(&self, pairs: usize) -> bool {
        self.available.load(Relaxed) >= pairs || !self.shares_marks
    }

    #[inline]
    pub(super) fn take(&self, on: StreamRef<'_>) -> Result<Pair> {
        if !self.shares_marks {
            return on.pair([None, None]).map(pair);
        }
        loop {
            let mut free = lock(&self.free);
            if let Some(pair) = free.pop() {
                self.available.store(free.len(), Relaxed);
                return Ok(pair);
            }
            drop(free);
            self.grow()?;
        }
    }

    /// Sets a stream's finished scopes beside the other streams'. Gives what is known so far.
    pub(super) fn compare(&self, stream: u64, finished: &mut Vec<Pair>) -> Overlap {
        lock(&self.recent).add(stream, finished, self.shares_marks)
    }

    /// How the streams overlapped since the last call that `resets`.
    pub(in crate::profile::source) fn overlap(&self, resets: bool) -> Overlap {
        let mut recent = lock(&self.recent);
        let found = recent.judge();
        if resets {
            recent.reset();
        }
        found
    }

    /// Leaves in the list what other scopes can use.
    pub(super) fn recycle(&self, pairs: &mut Vec<Pair>) {
        pairs.retain_mut(|pair| {
            pair.track = None;
            pair.anchors = [None, None];
            self.shares_marks
        });
    }

    /// Empties the list.
    pub(super) fn give_back(&self, pairs: &mut Vec<Pair>) {
        self.recycle(pairs);
        if pairs.is_empty() {
            return;
        }
        let mut free = lock(&self.free);
        // Room for all, so that a warm scope allocates nothing.
        let room = self.made.load(Relaxed).saturating_sub(free.len());
        free.reserve(room);
        free.append(pairs);
        self.available.store(free.len(), Relaxed);
    }

    #[cold]
    pub(super) fn grow(&self) -> Result<()> {
        let make = |_| Ok(pair([self.device.new_mark()?, self.device.new_mark()?]));
        let mut new = (0..STEP).map(make).collect::<Result<Vec<_>>>()?;
        self.made.fetch_add(STEP, Relaxed);
        self.give_back(&mut new);
        Ok(())
    }
}
