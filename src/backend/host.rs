//! The host's clock and threads.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::{Backend, BackendMark, Wait};
use crate::error::{Error, Result};
use crate::output::card::Card;

/// The CPU, as a stream on which work has always finished.
#[derive(Clone, Debug)]
pub(crate) struct Host;

impl Backend for Host {
    type Mark = Instant;

    const IS_NATIVE: bool = true;

    /// The smallest step that the clock was seen to take. `std` has no way to ask.
    fn resolution(&self) -> Option<Duration> {
        static STEP: LazyLock<Option<Duration>> = LazyLock::new(|| {
            let steps = (0..1_000_000).map(|_| Instant::now().elapsed());
            steps.filter(|step| !step.is_zero()).take(8).min()
        });
        *STEP
    }

    fn new_mark(&self) -> Result<Instant> {
        Ok(Instant::now())
    }

    fn can_record(&self, _: &Instant) -> bool {
        true
    }

    fn record(&self, mark: &mut Instant) -> Result<()> {
        *mark = Instant::now();
        Ok(())
    }

    fn card(&self) -> Result<Option<Card>> {
        Ok(None)
    }
}

#[cfg(feature = "profile")]
impl super::ProfiledBackend for Host {
    fn id(&self) -> Option<(super::ClockId, usize)> {
        None
    }

    fn open_device(&self) -> Result<Option<std::sync::Arc<dyn super::Device>>> {
        Ok(None)
    }
}

impl BackendMark for Instant {
    fn sibling(&self) -> Result<Self> {
        Ok(*self)
    }

    fn since(&self, start: &Self, _: Wait) -> Result<Duration> {
        self.checked_duration_since(*start).ok_or_else(|| Error::reversed(*start - *self))
    }

    fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        self.since(start, Wait::Driver).map(Some)
    }
}

/// A number that no other thread ever has. Unlike `thread::current`, this allocates nothing and
/// works while the thread's locals are being destroyed.
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

/// The clock that `Instant` reads, in nanoseconds. A profiled scope reads it twice, and this spares
/// it `Instant`'s arithmetic, which costs as much as the read.
#[cfg(all(feature = "profile", target_os = "linux"))]
#[inline]
pub(crate) fn nanos() -> i64 {
    let mut time = std::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is to a local, for which zeros are valid too.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    #[allow(clippy::unnecessary_cast, reason = "they are narrower on some targets")]
    return time.tv_sec as i64 * 1_000_000_000 + time.tv_nsec as i64;
}

#[cfg(all(feature = "profile", not(target_os = "linux")))]
pub(crate) fn nanos() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as i64
}

/// The calling thread's name, as `top` shows it. `thread::current` would panic in the destructor of
/// a pthread key.
#[cfg(all(feature = "profile", target_os = "linux"))]
pub(crate) fn thread_name() -> Option<String> {
    let mut name = [0u8; 16];
    // SAFETY: the call writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    Some(std::ffi::CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into())
}

#[cfg(all(feature = "profile", not(target_os = "linux")))]
pub(crate) fn thread_name() -> Option<String> {
    std::thread::current().name().map(str::to_owned)
}
