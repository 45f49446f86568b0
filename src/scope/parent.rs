//! A scope as a value, so that work on other threads can stand under it.

use std::fmt;

use super::Presence;
#[cfg(feature = "profile")]
use crate::profile::{Adopted, Position, current_position, enter_position};

/// The scope that is open on one thread, as a parent for scopes on others.
///
/// Scopes nest by thread. So those on a pool's workers become outermost rows, and under work stealing
/// they land inside whatever the worker had open. With a `Parent`, the tree is the same on every run.
///
/// ```
/// use gpu_timer::{Parent, scope};
/// # let stream = gpu_timer::Timeline::host();
///
/// scope!(&stream, "prove");
/// let parent = Parent::current();
/// std::thread::scope(|threads| {
///     threads.spawn(|| {
///         scope!(parent: &parent, &stream, "column");
///     });
/// });
/// ```
///
/// - A call that is not sampled, or is skipped, takes its children on other threads with it.
/// - It holds no call open. A child that ends after its parent has closed still has its row under
///   the parent's, but is no part of that call.
/// - A child on another thread runs beside its parent, and is not taken off the parent's self time.
/// - One that was taken in no scope, or from another profiler or none, makes its children outermost.
///   The report names those of the last two kinds.
/// - In kernel mode, idle time before a worker's scope opens goes to the parent's thread. Children that
///   are open on other threads share the parent's `host code`.
/// - The log has no tree, and ignores it.
/// - It works inside a graph capture too.
///
/// It is `Clone + Send + Sync`, and keeps no stream or context alive. No method waits.
#[derive(Clone)]
pub struct Parent {
    #[cfg(feature = "profile")]
    pub(super) position: Position,
    _private: (),
}

impl Parent {
    /// The innermost scope or span that is open on this thread. It is free when nobody listens.
    #[inline]
    pub fn current() -> Self {
        Self {
            #[cfg(feature = "profile")]
            position: current_position(),
            _private: (),
        }
    }

    /// Makes this the parent of what begins on this thread until the guard drops: scopes, `tracing`
    /// spans and, in kernel mode, launches in no scope of their own.
    ///
    /// ```
    /// let parent = gpu_timer::Parent::current();
    /// std::thread::spawn(move || {
    ///     let _inside = parent.enter();
    ///     // call a library that has scopes or spans
    /// });
    /// ```
    #[inline]
    pub fn enter(&self) -> ParentGuard {
        ParentGuard {
            #[cfg(feature = "profile")]
            _adopted: enter_position(&self.position),
            _presence: Presence::begin(),
        }
    }
}

impl fmt::Debug for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parent").finish_non_exhaustive()
    }
}

/// Keeps a [`Parent`] [entered](Parent::enter) on this thread. Dropping it does not wait.
#[must_use = "the parent is entered only while this lives: bind it with `let _inside = ...`"]
pub struct ParentGuard {
    #[cfg(feature = "profile")]
    _adopted: Option<Adopted>,
    _presence: Presence,
}

impl fmt::Debug for ParentGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ParentGuard")
    }
}
