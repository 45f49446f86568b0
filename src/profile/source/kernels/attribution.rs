//! Matching records to the launches that made them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::calls::{Call, Calls, Ending};
use super::log::{Log, Logged};
use super::replay::{GraphLaunches, Replay};
use super::samples::{LaunchSite, Samples};
use crate::backend::kernels::{LaunchId, Operation, Receipt};
use crate::profile::model::{Kind, LabelIndex, Limit, Note, Reason, Shared};

/// How many finished replays are remembered, in case the device adds records to them later.
const RECENT_REPLAYS: usize = 1_024;

/// A launch whose records may still come.
struct Launch {
    /// In the order of the log.
    place: u64,
    /// `None` in no scope.
    call: Option<Arc<Call>>,
    replay: Option<Box<Replay>>,
    from: Option<LaunchSite>,
    /// `None` while its thread is in the driver.
    receipt: Option<Receipt>,
    has_record: bool,
}

pub(crate) struct Attribution {
    /// The first so many batches have been received.
    pub(super) batches: u64,
    pub(super) has_faulted: bool,
    pub(super) first_device: Option<u32>,
    /// Empty, and kept for its memory.
    spare_log: Vec<Logged>,
    /// How much of the log has been taken in.
    logged: u64,
    launches: BTreeMap<LaunchId, Launch>,
    recent_replays: VecDeque<LaunchId>,
    graph_launches: GraphLaunches,
    calls: Calls,
    /// Calls that have closed and are not finished.
    pending_calls: usize,
    since_reset: SinceReset,
    samples: Samples,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct SinceReset {
    /// The one call, never closed, of the launches in no scope.
    unscoped: Option<Arc<Call>>,
    /// Of captured scopes.
    labels: LabelIndex,
    untraced_nodes: u64,
    cut_copies: u64,
}

/// What a report has from kernel mode, besides samples.
pub(in crate::profile) struct Summary {
    pub pending: usize,
    pub note: Note,
    /// The operations, busy time and total of the launches in no scope. They are one call that never
    /// ends, so they make no sample.
    pub unscoped: [u64; 3],
}

impl Attribution {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            batches: 0,
            has_faulted: false,
            first_device: None,
            spare_log: Vec::new(),
            logged: 0,
            launches: BTreeMap::new(),
            recent_replays: VecDeque::new(),
            graph_launches: GraphLaunches::default(),
            calls: Calls::default(),
            pending_calls: 0,
            since_reset: SinceReset::default(),
            samples: Samples::new(shared.clone()),
            shared,
        }
    }

    pub(super) fn logged(&self) -> u64 {
        self.logged
    }

    pub(super) fn pending_launches(&self) -> usize {
        self.launches.len()
    }

    /// How many launches among the first so many `logged` have been made, and may still get records.
    pub(super) fn unsettled_among(&self, logged: u64) -> usize {
        let awaited = |launch: &&Launch| launch.place <= logged && launch.receipt.is_some();
        self.launches.values().filter(awaited).count()
    }

    pub(super) fn take_in(&mut self, log: &Log) {
        let mut taken = log.take(std::mem::take(&mut self.spare_log));
        for logged in taken.drain(..) {
            self.logged += 1;
            let place = self.logged;
            match logged {
                Logged::Launching { id, call, graph, from } => {
                    let replay = graph.map(|origins| Box::new(Replay::new(origins)));
                    self.begin(
                        id,
                        Launch { place, call, replay, from, receipt: None, has_record: false },
                    );
                }
                Logged::Launched { id, receipt } => self.launched(id, receipt),
                Logged::Graph(launch) => self.graph_launches.push(launch),
                Logged::Named { stream, name } => self.samples.name_stream(stream, &name),
                Logged::Closed { call, ending } => match self.calls.close(&call, place, ending) {
                    Some(finished) => self.samples.add_call(finished),
                    None => self.pending_calls += 1,
                },
            }
        }
        self.spare_log = taken;
    }

    fn begin(&mut self, id: LaunchId, launch: Launch) {
        if self.launches.len() >= self.shared.settings.limit(Limit::Pending) {
            launch.call.inspect(|call| self.calls.lose(call, launch.place));
            return self.samples.batch.losses.miss(Limit::Pending);
        }
        launch.call.as_ref().inspect(|call| self.calls.begin_launch(call, launch.place));
        self.launches.insert(id, launch);
    }

    fn launched(&mut self, id: LaunchId, receipt: Receipt) {
        let Some(launch) = self.launches.get_mut(&id) else { return };
        launch.receipt = Some(receipt);
        // At once, so that the launches of a large capture never count as pending.
        if receipt.batches <= self.batches {
            self.end(id);
        }
    }

    pub(super) fn receive(&mut self, records: &[Operation<'_>], dropped: u64) {
        self.samples.batch.losses.count(Reason::Dropped, dropped);
        records.iter().for_each(|operation| self.attribute(operation));
    }

    fn attribute(&mut self, operation: &Operation<'_>) {
        let Operation { launch: id, graph_node: node, .. } = *operation;
        let (owner, place, from) = match self.launches.get_mut(&id) {
            Some(launch) => {
                launch.has_record = true;
                let mut owner = launch.call.clone();
                if let Some(replay) = &mut launch.replay {
                    self.since_reset.untraced_nodes += u64::from(!replay.knows(node));
                    let labels = (&self.shared.labels, &mut self.since_reset.labels);
                    let losses = &mut self.samples.batch.losses;
                    let Some(inside) = replay.owner(node, owner, labels, losses) else { return };
                    owner = inside;
                }
                (owner, launch.place, launch.from.clone().filter(|_| launch.call.is_some()))
            }
            // The body of a conditional node is launched by the device, and recorded afterwards.
            None if id == 0 && self.graph_launches.is_ours(operation)
                || node != 0 && self.recent_replays.contains(&id) =>
            {
                self.since_reset.untraced_nodes += 1;
                (None, self.logged, None)
            }
            // It was not sampled, or was launched while this profiler was not installed.
            None => return,
        };
        self.first_device.get_or_insert(operation.stream.device);
        let call = owner.unwrap_or_else(|| self.unscoped());
        let Some(time) = &operation.time else {
            self.calls.lose(&call, place);
            let reason = if self.has_faulted { Reason::Failed } else { Reason::Unfinished };
            return self.samples.batch.losses.count(reason, 1);
        };
        self.since_reset.cut_copies += u64::from(operation.is_cut);
        let placed = self.samples.place(operation.stream, time);
        self.calls.add(&call, place, &placed);
        self.samples.add_operation(&call.label, operation, &placed, from);
    }

    fn unscoped(&mut self) -> Arc<Call> {
        let label = || self.shared.labels.unlimited(None, Kind::Unscoped, "(no scope)");
        self.since_reset.unscoped.get_or_insert_with(|| Call::new(label(), None)).clone()
    }

    /// Ends the launches whose batches have all come, and posts what is finished.
    pub(super) fn settle(&mut self) {
        let made = self.launches.iter().filter_map(|(id, launch)| Some((*id, launch.receipt?)));
        let settled: Vec<_> =
            made.take_while(|(_, receipt)| receipt.batches <= self.batches).collect();
        settled.into_iter().for_each(|(id, _)| self.end(id));
        self.shared.post(&mut self.samples.batch);
    }

    fn end(&mut self, id: LaunchId) {
        let Some(launch) = self.launches.remove(&id) else { return };
        if let Some(replay) = launch.replay {
            for call in replay.calls.iter().rev() {
                let finished = self.calls.close(call, self.logged, Ending::Replay);
                finished.into_iter().for_each(|finished| self.samples.add_call(finished));
            }
            self.recent_replays.truncate(RECENT_REPLAYS - 1);
            self.recent_replays.push_front(id);
        }
        let Some(call) = launch.call else { return };
        if !launch.has_record && launch.receipt.is_some_and(|receipt| receipt.has_record) {
            self.calls.lose(&call, launch.place);
        }
        self.calls.settle_launch(&call, launch.place, |finished| {
            self.pending_calls -= 1;
            self.samples.add_call(finished);
        });
    }

    pub(in crate::profile) fn summary(&mut self) -> Summary {
        let SinceReset { untraced_nodes, cut_copies, .. } = self.since_reset;
        let mut estimates = self.samples.estimates;
        let unscoped = self.since_reset.unscoped.as_ref().map_or([0; 3], |call| {
            let tally = self.calls.tally(call);
            let [all, _] = tally.times();
            estimates += u64::from(all.is_estimate);
            [tally.operations, all.busy, all.total]
        });
        let in_no_closed_call =
            |launch: &&Launch| launch.call.as_ref().is_none_or(|call| call.is_open());
        Summary {
            pending: self.pending_calls + self.launches.values().filter(in_no_closed_call).count(),
            note: Note::KernelMode { untraced_nodes, cut_copies, estimates },
            unscoped,
        }
    }

    /// Forgets what a summary has given. It must have been settled.
    pub(crate) fn reset(&mut self) {
        std::mem::take(&mut self.since_reset).unscoped.inspect(|call| _ = self.calls.remove(call));
        self.samples = Samples::new(self.shared.clone());
    }
}
