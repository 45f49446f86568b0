//! Pairs each exit from a span with its entry.
//!
//! Entries are kept by thread and not in the span, which may be entered on many threads at once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tracing_core::span::Id;

use crate::profile::span::Span;
use crate::sync::lock;

/// The most exits that a layer remembers for other threads. The oldest are forgotten.
const STRAYS: usize = 1024;

/// Goes up when some thread may hold an entry whose exit will never reach it.
static UPSETS: AtomicU64 = AtomicU64::new(0);

/// One layer's entries.
pub(super) struct Entered(Arc<Strays>);

/// Spans that were exited on a thread that had not entered them.
#[derive(Default)]
struct Strays(Mutex<VecDeque<Id>>);

struct Entry {
    layer: Weak<Strays>,
    id: Id,
    /// `None` with no profiler. The entry is still kept, or its exit would end an outer one.
    span: Option<Span>,
}

#[derive(Default)]
struct Thread {
    entries: Vec<Entry>,
    upsets_seen: u64,
}

impl Entered {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn enter(&self, id: &Id, begin: impl FnOnce() -> Option<Span>) {
        // First, or the new span would become the child of one that is over.
        with_thread(Thread::forget_orphans);
        // Outside the borrow: `begin` runs user code, which may enter a span.
        let entry = Entry { layer: Arc::downgrade(&self.0), id: id.clone(), span: begin() };
        with_thread(|thread| thread.entries.push(entry));
    }

    pub(super) fn exit(&self, id: &Id) {
        let is_ours =
            |entry: &Entry| entry.id == *id && entry.layer.as_ptr() == Arc::as_ptr(&self.0);
        with_thread(|Thread { entries, .. }| match entries.iter().rposition(is_ours) {
            Some(index) => drop(entries.remove(index).span.take()),
            None => self.0.post(id),
        });
    }
}

impl Strays {
    fn post(&self, id: &Id) {
        let mut ids = lock(&self.0);
        if ids.len() == STRAYS {
            ids.pop_front();
        }
        ids.push_back(id.clone());
        UPSETS.fetch_add(1, Ordering::Release);
    }

    fn claim(&self, id: &Id) -> bool {
        let mut ids = lock(&self.0);
        ids.iter().position(|stray| stray == id).and_then(|index| ids.remove(index)).is_some()
    }
}

/// A layer can be reloaded away while spans are entered.
impl Drop for Strays {
    fn drop(&mut self) {
        UPSETS.fetch_add(1, Ordering::Release);
    }
}

impl Thread {
    fn forget_orphans(&mut self) {
        let upsets = UPSETS.load(Ordering::Acquire);
        if upsets != self.upsets_seen {
            self.upsets_seen = upsets;
            self.entries.retain(|entry| {
                entry.layer.upgrade().is_some_and(|strays| !strays.claim(&entry.id))
            });
        }
    }
}

/// An exit takes the span out first. Any other moment would give it a false end.
impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(span) = self.span.take() {
            span.abandon();
        }
    }
}

/// Does nothing while the thread's locals are being destroyed.
fn with_thread(work: impl FnOnce(&mut Thread)) {
    thread_local!(static THREAD: RefCell<Thread> = RefCell::default());
    let _ = THREAD.try_with(|thread| work(&mut thread.borrow_mut()));
}
