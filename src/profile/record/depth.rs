//! Counting a thread's open scopes, whoever listens to them.
//!
//! A profiler that is installed in the middle of a step never sees that step open. By this count it
//! can tell that the scopes which it takes for outermost are not.

use std::cell::Cell;

thread_local!(static GUARDS: Cell<usize> = const { Cell::new(0) });
#[cfg(feature = "tracing")]
thread_local!(static SPANS: std::sync::Arc<()> = Default::default());

/// Counts a scope until it drops, which must be on the same thread.
pub(crate) struct Counted(());

impl Counted {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        GUARDS.set(GUARDS.get().wrapping_add(1));
        Self(())
    }

    /// For an entry into a span, which any thread may end.
    #[cfg(feature = "tracing")]
    pub(crate) fn span() -> Option<std::sync::Arc<()>> {
        SPANS.try_with(Clone::clone).ok()
    }
}

impl Drop for Counted {
    #[inline(always)]
    fn drop(&mut self) {
        GUARDS.set(GUARDS.get().wrapping_sub(1));
    }
}

#[inline]
pub(super) fn is_in_a_scope() -> bool {
    #[cfg(feature = "tracing")]
    if SPANS.try_with(std::sync::Arc::strong_count).is_ok_and(|holders| holders > 1) {
        return true;
    }
    GUARDS.get() > 0
}
