//! Takes tags on a timeline, and sets them against the host's clock.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::verdict::{Failure, Health};
use crate::backend::Stage;
use crate::error::Error;
use crate::output::summary::{Summary, from_nanos};
use crate::tag::Tag;
use crate::timeline::{AsTimeline, Timeline};

/// Tags are taken in bursts, with a pause after each.
const BURSTS: usize = 24;
/// The interval runs between the best samples of this many bursts at either end, so that earlier
/// work, or a delay on the host, does not blur the verdict.
const END_BURSTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(10);
/// A burst has this many tags, or as many as fit in one pause.
const TAGS_PER_BURST: usize = 16;
/// How often a tag is put between two pieces of work, and for how long at most. A driver that does
/// not order them may still get one round right.
const ROUNDS: usize = 8;
const ROUNDS_LIMIT: Duration = Duration::from_millis(100);
/// A clock is called coarse if its step is over this many times the one that it claims.
const COARSE_FACTOR: u32 = 10;
/// How long a poll spins, and then how long it naps: a CPU device may need the core.
const SPIN: Duration = Duration::from_micros(50);
const TIME_LIMIT: Duration = Duration::from_millis(900);

/// Tests that a timeline's tags never go backwards and keep pace with the host's clock, and
/// measures what they cost. On OpenCL it also tests that a tag lies between the work before it and
/// the work after it, by filling 4 MiB scratch buffers. It launches no kernel, and cannot see a
/// step in the clock that is shorter than the time between two tags. The host's own rate always
/// agrees, since it is the reference. The result says so if the clock's steps are over ten times as
/// long as it [claims](Timeline::capabilities).
///
/// It **waits** for about 0.25 s, and gives up after 0.9 s. The timeline should be idle.
///
/// # Errors
/// The [`Failure`] says what is wrong with the clock, or why it could not be judged.
pub fn clock(on: impl AsTimeline) -> Result<Health, Failure> {
    let timeline = Timeline::new(on);
    let mut sampler = Sampler::begin(&timeline)?;
    sampler.check_ordering()?;
    sampler.find_step()?;
    let first = sampler.best_sample(END_BURSTS)?;
    sampler.best_sample(BURSTS - 2 * END_BURSTS)?;
    let last = sampler.best_sample(END_BURSTS)?;

    let claimed = timeline.capabilities().resolution().unwrap_or_default();
    // Unless two tags read the same, the smallest step may be only the time between two tags.
    let coarse_step = sampler.step.filter(|step| sampler.tied && *step > claimed * COARSE_FACTOR);
    let shortest = last.after.duration_since(first.before);
    let longest = last.before.duration_since(first.after);
    let uncertainty = (longest - shortest) / 2 + claimed.max(sampler.step.unwrap_or_default());
    let cost = Summary::of(&mut sampler.costs).ok_or(Failure::Inconclusive)?.median;
    let device = last.device - first.device;
    let host = (shortest + longest) / 2;
    Health::judge(device, host, uncertainty, from_nanos(cost), coarse_step)
}

/// A tag on both clocks. The host knows only that the device reached it between two instants.
#[derive(Clone, Copy)]
struct Sample {
    device: Duration,
    after: Instant,
    before: Instant,
}

/// A chain of tags, each measured from the one before it.
struct Sampler<'a> {
    timeline: &'a Timeline,
    deadline: Instant,
    latest: Tag,
    /// The steps so far, added up.
    device: Duration,
    /// The smallest one but zero, which the clock's own cannot exceed.
    step: Option<Duration>,
    /// Whether one was zero.
    tied: bool,
    /// Of each record, in nanoseconds.
    costs: Vec<f64>,
}

impl<'a> Sampler<'a> {
    fn begin(timeline: &'a Timeline) -> Result<Self, Failure> {
        let deadline = Instant::now() + TIME_LIMIT;
        let latest = Tag::record(timeline)?;
        let device = Duration::ZERO;
        let costs = Vec::new();
        Ok(Self { timeline, deadline, latest, device, step: None, tied: false, costs })
    }

    /// A driver may stamp a marker with earlier work still running, or let later work overtake it.
    fn check_ordering(&mut self) -> Result<(), Failure> {
        self.sample()?;
        let began = Instant::now();
        for _ in (0..ROUNDS).take_while(|round| *round == 0 || began.elapsed() < ROUNDS_LIMIT) {
            self.tag_between_work().map_err(|failure| match failure {
                Failure::Backwards { by } => Failure::MissesWork { by },
                other => other,
            })?;
        }
        Ok(())
    }

    fn tag_between_work(&self) -> Result<(), Failure> {
        let work = || self.timeline.as_ref().stream.reference_work().map(|work| work.map(Tag::at));
        let Some(earlier) = work()? else { return Ok(()) };
        let tag = Tag::record(self.timeline)?;
        let Some(later) = work()? else { return Ok(()) };
        self.between(&earlier, &tag)?;
        self.between(&tag, &later)?;
        let stamp = tag.profiling_info(Stage::End)?;
        let start = later.profiling_info(Stage::Start)?;
        if start < stamp { Err(Failure::MissesWork { by: stamp - start }) } else { Ok(()) }
    }

    /// A coarse clock might otherwise move only during the pauses, by many steps at once.
    fn find_step(&mut self) -> Result<(), Failure> {
        let from = self.sample()?.device;
        let began = Instant::now();
        while self.sample()?.device == from && began.elapsed() < PAUSE {}
        Ok(())
    }

    /// Takes some bursts, and gives the tag in them whose host time is best known.
    fn best_sample(&mut self, bursts: usize) -> Result<Sample, Failure> {
        let mut samples = Vec::new();
        for _ in 0..bursts {
            let began = Instant::now();
            for _ in (0..TAGS_PER_BURST).take_while(|_| began.elapsed() < PAUSE) {
                samples.push(self.sample()?);
            }
            sleep(PAUSE);
        }
        let best = samples.into_iter().min_by_key(|sample| sample.before - sample.after);
        best.ok_or(Failure::Inconclusive)
    }

    fn sample(&mut self) -> Result<Sample, Failure> {
        let after = Instant::now();
        let tag = Tag::record(self.timeline)?;
        self.costs.push(after.elapsed().as_nanos() as f64);
        let (step, before) = self.between(&self.latest, &tag)?;
        self.latest = tag;
        self.device = self.device.saturating_add(step);
        if step.is_zero() {
            self.tied = true;
        } else {
            self.step = Some(self.step.map_or(step, |least| least.min(step)));
        }
        Ok(Sample { device: self.device, after, before })
    }

    /// The reading, and when it came. Polls, because a wait for a device that hangs has no end.
    fn between(&self, start: &Tag, end: &Tag) -> Result<(Duration, Instant), Failure> {
        let began = Instant::now();
        loop {
            let reading = end.try_duration_since(start).map_err(|error| match error {
                Error::Reversed { by, .. } => Failure::Backwards { by },
                error => error.into(),
            })?;
            let now = Instant::now();
            if now > self.deadline {
                return Err(Failure::Inconclusive);
            }
            if let Some(reading) = reading {
                return Ok((reading, now));
            }
            if now - began > SPIN {
                sleep(SPIN);
            }
        }
    }
}
