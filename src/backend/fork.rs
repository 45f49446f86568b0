//! Values that a child made by `fork` starts anew.
//!
//! A child has only the thread that forked. A lock that another thread held stays locked there for
//! good, and what it guards may be half changed, so the child neither uses nor drops such values.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Differs between a process and its children, once any [`PerProcess`] has had a value.
#[inline]
pub(crate) fn count() -> u64 {
    FORKS.load(Ordering::Relaxed)
}

/// Like `OnceLock`, but set once in each process, and with no lock.
pub(crate) struct PerProcess<T>(AtomicPtr<Made<T>>, PhantomData<std::sync::OnceLock<T>>);

struct Made<T> {
    forks: u64,
    value: T,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    pub(crate) fn get(&self) -> &T
    where
        T: Default,
    {
        self.get_or_init(T::default)
    }

    /// Threads that race may each make a value, and all get the same one.
    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let seen = self.0.load(Ordering::Acquire);
        // SAFETY: a pointer here is from `Box::into_raw`, and only `drop` frees it.
        if let Some(made) = unsafe { seen.as_ref() }.filter(|made| made.forks == count()) {
            return &made.value;
        }
        count_forks();
        let new = Box::into_raw(Box::new(Made { forks: count(), value: make() }));
        // SAFETY: as above. A box that lost the race was never shared.
        unsafe {
            match self.0.compare_exchange(seen, new, Ordering::AcqRel, Ordering::Acquire) {
                Ok(_) => &(*new).value,
                Err(winner) => {
                    drop(Box::from_raw(new));
                    &(*winner).value
                }
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let made = *self.0.get_mut();
        // SAFETY: the pointer is from `Box::into_raw`, and nothing borrows the value any more.
        unsafe {
            if made.as_ref().is_some_and(|made| made.forks == count()) {
                drop(Box::from_raw(made));
            }
        }
    }
}

/// Not behind a `Once`, which is a lock. A handler that is set twice does no harm.
fn count_forks() {
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    #[cfg(unix)]
    if !IS_COUNTING.load(Ordering::Acquire) {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only adds to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    IS_COUNTING.store(true, Ordering::Release);
}
