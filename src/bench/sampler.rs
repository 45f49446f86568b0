//! Taking one reading.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;

use super::{Bench, Case, RunError};
use crate::error::{Error, Result};
use crate::timeline::cuda::context::Context;
use crate::timeline::cuda::flush::Flush;
use crate::timeline::cuda::gate::Gate;
use crate::timeline::cuda::stream::refuse_capture;
use crate::timeline::{Mark, Place};

/// How long a gate waits for the host, besides what a closure has been seen to need.
const DEADLINE: Duration = Duration::from_millis(50);
const LONGEST_DEADLINE: Duration = Duration::from_secs(1);

pub(super) struct Sampler<'a> {
    place: Place<'a>,
    marks: RefCell<[Mark; 2]>,
    /// `None` on the host.
    device: Option<Device<'a>>,
    /// `None` where there is no gating.
    deadline: Option<Duration>,
}

struct Device<'a> {
    stream: &'a CudaStream,
    gate: Gate,
    flush: Option<Flush>,
}

impl<'a> Sampler<'a> {
    pub(super) fn new(bench: &'a Bench) -> Result<Self> {
        let device = match bench.timeline.stream() {
            Some(stream) => {
                refuse_capture(stream)?;
                let context = Context::new(stream.context())?;
                let flush = bench.cold.then(|| Flush::new(context.clone())).transpose()?;
                Some(Device { stream, gate: Gate::load(context)?, flush })
            }
            None if bench.timeline.is_host() => None,
            None => {
                let what =
                    "`Bench` cannot gate an OpenCL queue; time it with `GpuTimer` or a `Tag`";
                return Err(Error::Unsupported { what });
            }
        };
        let (place, deadline) = (bench.timeline.place(), device.as_ref().map(|_| DEADLINE));
        Ok(Self { place, marks: place.pair([None, None])?.into(), device, deadline })
    }

    pub(super) fn is_gated(&self) -> bool {
        self.deadline.is_some()
    }

    pub(super) fn stop_gating(&mut self) {
        self.deadline = None;
    }

    /// Calls the case with no gate, where a module can load. Gives the host's time for it.
    pub(super) fn rehearse<E>(&self, case: &mut Case<'_, E>) -> Result<Duration, RunError<E>> {
        let mut host = Duration::ZERO;
        case.setup()?;
        self.read(None, |end| {
            let began = Instant::now();
            case.work(&mut || {
                host = began.elapsed();
                end();
            })
        })?;
        Ok(host)
    }

    /// Gives a case that is slow on the host the time that it needs behind the gate.
    pub(super) fn allow_for<E>(&mut self, case: &mut Case<'_, E>) -> Result<(), RunError<E>> {
        let needed = (DEADLINE + 2 * self.rehearse(case)?).min(LONGEST_DEADLINE);
        self.deadline = self.deadline.map(|deadline| deadline.max(needed));
        Ok(())
    }

    /// In nanoseconds. `None` if the gate opened by itself, which let the host into the reading.
    pub(super) fn sample<E>(&self, case: &mut Case<'_, E>) -> Result<Option<f64>, RunError<E>> {
        case.setup()?;
        self.read(self.deadline, |end| case.work(end))
    }

    /// A [`sample`](Self::sample) of an empty kernel, or on the host of nothing.
    pub(super) fn floor(&self) -> Result<Option<f64>> {
        self.read(self.deadline, |end| {
            self.device.iter().try_for_each(|device| device.gate.launch_empty(device.stream))?;
            end();
            Ok(())
        })
    }

    /// `work` calls its argument once it has queued everything.
    fn read<E: From<Error>>(
        &self,
        deadline: Option<Duration>,
        work: impl FnOnce(&mut dyn FnMut()) -> Result<(), E>,
    ) -> Result<Option<f64>, E> {
        let mut shut = None;
        if let Some(Device { stream, gate, flush }) = &self.device {
            refuse_capture(stream)?;
            flush.iter().try_for_each(|flush| flush.queue(stream))?;
            shut = deadline.map(|deadline| gate.shut(stream, deadline)).transpose()?;
        }
        let ([begin, end], mut reading) = (&mut *self.marks.borrow_mut(), Err(Error::NotStarted));
        self.place.record(begin)?;
        work(&mut || {
            let recorded = self.place.record(end);
            drop(shut.take());
            reading = recorded.and_then(|()| end.since(begin, self.place.wait));
        })?;
        let nanos = reading?.as_nanos() as f64;
        let gave_up =
            deadline.and(self.device.as_ref()).is_some_and(|device| device.gate.gave_up());
        Ok((!gave_up).then_some(nanos))
    }
}
