//! Pairs each exit from a span with its entry.
//!
//! Entries are kept by thread and not in the span, which may be entered on many threads at once.
//! A guard that is held across an `.await` may exit on another thread. Such a stray exit does not
//! say whose entry it ends, so an entry is given up only once it can be nobody else's.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tracing_core::span::Id;

use crate::profile::Span;
use crate::sync::lock;

/// A layer's number and a span's id.
type Key = (u64, u64);
type Entries = Arc<Mutex<Vec<Entry>>>;

struct Entry {
    key: Key,
    /// `None` with no profiler. The entry is still kept, or its exit would end an outer one.
    span: Option<Span>,
}

/// Locked before any thread's entries.
static SHARED: Mutex<Shared> = Mutex::new(Shared { threads: Vec::new(), strays: BTreeMap::new() });
/// Whether [`Shared::strays`] has anything, so that an ordinary exit need not look.
static ANY_STRAYS: AtomicBool = AtomicBool::new(false);

struct Shared {
    threads: Vec<Entries>,
    /// Stray exits that have no entry yet, less the entries of threads that have ended. A span is
    /// here only while it has entries or exits to match, and at most until it closes.
    strays: BTreeMap<Key, isize>,
}

/// One layer's entries.
pub(super) struct Entered(u64);

impl Entered {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub(super) fn enter(&self, id: &Id, begin: impl FnOnce() -> Option<Span>) {
        // Outside the lock: `begin` runs user code, which may enter a span.
        let entry = Entry { key: (self.0, id.into_u64()), span: begin() };
        let _ = THREAD.try_with(|thread| lock(&thread.0).push(entry));
    }

    pub(super) fn exit(&self, id: &Id) {
        let key = (self.0, id.into_u64());
        let Ok(own) = THREAD.try_with(|thread| take_last(&thread.0, key)) else { return };
        let is_stray = own.map(|mut entry| drop(entry.span.take())).is_none();
        // After an ordinary exit too: with one entry fewer, a stray's may now be known.
        if is_stray || ANY_STRAYS.load(Relaxed) {
            let _outside_the_lock = lock(&SHARED).match_strays(key, is_stray.into());
        }
    }

    pub(super) fn close(&self, id: &Id) {
        if ANY_STRAYS.load(Relaxed) {
            lock(&SHARED).set_strays((self.0, id.into_u64()), 0);
        }
    }
}

/// A layer can be reloaded away while spans are entered.
impl Drop for Entered {
    fn drop(&mut self) {
        let (mut lost, mut shared) = (Vec::new(), lock(&SHARED));
        shared.strays.retain(|(layer, _), _| *layer != self.0);
        for entries in &shared.threads {
            lost.extend(lock(entries).extract_if(.., |entry| entry.key.0 == self.0));
        }
    }
}

impl Shared {
    /// Counts `more` stray exits, and takes out the entries that are now known to be theirs.
    fn match_strays(&mut self, key: Key, more: isize) -> Vec<Entry> {
        let (strays, mut lost) = (self.strays.get(&key).unwrap_or(&0) + more, Vec::new());
        if strays <= 0 {
            self.set_strays(key, strays);
            return lost;
        }
        // Set first, so that an exit which this count misses comes here afterwards.
        ANY_STRAYS.store(true, Relaxed);
        let count = |entries: &Entries| {
            lock(entries).iter().filter(|entry: &&Entry| entry.key == key).count() as isize
        };
        let counts: Vec<_> = self.threads.iter().map(count).collect();
        let all: isize = counts.iter().sum();
        // The span may have been entered before there was a layer.
        let strays = strays.min(all);
        for (entries, here) in self.threads.iter().zip(counts) {
            // All the other threads' entries together cannot account for these.
            lost.extend((0..strays - (all - here)).filter_map(|_| take_last(entries, key)));
        }
        self.set_strays(key, strays - lost.len() as isize);
        lost
    }

    fn set_strays(&mut self, key: Key, strays: isize) {
        match strays {
            0 => self.strays.remove(&key),
            _ => self.strays.insert(key, strays),
        };
        ANY_STRAYS.store(!self.strays.is_empty(), Relaxed);
    }
}

fn take_last(entries: &Entries, key: Key) -> Option<Entry> {
    let mut entries = lock(entries);
    entries.iter().rposition(|entry| entry.key == key).map(|index| entries.remove(index))
}

/// An exit takes the span out first. Any other moment would give it a false end.
impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(span) = self.span.take() {
            span.abandon();
        }
    }
}

struct Thread(Entries);

thread_local! {
    static THREAD: Thread = {
        let entries = Entries::default();
        lock(&SHARED).threads.push(entries.clone());
        Thread(entries)
    };
}

impl Drop for Thread {
    fn drop(&mut self) {
        let (mut lost, mut shared) = (Vec::new(), lock(&SHARED));
        shared.threads.retain(|entries| !Arc::ptr_eq(entries, &self.0));
        let left = std::mem::take(&mut *lock(&self.0));
        // All are taken off first, or the exits of the rest would be matched to other threads.
        for entry in &left {
            *shared.strays.entry(entry.key).or_default() -= 1;
        }
        for entry in left {
            lost.extend(shared.match_strays(entry.key, 0));
            lost.push(entry);
        }
    }
}
