//! Matching records to the launches that made them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::calls::{Call, Closing};
use super::notes::{Note, Notes};
use super::replay::{Owner, Replay, Turns};
use super::rows::{LaunchSite, Rows};
use crate::backend::kernels::{LaunchId, Operation, Receipt};
use crate::profile::collector::Collector;
use crate::profile::{Kind, Limit, Reason, Row, model};

/// How many finished replays are remembered, in case the device adds records to them later.
const RECENT_REPLAYS: usize = 1_024;

/// A launch whose records may still come.
struct Launch {
    /// In the order of notes.
    place: u64,
    call: Owner,
    replay: Option<Box<Replay>>,
    from: Option<LaunchSite>,
    /// `None` while its thread is in the driver.
    receipt: Option<Receipt>,
    has_record: bool,
}

#[derive(Default)]
pub(in crate::profile) struct Attribution {
    /// The first so many batches have been received.
    pub(super) batches: u64,
    pub(super) has_faulted: bool,
    /// Empty, and kept for its memory.
    spare_notes: Vec<Note>,
    notes_taken: u64,
    launches: BTreeMap<LaunchId, Launch>,
    recent_replays: VecDeque<LaunchId>,
    turns: Turns,
    /// Calls that have closed and are not finished.
    pending_calls: usize,
    /// The one call, never closed, of the launches in no scope.
    unscoped: Option<Arc<Call>>,
    untraced_nodes: u64,
    cut_copies: u64,
    rows: Rows,
}

/// What a report has from kernel mode, besides the totals.
#[derive(Clone, Default)]
pub(in crate::profile) struct Summary {
    pub pending: usize,
    /// Operations of graphs whose captured scopes are not known.
    untraced_nodes: u64,
    /// Copies whose end is only an upper bound.
    cut_copies: u64,
    /// Calls whose busy time is an estimate.
    estimates: u64,
    /// The operations, busy time and total of the launches in no scope.
    unscoped: [u64; 3],
}

impl Attribution {
    pub(super) fn notes_taken(&self) -> u64 {
        self.notes_taken
    }

    pub(super) fn pending_launches(&self) -> usize {
        self.launches.len()
    }

    /// How many launches among the first `notes` have been made, and may still get records.
    pub(super) fn unsettled_among(&self, notes: u64) -> usize {
        let awaited = |launch: &&Launch| launch.place <= notes && launch.receipt.is_some();
        self.launches.values().filter(awaited).count()
    }

    pub(super) fn take_notes(&mut self, collector: &Collector, notes: &Notes) {
        let mut taken = notes.take(std::mem::take(&mut self.spare_notes));
        for note in taken.drain(..) {
            self.notes_taken += 1;
            let place = self.notes_taken;
            match note {
                Note::Launching { id, call, replay, from } => {
                    let replay = replay.map(|origins| Box::new(Replay::new(origins)));
                    let launch =
                        Launch { place, call, replay, from, receipt: None, has_record: false };
                    self.begin(collector, id, launch);
                }
                Note::Launched { id, receipt } => self.launched(collector, id, receipt),
                Note::Turn(turn) => self.turns.push(turn),
                Note::Named { stream, name } => self.rows.name_stream(collector, stream, name),
                Note::Closed { call, closing } => match call.close(place, closing) {
                    Some(finished) => self.rows.add_call(collector, finished),
                    None => self.pending_calls += 1,
                },
            }
        }
        self.spare_notes = taken;
    }

    fn begin(&mut self, collector: &Collector, id: LaunchId, launch: Launch) {
        if self.launches.len() >= collector.settings.limit(Limit::Pending) {
            launch.call.inspect(|call| call.lose(launch.place));
            return self.rows.batch.losses.miss(Limit::Pending);
        }
        launch.call.as_ref().inspect(|call| call.begin_launch(launch.place));
        self.launches.insert(id, launch);
    }

    fn launched(&mut self, collector: &Collector, id: LaunchId, receipt: Receipt) {
        let Some(launch) = self.launches.get_mut(&id) else { return };
        launch.receipt = Some(receipt);
        // At once, so that the launches of a large capture never count as pending.
        if receipt.batches <= self.batches {
            self.end(collector, id);
        }
    }

