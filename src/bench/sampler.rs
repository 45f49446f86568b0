//! Taking one reading.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::{Bench, Case, RunError};
use crate::backend::Mark;
use crate::backend::bench::BenchDevice;
use crate::error::{Error, Result};
use crate::timeline::TimelineRef;

/// How long a gate waits for the host, besides what a closure has been seen to need.
const DEADLINE: Duration = Duration::from_millis(50);
const LONGEST_DEADLINE: Duration = Duration::from_secs(1);

pub(super) struct Sampler<'a> {
    timeline: TimelineRef<'a>,
    marks: RefCell<[Mark; 2]>,
    /// `None` on the host.
    device: Option<Box<dyn BenchDevice + 'a>>,
    /// `None` where there is no gating.
    deadline: Option<Duration>,
}

/// Opens the gate as it drops, however the sample ends.
struct ShutGate<'a>(&'a dyn BenchDevice);

impl Drop for ShutGate<'_> {
    fn drop(&mut self) {
        self.0.open_gate();
    }
}

impl<'a> Sampler<'a> {
    pub(super) fn new(bench: &'a Bench) -> Result<Self> {
        let device = bench.timeline.as_ref().stream.bench_device(bench.cold)?;
        let (timeline, deadline) = (bench.timeline.as_ref(), device.as_ref().map(|_| DEADLINE));
        Ok(Self { timeline, marks: timeline.stream.pair([None, None])?.into(), device, deadline })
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
            self.device.iter().try_for_each(|device| device.launch_empty())?;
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
        if let Some(device) = self.device.as_deref() {
            device.prepare()?;
            if let Some(deadline) = deadline {
                let opens = ShutGate(device);
                device.shut_gate(deadline)?;
                shut = Some(opens);
            }
        }
        let ([begin, end], mut reading) = (&mut *self.marks.borrow_mut(), Err(Error::NotStarted));
        self.timeline.stream.record(begin)?;
        work(&mut || {
            let recorded = self.timeline.stream.record(end);
            drop(shut.take());
            reading = recorded.and_then(|()| end.since(begin, self.timeline.wait));
        })?;
        let nanos = reading?.as_nanos() as f64;
        let gave_up =
            deadline.and(self.device.as_ref()).is_some_and(|device| device.gate_timed_out());
        Ok((!gave_up).then_some(nanos))
    }
}
