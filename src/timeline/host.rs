//! The host's clock and threads.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

pub(crate) fn between(start: Instant, end: Instant) -> Result<Duration> {
    end.checked_duration_since(start).ok_or_else(|| Error::Reversed { by: start - end })
}

/// The smallest step that the clock was seen to take. `std` has no way to ask.
pub(crate) fn resolution() -> Option<Duration> {
    static STEP: LazyLock<Option<Duration>> = LazyLock::new(|| {
        let steps = (0..1_000_000).map(|_| Instant::now().elapsed());
        steps.filter(|step| !step.is_zero()).take(8).min()
    });
    *STEP
}

/// A number that no other thread ever has. Unlike `thread::current`, this allocates nothing and
/// works while the thread's locals are being destroyed.
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}
