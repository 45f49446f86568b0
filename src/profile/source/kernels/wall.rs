//! The account of wall time, which gives each instant to one place. `docs/wall-time.md` has the rule.
//!
//! Operations come late and in any order. The account goes through them in the order of time, up to
//! a *horizon* before which no more can start.

mod books;
mod threads;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use books::Books;
pub(super) use books::Drawn;
use threads::Threads;
pub(super) use threads::{Change, Event};

use super::calls::Call;
use crate::backend::kernels::Obstacle;
use crate::profile::model::{Label, cause};

/// The usual start delay is the median of so many of the latest.
const DELAYS: usize = 15;
/// In nanoseconds. A gap, a driver call or a pause between calls that is this long is a wait.
const WAIT: u64 = 50_000;
/// In nanoseconds. A device that has been idle for long takes up to about 80 µs to start.
const SLOWEST_START: u64 = 200_000;

/// A kernel, a copy or a memset. Times are on the records' clock.
#[derive(Clone)]
pub(super) struct Run {
    pub time: Range<u64>,
    pub device: u32,
    pub is_kernel: bool,
    /// Its row and its scope's call. `None` if it is left out.
    pub owner: Option<(Arc<Label>, Arc<Call>)>,
    pub launch: Launched,
}

/// What is known of an operation's launch.
#[derive(Clone, Copy, Default)]
pub(super) struct Launched {
    pub thread: u64,
    /// `None` if it was not seen to return before the operation ended.
    pub returned: Option<u64>,
    pub behind: Option<Obstacle>,
}

#[derive(Clone, Default)]
pub(super) struct Account {
    pub books: Books,
    /// Every instant before this is in the books.
    now: u64,
    /// When the last gap ended that was not the device's own, and when the last operation did.
    busy_since: u64,
    idle_since: u64,
    /// By start, and then in the order that they came.
    waiting: BTreeMap<(u64, u64), Run>,
    added: u64,
    /// Each with its part of the time so far.
    running: Vec<(Run, u64)>,
    threads: Threads,
    /// From a launch's return to its operation's start, on an idle device.
    delays: VecDeque<u64>,
    /// When launches were made that have lost records.
    lost: Option<Range<u64>>,
    /// What the threads did before this has been forgotten.
    remembers_from: u64,
    /// A window's guards, and since when it has had none.
    guards: i32,
    ended: Option<u64>,
    /// Of the operations that have a row.
    last_end: u64,
}

impl Account {
    pub(super) fn new(now: u64) -> Self {
        Self { now, busy_since: now, idle_since: now, ..Self::default() }
    }

    pub(super) fn count_guards(&mut self, change: i32, at: u64) {
        self.guards += change;
        self.ended = (self.guards == 0).then_some(at);
    }

    /// After a window, only the work that it launched keeps the account going.
    fn end(&self) -> u64 {
        self.ended.map_or(u64::MAX, |ended| ended.max(self.last_end))
    }

    pub(super) fn note(&mut self, event: Event) {
        // Driver calls go on after a window, and would only fill the history.
        if self.ended.is_none() || matches!(event.change, Change::Moved(_)) {
            self.threads.note(event);
        }
    }

    /// Adds to what the profiler has cost the driver call that a thread began `at` that time.
    pub(super) fn add_cost(&mut self, thread: u64, at: u64, nanos: u64) {
        self.threads.add_cost(thread, at, nanos);
    }

    pub(super) fn add(&mut self, run: Run) {
        if run.owner.is_some() {
            self.last_end = self.last_end.max(run.time.end);
        } else if run.time.start >= self.end() {
            return;
        }
        self.added += 1;
        self.waiting.insert((run.time.start, self.added), run);
    }

    /// Work that was launched at this time has no record. So a gap may be no gap, until an
    /// operation starts that was launched afterwards.
    pub(super) fn lose(&mut self, launched: Range<u64>) {
        let lost = self.lost.get_or_insert(launched.clone());
        *lost = lost.start.min(launched.start)..lost.end.max(launched.end);
    }

    /// Enters the time up to the horizon, but for a last gap, whose next operation is not known.
    pub(super) fn advance(&mut self, horizon: u64) {
        let horizon = horizon.min(self.end());
        while self.now < horizon {
            self.start_due();
            let next = self.waiting.first_key_value().map(|(_, run)| run);
            let start = next.map_or(u64::MAX, |run| run.time.start);
            match self.running.iter().map(|(run, _)| run.time.end).min() {
                Some(end) => self.enter_busy(horizon.min(start).min(end)),
                None if start <= horizon => self.enter_gap(start, next.cloned()),
                None => break,
            }
        }
        self.threads.skip_to(self.now, &mut self.books);
    }

    /// Enters all the time up to the horizon, as for a read.
    pub(super) fn close(&mut self, horizon: u64) {
        let horizon = horizon.min(self.end());
        self.advance(horizon);
        if self.now < horizon {
            self.enter_gap(horizon, None);
        }
        for index in 0..self.running.len() {
            self.post(index);
        }
    }

    /// Keeps the threads' history to the `most` entries. Gives how many it had to forget.
    pub(super) fn limit_history(&mut self, most: usize, horizon: u64) -> u64 {
        if self.threads.len() <= most {
            return 0;
        }
        self.close(horizon);
        let excess = self.threads.len().saturating_sub(most);
        for _ in 0..excess {
            self.remembers_from = self.threads.take_next(&mut self.books);
        }
        excess as u64
    }

