//! Matching records to the launches that made them.

mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::bodies::Bodies;
use super::calls::{Call, Calls, Ending, Owner};
use super::launch::Launch;
use super::launchers::Launchers;
use super::log::{Entry, Log, Logged};
use super::own_cost::OwnCost;
use super::replay::Replay;
use super::samples::Samples;
use super::skew::Skew;
use super::unmatched::Unmatched;
use super::wall::{Account, Change, Event, Launched, Run};
use crate::backend::kernels::{LaunchId, Operation, Overhead, Payload, Receipt, Work};
use crate::profile::model::{Kind, Label, LabelIndex, Limit, Reason, Shared};

const MANY_BATCHES: u64 = 8;

pub(crate) struct Attribution {
    /// The first so many batches have been received.
    pub(super) batches: u64,
    pub(super) has_faulted: bool,
    pub(super) first_device: Option<u32>,
    /// Empty, and kept for its memory.
    spare_log: Vec<Entry>,
    /// How much of the log has been taken in, and up to what time.
    logged: u64,
    logged_until: u64,
    launches: BTreeMap<LaunchId, Launch>,
    unmatched: Unmatched,
    bodies: Bodies,
    skew: Skew,
    calls: Calls,
    /// Calls that have closed and are not finished.
    pending_calls: usize,
    since_reset: SinceReset,
    samples: Samples,
    account: Account,
    own_cost: OwnCost,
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
    launchers: Launchers,
}

