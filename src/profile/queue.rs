//! One stream's closed scopes, in the order that the device will reach them.

#[cfg(feature = "opencl")]
mod markers;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use cudarc::driver::CudaStream;

use super::anchors::Anchor;
use super::device::Device;
use super::ledger::{Entry, Ledger, Miss};
use super::nesting;
use super::tree::Account;
use crate::backend::cuda::event::Event;
use crate::backend::{Mark, Wait};
use crate::error::Result;
use crate::output::trace::{Interval, Slice, Track};
use crate::sync::lock;

/// A stream is looked at after this many scopes, so that few polls find nothing.
const EVERY: usize = 32;
/// The most scopes collected under one hold of the lock.
const BATCH: usize = 256;
/// The most event pairs that a stream keeps for reuse.
const POOL: usize = 1024;
/// A scope longer than this, in nanoseconds, has its end placed from an anchor of its own: its
/// `f32` duration is too coarse to keep its last child inside it.
const LONG: i64 = 1_000_000_000;

pub(super) struct Queue {
    pub track: Arc<Track>,
    /// For the graphs captured on this stream, which may be launched on any.
    pub graph_track: Arc<Track>,
    inner: Mutex<Inner>,
    pub source: Source,
}

pub(super) enum Source {
    Cuda(Arc<Device>),
    #[cfg(feature = "opencl")]
    OpenCl(super::opencl::Watched),
}

#[derive(Default)]
struct Inner {
    pending: VecDeque<Pending>,
    /// How many scopes have ever been closed here.
    closed: usize,
    /// Each keeps its anchor for its next use, so that threads seldom meet at the device's lock.
    pool: Vec<Begun>,
}

/// Shared only so that a report can wait for it without holding the lock.
struct Pair {
    begin: Mark,
    end: Mark,
}

pub(super) struct Begun {
    pub start: i64,
    pair: Arc<Pair>,
    /// `None` if the trace was full, and on OpenCL.
    anchor: Option<Arc<Anchor>>,
}

struct Pending {
    begun: Begun,
    end_anchor: Option<Arc<Anchor>>,
    /// By the host's clock.
    end: i64,
    /// `None` if the trace was full.
    thread: Option<Arc<Track>>,
    account: Account,
}

impl Queue {
    pub(super) fn new(source: Source, name: String) -> Self {
        let (track, graph_track) = (Track::new(name.clone()), Track::new(name + " graphs"));
        Self { track, graph_track, inner: Mutex::default(), source }
    }

    /// The device of a queue that is known to be a CUDA stream's.
    pub(super) fn device(&self) -> Result<&Device> {
        match &self.source {
            Source::Cuda(device) => Ok(device),
            #[cfg(feature = "opencl")]
            Source::OpenCl(_) => Err(crate::Error::DifferentClocks),
        }
    }

    /// Whether the application has let go of what this queue's scopes ran on.
    pub(super) fn is_abandoned(&self) -> bool {
        match &self.source {
            Source::Cuda(device) => device.context.is_abandoned(),
            #[cfg(feature = "opencl")]
            Source::OpenCl(watched) => watched.is_abandoned(),
        }
    }

    /// Records on a stream that is not capturing. A record blocks while the driver's queue is
    /// full, so none is made under the lock.
    #[inline]
    pub(super) fn begin(&self, stream: &CudaStream, ledger: &Ledger) -> Result<Begun> {
        let pooled = lock(&self.inner).pool.pop();
        let mut begun = pooled.map_or_else(|| self.new_pair(), Ok)?;
        begun.start = ledger.now();
        if !ledger.tracing() {
            begun.anchor = None;
        } else if begun.anchor.as_ref().is_none_or(|anchor| anchor.expires <= begun.start) {
            begun.anchor = Some(self.device()?.anchor(ledger)?);
            begun.start = ledger.now();
        }
        begun.pair.begin.cuda()?.record_uncaptured(stream)?;
        Ok(begun)
    }

    #[cold]
    fn new_pair(&self) -> Result<Begun> {
        let event = || Event::new(self.device()?.context.clone()).map(Mark::Cuda);
        let pair = Arc::new(Pair { begin: event()?, end: event()? });
        Ok(Begun { start: 0, pair, anchor: None })
    }

    #[inline]
    pub(super) fn end(
        &self,
        stream: &CudaStream,
        begun: Begun,
        account: Account,
        end: i64,
        ledger: &Ledger,
    ) -> Result<(), Miss> {
        begun.pair.end.cuda()?.record(stream)?;
        let is_long = begun.anchor.is_some() && end - begun.start > LONG;
        let end_anchor = is_long.then(|| self.device()?.anchor(ledger)).transpose()?;
        self.push(begun, end_anchor, account, end, ledger);
        Ok(())
    }

