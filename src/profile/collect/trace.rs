//! The trace as a profiler keeps it: in pages, and on the devices' own clocks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use crate::output::trace::{Detail, Interval, Slice, Track};
use crate::profile::model::{Limit, Losses, Note, Reason, Settings, TraceEntry};

/// Readers share whole pages, so that a snapshot copies next to nothing.
const PAGE: usize = 1024;
/// Up to this many pages are allocated ahead, so that a scope need not. They take no memory until
/// they are written.
const SPARE_PAGES: usize = 256;

pub(super) struct Trace {
    full: VecDeque<Page>,
    last: Vec<TraceEntry>,
    spare: Vec<Page>,
    limit: usize,
    /// If so it takes every entry, and holds up to a page more than its limit.
    keeps_latest: bool,
    /// The oldest entries, which have made room for later ones.
    dropped: usize,
}

type Page = Arc<Vec<TraceEntry>>;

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

    fn len(&self) -> usize {
        self.full.len() * PAGE + self.last.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.keeps_latest || self.len() < self.limit
    }

    #[inline]
    pub(super) fn push(&mut self, entry: TraceEntry) {
        self.last.push(entry);
        if self.last.len() == PAGE {
            self.turn_page();
        }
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

    pub(super) fn pages(&self) -> Pages {
        let pages = self.full.iter().cloned().chain([Arc::new(self.last.clone())]).collect();
        Pages { pages, excess: self.len().saturating_sub(self.limit), dropped: self.dropped }
    }
}

fn new_page() -> Page {
    Arc::new(Vec::with_capacity(PAGE))
}

/// A trace at one moment.
pub(super) struct Pages {
    pages: Vec<Page>,
    /// How many of their first entries are over the limit.
    excess: usize,
    dropped: usize,
}

impl Pages {
    /// For entries that only this read shows.
    pub(super) fn push(&mut self, entries: Vec<TraceEntry>) {
        self.pages.push(Arc::new(entries));
    }

    /// The slices, on the host's clock. It counts the entries that give none. The `names` are those
    /// of gaps and driver calls.
    pub(super) fn slices(
        &self,
        labels: &HashMap<u64, Arc<str>>,
        names: &[&str],
        losses: &mut Losses,
    ) -> Vec<Slice> {
        let names: Vec<_> = names.iter().map(|name| Arc::from(*name)).collect();
        let entries = self.pages.iter().flat_map(|page| page.iter()).skip(self.excess);
        let slices: Vec<_> =
            entries.clone().filter_map(|entry| to_slice(entry, labels, &names)).collect();
        losses.count(Reason::Unplaced, (entries.count() - slices.len()) as u64);
        losses.untraced += (self.dropped + self.excess) as u64;
        slices
    }
}

/// How much of the profile a trace with these slices covers.
pub(super) fn part_kept(slices: &[Slice], is_full: bool, settings: &Settings) -> Option<Note> {
    let is_latest = settings.keeps_latest;
    let ends = slices.iter().flat_map(|slice| slice.device.as_ref().or(slice.host.as_ref()));
    let ends = ends.map(|interval| interval.end);
    let length = Duration::from_nanos(ends.clone().max()?.abs_diff(ends.min()?));
    match is_full {
        true => Some(Note::TracePart { is_latest, length }),
        false => settings.is_window.then_some(Note::WholeTrace),
    }
}

fn to_slice(
    entry: &TraceEntry,
    labels: &HashMap<u64, Arc<str>>,
    names: &[Arc<str>],
) -> Option<Slice> {
    let name = usize::try_from(!entry.label).ok().and_then(|index| names.get(index));
    let interval =
        |track: &Arc<Track>, [start, end]: [i64; 2]| Interval { track: track.clone(), start, end };
    let mut slice = Slice {
        label: name.or(labels.get(&entry.label))?.clone(),
        nanos: entry.nanos,
        host: entry.host.as_ref().map(|(track, time)| interval(track, *time)),
        device: None,
        detail: None,
    };
    if let Some((on, time)) = &entry.device {
        let time = on.clock.as_ref().map_or(Some(*time), |clock| clock.to_host(*time))?;
        slice.device = Some(interval(&on.track, time));
        slice.detail.clone_from(&on.detail);
    }
    if name.is_some() {
        let detail = if slice.device.is_some() { Detail::Gap } else { Detail::DriverCall };
        slice.detail = Some(Arc::new(detail));
    }
    Some(slice)
}
