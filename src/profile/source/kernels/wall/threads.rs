//! What the program's threads were doing, and so whose fault an idle instant was.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::{Books, Drawn, WAIT, equal_parts};
use crate::profile::model::{Kind, Label, cause};
use crate::profile::source::kernels::calls::{Call, Owner};

/// In nanoseconds. A driver call that takes longer may be waiting for the device.
const SHORT_CALL: u64 = 15_000;

#[derive(Clone)]
pub(in crate::profile::source::kernels) enum Change {
    Moved(Owner),
    Calling(&'static str),
    Called,
    /// A call that has ended, and stands for `weight` of its kind. It is no cause of idle time.
    Sampled {
        name: &'static str,
        began: u64,
        weight: u64,
    },
}

#[derive(Clone)]
pub(in crate::profile::source::kernels) struct Event {
    pub at: u64,
    pub thread: u64,
    /// The nanoseconds that the profiler has added to it.
    pub cost: u64,
    pub change: Change,
}

/// The threads at one instant, and what they did next.
#[derive(Clone, Default)]
pub(super) struct Threads {
    history: VecDeque<Event>,
    states: BTreeMap<u64, Thread>,
    /// By a call's address: how many other threads work for it, through a `Parent`.
    workers: HashMap<usize, usize>,
    /// When a driver call that may have waited last returned, on any thread.
    waited_until: u64,
    has_scopes: bool,
    /// The row of launches in no scope, once one has run. It has the gaps until a scope opens.
    unscoped: Option<Arc<Label>>,
}

#[derive(Clone, Default)]
struct Thread {
    scope: Owner,
    /// The driver call that it is in, and since when.
    calling: Option<(&'static str, u64)>,
    /// Its latest stretch with no wait, which lasts until so long after its last scope or call.
    active: Range<u64>,
    /// How far the profiler has set it back in that stretch. Its next launch would have come this
    /// much sooner, so the first idle time that it causes is the profiler's.
    setback: u64,
}

impl Threads {
    pub(super) fn len(&self) -> usize {
        self.history.len()
    }

    /// The beginning of a call may be told of after other threads' later events.
    pub(super) fn note(&mut self, event: Event) {
        let later = self.history.iter().rev().take_while(|other| other.at > event.at).count();
        self.history.insert(self.history.len() - later, event);
    }

    pub(super) fn add_cost(&mut self, thread: u64, at: u64, nanos: u64) {
        let end = self.history.partition_point(|event| event.at <= at);
        let mut then = self.history.range_mut(..end).rev().take_while(|event| event.at == at);
        if let Some(event) = then.find(|event| event.thread == thread) {
            event.cost += nanos;
        }
    }

    /// For a gap up to this thread's launch: since when it has surely not waited for the device. A
    /// pause between its calls may be a poll, unless it goes on to wait when all has long ended.
    pub(super) fn has_not_waited_since(&self, thread: u64, gap: Range<u64>) -> Option<u64> {
        let state = self.states.get(&thread)?;
        if gap.start < state.active.end {
            return (!state.waits(gap.start)).then_some(state.active.start);
        }
        let is_wait = |event: &&Event| matches!(event.change, Change::Calling(name) if name.ends_with("Synchronize"));
        let in_gap = self.history.iter().take_while(|event| event.at < gap.end);
        let wait = in_gap.filter(|event| event.thread == thread).find(is_wait)?;
        let any_waits = self.states.values().any(|state| state.waits(gap.start));
        (wait.at >= gap.start + WAIT && !any_waits).then_some(self.waited_until)
    }

    /// Notes that an operation of this call has started.
    pub(super) fn has_run(&mut self, call: &Call) {
        if !self.has_scopes && call.label.kind == Kind::Unscoped {
            self.unscoped.get_or_insert_with(|| call.label.clone());
        }
    }

    /// Goes on to a time, and enters nothing.
    pub(super) fn skip_to(&mut self, time: u64, books: &mut Books) {
        while self.history.front().is_some_and(|event| event.at <= time) {
            self.take_next(books);
        }
    }

