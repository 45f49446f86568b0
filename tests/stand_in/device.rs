//! The virtual devices: queues of work and a clock to run them by.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use crate::captures::Position;
use crate::kernels::Launch;
use crate::{Answer, Driver, Handle, current, driver, thread};

/// From a call to its work's start on an idle stream, in nanoseconds.
const LATENCY: u64 = 2_000;
/// What a record or a launch costs the stream, besides the kernel's own length.
pub const OVERHEAD: u64 = 1_000;
const QUEUE_LIMIT: usize = 1_021;

/// 0 until the clock is frozen. It has no lock, since CUPTI's callbacks read it inside driver calls.
pub static FROZEN: AtomicU64 = AtomicU64::new(0);

/// Host time in nanoseconds. It follows the real clock until it is frozen, and from then on moves
/// only with driver calls, waits and skips.
pub struct Clock {
    origin: Instant,
    drift_ppm: i64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { origin: Instant::now(), drift_ppm: 0 }
    }
}

impl Clock {
    pub fn host(&self) -> u64 {
        match FROZEN.load(Relaxed) {
            0 => self.origin.elapsed().as_nanos() as u64,
            frozen => frozen,
        }
    }

    /// What the device's own clock shows at a host time.
    pub fn device(&self, host: u64) -> u64 {
        (1_700_000_000_000_000_000 + host)
            .wrapping_add_signed(host as i64 * self.drift_ppm / 1_000_000)
    }

    pub fn freeze(&mut self, drift_ppm: i64) {
        FROZEN.store(self.host(), Relaxed);
        self.drift_ppm = drift_ppm;
    }

    pub fn skip(&mut self, nanos: u64) {
        _ = FROZEN.fetch_update(Relaxed, Relaxed, |now| (now > 0).then_some(now + nanos));
    }

    pub fn tick(&mut self) {
        self.skip(500);
    }
}

/// The host time at which a record was reached; zero until then.
pub type Reached = Arc<AtomicU64>;

#[derive(Clone)]
pub enum Work {
    Record(Reached),
    /// A record that takes no time, by which a graph orders its branches and its launches.
    Signal(Reached),
    Await(Reached),
    Busy(u64),
    /// It holds up its stream for so long, and CUPTI has no record of it.
    HostFunction(u64),
    Kernel(Launch),
    /// The route is the direction and the kinds of memory at both ends.
    Copy {
        bytes: u64,
        route: [u8; 3],
    },
    /// A graph node that records this event. It becomes a signal as its graph is launched.
    RecordNode(Handle),
    /// A graph node's work, on its way to a queue.
    Node(Handle, Box<Work>),
    /// Keeps a launched graph's user object alive up to this point.
    Keep(#[allow(dead_code)] crate::graphs::UserObject),
}

#[derive(Default)]
pub struct Stream {
    pub context: Handle,
    /// No handle means it any longer, so it goes when its work is done.
    pub destroyed: bool,
    pub blocking: bool,
    pub capture: Option<Position>,
    /// The thread that last brought it into a capture.
    pub captured_by: Option<usize>,
    /// Each piece of work with the time that it was sent to the device, unless it is held back.
    pub queue: VecDeque<(Option<u64>, Work)>,
    pub free_at: u64,
}

impl Stream {
    fn flush(&mut self, now: u64) {
        let held_back = self.queue.iter_mut().rev().take_while(|(sent, _)| sent.is_none());
        held_back.for_each(|(sent, _)| *sent = Some(now));
    }
}

impl Driver {
    /// Sends the device what a driver that batches has held back from this stream.
    pub fn flush(&mut self, stream: Handle) {
        let now = self.clock.host();
        self.streams.entry(stream).and_modify(|stream| stream.flush(now));
    }

    /// Runs all the work that is due.
    pub fn advance(&mut self) {
        let now = self.clock.host();
        let busy: Vec<Handle> =
            self.streams.iter().filter(|(_, s)| !s.queue.is_empty()).map(|(h, _)| *h).collect();
        // In the order of their ends, however long it has been since the last call.
        let first = |d: &Self| {
            let next = busy.iter().filter_map(|id| Some((d.next(&d.streams[id], now)?, *id)));
            next.filter(|((_, end), _)| *end <= now).min_by_key(|((_, end), _)| *end)
        };
        while let Some((time, stream)) = first(self) {
            self.step(stream, time);
        }
        self.streams.retain(|_, stream| !stream.destroyed || !stream.queue.is_empty());
    }

