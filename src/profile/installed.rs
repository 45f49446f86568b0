//! Which profiler gets the process's scopes.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use super::State;
use crate::sync::{read, write};

/// The living guards' numbers and profilers, oldest first.
static STACK: RwLock<Vec<(u64, Arc<State>)>> = RwLock::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn any() -> bool {
    ANY.load(Ordering::Relaxed)
}

pub(crate) fn latest() -> Option<Arc<State>> {
    read(&STACK).last().filter(|_| !crate::mute::is_muted()).map(|(_, state)| state.clone())
}

/// Keeps a profiler [installed](super::Profiler::install). Scopes that are open when it drops
/// still end in that profiler. Dropping it does not wait, unless the profiler has gone first and
/// this is a context's last owner.
#[must_use = "the profiler is installed only while this lives: bind it with `let _on = ...`"]
pub struct Installed(u64);

impl Installed {
    pub(super) fn new(state: Arc<State>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let mut stack = write(&STACK);
        stack.push((number, state));
        ANY.store(true, Ordering::Relaxed);
        Self(number)
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        let mut stack = write(&STACK);
        let removed = stack.extract_if(.., |(number, _)| *number == self.0).next();
        ANY.store(!stack.is_empty(), Ordering::Relaxed);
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
