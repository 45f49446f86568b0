//! Counting the threads that are in a driver call.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// All but the quick ones and those on events.
pub(super) static CALLS: Count = Count(AtomicU64::new(0));
/// Those that may wait for the device with the driver locked, and so block a flush.
pub(super) static LOCKING_CALLS: Count = Count(AtomicU64::new(0));

pub(super) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(super) fn begin(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    #[inline]
    pub(super) fn end(&self) {
        // A call that began before the session was never counted.
        let _ = self.0.fetch_update(SeqCst, SeqCst, |calls| calls.checked_sub(1));
    }

    pub(super) fn any(&self) -> bool {
        self.0.load(SeqCst) > 0
    }
}

/// For when some may have ended unseen.
pub(super) fn forget_all() {
    [&CALLS, &LOCKING_CALLS].into_iter().for_each(|count| count.0.store(0, SeqCst));
}
