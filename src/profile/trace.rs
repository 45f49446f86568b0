//! The trace as a profiler keeps it: in pages, and on the devices' own clocks.

use std::sync::Arc;

use super::clock_map::ClockMap;
use super::{Limit, Reason};
use crate::output::trace::{Detail, Interval, Slice, Track};

/// Readers share whole pages, so that a snapshot copies next to nothing.
const PAGE: usize = 1024;
/// Up to this many pages are allocated ahead, so that a scope need not. They take no memory until
/// they are written.
const SPARE_PAGES: usize = 256;

/// The tracks that a scope is drawn on. A replay has no thread, and a host scope no device.
pub(super) struct Tracks {
    pub thread: Option<Arc<Track>>,
    /// With no map, its times are on the host's clock already.
    pub device: Option<(Arc<Track>, Option<Arc<ClockMap>>)>,
}

/// A scope's start and end on each of its tracks, by that track's clock.
#[derive(Clone)]
pub(super) struct Placement {
    pub tracks: Arc<Tracks>,
    pub host: [i64; 2],
    pub device: [i64; 2],
    /// Of a kernel or a copy, whose `host` is the moment of its launch.
    pub detail: Option<Arc<Detail>>,
}

impl Placement {
    #[inline]
    pub(super) fn on_host(tracks: Arc<Tracks>, host: [i64; 2]) -> Self {
        Self { tracks, host, device: [0; 2], detail: None }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub label: Arc<str>,
    pub nanos: u64,
    pub at: Placement,
}

pub(super) struct Trace {
    full: Vec<Arc<Vec<Entry>>>,
    last: Vec<Entry>,
    spare: Vec<Arc<Vec<Entry>>>,
    limit: usize,
}

impl Trace {
    pub(super) fn new(limit: usize) -> Self {
        let pages = (limit / PAGE).min(SPARE_PAGES);
        let spare = (0..pages).map(|_| new_page()).collect();
        Self {
            full: Vec::with_capacity(pages),
            last: Vec::with_capacity(limit.min(PAGE)),
            spare,
            limit,
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.limit > 0
    }

    pub(super) fn has_room(&self) -> bool {
        self.full.len() * PAGE + self.last.len() < self.limit
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) -> Result<(), Reason> {
        if !self.has_room() {
            return Err(Reason::Over(Limit::TraceEvents));
        }
        self.last.push(entry);
        if self.last.len() == PAGE {
            let mut page = self.spare.pop().unwrap_or_else(new_page);
            std::mem::swap(Arc::make_mut(&mut page), &mut self.last);
            self.full.push(page);
        }
        Ok(())
    }

    pub(super) fn snapshot(&self) -> Pages {
        Pages(self.full.iter().cloned().chain([Arc::new(self.last.clone())]).collect())
    }
}

fn new_page() -> Arc<Vec<Entry>> {
    Arc::new(Vec::with_capacity(PAGE))
}

/// A trace at one moment.
pub(super) struct Pages(Vec<Arc<Vec<Entry>>>);

impl Pages {
    /// The slices, on the host's clock, and how many more had no sync point to be placed by.
    pub(super) fn slices(&self) -> (Vec<Slice>, u64) {
        let entries = self.0.iter().flat_map(|page| page.iter());
        let slices: Vec<_> = entries.clone().filter_map(Entry::to_slice).collect();
        let unplaced = entries.count() - slices.len();
        (slices, unplaced as u64)
    }
}

impl Entry {
    fn to_slice(&self) -> Option<Slice> {
        let Placement { tracks, host, device, detail } = &self.at;
        let interval = |track: &Arc<Track>, [start, end]: [i64; 2]| Interval {
            track: track.clone(),
            start,
            end,
        };
        let device = match &tracks.device {
            Some((track, Some(map))) => Some(interval(track, map.to_host(*device)?)),
            Some((track, None)) => Some(interval(track, *device)),
            None => None,
        };
        let host = tracks.thread.as_ref().map(|track| interval(track, *host));
        Some(Slice {
            label: self.label.clone(),
            nanos: self.nanos,
            host,
            device,
            detail: detail.clone(),
        })
    }
}
