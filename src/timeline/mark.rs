//! A point on any timeline, which can be recorded again and again.

use std::time::{Duration, Instant};

use super::cuda::context::Context;
use super::cuda::event::Event;
use super::cuda::stream::is_per_thread;
use super::{Place, Wait, host};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) enum Mark {
    Host(Instant),
    Cuda(Event),
}

impl Place<'_> {
    /// A mark to record here: `spare` if it is on this clock, else a new one.
    pub(crate) fn mark(self, spare: Option<Mark>) -> Result<Mark> {
        match (self.stream, spare) {
            (None, _) => Ok(Mark::Host(Instant::now())),
            (Some(stream), Some(Mark::Cuda(event))) if event.context().is(stream.context()) => {
                Ok(Mark::Cuda(event))
            }
            (Some(stream), _) => Event::new(Context::new(stream.context())?).map(Mark::Cuda),
        }
    }

    /// Two marks to record here, as [`mark`](Self::mark) gives them.
    pub(crate) fn pair(self, [first, second]: [Option<Mark>; 2]) -> Result<[Mark; 2]> {
        let first = self.mark(first)?;
        let second = match (&first, second) {
            (Mark::Cuda(event), None) => Mark::Cuda(Event::new(event.context().clone())?),
            (_, spare) => self.mark(spare)?,
        };
        Ok([first, second])
    }

    /// Moves the mark behind all the work queued so far.
    pub(crate) fn record(self, mark: &mut Mark) -> Result<()> {
        match (self.stream, mark) {
            (None, Mark::Host(instant)) => {
                *instant = Instant::now();
                Ok(())
            }
            (Some(stream), Mark::Cuda(event)) => event.record(stream),
            _ => Err(Error::DifferentClocks),
        }
    }

    /// The calling thread, if this place is another stream on every thread.
    pub(crate) fn thread(self) -> Option<u64> {
        self.stream.is_some_and(is_per_thread).then(host::thread_number)
    }
}

impl Mark {
    /// Waits for both marks.
    pub(crate) fn since(&self, start: &Self, wait: Wait) -> Result<Duration> {
        match (start, self) {
            (Self::Host(start), Self::Host(end)) => host::between(*start, *end),
            (Self::Cuda(start), Self::Cuda(end)) => end.since(start, wait),
            _ => Err(Error::DifferentClocks),
        }
    }

    /// `None` until both marks are reached.
    pub(crate) fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        match (start, self) {
            (Self::Cuda(start), Self::Cuda(end)) => end.try_since(start),
            _ => self.since(start, Wait::Driver).map(Some),
        }
    }
}
