//! One row of a report, as plain data.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::IdleCause;
use crate::output::summary::{Summary, from_nanos};
use crate::output::tree::Label;
use crate::profile::model::{Kind, Part};

/// The calls of one label under one parent.
#[derive(Clone, Debug)]
pub struct Row {
    pub(super) label: Arc<str>,
    kind: Kind,
    share: f64,
    pub(crate) calls: u64,
    /// It is of a window, so its wall time and its children may be of one more call in part.
    pub(super) may_be_cut: bool,
    pub(crate) total: Duration,
    pub(crate) self_time: Duration,
    pub(crate) host_time: Duration,
    /// In kernel mode, the launches and the busy time.
    pub(crate) launched: Option<(u64, Duration)>,
    /// In kernel mode, that of all calls together and of the longest.
    pub(crate) latency: Option<[Duration; 2]>,
    pub(super) wall: Option<Duration>,
    /// Without its children's. These three lists have the largest first.
    pub(super) own_causes: Vec<IdleCause>,
    idle_causes: Vec<IdleCause>,
    /// See [`Part::driver_calls`].
    pub(super) driver_calls: Vec<IdleCause>,
    /// See [`Part::paced`].
    pub(super) paced: Duration,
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
            may_be_cut: false,
            total: Duration::ZERO,
            self_time: Duration::ZERO,
            host_time: Duration::ZERO,
            launched: None,
            latency: None,
            wall: None,
            own_causes: Vec::new(),
            idle_causes: Vec::new(),
            driver_calls: Vec::new(),
            paced: Duration::ZERO,
            bytes: None,
            summary: None,
            children: Vec::new(),
        }
    }

    /// For kernel mode, once it has its children. Puts its kernels after its scopes, the longest first.
    pub(crate) fn set_wall(&mut self, own: Option<&Part>) {
        self.children.sort_by_key(|row| row.kind.is_operation().then_some(Reverse(row.total)));
        // A row with no finished call may also be one that events time.
        if self.calls == 0
            && (own.is_some() || self.children.iter().any(|row| row.busy().is_some()))
        {
            self.launched = Some((0, Duration::ZERO));
        }
        if let Some(own) = own {
            self.own_causes = IdleCause::list(&own.idle);
            self.driver_calls = IdleCause::list(&own.driver_calls);
            self.paced = Duration::from_nanos(own.paced);
        }
        let running = Duration::from_nanos(own.map_or(0, |own| own.running));
        let idle = self.own_causes.iter().map(IdleCause::time);
        let children = self.children.iter().filter_map(Self::wall);
        self.wall = Some(running + idle.chain(children).sum());
    }

    /// Fills in what follows from its children and its profile.
    pub(super) fn complete(&mut self, is_window: bool) {
        self.may_be_cut = is_window && !self.host_time.is_zero();
        self.children.iter_mut().for_each(|child| child.complete(is_window));
        let inner = self.children.iter().flat_map(Self::idle_causes);
        self.idle_causes = IdleCause::merge(self.own_causes.iter().chain(inner).cloned());
    }

    pub(super) fn repeats(&self) -> bool {
        self.calls > 1
    }

    /// Whether this outermost row is a step that repeats on the GPU.
    pub(super) fn is_step(&self) -> bool {
        self.repeats() && self.launches() > Some(0)
    }

    /// The outermost rows among which one that repeats is small or large. Loading a model can take
    /// far longer than all the steps after it, so where there are steps, what happens once is left out.
    pub(super) fn without_set_up(roots: &[Row]) -> impl Iterator<Item = &Row> {
        let has_steps = roots.iter().any(Self::is_step);
        roots.iter().filter(move |root| root.repeats() || !has_steps)
    }

    /// The time of all its [causes](Self::idle_causes).
    pub(super) fn idle_wall(&self) -> Duration {
        self.idle_causes.iter().map(IdleCause::time).sum()
    }

    /// The time for each call. That of a row with none finished is all of it.
    pub(super) fn per_call(&self, time: Duration) -> Duration {
        time.div_f64(self.calls.max(1) as f64)
    }

    /// How much of this part of its wall time is its calls', and not a cut one's. A call has no
    /// more wall time than latency.
    pub(super) fn of_whole_calls(&self, part: Duration) -> Duration {
        match self.latency().zip(self.wall) {
            Some((latency, wall)) if self.may_be_cut && latency < wall => {
                part.mul_f64(latency.div_duration_f64(wall))
            }
            _ => part,
        }
    }

    pub(super) fn wall_per_call(&self, part: Duration) -> Duration {
        self.per_call(self.of_whole_calls(part))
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

    /// The calls that were timed. Zero for a scope that so far has only finished children or,
    /// in kernel mode, [wall](Self::wall) time. There a call counts once all its records have come.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The time of all calls together. In kernel mode, a call lasts from the start of the first
    /// operation that it launched to the end of the last.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// The time in which at least one of a call's operations ran, over all calls. An operation is a
    /// kernel, a copy or a memset, and its children's count too. Several devices' times are added
    /// up. `None` outside kernel mode.
    pub fn busy(&self) -> Option<Duration> {
        self.launched.map(|(_, busy)| busy)
    }

    /// Its part of the run's [wall time](crate::manual::wall_time), with its children's. A call
    /// that is still open has its part so far. `None` outside kernel mode.
    pub fn wall(&self) -> Option<Duration> {
        self.wall
    }

    /// Why no device worked during its [wall](Self::wall) time and its children's, the largest
    /// cause first. Empty outside kernel mode.
    pub fn idle_causes(&self) -> &[IdleCause] {
        &self.idle_causes
    }

    /// Over all calls, the time from a call's opening to its close or its last operation's end,
    /// whichever is later. It passes the [wall](Self::wall) time where calls overlap. `None` outside
    /// kernel mode.
    pub fn latency(&self) -> Option<Duration> {
        self.latency.map(|[all, _]| all)
    }

    /// The [latency](Self::latency) of the longest call.
    pub fn max_latency(&self) -> Option<Duration> {
        self.latency.map(|[_, longest]| longest)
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
    ///
    /// The printed column differs in two cases. In kernel mode it is [`wall`](Self::wall) over
    /// [`Report::wall`](super::Report::wall). Under a host scope, it puts host and device rows on
    /// one scale, that of their tree's time.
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