    pub(super) fn receive(
        &mut self,
        collector: &Collector,
        records: &[Operation<'_>],
        dropped: u64,
    ) {
        self.rows.batch.losses.count(Reason::Dropped, dropped);
        records.iter().for_each(|operation| self.attribute(collector, operation));
    }

    fn attribute(&mut self, collector: &Collector, operation: &Operation<'_>) {
        let (id, node) = (operation.launch, operation.graph_node);
        let (owner, place, from) = match self.launches.get_mut(&id) {
            Some(launch) => {
                launch.has_record = true;
                let mut owner = launch.call.clone();
                if let Some(replay) = &mut launch.replay {
                    self.untraced_nodes += u64::from(!replay.knows(node));
                    let losses = &mut self.rows.batch.losses;
                    let Some(inside) = replay.owner(collector, node, &owner, losses) else {
                        return;
                    };
                    owner = inside;
                }
                (owner, launch.place, launch.from.clone().filter(|_| launch.call.is_some()))
            }
            // The body of a conditional node is launched by the device, and recorded afterwards.
            None if id == 0 && self.turns.owns(operation)
                || node != 0 && self.recent_replays.contains(&id) =>
            {
                self.untraced_nodes += 1;
                (None, self.notes_taken, None)
            }
            // It was not sampled, or was launched while this profiler was not installed.
            None => return,
        };
        let call = owner.unwrap_or_else(|| self.unscoped(collector));
        let Some(time) = &operation.time else {
            call.lose(place);
            let reason = if self.has_faulted { Reason::Failed } else { Reason::Unfinished };
            return self.rows.batch.losses.count(reason, 1);
        };
        self.cut_copies += u64::from(operation.is_cut);
        let placed = self.rows.locate(collector, operation.stream, time);
        call.add(place, &placed);
        self.rows.add_operation(collector, &call.node, operation, &placed, from);
    }

    fn unscoped(&mut self, collector: &Collector) -> Arc<Call> {
        let node = || collector.labels.unlimited_node(None, Kind::Unscoped, "(no scope)");
        self.unscoped.get_or_insert_with(|| Call::new(node(), None)).clone()
    }

    /// Ends the launches whose batches have all come, and merges what is finished into the totals.
    pub(super) fn settle(&mut self, collector: &Collector) {
        let made = self.launches.iter().filter_map(|(id, launch)| Some((*id, launch.receipt?)));
        let settled: Vec<_> =
            made.take_while(|(_, receipt)| receipt.batches <= self.batches).collect();
        for (id, _) in settled {
            self.end(collector, id);
        }
        collector.merge(&mut self.rows.batch);
    }

    fn end(&mut self, collector: &Collector, id: LaunchId) {
        let Some(launch) = self.launches.remove(&id) else { return };
        if let Some(replay) = launch.replay {
            for call in replay.calls.iter().rev() {
                let finished = call.close(self.notes_taken, Closing::Replay);
                finished.into_iter().for_each(|finished| self.rows.add_call(collector, finished));
            }
            if self.recent_replays.len() == RECENT_REPLAYS {
                self.recent_replays.pop_back();
            }
            self.recent_replays.push_front(id);
        }
        let Some(call) = launch.call else { return };
        if !launch.has_record && launch.receipt.is_some_and(|receipt| receipt.has_record) {
            call.lose(launch.place);
        }
        for finished in call.settle_launch(launch.place) {
            self.pending_calls -= 1;
            self.rows.add_call(collector, finished);
        }
    }

    /// With `reset`, what it gives is not given again.
    pub(in crate::profile) fn summary(&mut self, reset: bool) -> Summary {
        let in_no_closed_call =
            |launch: &&Launch| launch.call.as_ref().is_none_or(|call| call.is_open());
        let mut summary = Summary {
            pending: self.pending_calls + self.launches.values().filter(in_no_closed_call).count(),
            untraced_nodes: self.untraced_nodes,
            cut_copies: self.cut_copies,
            estimates: self.rows.estimates,
            unscoped: [0; 3],
        };
        if let Some(call) = &self.unscoped {
            let (operations, [all, _]) = call.with_work(|work| (work.operations, work.covers()));
            summary.unscoped = [operations, all.busy, all.total];
            summary.estimates += u64::from(all.is_estimate);
        }
        if reset {
            (self.unscoped, self.untraced_nodes, self.cut_copies) = (None, 0, 0);
            self.rows.reset();
        }
        summary
    }
}

impl Summary {
    /// Gives the row of the launches in no scope its figures. They are one call that never ends,
    /// so they make no sample.
    pub(in crate::profile) fn fill(&self, rows: &mut [Row]) {
        let [operations, busy, total] = self.unscoped;
        if let Some(row) = rows.iter_mut().find(|row| row.kind() == Kind::Unscoped) {
            row.set_one_call(operations, busy, total);
        }
    }

    pub(in crate::profile) fn note(&self) -> model::Note {
        let Self { untraced_nodes, cut_copies, estimates, .. } = *self;
        model::Note::KernelMode { untraced_nodes, cut_copies, estimates }
    }
}
