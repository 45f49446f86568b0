//! Noticing that scopes are on one thread and launches on another, as under some frameworks.

use std::sync::Arc;

use hashbrown::HashSet;

use crate::output::trace::Track;

/// Threads end unseen, so past this many they are learned afresh.
const MOST_THREADS: usize = 4_096;

#[derive(Default)]
pub(super) struct Launchers {
    with_scopes: HashSet<u64>,
    /// Launches by those threads, and by the others.
    ordinary: u64,
    elsewhere: u64,
    latest_elsewhere: Option<Arc<Track>>,
}

impl Launchers {
    pub(super) fn add_scope(&mut self, thread: u64) {
        if self.with_scopes.len() > MOST_THREADS {
            self.with_scopes.clear();
        }
        self.with_scopes.insert(thread);
    }

    /// A launch in no scope has its thread's `track`.
    pub(super) fn add_launch(
        &mut self,
        thread: u64,
        is_in_scope: bool,
        track: Option<&Arc<Track>>,
    ) {
        if is_in_scope || self.with_scopes.contains(&thread) {
            self.ordinary += 1;
        } else if !self.with_scopes.is_empty() {
            self.elsewhere += 1;
            self.latest_elsewhere = track.cloned();
        }
    }

    /// The name of one of the threads with no scopes, if those have made most of the launches.
    pub(super) fn without_scopes(&self) -> Option<String> {
        let track = self.latest_elsewhere.as_ref().filter(|_| self.elsewhere > self.ordinary);
        track.map(|track| track.name.clone())
    }
}
