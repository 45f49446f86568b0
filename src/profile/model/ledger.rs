//! Where a run's wall time has gone, in nanoseconds.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::Label;

/// Why no device worked: a driver call's name, or one of these. Saved files have them as they are.
pub(crate) mod cause {
    pub(crate) const HOST_CODE: &str = "host code";
    /// From a late launch's return to its operation's start.
    pub(crate) const LAUNCHING: &str = "launching";
    pub(crate) const PROFILER: &str = "profiler";
    pub(crate) const HOST_FUNCTION: &str = "host function";
    pub(crate) const PREFETCH: &str = "prefetch";
    /// A queued operation stood still for longer than a device does by itself.
    pub(crate) const OTHER_WAIT: &str = "other wait";
    pub(crate) const DEVICE_GAP: &str = "device gap";

    /// Those of a wait for an operation that has been launched.
    pub(crate) const AFTER_LAUNCH: [&str; 5] =
        [LAUNCHING, HOST_FUNCTION, PREFETCH, OTHER_WAIT, DEVICE_GAP];
}

/// Each instant is in one row's `running` or `idle`, or in one of the three counts.
#[derive(Clone, Default)]
pub(crate) struct Ledger {
    /// By the label's id.
    pub rows: HashMap<u64, (Arc<Label>, Part)>,
    /// Nothing ran, and no scope was open.
    pub rest: u64,
    /// In calls that sampling or skipping leaves out, or in work that is not this profiler's.
    pub left_out: u64,
    pub unknown: u64,
    /// How long each device ran the rows' operations.
    pub busy: BTreeMap<u32, u64>,
}

/// One row's own, without its children's.
#[derive(Clone, Default)]
pub(crate) struct Part {
    /// Of a kernel or a copy.
    pub running: u64,
    pub idle: Times,
    /// Of an outermost scope: its threads' time in short driver calls, whatever the devices did.
    pub driver_calls: Times,
    /// Of an outermost scope: the time in which operations ran, but only as fast as they were launched.
    pub paced: u64,
}

/// By cause, of which there are few.
#[derive(Clone, Default)]
pub(crate) struct Times(pub Vec<(&'static str, u64)>);

impl Times {
    pub(crate) fn add(&mut self, cause: &'static str, nanos: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, time)) => *time += nanos,
            None => self.0.extend((nanos > 0).then_some((cause, nanos))),
        }
    }
}

impl Ledger {
    pub(crate) fn part(&mut self, label: &Arc<Label>) -> &mut Part {
        &mut self.rows.entry(label.id).or_insert_with(|| (label.clone(), Part::default())).1
    }
}
