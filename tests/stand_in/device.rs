//! The virtual devices: queues of work and a clock to run them by.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::time::Instant;

use crate::graphs::Capture;
use crate::kernels::Launch;
use crate::{Driver, Handle, driver};

/// From a call to its work's start on an idle stream, in nanoseconds.
const LATENCY: u64 = 2_000;
/// What a record or a launch costs the stream, besides the kernel's own length.
pub const OVERHEAD: u64 = 1_000;
const QUEUE_LIMIT: usize = 1_021;

/// Host time in nanoseconds. It follows the real clock until it is frozen, and from then on moves
/// only with driver calls, waits and skips.
pub struct Clock {
    origin: Instant,
    frozen: Option<u64>,
    drift_ppm: i64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { origin: Instant::now(), frozen: None, drift_ppm: 0 }
    }
}

impl Clock {
    pub fn host(&self) -> u64 {
        self.frozen.unwrap_or_else(|| self.origin.elapsed().as_nanos() as u64)
    }

    /// What the device's own clock shows at a host time.
    pub fn device(&self, host: u64) -> u64 {
        (1_700_000_000_000_000_000 + host)
            .wrapping_add_signed(host as i64 * self.drift_ppm / 1_000_000)
    }

    pub fn freeze(&mut self, drift_ppm: i64) {
        (self.frozen, self.drift_ppm) = (Some(self.host()), drift_ppm);
    }

    pub fn skip(&mut self, nanos: u64) {
        self.frozen = self.frozen.map(|now| now + nanos);
    }

    pub fn tick(&mut self) {
        self.skip(500);
    }
}

/// The host time at which a record was reached; zero until then.
pub type Reached = Arc<AtomicU64>;

pub struct Event {
    pub context: Handle,
    pub timed: bool,
    pub reached: Option<Reached>,
    /// The graph whose capture last recorded it.
    pub captured: Option<Handle>,
}

#[derive(Clone)]
pub enum Work {
    Record(Reached),
    Await(Reached),
    Busy(u64),
    Kernel(Launch),
    /// Keeps a launched graph's user object alive up to this point.
    Keep(#[allow(dead_code)] crate::graphs::UserObject),
}

#[derive(Default)]
pub struct Stream {
    pub context: Handle,
    pub created: bool,
    pub blocking: bool,
    pub capture: Option<Capture>,
    pub queue: VecDeque<(u64, Work)>,
    pub free_at: u64,
}

impl Driver {
    /// Runs all the work that is due.
    pub fn advance(&mut self) {
        let now = self.clock.host();
        let busy: Vec<Handle> =
            self.streams.iter().filter(|(_, s)| !s.queue.is_empty()).map(|(h, _)| *h).collect();
        // One stream's progress can release another.
        while busy.iter().filter(|handle| self.step(**handle, now)).count() > 0 {}
    }

    /// When the stream's first piece of work starts and, as far as is known now, ends.
    fn next(&self, stream: &Stream, now: u64) -> Option<(u64, u64)> {
        let (queued, work) = stream.queue.front()?;
        let start = stream.free_at.max(queued + LATENCY);
        let end = match work {
            Work::Record(_) => start + OVERHEAD,
            Work::Await(reached) => start.max(Some(reached.load(Relaxed)).filter(|at| *at > 0)?),
            Work::Busy(nanos) => start + nanos,
            Work::Kernel(launch) => self.end_of(launch, start, now),
            Work::Keep(_) => start,
        };
        self.healthy(stream.context).is_ok().then_some((start, end))
    }

    fn step(&mut self, handle: Handle, now: u64) -> bool {
        let due = self.next(&self.streams[&handle], now).filter(|(_, end)| *end <= now);
        let Some((start, end)) = due else { return false };
        let stream = self.streams.get_mut(&handle).unwrap();
        let context = stream.context;
        stream.free_at = end;
        match stream.queue.pop_front().unwrap().1 {
            Work::Record(reached) => reached.store(end, Relaxed),
            Work::Kernel(launch) => {
                if let Err(fault) = self.finish(&launch, start, end) {
                    self.faults.insert(context, fault);
                }
            }
            _ => {}
        }
        true
    }
}

pub type Locked = MutexGuard<'static, Driver>;

/// Lets time pass, and other threads in, until `done` or a fault in the context.
pub fn wait(
    mut d: Locked,
    context: Handle,
    done: impl Fn(&Driver) -> bool,
) -> crate::Answer<Locked> {
    while d.healthy(context).map(|()| !done(&d))? {
        let now = d.clock.host();
        let due = d.streams.values().filter_map(|s| d.next(s, now)).map(|(_, end)| end).min();
        d.clock.skip(due.map_or(0, |due| due.saturating_sub(now)));
        drop(d);
        std::thread::yield_now();
        d = driver();
        d.advance();
    }
    Ok(d)
}

pub fn drain(d: Locked, context: Handle) -> crate::Answer<Locked> {
    wait(d, context, |d| d.streams.values().all(|s| s.context != context || s.queue.is_empty()))
}

/// Adds work to a stream's capture, or else to its queue, blocking while that is full.
pub fn submit(
    mut d: Locked,
    stream: Handle,
    work: impl IntoIterator<Item = Work>,
) -> crate::Answer {
    let context = d.streams[&stream].context;
    d = wait(d, context, |d| d.streams[&stream].queue.len() < QUEUE_LIMIT)?;
    let (now, d) = (d.clock.host(), &mut *d);
    let stream = d.streams.get_mut(&stream).unwrap();
    match &stream.capture {
        Some(capture) if capture.invalid => return Err(crate::CAPTURE_INVALIDATED),
        Some(capture) => d.graphs.get_mut(&capture.graph).unwrap().work.extend(work),
        None => stream.queue.extend(work.into_iter().map(|work| (now, work))),
    }
    Ok(())
}
