//! Scopes inside graphs: which scope each of the ring's records belongs to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;

use super::anchors::LIFETIME;
use super::fit::Fit;
use super::ledger::{Ledger, Miss};
use super::tree::Account;
use super::{Limit, Reason};
use crate::backend::cuda::capture::Capture;
use crate::backend::cuda::context::{Context, Retained};
use crate::backend::cuda::event::Event;
use crate::backend::cuda::probe::{Probe, Sighting};
use crate::backend::cuda::stamp::{Lease, Record, Stamps};
use crate::backend::cuda::stream::is_per_thread;
use crate::backend::{Wait, nap};
use crate::error::{Error, Result};
use crate::output::trace::{Interval, Slice, Track};
use crate::sync::lock;

/// The most records read under one hold of the lock.
const BATCH: usize = 4096;
const ORPHAN_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Graphs {
    inner: Mutex<Inner>,
    /// From the clock that the stamps read.
    fit: Arc<Fit>,
    stamps: Stamps,
    context: Context,
}

struct Inner {
    /// By cell. A cell whose scope got only its first stamp is never used again, since that stamp
    /// leaves it looking busy.
    sites: HashMap<usize, Site>,
    free_cells: Vec<usize>,
    cells_made: usize,
    records_read: u64,
    probe: Probe,
    /// Marks the end of the kernel that reads the clock.
    probed: Event,
    /// A reading of the clock that the device had not got to when last looked at.
    unsettled: Option<Sighting>,
    next_sighting: i64,
}

/// One scope in one captured graph.
struct Site {
    account: Account,
    track: Arc<Track>,
    /// `None` once it is known to be gone.
    stream: Option<Weak<CudaStream>>,
    lease: Weak<Lease>,
    replays: u64,
}

/// A scope that has its first stamp.
pub(super) struct Stamped {
    capture: u64,
    cell: usize,
    lease: Weak<Lease>,
}

impl Graphs {
    /// Waits for the device.
    pub(super) fn load(context: &Context, ledger: &Ledger) -> Result<Self> {
        let [cells, slots] =
            [Limit::GraphScopes, Limit::RingSlots].map(|l| ledger.settings.limit(l));
        let inner = Mutex::new(Inner {
            sites: HashMap::new(),
            free_cells: Vec::new(),
            cells_made: 0,
            records_read: 0,
            probe: Probe::new(context.clone())?,
            probed: Event::new(context.clone())?,
            unsettled: None,
            next_sighting: 0,
        });
        let stamps = Stamps::load(context.clone(), cells, slots)?;
        let graphs = Self { inner, fit: Arc::default(), stamps, context: context.clone() };
        {
            // A kernel's first launch is too slow to be seen sharply.
            let inner = &mut *lock(&graphs.inner);
            graphs.stamps.sight(&inner.probe, &inner.probed)?;
            inner.probed.since(&inner.probed, Wait::Driver)?;
            graphs.sight(inner, ledger)?;
        }
        Ok(graphs)
    }

    pub(super) fn begin(
        &self,
        stream: &CudaStream,
        capture: Capture,
        ledger: &Ledger,
    ) -> Result<Stamped, Miss> {
        let cell = self.take_cell(ledger).or_else(|| {
            self.catch_up(ledger);
            self.take_cell(ledger)
        });
        let cell = cell.ok_or(Limit::GraphScopes)?;
        Ok(Stamped { capture: capture.id, cell, lease: self.stamps.begin(stream, &capture, cell)? })
    }

    fn take_cell(&self, ledger: &Ledger) -> Option<usize> {
        let mut inner = lock(&self.inner);
        inner.free_cells.pop().or_else(|| {
            let cell = (inner.cells_made..ledger.settings.limit(Limit::GraphScopes)).next()?;
            inner.cells_made += 1;
            Some(cell)
        })
    }

    pub(super) fn end(
        &self,
        stream: &Arc<CudaStream>,
        Stamped { capture, cell, lease }: Stamped,
        account: Account,
        track: &Arc<Track>,
    ) -> Result<(), Miss> {
        if Capture::of(&self.context, stream)?.is_none_or(|now| now.id != capture) {
            return Err(Miss::LeftOut(Reason::SplitByCapture));
        }
        let site = Site {
            account,
            track: track.clone(),
            stream: Some(Arc::downgrade(stream)),
            lease,
            replays: 0,
        };
        lock(&self.inner).sites.insert(cell, site);
        Ok(self.stamps.end(stream, cell)?)
    }

    /// Waits for the streams that living graphs were captured on, where cudarc launches them.
    pub(super) fn wait(&self, ledger: &Ledger) {
        let streams: HashMap<_, _> = (lock(&self.inner).sites.values())
            .filter(|site| site.lease.strong_count() > 0)
            .filter_map(|site| site.stream.clone().map(|stream| (stream.as_ptr(), stream)))
            .collect();
        let streams = streams.values().filter_map(Weak::upgrade).map(Retained::new);
        for stream in streams.filter(|stream| !is_per_thread(stream)) {
            let waited = Event::new(self.context.clone()).and_then(|event| {
                event.record(&stream).and_then(|()| event.since(&event, Wait::Sleep))
            });
            match waited {
                Ok(_) | Err(Error::Capturing) => {}
                Err(error) => ledger.fault(error),
            }
        }
        self.wait_for_orphans();
    }