    /// Enters idle time in which the next operation had yet to be launched: by this thread, if that
    /// is known, and in this call.
    pub(super) fn enter(
        &mut self,
        Range { mut start, end }: Range<u64>,
        (launcher, call): (u64, Option<&Arc<Call>>),
        books: &mut Books,
    ) {
        let mut sharing = Vec::new();
        while start < end {
            self.skip_to(start, books);
            let until = self.history.front().map_or(end, |next| next.at.min(end));
            self.find_sharing(launcher, call, &mut sharing);
            for (thread, part) in sharing.iter().zip(equal_parts(until - start, sharing.len())) {
                let state = &self.states[thread];
                let scope = state.scope.call().map(|call| call.label.clone());
                self.charge((*thread, start), scope.as_ref(), (state.cause(), part), books);
            }
            match self.unscoped.clone().filter(|_| call.is_some()) {
                _ if !sharing.is_empty() => {}
                Some(label) => {
                    let cause = self.states.get(&launcher).map_or(cause::HOST_CODE, Thread::cause);
                    self.charge((launcher, start), Some(&label), (cause, until - start), books);
                }
                None => books.add_outside(|ledger| &mut ledger.rest, until - start),
            }
            start = until;
        }
        self.skip_to(end, books);
    }

    /// Enters idle time that a thread has caused, from the time `at`.
    pub(super) fn charge(
        &mut self,
        (thread, at): (u64, u64),
        scope: Option<&Arc<Label>>,
        (cause, nanos): (&'static str, u64),
        books: &mut Books,
    ) {
        let own =
            self.states.get_mut(&thread).filter(|state| at < state.active.end).map_or(0, |state| {
                let own = state.setback.min(nanos);
                state.setback -= own;
                own
            });
        books.add_idle(scope, cause::PROFILER, own);
        books.add_idle(scope, cause, nanos - own);
    }

    /// The threads whose innermost scopes share this instant.
    fn find_sharing(&self, launcher: u64, call: Option<&Arc<Call>>, sharing: &mut Vec<u64>) {
        let parents = call.into_iter().flat_map(Call::outwards).map(|call| call.thread);
        let in_scope = |(_, state): &(&u64, &Thread)| state.scope != Owner::NoScope;
        let mut candidates = [launcher].into_iter().chain(parents);
        let chosen =
            candidates.find_map(|thread| self.states.get_key_value(&thread).filter(in_scope));
        sharing.clear();
        if let Some((thread, _)) = chosen.filter(|chosen| !self.waits_for_workers(*chosen)) {
            return sharing.push(*thread);
        }
        let around = chosen.and_then(|(_, state)| state.scope.call());
        let is_inside = |state: &Thread| {
            let mut outwards = state.scope.call().into_iter().flat_map(Call::outwards);
            around.is_none_or(|around| outwards.any(|call| call == around))
        };
        let all = self.states.iter().filter(in_scope);
        let working = all.filter(|one| is_inside(one.1) && !self.waits_for_workers(*one));
        sharing.extend(working.map(|(thread, _)| *thread));
    }

    fn waits_for_workers(&self, (thread, state): (&u64, &Thread)) -> bool {
        let own = state.scope.call().filter(|call| call.thread == *thread);
        state.calling.is_none() && own.is_some_and(|own| self.workers.contains_key(&address(own)))
    }

    /// Goes on past the next event, and gives its time.
    pub(super) fn take_next(&mut self, books: &mut Books) -> u64 {
        let Some(Event { at, thread, cost, change }) = self.history.pop_front() else { return 0 };
        // Threads end unseen.
        if self.states.len().is_multiple_of(64) && !self.states.contains_key(&thread) {
            self.states.retain(|_, state| state.scope != Owner::NoScope || state.calling.is_some());
        }
        let state = self.states.entry(thread).or_default();
        if at >= state.active.end {
            state.active.start = at;
            state.setback = 0;
        }
        state.active.end = at + cost + WAIT;
        state.setback += cost;
        match change {
            Change::Moved(to) => self.move_to(thread, to, books),
            Change::Calling(name) => state.calling = Some((name, at)),
            Change::Called => {
                if let Some((name, since)) = state.calling.take() {
                    self.end_call(thread, (name, since..at), 1, books);
                }
            }
            Change::Sampled { name, began, weight } => {
                self.end_call(thread, (name, began..at), weight, books);
            }
        }
        at
    }

    fn end_call(
        &mut self,
        thread: u64,
        (name, time): (&'static str, Range<u64>),
        weight: u64,
        books: &mut Books,
    ) {
        let (state, nanos) = (self.states.entry(thread).or_default(), time.end - time.start);
        if nanos >= SHORT_CALL {
            state.active.start = time.end;
            self.waited_until = time.end;
            let drawn = Drawn { name, thread: Some(thread), time };
            return books.drawn.extend((nanos >= WAIT).then_some(drawn));
        }
        let root = state.scope.call().map(|call| call.label.root());
        let has_row = |label: &&Arc<Label>| books.ledger.rows.contains_key(&label.id);
        if let Some(root) = root.or(self.unscoped.as_ref().filter(has_row)) {
            books.ledger.part(root).driver_calls.add(name, nanos * weight);
        }
    }

    fn move_to(&mut self, thread: u64, to: Owner, books: &mut Books) {
        self.has_scopes = true;
        // The program has scopes after all, so it was at rest between its earlier launches.
        let unscoped = self.unscoped.take().and_then(|label| books.ledger.rows.remove(&label.id));
        if let Some((label, mut part)) = unscoped {
            part.driver_calls.0.clear();
            let is_rest = |(cause, _): &mut (&str, u64)| !cause::AFTER_LAUNCH.contains(cause);
            let rest: u64 = part.idle.0.extract_if(.., is_rest).map(|(_, nanos)| nanos).sum();
            books.ledger.rest += rest;
            if !part.idle.0.is_empty() {
                *books.ledger.part(&label) = part;
            }
        }
        // A captured scope's row is of its replays, so the capture's time goes to the scope around.
        let scope = match &to {
            Owner::Call(call) => {
                let outside = call.outwards().find(|call| !call.is_captured);
                outside.cloned().map_or(Owner::NoScope, Owner::Call)
            }
            _ => to,
        };
        let parent = |scope: &Owner| {
            scope.call()?.outwards().find(|call| call.thread != thread).map(address)
        };
        parent(&scope).inspect(|parent| *self.workers.entry(*parent).or_default() += 1);
        let before = std::mem::replace(&mut self.states.entry(thread).or_default().scope, scope);
        if let Some(parent) = parent(&before) {
            let one_less = |_: &usize, count: usize| (count > 1).then(|| count - 1);
            self.workers.entry(parent).and_replace_entry_with(one_less);
        }
    }
}

impl Thread {
    fn waits(&self, now: u64) -> bool {
        self.calling.is_some_and(|(_, since)| since + SHORT_CALL <= now)
    }

    fn cause(&self) -> &'static str {
        self.calling.map_or(cause::HOST_CODE, |(name, _)| name)
    }
}

fn address(call: &Arc<Call>) -> usize {
    Arc::as_ptr(call).addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_told_of_late_keeps_the_history_in_order() {
        let mut threads = Threads::default();
        for (at, thread) in [(10, 1), (20, 1), (30, 1), (20, 2), (5, 3)] {
            threads.note(Event { at, thread, cost: 0, change: Change::Calling("call") });
        }
        threads.add_cost(1, 20, 7);
        threads.add_cost(2, 25, 9);
        let history = Vec::from_iter(threads.history.iter().map(|it| (it.at, it.thread, it.cost)));
        assert_eq!(history, [(5, 3, 0), (10, 1, 0), (20, 1, 7), (20, 2, 0), (30, 1, 0)]);
    }
}