    #[inline]
    fn push(
        &self,
        begun: Begun,
        end_anchor: Option<Arc<Anchor>>,
        account: Account,
        end: i64,
        ledger: &Ledger,
    ) {
        let thread = ledger.tracing().then(nesting::track);
        let scope = Pending { begun, end_anchor, end, thread, account };
        ledger.pending.fetch_add(1, Relaxed);
        let mut inner = lock(&self.inner);
        inner.pending.push_back(scope);
        inner.closed += 1;
        if inner.closed.is_multiple_of(EVERY) {
            self.collect(inner, ledger);
        }
    }

    pub(super) fn pending(&self) -> usize {
        lock(&self.inner).pending.len()
    }

    /// Collects a batch, unless another thread is here.
    pub(super) fn collect_in_passing(&self, ledger: &Ledger) {
        if let Ok(inner) = self.inner.try_lock() {
            self.collect(inner, ledger);
        }
    }

    /// Marks the scopes closed so far, for [`catch_up`](Self::catch_up).
    pub(super) fn closed(&self) -> usize {
        lock(&self.inner).closed
    }

    /// Collects the first `closed` scopes: all of them if it may `wait`, else the finished ones.
    pub(super) fn catch_up(&self, closed: usize, wait: bool, ledger: &Ledger) {
        loop {
            self.collect(lock(&self.inner), ledger);
            let inner = lock(&self.inner);
            let next =
                inner.pending.front().filter(|_| inner.closed - inner.pending.len() < closed);
            let Some(pair) = next.map(|next| next.begun.pair.clone()) else { return };
            drop(inner);
            // Unlike a poll, these reads are sure to notice a fault.
            let reading = match wait {
                true => pair.end.since(&pair.begin, Wait::Sleep).map(Some),
                false => pair.end.try_since(&pair.begin),
            };
            match reading {
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(error) => {
                    let mut inner = lock(&self.inner);
                    if inner
                        .pending
                        .front()
                        .is_some_and(|next| Arc::ptr_eq(&next.begun.pair, &pair))
                    {
                        inner.pending.pop_front();
                        ledger.pending.fetch_sub(1, Relaxed);
                        ledger.miss(error);
                    }
                }
            }
        }
    }

    fn collect(&self, mut inner: MutexGuard<'_, Inner>, ledger: &Ledger) {
        let mut entries = Vec::with_capacity(if ledger.tracing() { 2 * EVERY } else { 0 });
        let (mut timed, before) = (0, inner.pending.len());
        for _ in 0..BATCH {
            let Some(Pair { begin, end }) = inner.pending.front().map(|next| &*next.begun.pair)
            else {
                break;
            };
            let Some(reading) = end.poll(begin).transpose() else { break };
            let Some(mut scope) = inner.pending.pop_front() else { break };
            let nanos = match reading {
                Ok(duration) => duration.as_nanos() as u64,
                Err(error) => {
                    ledger.miss(error);
                    continue;
                }
            };
            scope.account.record(nanos, (scope.end - scope.begun.start) as u64);
            timed += 1;
            if ledger.tracing() {
                entries.extend(self.entry(&mut scope, nanos, ledger));
            }
            let reusable = matches!(self.source, Source::Cuda(_));
            if reusable && inner.pool.len() < POOL && Arc::strong_count(&scope.begun.pair) == 1 {
                inner.pool.push(scope.begun);
            }
        }
        ledger.pending.fetch_sub(before - inner.pending.len(), Relaxed);
        ledger.trace(timed, entries);
    }

    /// `None` if the trace was full when the scope began.
    fn entry(&self, scope: &mut Pending, nanos: u64, ledger: &Ledger) -> Option<Entry> {
        let host =
            Interval { track: scope.thread.take()?, start: scope.begun.start, end: scope.end };
        let pair = &scope.begun.pair;
        let (start, end, fit) = match &self.source {
            Source::Cuda(device) => {
                let locate = |mark: &Mark, anchor| {
                    let found = device.anchors.locate(mark.cuda().ok()?, anchor, ledger);
                    found.map_err(|error| ledger.fault(error)).ok()?
                };
                let start = locate(&pair.begin, scope.begun.anchor.as_deref()?);
                let end = scope.end_anchor.as_deref().and_then(|anchor| locate(&pair.end, anchor));
                (start, end, &device.anchors.fit)
            }
            #[cfg(feature = "opencl")]
            Source::OpenCl(watched) => (markers::start(pair, ledger), None, &watched.clock.fit),
        };
        let device = start.map(|start| Interval {
            track: self.track.clone(),
            start,
            end: end.unwrap_or(start + nanos as i64),
        });
        let label = scope.account.node.label.clone();
        Some((Slice { label, nanos, host: Some(host), device }, Some(fit.clone())))
    }
}
