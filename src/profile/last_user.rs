//! Which thread a stream belongs to, so that a read puts no work on another thread's.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::backend::profile::StreamId;
use crate::sync::lock;

/// All profilers share these, since the thread that takes a stream over may have its scopes in any.
static ALL: Mutex<BTreeMap<StreamId, Weak<LastUser>>> = Mutex::new(BTreeMap::new());

pub(super) struct LastUser {
    stream: StreamId,
    /// The thread that last opened a scope there, and above that how often the thread has changed.
    turn: AtomicU64,
}

impl LastUser {
    pub(super) fn of(stream: StreamId) -> Arc<Self> {
        let mut all = lock(&ALL);
        all.get(&stream).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(Self { stream, turn: 0.into() });
            all.insert(stream, Arc::downgrade(&new));
            new
        })
    }

    #[inline]
    pub(super) fn set(&self, thread: u64) {
        let (old, thread) = (self.turn.load(Relaxed), thread as u32);
        if old as u32 != thread {
            self.turn.store(((old >> 32) + 1) << 32 | u64::from(thread), Relaxed);
        }
    }

    pub(super) fn current_turn(self: &Arc<Self>) -> Turn {
        Turn { user: self.clone(), turn: self.turn.load(Relaxed) }
    }
}

impl Drop for LastUser {
    fn drop(&mut self) {
        let mut all = lock(&ALL);
        // Another may have taken its place already.
        if all.get(&self.stream).is_some_and(|listed| listed.strong_count() == 0) {
            all.remove(&self.stream);
        }
    }
}

/// One thread's use of a stream, which lasts until another thread opens a scope there.
pub(super) struct Turn {
    user: Arc<LastUser>,
    turn: u64,
}

impl Turn {
    pub(super) fn is_held_by(&self, thread: u64) -> bool {
        self.turn as u32 == thread as u32 && self.user.turn.load(Relaxed) == self.turn
    }
}
