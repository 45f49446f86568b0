//! The guard of a profiled scope. There is no thread to collect, so scopes take turns at it.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::install;
use crate::profile::record::{OpenScope, Position, Recorder};
use crate::timeline::AsTimeline;

pub(crate) struct Span(OpenScope);

// The back ends' trait objects hide that all they share is behind locks or atomics.
impl UnwindSafe for Span {}
impl RefUnwindSafe for Span {}

impl Span {
    #[inline(always)]
    pub(crate) fn begin(
        recorder: Arc<Recorder>,
        parent: Option<&Position>,
        on: impl AsTimeline,
        label: fmt::Arguments<'_>,
    ) -> Self {
        Self(OpenScope::open(recorder, parent, on, label))
    }

    /// Ends the scope with no reading, where its true end is not known. Any thread may do so.
    #[cfg(feature = "tracing")]
    pub(crate) fn abandon(mut self) {
        self.0.abandon();
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let sources = self.0.sources();
        let is_ours = |current: Arc<Recorder>| Arc::ptr_eq(&current.sources, sources);
        let outlasts_its_window =
            sources.shared.settings.is_window && !install::current_recorder().is_some_and(is_ours);
        // A profiler that is no longer installed has few scopes left, and its reader collects those.
        if self.0.close(outlasts_its_window) {
            install::latest().inspect(|profiler| profiler.collector().collect());
        }
    }
}
