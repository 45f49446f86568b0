//! The trace as a profiler keeps it: in pages, and on the devices' own clocks.

use std::collections::VecDeque;
use std::sync::Arc;

use super::clock_map::ClockMap;
use super::settings::Settings;
use super::totals::Losses;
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

/// The tracks of the names that a thread has given to one timeline.
#[derive(Default)]
pub(super) struct NamedTracks(Vec<(Arc<str>, Arc<Tracks>)>);

impl NamedTracks {
    /// Older ones are made again when they are needed.
    const MOST: usize = 16;

    /// `plain`, with the track that times the scope renamed.
    #[inline]
    pub(super) fn get<'a>(
        &'a mut self,
        plain: &'a Arc<Tracks>,
        name: Option<&Arc<str>>,
    ) -> &'a Arc<Tracks> {
        name.map_or(plain, |name| self.find(plain, name))
    }

    fn find(&mut self, plain: &Tracks, name: &Arc<str>) -> &Arc<Tracks> {
        let known = self.0.iter().rposition(|(known, _)| known == name);
        let entry = known.map(|index| self.0.remove(index)).unwrap_or_else(|| {
            let (mut thread, mut device) = (plain.thread.clone(), plain.device.clone());
            if let Some(track) = device.as_mut().map(|(track, _)| track).or(thread.as_mut()) {
                *track = track.renamed(name.to_string());
            }
            (name.clone(), Arc::new(Tracks { thread, device }))
        });
        self.0.drain(..self.0.len().saturating_sub(Self::MOST - 1));
        self.0.push(entry);
        &self.0[self.0.len() - 1].1
    }

    pub(super) fn latest(&self) -> Option<&str> {
        self.0.last().map(|(name, _)| &**name)
    }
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
    full: VecDeque<Page>,
    last: Vec<Entry>,
    spare: Vec<Page>,
    limit: usize,
    /// If so it takes every entry, and holds up to a page more than its limit.
    keeps_latest: bool,
    /// The oldest entries, which have made room for later ones.
    dropped: usize,
}

type Page = Arc<Vec<Entry>>;

impl Trace {
    pub(super) fn new(settings: &Settings) -> Self {
        let limit = settings.limit(Limit::TraceEvents);
        let pages = (limit / PAGE).min(SPARE_PAGES);
        Self {
            full: VecDeque::with_capacity(pages),
            last: Vec::with_capacity(limit.min(PAGE)),
            spare: (0..pages).map(|_| new_page()).collect(),
            limit,
            keeps_latest: settings.keeps_latest && limit > 0,
            dropped: 0,
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.limit > 0
    }

    fn len(&self) -> usize {
        self.full.len() * PAGE + self.last.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.keeps_latest || self.len() < self.limit
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) -> Result<(), Reason> {
        if !self.has_room() {
            return Err(Reason::Over(Limit::TraceEvents));
        }
        self.last.push(entry);
        if self.last.len() == PAGE {
            self.turn_page();
        }
        Ok(())
    }

    #[cold]
    fn turn_page(&mut self) {
        if self.len() - PAGE >= self.limit
            && let Some(mut oldest) = self.full.pop_front()
        {
            self.dropped += PAGE;
            // It is used again, unless a reader still has it.
            if Arc::get_mut(&mut oldest).map(Vec::clear).is_some() {
                self.spare.push(oldest);
            }
        }
        let mut page = self.spare.pop().unwrap_or_else(new_page);
        std::mem::swap(Arc::make_mut(&mut page), &mut self.last);
        self.full.push_back(page);
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let pages = self.full.iter().cloned().chain([Arc::new(self.last.clone())]).collect();
        Snapshot { pages, excess: self.len().saturating_sub(self.limit), dropped: self.dropped }
    }
}

fn new_page() -> Page {
    Arc::new(Vec::with_capacity(PAGE))
}

/// A trace at one moment.
pub(super) struct Snapshot {
    pages: Vec<Page>,
    /// How many of their first entries are over the limit.
    excess: usize,
    dropped: usize,
}

impl Snapshot {
    /// The slices, on the host's clock. It counts the entries that give none.
    pub(super) fn slices(&self, losses: &mut Losses) -> Vec<Slice> {
        let entries = self.pages.iter().flat_map(|page| page.iter()).skip(self.excess);
        let slices: Vec<_> = entries.clone().filter_map(Entry::to_slice).collect();
        losses.count(Reason::Unplaced, (entries.count() - slices.len()) as u64);
        losses.count(Reason::Over(Limit::TraceEvents), (self.dropped + self.excess) as u64);
        slices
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
