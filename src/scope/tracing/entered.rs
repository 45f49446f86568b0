//! Pairs each exit from a span with its entry.
//!
//! Entries are kept by thread and not in the span, which may be entered on many threads at once.
//! A guard that is held across an `.await` may exit on another thread. Such a stray exit does not
//! say whose entry it ends, so an entry is given up only once it can be nobody else's.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use hashbrown::HashMap;
use tracing_core::span::Id;

use crate::backend::fork::PerProcess;
use crate::profile::Span;
use crate::sync::lock;

/// A layer's number. The tests count how often it is compared or hashed.
#[derive(Clone, Copy, Eq)]
#[cfg_attr(not(test), derive(PartialEq, Hash))]
struct Layer(u64);

/// With a span's id.
type Key = (Layer, u64);

/// Locked before any thread's entries.
static SHARED: PerProcess<Mutex<Shared>> = PerProcess::new();
/// Whether [`Shared::strays`] has anything, so that an ordinary exit need not look.
static ANY_STRAYS: AtomicBool = AtomicBool::new(false);

thread_local!(static THREAD: PerProcess<Thread> = const { PerProcess::new() });

/// One layer's entries.
pub(super) struct Entered(Layer);

impl Entered {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Layer(NEXT.fetch_add(1, Relaxed)))
    }

    pub(super) fn enter(&self, id: &Id, entry: Entry) {
        Thread::with_entries(|entries| entries.push((self.0, id.into_u64()), entry));
    }

    pub(super) fn exit(&self, id: &Id) {
        let key = (self.0, id.into_u64());
        let Some(own) = Thread::with_entries(|entries| entries.pop(key)) else { return };
        let is_stray = own.map(Entry::exit).is_none();
        // After an ordinary exit too: with one entry fewer, a stray's may now be known.
        if is_stray || ANY_STRAYS.load(Relaxed) {
            let _outside_the_lock = lock(SHARED.get()).match_strays(key, is_stray.into());
        }
    }

    pub(super) fn close(&self, id: &Id) {
        if ANY_STRAYS.load(Relaxed) {
            lock(SHARED.get()).set_strays((self.0, id.into_u64()), 0);
        }
    }
}

/// A layer can be reloaded away while spans are entered.
impl Drop for Entered {
    fn drop(&mut self) {
        let mut lost = Vec::new();
        let mut shared = lock(SHARED.get());
        shared.strays.retain(|(layer, _), _| *layer != self.0);
        for entries in &shared.threads {
            lost.extend(lock(entries).by_key().extract_if(|(layer, _), _| *layer == self.0));
        }
        drop(shared);
        drop(lost);
    }
}

/// It is dropped outside the locks here.
#[derive(Default)]
pub(super) struct Entry {
    /// `None` if no profiler was installed.
    pub span: Option<Span>,
    #[cfg(feature = "nvtx")]
    pub _range: Option<crate::scope::nvtx::Range>,
    pub _counted: Option<Arc<()>>,
}

impl Entry {
    fn exit(mut self) {
        self.span = None;
    }
}

/// Any other moment than its exit would give the scope a false end.
impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(span) = self.span.take() {
            span.abandon();
        }
    }
}

/// One thread's entries, the outermost first. Those with no scope are kept too, or their exits would
/// end outer ones.
#[derive(Default)]
struct Entries {
    /// Tasks can hold thousands of entries and exit them in any order, so these are looked up.
    older: HashMap<Key, Vec<Entry>>,
    /// At most [`Self::RECENT`]. Searching them is quicker, and allocates nothing.
    recent: Vec<(Key, Entry)>,
}

impl Entries {
    const RECENT: usize = 32;

    #[inline]
    fn push(&mut self, key: Key, entry: Entry) {
        if self.recent.len() == Self::RECENT {
            self.by_key();
        }
        self.recent.push((key, entry));
    }

    /// Takes out a span's innermost entry.
    #[inline]
    fn pop(&mut self, key: Key) -> Option<Entry> {
        if let Some(index) = self.recent.iter().rposition(|(recent, _)| *recent == key) {
            return Some(self.recent.remove(index).1);
        }
        let mut entries = self.older.remove(&key)?;
        let innermost = entries.pop();
        if !entries.is_empty() {
            self.older.insert(key, entries);
        }
        innermost
    }

