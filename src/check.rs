//! Whether a timeline's clock can be trusted.
//!
#![doc = include_str!("../docs/check.md")]

mod survey;
mod verdict;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use survey::Survey;
pub use verdict::{Failure, Health};

use crate::error::Error;
use crate::report::summary::{Summary, from_nanos};
use crate::tag::Tag;
use crate::timeline::{AsTimeline, Timeline};

/// Tags are taken in bursts, with a pause after each.
const BURSTS: usize = 24;
/// The interval runs between the sharpest tags of this many bursts at either end, so that earlier
/// work, or a delay on the host, does not blur the verdict.
const ENDS: usize = 4;
const PAUSE: Duration = Duration::from_millis(10);
/// A burst has this many tags, or as many as fit in one pause.
const TAGS: usize = 16;
/// How long a poll spins, and then how long it naps: a CPU device may need the core.
const SPIN: Duration = Duration::from_micros(50);
const TIME_LIMIT: Duration = Duration::from_millis(900);

/// Tests that a timeline's tags never go backwards and keep pace with the host's clock, and
/// measures what they cost. On OpenCL it also tests that a tag comes after the work before it.
///
/// It **waits** for about 0.25 s, and gives up after 0.9 s. The timeline should be idle.
///
/// # Errors
/// The [`Failure`] says what is wrong with the clock, or why it could not be judged.
pub fn clock(on: impl AsTimeline) -> Result<Health, Failure> {
    let timeline = Timeline::new(on);
    let mut watch = Watch::begin(&timeline)?;
    watch.follow_work()?;
    let first = watch.sharpest(ENDS)?;
    watch.sharpest(BURSTS - 2 * ENDS)?;
    let last = watch.sharpest(ENDS)?;

    let (device, resolution) = (last.device - first.device, timeline.capabilities().resolution());
    let shortest = last.after.duration_since(first.before);
    let longest = last.before.duration_since(first.after);
    let doubt = (longest - shortest) / 2 + resolution.unwrap_or_default();
    let cost = Summary::of(&mut watch.costs).ok_or(Failure::Inconclusive)?.median;
    Health::judge(device, (shortest + longest) / 2, doubt, from_nanos(cost))
}

/// A tag on both clocks. The host knows only that the device reached it between two instants.
#[derive(Clone, Copy)]
struct Sighting {
    device: Duration,
    after: Instant,
    before: Instant,
}

/// A chain of tags, each measured from the one before it.
struct Watch<'a> {
    timeline: &'a Timeline,
    deadline: Instant,
    latest: Tag,
    /// The steps so far, added up.
    device: Duration,
    /// Of each record, in nanoseconds.
    costs: Vec<f64>,
}

impl<'a> Watch<'a> {
    fn begin(timeline: &'a Timeline) -> Result<Self, Failure> {
        let deadline = Instant::now() + TIME_LIMIT;
        let latest = Tag::record(timeline)?;
        Ok(Self { timeline, deadline, latest, device: Duration::ZERO, costs: Vec::new() })
    }

    /// A driver may stamp a marker as it enters the device, with earlier work still running.
    fn follow_work(&mut self) -> Result<(), Failure> {
        self.sight()?;
        let Some(work) = self.timeline.place().witness()? else { return Ok(()) };
        self.latest = Tag::at(work);
        self.sight().map(drop).map_err(|failure| match failure {
            Failure::Backwards { by } => Failure::MissesWork { by },
            other => other,
        })
    }

    /// Takes some bursts, and gives the tag in them whose host time is best known.
    fn sharpest(&mut self, bursts: usize) -> Result<Sighting, Failure> {
        let mut sightings = Vec::new();
        for _ in 0..bursts {
            let began = Instant::now();
            for _ in (0..TAGS).take_while(|_| began.elapsed() < PAUSE) {
                sightings.push(self.sight()?);
            }
            sleep(PAUSE);
        }
        let sharpest = sightings.into_iter().min_by_key(|seen| seen.before - seen.after);
        sharpest.ok_or(Failure::Inconclusive)
    }

    /// Polls, because a wait for a device that hangs would have no end.
    fn sight(&mut self) -> Result<Sighting, Failure> {
        let after = Instant::now();
        let tag = Tag::record(self.timeline)?;
        self.costs.push(after.elapsed().as_nanos() as f64);
        loop {
            let step = tag.try_duration_since(&self.latest).map_err(|error| match error {
                Error::Reversed { by } => Failure::Backwards { by },
                error => error.into(),
            })?;
            let now = Instant::now();
            if now > self.deadline {
                return Err(Failure::Inconclusive);
            }
            if let Some(step) = step {
                (self.latest, self.device) = (tag, self.device.saturating_add(step));
                return Ok(Sighting { device: self.device, after, before: now });
            }
            if now - after > SPIN {
                sleep(SPIN);
            }
        }
    }
}
