//! The host's clock and threads.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::bench::BenchDevice;
use super::{Backend, BackendMark, Wait};
use crate::error::{Error, Result};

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

    fn bench_device(&self, _: bool) -> Result<Option<Box<dyn BenchDevice + '_>>> {
        Ok(None)
    }
}

#[cfg(feature = "profile")]
impl super::ProfiledBackend for Host {
    fn id(&self) -> Option<(super::ClockId, usize)> {
        None
    }

    fn open_device(&self) -> Result<Option<Box<dyn super::Device>>> {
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

/// The calling thread's name, if it has one of its own.
///
/// `thread::current` panics in the destructor of a pthread key, so on Linux the kernel is asked.
/// That keeps 15 bytes of a name, and gives a thread with none the name of the one that made it.
#[cfg(feature = "profile")]
pub(crate) fn thread_name() -> Option<String> {
    if cfg!(not(target_os = "linux")) {
        return std::thread::current().name().map(str::to_owned);
    }
    if std::fs::read_link("/proc/thread-self").ok()?.ends_with(std::process::id().to_string()) {
        return Some("main".into());
    }
    let name = |of| std::fs::read(format!("/proc/{of}/comm")).ok();
    let own = name("thread-self").filter(|own| Some(own) != name("self").as_ref())?;
    Some(String::from_utf8_lossy(&own).trim_end().into())
}
