//! What a profiler keeps besides statistics: the trace, and an account of what it left out.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::fit::Fit;
use super::settings::Settings;
use super::{LeftOut, Limit, Reason};
use crate::error::Error;
use crate::output::trace::Slice;
use crate::sync::lock;

/// Full pages are shared with readers, so that a report holds the lock only briefly.
const PAGE: usize = 1024;

/// A slice whose device interval is still on the device's clock, and the way to the host's.
pub(super) type Entry = (Slice, Option<Arc<Fit>>);

/// Why a scope gives no sample.
pub(super) enum Miss {
    LeftOut(Reason),
    Failed(Error),
}

impl From<Limit> for Miss {
    fn from(limit: Limit) -> Self {
        Self::LeftOut(Reason::Over(limit))
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        match error {
            Error::Capturing => Self::LeftOut(Reason::SplitByCapture),
            error => Self::Failed(error),
        }
    }
}

pub(super) struct Ledger {
    pub settings: Settings,
    /// Scopes that have closed and are not yet collected.
    pub pending: AtomicUsize,
    epoch: Instant,
    tracing: AtomicBool,
    book: Mutex<Book>,
}

#[derive(Clone, Default)]
struct Book {
    pages: Vec<Arc<Vec<Entry>>>,
    last_page: Vec<Entry>,
    left_out: BTreeMap<Reason, u64>,
    fault: Option<Error>,
}

impl Ledger {
    pub(super) fn new(settings: Settings) -> Self {
        let tracing = AtomicBool::new(settings.limit(Limit::TraceEvents) > 0);
        Self {
            settings,
            pending: AtomicUsize::new(0),
            epoch: Instant::now(),
            tracing,
            book: Mutex::default(),
        }
    }

    /// Host time is in nanoseconds since the profiler was made.
    pub(super) fn host_time(&self, instant: Instant) -> i64 {
        (instant - self.epoch).as_nanos() as i64
    }

    pub(super) fn now(&self) -> i64 {
        self.host_time(Instant::now())
    }

    /// Whether the trace has room. While it has none, nothing is spent on placing slices.
    pub(super) fn tracing(&self) -> bool {
        self.tracing.load(Ordering::Relaxed)
    }

    /// Takes the entries of `scopes` timed scopes, and counts those with no entry or no room.
    pub(super) fn trace(&self, scopes: usize, entries: impl IntoIterator<Item = Entry>) {
        if scopes == 0 || self.settings.limit(Limit::TraceEvents) == 0 {
            return;
        }
        let mut book = lock(&self.book);
        let room = self.settings.limit(Limit::TraceEvents)
            - book.pages.len() * PAGE
            - book.last_page.len();
        let mut kept = 0;
        for entry in entries.into_iter().take(room) {
            book.last_page.push(entry);
            if book.last_page.len() == PAGE {
                let page = mem::replace(&mut book.last_page, Vec::with_capacity(PAGE));
                book.pages.push(Arc::new(page));
            }
            kept += 1;
        }
        if kept == room && self.tracing() {
            self.tracing.store(false, Ordering::Relaxed);
        }
        book.count(Reason::Over(Limit::TraceEvents), (scopes - kept) as u64);
    }

    pub(super) fn count(&self, reason: Reason, scopes: u64) {
        lock(&self.book).count(reason, scopes);
    }

    pub(super) fn miss(&self, miss: impl Into<Miss>) {
        match miss.into() {
            Miss::LeftOut(reason) => self.count(reason, 1),
            Miss::Failed(error) => {
                self.fault(error);
                self.count(Reason::Failed, 1);
            }
        }
    }

    /// Keeps the first failure: those after it mostly repeat it.
    pub(super) fn fault(&self, error: Error) {
        lock(&self.book).fault.get_or_insert(error);
    }

    /// The slices, on the host's clock, with what was left out and the first failure.
    pub(super) fn read(&self, reset: bool) -> (Vec<Slice>, Vec<LeftOut>, Option<Error>) {
        let mut book = {
            let mut book = lock(&self.book);
            if reset {
                self.tracing.store(self.settings.limit(Limit::TraceEvents) > 0, Ordering::Relaxed);
                mem::take(&mut *book)
            } else {
                book.clone()
            }
        };
        let entries = book.pages.iter().flat_map(|page| page.iter()).chain(&book.last_page);
        let scopes = entries.clone().count();
        let slices: Vec<Slice> = entries.filter_map(place).collect();
        book.count(Reason::Unplaced, (scopes - slices.len()) as u64);

        let left_out = book.left_out.into_iter().map(|(reason, count)| {
            let limit = match reason {
                Reason::Over(limit) => Some(self.settings.limit(limit)),
                _ => None,
            };
            LeftOut { reason, count, limit }
        });
        (slices, left_out.collect(), book.fault)
    }
}

impl Book {
    fn count(&mut self, reason: Reason, scopes: u64) {
        if scopes > 0 {
            *self.left_out.entry(reason).or_default() += scopes;
        }
    }
}

fn place((slice, fit): &Entry) -> Option<Slice> {
    let mut slice = slice.clone();
    if let Some(fit) = fit {
        let device = slice.device.as_mut()?;
        [device.start, device.end] = fit.to_host([device.start, device.end])?;
    }
    Some(slice)
}