    fn depth(&self, key: Key) -> isize {
        let recent = self.recent.iter().filter(|(recent, _)| *recent == key).count();
        (recent + self.older.get(&key).map_or(0, Vec::len)) as isize
    }

    /// Moves the recent entries in with the older ones, and gives them all.
    #[cold]
    fn by_key(&mut self) -> &mut HashMap<Key, Vec<Entry>> {
        for (key, entry) in self.recent.drain(..) {
            self.older.entry(key).or_default().push(entry);
        }
        &mut self.older
    }
}

#[derive(Default)]
struct Shared {
    threads: Vec<Arc<Mutex<Entries>>>,
    /// Stray exits that have no entry yet, less the entries of threads that have ended. A span is
    /// here only while it has entries or exits to match, and at most until it closes.
    strays: HashMap<Key, isize>,
}

impl Shared {
    /// Counts `more` stray exits, and takes out the entries that are now known to be theirs.
    fn match_strays(&mut self, key: Key, more: isize) -> Vec<Entry> {
        let strays = self.strays.get(&key).unwrap_or(&0) + more;
        let mut lost = Vec::new();
        if strays <= 0 {
            self.set_strays(key, strays);
            return lost;
        }
        // Set first, so that an exit which this count misses comes here afterwards.
        ANY_STRAYS.store(true, Relaxed);
        let depths: Vec<_> = self.threads.iter().map(|entries| lock(entries).depth(key)).collect();
        let all: isize = depths.iter().sum();
        // The span may have been entered before there was a layer.
        let strays = strays.min(all);
        for (entries, here) in self.threads.iter().zip(depths) {
            // All the other threads' entries together cannot account for these.
            lost.extend((0..strays - (all - here)).filter_map(|_| lock(entries).pop(key)));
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

/// Keeps this thread's entries in [`Shared::threads`].
struct Thread(Arc<Mutex<Entries>>);

impl Thread {
    fn new() -> Self {
        let entries = Arc::default();
        lock(SHARED.get()).threads.push(Arc::clone(&entries));
        Self(entries)
    }

    /// `None` while the thread's locals are being destroyed.
    #[inline]
    fn with_entries<T>(work: impl FnOnce(&mut Entries) -> T) -> Option<T> {
        THREAD.try_with(|thread| work(&mut lock(&thread.get_or_init(Self::new).0))).ok()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let mut shared = lock(SHARED.get());
        shared.threads.retain(|entries| !Arc::ptr_eq(entries, &self.0));
        let left = std::mem::take(lock(&self.0).by_key());
        let mut lost = Vec::new();
        for (key, entries) in &left {
            lost.extend(shared.match_strays(*key, -(entries.len() as isize)));
        }
        drop(shared);
        drop((left, lost));
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{Hash, Hasher};

    use super::*;

    static STEPS: AtomicU64 = AtomicU64::new(0);

    impl PartialEq for Layer {
        fn eq(&self, other: &Self) -> bool {
            STEPS.fetch_add(1, Relaxed);
            self.0 == other.0
        }
    }

    impl Hash for Layer {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            STEPS.fetch_add(1, Relaxed);
            self.0.hash(hasher);
        }
    }

    /// A search of all the entries would take thousands of steps for each.
    #[test]
    fn an_entry_takes_few_steps_when_thousands_are_held() {
        const HELD: u64 = 10_000;
        for spans in [HELD, 1] {
            for exits_elsewhere in [false, true] {
                let layer = Entered::new();
                let ids = || (0..HELD).map(|n| Id::from_u64(n % spans + 1));
                let exit_all = || ids().for_each(|id| layer.exit(&id));
                STEPS.store(0, Relaxed);
                ids().for_each(|id| layer.enter(&id, Entry::default()));
                match exits_elsewhere {
                    true => std::thread::scope(|threads| drop(threads.spawn(exit_all))),
                    false => exit_all(),
                }
                let steps = STEPS.load(Relaxed) / HELD;
                assert!((1..100).contains(&steps), "{steps} steps for each of {spans} spans");
            }
        }
    }
}