impl Attribution {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            batches: 0,
            has_faulted: false,
            first_device: None,
            spare_log: Vec::new(),
            logged: 0,
            logged_until: 0,
            launches: BTreeMap::new(),
            unmatched: Unmatched::default(),
            bodies: Bodies::default(),
            skew: Skew::default(),
            calls: Calls::default(),
            pending_calls: 0,
            since_reset: SinceReset::default(),
            samples: Samples::new(shared.clone()),
            account: Account::default(),
            own_cost: OwnCost::new(None),
            shared,
        }
    }

    pub(super) fn begin_run(&mut self, overhead: Option<Overhead>) {
        self.account = Account::new(self.logged_until);
        self.own_cost = OwnCost::new(overhead);
    }

    pub(super) fn logged(&self) -> u64 {
        self.logged
    }

    /// Whether half as many launches are pending as may be, or a few graphs' many records are.
    pub(super) fn is_behind(&self) -> bool {
        let latest = self.launches.values().rev().find_map(|launch| launch.receipt);
        self.launches.len() > self.shared.settings.limit(Limit::Pending) / 2
            || latest.is_some_and(|receipt| receipt.batches > self.batches + MANY_BATCHES)
    }

    /// How many launches among the first so many `logged` have been made, and may still get records.
    pub(super) fn unsettled_among(&self, logged: u64) -> usize {
        let awaited = |launch: &&Launch| launch.place <= logged && launch.receipt.is_some();
        self.launches.values().filter(awaited).count()
    }

    pub(super) fn take_in(&mut self, log: &Log) {
        let (mut taken, until) = log.take(std::mem::take(&mut self.spare_log));
        taken.drain(..).for_each(|entry| self.take_entry(entry));
        self.spare_log = taken;
        self.logged_until = until;
    }

    fn take_entry(&mut self, Entry { at, thread, logged }: Entry) {
        self.logged += 1;
        let place = self.logged;
        let cost = self.own_cost.of_a_call();
        let mut note = |change, cost| self.account.note(Event { at, thread, cost, change });
        match logged {
            Logged::Moved { to, since } => {
                note(Change::Moved(to), at.saturating_sub(since));
                self.since_reset.launchers.add_scope(thread);
            }
            Logged::InDriver(Change::Called) => note(Change::Called, 0),
            Logged::InDriver(change) => note(change, cost),
            Logged::HasCalled { name, began } => {
                self.account.note(Event { at: began, thread, cost, change: Change::Calling(name) });
                self.account.note(Event { at, thread, cost: 0, change: Change::Called });
            }
            Logged::Launching { id, name, owner, is_in_scope, payload, track, since } => {
                note(Change::Calling(name), cost + at.saturating_sub(since));
                track.as_ref().inspect(|track| self.samples.name_thread(thread, track));
                self.since_reset.launchers.add_launch(thread, is_in_scope, track.as_ref());
                let (symbol, replay) = match payload {
                    Payload::Kernel(symbol) => (Some(symbol), None),
                    Payload::Graph(origins, own_nodes) => {
                        if let Some(nodes) = own_nodes.filter(|_| self.has_room()) {
                            self.bodies.hold(id, nodes, at);
                        }
                        (None, Some(Box::new(Replay::new(origins))))
                    }
                    Payload::Other => (None, None),
                };
                let launch = Launch {
                    place,
                    owner,
                    symbol,
                    replay,
                    track,
                    began: at,
                    launched: Launched { thread, ..Launched::default() },
                    receipt: None,
                    records: 0,
                    is_suspect: false,
                };
                self.begin(id, launch);
            }
            Logged::Launched { id, receipt } => {
                note(Change::Called, 0);
                self.launched(id, receipt, at);
            }
            Logged::Foreign { id, name, is_graph } => {
                note(Change::Calling(name), cost);
                self.unmatched.hear_of(id, false);
                if is_graph {
                    self.unmatched.begin_replay(at, false);
                }
            }
            Logged::Guards(change) => self.account.count_guards(change, at),
            Logged::Named { stream, name } => self.samples.name_stream(stream, &name),
            Logged::Closed { call, ending } => match self.calls.close(&call, place, ending) {
                Some(finished) => self.samples.add_call(finished),
                None => self.pending_calls += 1,
            },
        }
    }

    fn has_room(&self) -> bool {
        self.launches.len() < self.shared.settings.limit(Limit::Pending)
    }

    fn begin(&mut self, id: LaunchId, launch: Launch) {
        self.unmatched.hear_of(id, self.has_room());
        if launch.replay.is_some() {
            self.unmatched.begin_replay(launch.began, true);
        }
        let call = launch.owner.call();
        if self.has_room() {
            call.inspect(|call| self.calls.begin_launch(call, launch.place));
            self.launches.insert(id, launch);
            return;
        }
        self.account.lose(launch.began..launch.began);
        call.inspect(|call| self.calls.lose(call, launch.place));
        if launch.owner != Owner::LeftOut {
            self.samples.batch.losses.miss(Limit::Pending);
        }
    }

    fn launched(&mut self, id: LaunchId, receipt: Receipt, at: u64) {
        let Some(launch) = self.launches.get_mut(&id) else { return };
        launch.receipt = Some(receipt);
        launch.is_suspect |= receipt.is_short;
        launch.launched.returned = Some(at);
        launch.launched.behind = receipt.behind;
        if receipt.has_record {
            self.own_cost.add_launch(at - launch.began);
        }
        // At once, so that the launches of a large capture never count as pending.
        if receipt.batches <= self.batches && !self.bodies.holds(id) {
            self.end(id);
        }
    }

    pub(super) fn receive(&mut self, records: &[Operation<'_>], dropped: u64) {
        self.count_losses(records, dropped);
        let records = self.skew.remove(records, &self.launches);
        self.samples.begin_batch(&records);
        for mut operation in records {
            let body_of = self.bodies.receive(&operation, self.logged_until);
            if self.unmatched.is_ours_with_no_id(&operation) {
                operation.launch = body_of.unwrap_or(0);
            }
            let launch = self.launches.get_mut(&operation.launch);
            let launch = launch.map(|launch| {
                launch.records += u64::from(body_of.is_none());
                &*launch
            });
            let launched = launch.map(|launch| launch.launched);
            let symbol = launch.and_then(|launch| launch.symbol.clone());
            let operation = match (&symbol, operation.work) {
                (Some(symbol), Work::Kernel(_)) => {
                    Operation { name: symbol.to_bytes(), ..operation }
                }
                _ => operation,
            };
            let owner = self.attribute(&operation);
            let Some(time) = operation.time.clone() else { continue };
            // What the device launches by itself is never late.
            let returned = owner.as_ref().map(|_| 0);
            self.account.add(Run {
                time,
                device: operation.stream.device,
                is_kernel: matches!(operation.work, Work::Kernel(_)),
                owner,
                launch: launched.unwrap_or(Launched { returned, ..Launched::default() }),
            });
        }
    }

    fn count_losses(&mut self, records: &[Operation<'_>], dropped: u64) {
        let unmatched = records.iter().filter(|record| !self.launches.contains_key(&record.launch));
        let dropped = dropped + unmatched.filter(|one| self.unmatched.is_lost(one)).count() as u64;
        self.samples.batch.losses.count(Reason::Dropped, dropped);
        if dropped > 0 || records.iter().any(|operation| operation.time.is_none()) {
            self.account.lose(self.horizon()..self.logged_until);
        }
        if dropped > 0 && !self.launches.values().any(|launch| launch.is_suspect) {
            // No launch is known to have lacked room, so any of them may be the one.
            self.launches.values_mut().for_each(|launch| launch.is_suspect = true);
        }
    }

    /// Adds an operation to its row and its calls. Gives the row and the innermost call.
    fn attribute(&mut self, operation: &Operation<'_>) -> Option<(Arc<Label>, Arc<Call>)> {
        let Operation { launch: id, graph_node: node, .. } = *operation;
        let (owner, place, from) = match self.launches.get_mut(&id) {
            Some(launch) => {
                let mut owner = launch.owner.clone();
                if let Some(replay) = launch.replay.as_mut().filter(|_| owner != Owner::LeftOut) {
                    self.since_reset.untraced_nodes += u64::from(!replay.knows(node));
                    let labels = (&self.shared.labels, &mut self.since_reset.labels);
                    owner = replay.owner(node, owner, labels, &mut self.samples.batch.losses);
                }
                (owner, launch.place, launch.track.clone().map(|track| (track, launch.began)))
            }
            None => {
                // Else it was launched while this profiler was not installed, or has been counted.
                self.unmatched.is_launched_by_device(operation).then_some(())?;
                self.since_reset.untraced_nodes += 1;
                (Owner::NoScope, self.logged, None)
            }
        };
        let call = match owner {
            Owner::NoScope => self.unscoped(),
            Owner::Call(call) => call,
            Owner::LeftOut => return None,
        };
        self.first_device.get_or_insert(operation.stream.device);
        let Some(time) = &operation.time else {
            self.calls.lose(&call, place);
            let reason = if self.has_faulted { Reason::Failed } else { Reason::Unfinished };
            self.samples.batch.losses.count(reason, 1);
            return None;
        };
        self.since_reset.cut_copies += u64::from(operation.is_cut);
        let placed = self.samples.place(operation.stream, time);
        self.calls.add(&call, place, &placed);
        Some((self.samples.add_operation(&call.label, operation, &placed, from), call))
    }

    /// No operation that has yet to come can have started before this.
    fn horizon(&self) -> u64 {
        self.launches.values().map(|launch| launch.began).fold(self.logged_until, u64::min)
    }

    fn unscoped(&mut self) -> Arc<Call> {
        let label = || self.shared.labels.unlimited(None, Kind::Unscoped, "(no scope)");
        self.since_reset.unscoped.get_or_insert_with(|| Call::new(label(), None)).clone()
    }

    /// For when the back end has just looked for records, and has brought those that it found.
    pub(super) fn end_bodies(&mut self, quiet_for: Duration) {
        let is_delivered =
            |launch: &Launch| launch.receipt.is_some_and(|r| r.batches <= self.batches);
        let times = [self.logged_until, quiet_for.as_nanos() as u64];
        self.bodies.release(times, |id| self.launches.get(&id).is_none_or(is_delivered));
    }

    /// Ends the launches whose batches have all come, and posts what is finished.
    pub(super) fn settle(&mut self) {
        let made = self.launches.iter().filter_map(|(id, launch)| Some((*id, launch.receipt?)));
        let delivered = made.take_while(|(_, receipt)| receipt.batches <= self.batches);
        let settled: Vec<_> = delivered.filter(|(id, _)| !self.bodies.holds(*id)).collect();
        settled.into_iter().for_each(|(id, _)| self.end(id));

        let horizon = self.horizon();
        self.account.advance(horizon);
        let most = self.shared.settings.limit(Limit::History);
        let forgotten = self.account.limit_history(most, horizon);
        self.samples.batch.losses.count(Reason::Over(Limit::History), forgotten);
        let entries = self.samples.entries_of(&mut self.account.books.drawn);
        self.samples.batch.entries.extend(entries);
        self.shared.post(&mut self.samples.batch);
    }

    fn end(&mut self, id: LaunchId) {
        let Some(launch) = self.launches.remove(&id) else { return };
        let returned = launch.launched.returned.unwrap_or(launch.began);
        let cost = self.own_cost.of_records(launch.records, returned - launch.began);
        self.account.add_cost(launch.launched.thread, launch.began, cost);
        let is_lost = launch.has_lost_records();
        if is_lost {
            self.account.lose(launch.began..returned);
        }
        if let Some(replay) = launch.replay.filter(|_| launch.owner != Owner::LeftOut) {
            for call in replay.calls.iter().rev() {
                if is_lost {
                    self.calls.lose(call, launch.place);
                }
                let finished = self.calls.close(call, self.logged, Ending::Replay);
                finished.into_iter().for_each(|finished| self.samples.add_call(finished));
            }
            self.unmatched.finish_replay(id);
        }
        let Owner::Call(call) = launch.owner else { return };
        if is_lost {
            self.calls.lose(&call, launch.place);
        }
        self.calls.settle_launch(&call, launch.place, |finished| {
            self.pending_calls -= 1;
            self.samples.add_call(finished);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::model::Settings;

    #[test]
    fn one_launch_with_many_batches_to_come_is_enough_to_be_behind() {
        let mut attribution = Attribution::new(Arc::new(Shared::new(Settings::default())));
        let (log, payload) = (Log::default(), Payload::Graph(Arc::default(), None));
        let (id, name, owner) = (1, "cuGraphLaunch", Owner::NoScope);
        let launching = Logged::Launching {
            id,
            name,
            owner,
            is_in_scope: false,
            payload,
            track: None,
            since: 0,
        };
        log.push(1, launching);
        log.push(
            1,
            Logged::Launched { id, receipt: Receipt { batches: 20, ..Receipt::default() } },
        );
        attribution.take_in(&log);
        assert!(attribution.is_behind());
        attribution.batches = 19;
        assert!(!attribution.is_behind());
    }
}