    fn start_due(&mut self) {
        while let Some(first) = self.waiting.first_entry().filter(|run| run.key().0 <= self.now) {
            let run = first.remove();
            self.lost.take_if(|lost| run.launch.returned > Some(lost.end));
            if let Some((_, call)) = &run.owner {
                self.threads.has_run(call);
            }
            if run.time.end > self.now {
                self.running.push((run, 0));
            }
        }
    }

    /// For a stretch in which the same operations run.
    fn enter_busy(&mut self, until: u64) {
        let length = until - self.now;
        let has_kernel = self.running.iter().any(|(run, _)| run.is_kernel);
        let count = self.running.iter().filter(|(run, _)| run.is_kernel == has_kernel).count();
        let sharing = self.running.iter_mut().filter(|(run, _)| run.is_kernel == has_kernel);
        sharing.zip(equal_parts(length, count)).for_each(|((_, time), part)| *time += part);

        let timed = self.running.iter().filter(|(run, _)| run.owner.is_some());
        let devices = timed.map(|(run, _)| run.device);
        for (index, device) in devices.clone().enumerate() {
            if !devices.clone().take(index).any(|earlier| earlier == device) {
                *self.books.ledger.busy.entry(device).or_default() += length;
            }
        }

        self.now = until;
        self.idle_since = until;
        while let Some(index) = self.running.iter().position(|(run, _)| run.time.end <= until) {
            self.post(index);
            self.running.swap_remove(index);
        }
    }

    /// Moves a running operation's time to the ledger.
    fn post(&mut self, index: usize) {
        let (run, time) = &mut self.running[index];
        let ledger = &mut self.books.ledger;
        let place = match &run.owner {
            Some((label, _)) => &mut ledger.part(label).running,
            None if self.lost.as_ref().is_some_and(|lost| lost.start <= run.time.start) => {
                &mut ledger.unknown
            }
            None => &mut ledger.left_out,
        };
        *place += std::mem::take(time);
    }

    /// For a stretch in which nothing runs, and which the `next` operation ends.
    fn enter_gap(&mut self, until: u64, next: Option<Run>) {
        let from = self.now;
        let sure_until = self.lost.as_ref().map_or(until, |lost| lost.start.clamp(from, until));
        let launch = next.as_ref().map_or_else(Launched::default, |run| run.launch);
        let Launched { thread, returned, .. } = launch;
        let call = next.and_then(|run| run.owner).map(|(_, call)| call);
        let scope = call.as_ref().map(|call| &call.label);
        let wait = self.cause_after(launch, until);

        self.threads.skip_to(from, &mut self.books);
        self.books.begin_gap(from);
        if returned.is_some_and(|returned| self.was_queued(returned)) {
            self.books.add_idle(scope, wait, sure_until - from);
        } else {
            let launched = returned.unwrap_or(until).clamp(from, sure_until);
            let paced_since = self.threads.has_not_waited_since(thread, from..launched);
            let remembered = self.remembers_from.clamp(from, launched);
            self.books.add_outside(|ledger| &mut ledger.unknown, remembered - from);
            self.threads.enter(remembered..launched, (thread, call.as_ref()), &mut self.books);
            self.threads.charge(
                (thread, launched),
                scope,
                (wait, sure_until - launched),
                &mut self.books,
            );
            if let Some((scope, since)) = scope.zip(paced_since)
                && !self.books.is_gap_all_the_profilers()
            {
                let paced = self.idle_since.saturating_sub(self.busy_since.max(since));
                self.books.ledger.part(scope.root()).paced += paced;
            }
        }
        self.books.add_outside(|ledger| &mut ledger.unknown, until - sure_until);
        self.books.end_gap();
        self.now = until;
        if wait != cause::DEVICE_GAP {
            self.busy_since = until;
        }

        // Only an operation that was surely not queued shows the delay.
        let is_late = |returned: &u64| (self.idle_since..until).contains(returned);
        if let Some(returned) = returned.filter(is_late).filter(|_| wait == cause::LAUNCHING) {
            self.delays.truncate(DELAYS - 1);
            self.delays.push_front(until - returned);
        }
    }

    /// Why an idle device takes from this launch's return until `start` to begin its operation.
    fn cause_after(&self, Launched { returned, behind, .. }: Launched, start: u64) -> &'static str {
        let Some(returned) = returned else { return cause::LAUNCHING };
        let was_queued = self.was_queued(returned);
        match (start.saturating_sub(self.idle_since.max(returned)), behind) {
            (WAIT.., Some(Obstacle::HostFunction)) => cause::HOST_FUNCTION,
            (WAIT.., Some(Obstacle::Prefetch)) => cause::PREFETCH,
            (..WAIT, _) if was_queued => cause::DEVICE_GAP,
            (..SLOWEST_START, _) if !was_queued => cause::LAUNCHING,
            _ => cause::OTHER_WAIT,
        }
    }

    /// An operation starts some time after its launch returns. So one whose launch returned just
    /// before the gap began was still too late.
    fn was_queued(&self, returned: u64) -> bool {
        let Some(lead) = self.idle_since.checked_sub(returned) else { return false };
        let covered = self.delays.iter().filter(|delay| **delay <= lead).count();
        2 * covered >= self.delays.len()
    }
}

/// They add up to the whole.
fn equal_parts(whole: u64, count: usize) -> impl Iterator<Item = u64> {
    let count = count as u64;
    (0..count).map(move |index| whole / count + u64::from(index < whole % count))
}
