//! Which profiler gets the process's scopes.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::collector::Collector;
use super::kernels::Subscription;
use crate::sync::lock;

/// The living guards' numbers and profilers, oldest first.
static STACK: Mutex<Vec<(u64, Arc<Owner>)>> = Mutex::new(Vec::new());
/// The number of the last of them, or 0.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// A profiler's and its guards' claim on its collector. After the last, no scope can begin there.
pub(super) struct Owner {
    pub collector: Arc<Collector>,
    /// In kernel mode.
    pub subscription: Option<Subscription>,
}

// The tracer's trait object hides that all it shares is behind locks or atomics.
impl RefUnwindSafe for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        self.collector.drop_recorders();
    }
}

/// Changes whenever another profiler is to get new scopes. It is 0 while none is installed.
#[inline]
pub(super) fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

pub(super) fn latest() -> Option<(u64, Arc<Owner>)> {
    lock(&STACK).last().cloned()
}

/// Keeps a profiler [installed](super::Profiler::install). Scopes that are open when it drops
/// still end in that profiler. Dropping it does not wait, unless the profiler has gone first and
/// this is a context's last owner.
#[must_use = "the profiler is installed only while this lives: bind it with `let _on = ...`"]
pub struct Installed(u64);

impl Installed {
    pub(super) fn new(owner: Arc<Owner>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (number, mut stack) = (NEXT.fetch_add(1, Relaxed), lock(&STACK));
        stack.push((number, owner));
        GENERATION.store(number, Relaxed);
        Self(number)
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        let mut stack = lock(&STACK);
        let removed = stack.extract_if(.., |(number, _)| *number == self.0).next();
        GENERATION.store(stack.last().map_or(0, |(number, _)| *number), Relaxed);
        // The profiler may go with it, and other threads' scopes should not queue behind that.
        drop(stack);
        drop(removed);
    }
}

impl fmt::Debug for Installed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Installed")
    }
}
