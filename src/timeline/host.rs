//! The host's clock and threads.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

pub(crate) fn between(start: Instant, end: Instant) -> Result<Duration> {
    end.checked_duration_since(start).ok_or_else(|| Error::Reversed { by: start - end })
}

/// A number that no other thread ever has. Unlike `thread::current`, this allocates nothing and
/// works while the thread's locals are being destroyed.
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}