    /// A graph whose stream is gone has most likely been dropped too, and then its lease ends with
    /// its last replay. It may live on elsewhere, so this waits for each only once, and not long.
    fn wait_for_orphans(&self) {
        let leases: Vec<_> = (lock(&self.inner).sites.values_mut())
            .filter_map(|site| {
                site.stream.take_if(|stream| stream.strong_count() == 0).map(|_| site.lease.clone())
            })
            .collect();
        let began = Instant::now();
        while leases.iter().any(|lease| lease.strong_count() > 0) && began.elapsed() < ORPHAN_WAIT {
            nap(began.elapsed());
        }
    }

    pub(super) fn is_unused(&self) -> bool {
        lock(&self.inner).sites.is_empty()
    }

    /// Collects a batch, unless another thread is here.
    pub(super) fn collect_in_passing(&self, ledger: &Ledger) {
        if let Ok(mut inner) = self.inner.try_lock() {
            self.collect(&mut inner, ledger);
        }
    }

    /// Collects all that the ring holds, and frees the cells of graphs that are gone.
    pub(super) fn catch_up(&self, ledger: &Ledger) {
        // A graph that was gone before the ring was read has no record left in it.
        let gone: Vec<_> = (lock(&self.inner).sites.iter())
            .filter(|(_, site)| site.lease.strong_count() == 0)
            .map(|(cell, site)| (*cell, site.lease.clone()))
            .collect();
        for _ in 0..ledger.settings.limit(Limit::RingSlots) / BATCH + 2 {
            if self.collect(&mut lock(&self.inner), ledger) {
                break;
            }
        }
        let mut inner = lock(&self.inner);
        for (cell, lease) in gone {
            // Another thread may have freed the cell, and given it out again.
            if inner.sites.get(&cell).is_some_and(|site| site.lease.ptr_eq(&lease)) {
                inner.sites.remove(&cell);
                inner.free_cells.push(cell);
            }
        }
    }

    /// Collects a batch, and says whether that emptied the ring.
    fn collect(&self, inner: &mut Inner, ledger: &Ledger) -> bool {
        let (mut timed, mut entries, mut emptied) = (0, Vec::new(), false);
        for _ in 0..BATCH {
            match self.stamps.next(&mut inner.records_read) {
                None => {
                    emptied = true;
                    break;
                }
                Some(Record::Lost(count)) => ledger.count(Reason::Over(Limit::RingSlots), count),
                Some(Record::Overlapped) => ledger.count(Reason::Overlapped, 1),
                Some(Record::Replay { cell, begin, end }) => {
                    let (Some(site), Some(nanos)) =
                        (inner.sites.get_mut(&cell), end.checked_sub(begin))
                    else {
                        ledger.count(Reason::Failed, 1);
                        continue;
                    };
                    if site.sample(nanos, ledger.settings.one_in) {
                        timed += 1;
                        let entry = || (site.slice(begin, nanos), Some(self.fit.clone()));
                        entries.extend(ledger.tracing().then(entry));
                    }
                }
            }
        }
        if !entries.is_empty() || inner.unsettled.is_some() {
            self.sight(inner, ledger).unwrap_or_else(|error| ledger.fault(error));
        }
        ledger.trace(timed, entries);
        emptied
    }

    /// Ties the stamps' clock to the host's, if that is due and the last try is over.
    fn sight(&self, inner: &mut Inner, ledger: &Ledger) -> Result<()> {
        if inner.unsettled.is_none() && ledger.now() >= inner.next_sighting {
            inner.unsettled = Some(self.stamps.sight(&inner.probe, &inner.probed)?);
            inner.next_sighting = ledger.now() + LIFETIME;
        }
        if let Some(Sighting { at, sharp }) = inner.unsettled
            && inner.probed.poll(&inner.probed)?.is_some()
        {
            self.fit.add(self.stamps.sighted() as i64, ledger.host_time(at), sharp);
            inner.unsettled = None;
        }
        Ok(())
    }
}

impl Site {
    /// Counts a replay, and says whether it is one that sampling keeps.
    fn sample(&mut self, nanos: u64, one_in: u32) -> bool {
        let kept = self.replays.is_multiple_of(one_in.into());
        self.replays += 1;
        if kept {
            self.account.record(nanos, 0);
        } else {
            self.account.own(nanos);
        }
        kept
    }

    fn slice(&self, begin: u64, nanos: u64) -> Slice {
        let (start, end) = (begin as i64, (begin + nanos) as i64);
        let device = Some(Interval { track: self.track.clone(), start, end });
        Slice { label: self.account.node.label.clone(), nanos, host: None, device }
    }
}
