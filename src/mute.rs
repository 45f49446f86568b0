//! Turning one thread's scopes off, so that they add nothing to a benchmark's readings.

use std::cell::Cell;
use std::marker::PhantomData;

thread_local!(static GUARDS: Cell<usize> = const { Cell::new(0) });

/// While one lives, nobody listens to the scopes and spans that begin on its thread.
pub(crate) struct Muted(PhantomData<*const ()>);

impl Muted {
    pub(crate) fn new() -> Self {
        GUARDS.set(GUARDS.get() + 1);
        Self(PhantomData)
    }
}

impl Drop for Muted {
    fn drop(&mut self) {
        GUARDS.set(GUARDS.get() - 1);
    }
}

#[inline]
pub(crate) fn is_muted() -> bool {
    GUARDS.get() > 0
}
