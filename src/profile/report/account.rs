//! What kernel mode knows of a run's time, besides the rows' parts of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Profile, Row};
use crate::output::duration::display;
use crate::output::rate::percent;
use crate::profile::model::{Ledger, Times};

/// One reason why no device worked, and for how long. See [`Row::idle_causes`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdleCause {
    pub(super) label: Arc<str>,
    time: Duration,
}

impl IdleCause {
    pub(super) fn new(label: &str, nanos: u64) -> Self {
        Self { label: label.into(), time: Duration::from_nanos(nanos) }
    }

    pub(super) fn list(times: &Times) -> Vec<Self> {
        Self::merge(times.0.iter().map(|(label, nanos)| Self::new(label, *nanos)))
    }

    /// One for each label, the largest first.
    pub(super) fn merge(causes: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut times = BTreeMap::<_, Duration>::new();
        causes.for_each(|cause| *times.entry(cause.label).or_default() += cause.time);
        let mut merged: Vec<_> =
            times.into_iter().map(|(label, time)| Self { label, time }).collect();
        merged.sort_by_key(|cause| Reverse(cause.time));
        merged
    }

    /// A driver call's name, such as `cuMemFree`, or one of `host code`, `launching`, `profiler`,
    /// `host function`, `prefetch`, `other wait` and `device gap`, which the
    /// [manual](crate::manual::wall_time) explains. A wait with no record is `other wait` from 50 µs
    /// on, or from 200 µs after a late launch.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Over all the row's calls.
    pub fn time(&self) -> Duration {
        self.time
    }
}

/// As the [`Ledger`] has them, and as they are saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::profile) struct Account {
    rest_ns: u64,
    left_out_ns: u64,
    unknown_ns: u64,
    devices: Vec<Device>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Device {
    number: u32,
    busy_ns: u64,
}

impl Account {
    pub(in crate::profile) fn new(ledger: &Ledger) -> Self {
        let device = |(&number, &busy_ns)| Device { number, busy_ns };
        Self {
            rest_ns: ledger.rest,
            left_out_ns: ledger.left_out,
            unknown_ns: ledger.unknown,
            devices: ledger.busy.iter().map(device).collect(),
        }
    }
}

impl Profile {
    /// What stands under the tables: each device's share, and the time that is in no row.
    pub(super) fn account_lines(&self) -> Vec<String> {
        let (Some(account), Some(wall)) = (&self.account, self.wall()) else { return Vec::new() };
        let mut lines = Vec::new();
        if account.devices.len() > 1 {
            let busy = |Device { number, busy_ns }: &Device| {
                format!("GPU {number} {}", percent(*busy_ns as f64 / wall.as_nanos().max(1) as f64))
            };
            let busy: Vec<_> = account.devices.iter().map(busy).collect();
            lines.push(format!("busy share of the wall time: {}", busy.join("; ")));
        }
        let outside: Vec<_> = [
            (account.rest_ns, "at rest, with no scope open"),
            (account.left_out_ns, "in calls that were not timed"),
            (account.unknown_ns, "unknown"),
        ]
        .into_iter()
        .filter(|(nanos, _)| *nanos > 0)
        .map(|(nanos, what)| format!("{} {what}", display(Duration::from_nanos(nanos))))
        .collect();
        if !outside.is_empty() {
            lines.push(format!("outside the wall time: {}", outside.join("; ")));
        }
        lines
    }

    pub(super) fn unknown(&self) -> Duration {
        Duration::from_nanos(self.account.as_ref().map_or(0, |account| account.unknown_ns))
    }

    /// Whether this outermost row's calls are open at the same time, as a server's requests are:
    /// together they last longer than the run does without its set-up. So do those of a thread that
    /// works beside a scope which is called once.
    pub(super) fn overlaps_itself(&self, root: &Row) -> bool {
        let beside_set_up = |row: &Row| {
            let set_up = if row.repeats() { Duration::ZERO } else { row.host_time };
            row.wall().unwrap_or_default().saturating_sub(set_up)
        };
        let run = || self.unknown() + self.rows.iter().map(beside_set_up).sum();
        root.repeats() && root.host_time.div_duration_f64(run()) > 1.05
    }
}
