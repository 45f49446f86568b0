//! A point on any timeline, which can be recorded again and again.

#[cfg(feature = "opencl")]
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cuda::context::Context;
use super::cuda::event::Event;
use super::cuda::stream::is_per_thread;
#[cfg(feature = "opencl")]
use super::opencl;
use super::{On, Place, Wait, host};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) enum Mark {
    Host(Instant),
    Cuda(Event),
    #[cfg(feature = "opencl")]
    OpenCl(opencl::event::Event),
}

/// A moment in the life of a command, for [`Tag::profiling_info`](crate::Tag::profiling_info).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The host put it in the queue.
    Queued,
    /// The driver gave it to the device.
    Submitted,
    /// The device began it.
    Start,
    /// The device finished it. This is the point that a tag marks.
    End,
}

impl Place<'_> {
    /// A mark to record here: `spare` if it is on this clock, else a new one.
    #[inline]
    pub(crate) fn mark(self, spare: Option<Mark>) -> Result<Mark> {
        match (self.on, spare) {
            (On::Host, _) => Ok(Mark::Host(Instant::now())),
            (On::Cuda(stream), Some(Mark::Cuda(event))) if event.context().is(stream.context()) => {
                Ok(Mark::Cuda(event))
            }
            (On::Cuda(stream), _) => Event::new(Context::new(stream.context())?).map(Mark::Cuda),
            // OpenCL makes an event for each command, so there is nothing to reuse.
            #[cfg(feature = "opencl")]
            (On::OpenCl(queue), _) => Ok(Mark::OpenCl(opencl::event::Event::new(queue.clone()))),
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
    #[inline]
    pub(crate) fn record(self, mark: &mut Mark) -> Result<()> {
        match (self.on, mark) {
            (On::Host, Mark::Host(instant)) => {
                *instant = Instant::now();
                Ok(())
            }
            (On::Cuda(stream), Mark::Cuda(event)) => event.record(stream),
            #[cfg(feature = "opencl")]
            (On::OpenCl(queue), Mark::OpenCl(event)) if Arc::ptr_eq(queue, event.queue()) => {
                event.record()
            }
            _ => Err(Error::DifferentClocks),
        }
    }

    /// Queues some work, where the back end has its own word for when work ends, and marks that.
    pub(crate) fn witness(self) -> Result<Option<Mark>> {
        #[cfg(feature = "opencl")]
        if let On::OpenCl(queue) = self.on {
            return opencl::event::Event::of_fill(queue.clone()).map(Mark::OpenCl).map(Some);
        }
        Ok(None)
    }

    /// Whether both are one CUDA stream, waited for in the same way.
    pub(crate) fn is_same_stream(self, other: Place<'_>) -> bool {
        let is_same =
            matches!((self.on, other.on), (On::Cuda(a), On::Cuda(b)) if std::ptr::eq(a, b));
        is_same && self.wait == other.wait
    }

    /// The calling thread, if this place is another stream on every thread.
    pub(crate) fn thread(self) -> Option<u64> {
        matches!(self.on, On::Cuda(stream) if is_per_thread(stream)).then(host::thread_number)
    }
}

impl Mark {
    /// Waits for both marks.
    pub(crate) fn since(&self, start: &Self, wait: Wait) -> Result<Duration> {
        match (start, self) {
            (Self::Host(start), Self::Host(end)) => host::between(*start, *end),
            (Self::Cuda(start), Self::Cuda(end)) => end.since(start, wait),
            #[cfg(feature = "opencl")]
            (Self::OpenCl(start), Self::OpenCl(end)) => end.since(start, wait),
            _ => Err(Error::DifferentClocks),
        }
    }

    /// `None` until both marks are reached.
    pub(crate) fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        match (start, self) {
            (Self::Cuda(start), Self::Cuda(end)) => end.try_since(start),
            #[cfg(feature = "opencl")]
            (Self::OpenCl(start), Self::OpenCl(end)) => end.try_since(start),
            _ => self.since(start, Wait::Driver).map(Some),
        }
    }

    /// [`try_since`](Self::try_since) at its cheapest, which may not notice a fault.
    #[cfg(feature = "profile")]
    #[inline]
    pub(crate) fn poll(&self, start: &Self) -> Result<Option<Duration>> {
        match (start, self) {
            (Self::Cuda(start), Self::Cuda(end)) => {
                end.poll(start)?.map(|reading| reading.forward()).transpose()
            }
            _ => self.try_since(start),
        }
    }

    /// The event of a mark that is known to be on CUDA.
    #[cfg(feature = "profile")]
    pub(crate) fn cuda(&self) -> Result<&Event> {
        match self {
            Self::Cuda(event) => Ok(event),
            _ => Err(Error::DifferentClocks),
        }
    }

    /// Waits for the mark, and gives the device's clock at that stage of its command.
    #[cfg_attr(not(feature = "opencl"), expect(unused_variables))]
    pub(crate) fn stamp(&self, stage: Stage, wait: Wait) -> Result<Duration> {
        match self {
            #[cfg(feature = "opencl")]
            Self::OpenCl(event) => Ok(Duration::from_nanos(event.wait(wait)?.at(stage))),
            _ => Err(Error::Unsupported {
                what: "only OpenCL stamps the stages of a command; subtract two tags instead",
            }),
        }
    }
}
