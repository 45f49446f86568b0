//! One row of a report, as plain data.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::output::summary::{Summary, from_nanos};
use crate::output::tree::Label;
use crate::profile::model::Kind;

/// The calls of one label under one parent.
#[derive(Clone, Debug)]
pub struct Row {
    label: Arc<str>,
    kind: Kind,
    share: f64,
    pub(crate) calls: u64,
    pub(crate) total: Duration,
    pub(crate) self_time: Duration,
    pub(crate) host_time: Duration,
    /// In kernel mode, the launches and the busy time.
    pub(crate) launched: Option<(u64, Duration)>,
    pub(crate) bytes: Option<u64>,
    /// In nanoseconds.
    pub(crate) summary: Option<Summary>,
    pub(crate) children: Vec<Row>,
}

impl Row {
    pub(crate) fn new(label: Arc<str>, kind: Kind) -> Self {
        Self {
            label,
            kind,
            share: 0.0,
            calls: 0,
            total: Duration::ZERO,
            self_time: Duration::ZERO,
            host_time: Duration::ZERO,
            launched: None,
            bytes: None,
            summary: None,
            children: Vec::new(),
        }
    }

    /// Puts its kernels after its scopes, the longest first. A row with no finished call is of
    /// kernel mode if its children are.
    pub(crate) fn arrange_kernels(&mut self) {
        self.children.sort_by_key(|row| row.kind.is_operation().then_some(Reverse(row.total)));
        if self.calls == 0 && self.children.iter().any(|row| row.launched.is_some()) {
            self.launched = Some((0, Duration::ZERO));
        }
    }

    /// Makes it a row of one call in kernel mode, with no child scope. Times are in nanoseconds.
    pub(crate) fn set_one_call(&mut self, launches: u64, busy: u64, total: u64) {
        self.summary = Some(Summary::new(busy as f64, |_| busy as f64));
        self.calls = 1;
        self.total = Duration::from_nanos(total);
        self.self_time = Duration::from_nanos(busy);
        self.launched = Some((launches, self.self_time));
    }

    /// Whether it or a row below it has one.
    pub(super) fn has_timed_call(&self) -> bool {
        self.calls > 0 || self.children.iter().any(Self::has_timed_call)
    }

    /// What tells it from its siblings.
    pub(super) fn key(&self) -> (&str, Kind) {
        (&self.label, self.kind)
    }

    /// A scope's first cell in a table.
    pub(super) fn label_with_kind(&self) -> Label {
        let is_marked = matches!(self.kind, Kind::Host | Kind::Graph);
        let tail = if is_marked { format!(" ({})", self.kind) } else { String::new() };
        Label { name: self.label().into(), tail }
    }

    /// Gives every row under these outermost ones its share, and the `kernels` theirs.
    pub(super) fn share_out(roots: &mut [Row], kernels: &mut [Row]) {
        fn whole(rows: &[Row], pool: Option<Kind>) -> Duration {
            let part = |row: &Row| match row.part() {
                (own, time) if own == pool && row.calls > 0 => time,
                _ => whole(&row.children, pool),
            };
            rows.iter().map(part).sum()
        }
        fn share(rows: &mut [Row], pool: Option<Kind>, whole: Duration) {
            for row in rows {
                let (own, time) = row.part();
                if own == pool {
                    row.share = time.div_duration_f64(whole.max(Duration::from_nanos(1)));
                }
                share(&mut row.children, pool, whole);
            }
        }
        for pool in [Some(Kind::Device), Some(Kind::Graph), Some(Kind::Host), None] {
            let whole = whole(roots, pool);
            share(roots, pool, whole);
            share(kernels, pool, whole);
        }
    }

    /// The kind whose time it has a share of, and its own time. All of kernel mode shares as `None`.
    fn part(&self) -> (Option<Kind>, Duration) {
        self.busy().map_or((Some(self.kind), self.total), |busy| (None, busy))
    }

    /// The label as the scope gave it, not escaped. A kernel's is its whole name, demangled.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// What timed the calls.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The calls that were timed. Zero for a scope that so far has only finished children.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The time of all calls together. In kernel mode, a call lasts from the start of the first
    /// operation that it launched to the end of the last.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// The time in which at least one of a call's operations ran, over all calls. An operation is a
    /// kernel, a copy or a memset, and its children's count too. `None` outside kernel mode.
    pub fn busy(&self) -> Option<Duration> {
        self.launched.map(|(_, busy)| busy)
    }

    /// The total less the busy time: gaps between launches, and waiting. `None` outside kernel mode.
    pub fn idle(&self) -> Option<Duration> {
        self.busy().map(|busy| self.total.saturating_sub(busy))
    }

    /// How many operations the calls ran, with their children's. `None` outside kernel mode.
    pub fn launches(&self) -> Option<u64> {
        self.launched.map(|(launches, _)| launches)
    }

    /// How many bytes a row of [`Kind::Copy`] moved or set. `None` for any other.
    pub fn bytes(&self) -> Option<u64> {
        self.bytes
    }

    /// The total, less the scopes inside it on the same stream (for a host row, on the host).
    /// Those on other streams run beside it, and are not taken off. In kernel mode, the busy time of
    /// the operations that no child launched.
    pub fn self_time(&self) -> Duration {
        self.self_time
    }

    /// The time that the CPU spent inside the calls. Near the total, either the device was waiting
    /// for launches or the CPU was waiting for the device, as in a read-back. `None` in a graph, whose
    /// replays run no host code, and for a row that is not a scope.
    pub fn host_time(&self) -> Option<Duration> {
        matches!(self.kind, Kind::Device | Kind::Host).then_some(self.host_time)
    }

    /// The total as a fraction of that of all the outermost rows of its [kind](Self::kind). Work
    /// that outlasts its parent on another stream can pass 1. In kernel mode, the busy time as a
    /// fraction of that of all the outermost rows.
    pub fn share(&self) -> f64 {
        self.share
    }

    /// The shortest call, if there was any. In kernel mode, this and the other figures of single
    /// calls are of the busy time, and leave out the calls that launched nothing.
    pub fn min(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.min))
    }

    /// The median call, within 0.4%.
    pub fn median(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.median))
    }

    /// The 99th percentile, within 0.4%.
    pub fn p99(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.p99))
    }

    /// The longest call.
    pub fn max(&self) -> Option<Duration> {
        self.summary.map(|summary| from_nanos(summary.max))
    }

    /// The scopes opened directly inside this one, in the order first seen. In kernel mode its own
    /// kernels and copies follow, the longest first.
    pub fn children(&self) -> &[Row] {
        &self.children
    }
}