    /// When the stream's first piece of work starts and, as far as is known now, ends.
    fn next(&self, stream: &Stream, now: u64) -> Option<(u64, u64)> {
        let (sent, work) = stream.queue.front()?;
        let start = stream.free_at.max((*sent)? + LATENCY);
        let end = match work {
            Work::Record(_) => start + OVERHEAD,
            Work::Await(reached) => start.max(Some(reached.load(Relaxed)).filter(|at| *at > 0)?),
            Work::Busy(nanos) | Work::HostFunction(nanos) => start + nanos,
            Work::Copy { bytes, .. } => start + OVERHEAD + bytes / 25,
            Work::Node(..) => unreachable!("`traced` unwraps it"),
            Work::RecordNode(_) => unreachable!("a launch replaces it"),
            Work::Kernel(launch) => self.end_of(launch, start, now),
            Work::Signal(_) | Work::Keep(_) => start,
        };
        self.healthy(stream.context).is_ok().then_some((start, end))
    }

    fn step(&mut self, handle: Handle, (start, end): (u64, u64)) {
        let stream = self.streams.get_mut(&handle).unwrap();
        let context = stream.context;
        stream.free_at = end;
        match stream.queue.pop_front().unwrap().1 {
            Work::Record(reached) | Work::Signal(reached) => reached.store(end, Relaxed),
            Work::Kernel(launch) => {
                if let Err(fault) = self.finish(&launch, start, end) {
                    self.faults.insert(context, fault);
                }
            }
            _ => {}
        }
    }
}

pub type Locked = MutexGuard<'static, Driver>;

/// Runs the devices between calls, so that pinned memory changes while the host only watches it.
/// Ends when the clock is frozen, after which only calls move them.
pub fn run_in_background() {
    loop {
        std::thread::sleep(Duration::from_millis(2));
        let mut d = driver();
        if FROZEN.load(Relaxed) > 0 {
            return;
        }
        d.advance();
    }
}

/// Lets time pass, and other threads in, until `done` or a fault in the context.
pub fn wait(mut d: Locked, context: Handle, done: impl Fn(&Driver) -> bool) -> Answer<Locked> {
    while d.healthy(context).map(|()| !done(&d))? {
        let now = d.clock.host();
        d.streams.values_mut().filter(|s| s.context == context).for_each(|s| s.flush(now));
        let due = d.streams.values().filter_map(|s| d.next(s, now)).map(|(_, end)| end).min();
        d.clock.skip(due.map_or(0, |due| due.saturating_sub(now)));
        d.controls.waiting += 1;
        drop(d);
        std::thread::yield_now();
        d = driver();
        d.controls.waiting -= 1;
        d.advance();
    }
    Ok(d)
}

pub fn drain(d: Locked, context: Handle) -> Answer<Locked> {
    wait(d, context, |d| d.streams.values().all(|s| s.context != context || s.queue.is_empty()))
}

/// No event or stream is made or destroyed while a thread is blocked on a queue of its context.
pub fn after_blocked_threads(d: Locked, context: Handle) -> Answer<Locked> {
    wait(d, context, |d| !d.blocked.contains(&context))
}

/// Waits for the kernels that may use what is about to be freed, unless told not to.
pub fn before_freeing(d: Locked) -> Answer<Locked> {
    if d.controls.frees_at_once { Ok(d) } else { drain(d, current()?) }
}

/// Adds work to a stream's capture, or else to its queue, blocking while that is full.
pub fn submit(mut d: Locked, stream: Handle, work: impl IntoIterator<Item = Work>) -> Answer {
    let Stream { context, captured_by, .. } = d.streams[&stream];
    d.controls.intrusions += usize::from(captured_by.is_some_and(|other| other != thread()));
    d.healthy(context)?;
    if d.controls.only_stream.is_some_and(|only| only != stream) {
        return Err(crate::UNKNOWN);
    }
    if d.streams[&stream].capture.is_some() {
        return d.add_nodes(stream, work);
    }
    if d.backlog(stream) >= QUEUE_LIMIT {
        d.blocked.push(context);
        let waited = wait(d, context, |d| d.backlog(stream) < QUEUE_LIMIT).map(drop);
        d = driver();
        let own = d.blocked.iter().position(|blocked| *blocked == context).unwrap();
        d.blocked.swap_remove(own);
        waited?;
    }
    let work = d.traced(context, stream, work);
    let sent = (!d.controls.batches).then(|| d.clock.host());
    let delay = d.controls.greedy_stream.filter(|(greedy, _)| *greedy != stream);
    let stream = d.streams.get_mut(&stream).expect("a stream was destroyed during a call on it");
    stream.queue.extend(delay.map(|(_, nanos)| (sent, Work::Busy(nanos))));
    stream.queue.extend(work.into_iter().map(|work| (sent, work)));
    Ok(())
}
