//! Keeping a `fork` from copying a lock that the crate's own thread holds. That thread is not in
//! the child, which would wait for the lock for ever.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Another library's fork handler may hold a lock that the work needs, so no wait is endless.
const PATIENCE: Duration = Duration::from_secs(2);

/// Not a mutex, since one handler takes it and another gives it back.
static IS_HELD: AtomicBool = AtomicBool::new(false);

/// Runs `work`, while a `fork` on any other thread waits.
pub(crate) fn delay_forks<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(unix)]
    {
        static HANDLERS: std::sync::Once = std::sync::Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers never unwind, and the child's only stores to an atomic.
            _ = unsafe { libc::pthread_atfork(Some(hold), Some(release), Some(release)) }
        });
    }
    hold();
    let result = work();
    release();
    result
}

extern "C" fn hold() {
    let began = Instant::now();
    while IS_HELD.swap(true, Ordering::Acquire) && began.elapsed() < PATIENCE {
        super::nap(began.elapsed());
    }
}

extern "C" fn release() {
    IS_HELD.store(false, Ordering::Release);
}
