//! One row of a comparison, as plain data.

use std::sync::Arc;
use std::time::Duration;

#[cfg(doc)]
use super::Row;
use crate::output::summary::from_nanos;
use crate::profile::model::Kind;

/// Which time a [`Difference`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// [`Row::wall`], where both runs have it.
    Wall,
    /// [`Row::latency`], for an outermost scope whose calls are open at the same time.
    Latency,
    /// [`Row::busy`] in kernel mode, and [`Row::total`] outside it.
    Device,
    /// An outermost scope's host time in one kind of short driver call. Or else [`Row::host_time`],
    /// where both runs are in kernel mode and one has no wall time, or over 1% of it unknown.
    Host,
}

/// One scope, kernel or idle cause, in either run or both. See [`Comparison`](super::Comparison).
#[derive(Clone, Debug)]
pub struct Difference {
    pub(super) path: Vec<Arc<str>>,
    pub(super) kind: Option<Kind>,
    pub(super) basis: Basis,
    pub(super) before: Option<Figures>,
    pub(super) now: Option<Figures>,
    /// How many times as often it is called, for each call of its parent.
    pub(super) frequency: f64,
    /// In nanoseconds. Zero unless it is behind a change.
    pub(super) added: f64,
    /// Whether it or a scope around it is under 1% of this run, at its times both before and now.
    pub(super) is_small: bool,
}

/// Of one run. Times are of all calls together, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Figures {
    pub calls: u64,
    pub time: f64,
    pub median: Option<f64>,
    /// Where the time is wall time, two that are the same however much other work runs beside the
    /// row: its busy time with its idle causes, and its latency.
    pub undivided: Option<[f64; 2]>,
}

impl Figures {
    pub(super) fn per_call(self) -> Option<f64> {
        (self.calls > 0).then(|| self.time / self.calls as f64)
    }
}

impl Difference {
    /// Its label, after those of the scopes around it.
    pub fn path(&self) -> impl Iterator<Item = &str> {
        self.path.iter().map(|label| &**label)
    }

    /// `None` for an [idle cause](super::IdleCause), and for the host's time in a driver call.
    pub fn kind(&self) -> Option<Kind> {
        self.kind
    }

    /// Which time is compared.
    pub fn basis(&self) -> Basis {
        self.basis
    }

    /// The mean time of one call in the baseline, if it had any. A cause's calls are its scope's.
    pub fn before(&self) -> Option<Duration> {
        self.before?.per_call().map(from_nanos)
    }

    /// The same in this run.
    pub fn now(&self) -> Option<Duration> {
        self.now?.per_call().map(from_nanos)
    }

    /// How many times as often it is called or launched, for each call of the scope around it.
    pub fn frequency(&self) -> f64 {
        self.frequency
    }

    /// What its change adds to this run, less what changes inside it explain. It is negative for a
    /// gain, and zero for a row that is not among the [changes](super::Comparison::changes). It is of
    /// the row's [basis](Self::basis), and so not always wall time.
    pub fn seconds_added(&self) -> f64 {
        self.added / 1e9
    }
}
