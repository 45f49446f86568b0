//! Taking one reading.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::{Bench, Case, RunError};
use crate::backend::Mark;
use crate::backend::bench::{BenchDevice, Cycles, FlushBy};
use crate::error::{Error, Result};
use crate::timeline::TimelineRef;

/// How long a gate waits for the host, besides what a closure has been seen to need.
const DEADLINE: Duration = Duration::from_millis(50);
const LONGEST_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// The timeline's reading.
    pub nanos: f64,
    /// How long the closure took on the host.
    pub host: Duration,
    pub cycles: Cycles,
}

/// Why a sample is no good: the gate opened by itself, which let the host into the reading.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timeout {
    /// It had done so before its own launch returned.
    InLaunch,
    InWork,
}

pub(super) type Gated = std::result::Result<Sample, Timeout>;

pub(super) struct Sampler<'a> {
    timeline: TimelineRef<'a>,
    marks: RefCell<[Mark; 2]>,
    /// `None` on the host.
    device: Option<Box<dyn BenchDevice + 'a>>,
    flush: Option<FlushBy>,
    /// `None` where there is no gating.
    deadline: Option<Duration>,
}

/// Opens the gate as it drops, however the sample ends.
struct GateGuard<'a>(&'a dyn BenchDevice);

impl Drop for GateGuard<'_> {
    fn drop(&mut self) {
        self.0.open_gate();
    }
}

impl<'a> Sampler<'a> {
    pub(super) fn new(bench: &'a Bench) -> Result<Self> {
        let (timeline, flush) = (bench.timeline.as_ref(), bench.flush);
        let device = timeline.stream.bench_device(flush.is_some())?;
        let deadline = device.as_ref().map(|_| DEADLINE);
        let marks = timeline.stream.pair([None, None])?.into();
        Ok(Self { timeline, marks, device, flush, deadline })
    }

    pub(super) fn device(&self) -> Option<&dyn BenchDevice> {
        self.device.as_deref()
    }

    pub(super) fn is_gated(&self) -> bool {
        self.deadline.is_some()
    }

    pub(super) fn stop_gating(&mut self) {
        self.deadline = None;
    }

    /// Calls the case with no gate, where a module can load.
    pub(super) fn ungated<E>(&self, case: &mut Case<'_, E>) -> Result<Sample, RunError<E>> {
        case.setup()?;
        Ok(self.read(self.flush, None, |end| case.work(end))?.0)
    }

    /// Calls the case again and again with no flush and no pause, and waits for the last call.
    pub(super) fn burst<E>(&self, case: &mut Case<'_, E>, calls: u32) -> Result<(), RunError<E>> {
        self.read(None, None, |end| {
            (0..calls).try_for_each(|_| case.setup().and_then(|()| case.work(&mut || {})))?;
            end();
            Ok(())
        })
        .map(drop)
    }

    /// Gives a case that is slow on the host the time that it needs behind the gate.
    pub(super) fn extend_deadline<E>(&mut self, case: &mut Case<'_, E>) -> Result<(), RunError<E>> {
        let needed = (DEADLINE + 2 * self.ungated(case)?.host).min(LONGEST_DEADLINE);
        self.deadline = self.deadline.map(|deadline| deadline.max(needed));
        Ok(())
    }

    pub(super) fn sample<E>(&self, case: &mut Case<'_, E>) -> Result<Gated, RunError<E>> {
        case.setup()?;
        self.read(self.flush, self.deadline, |end| case.work(end)).map(gated)
    }

    /// A [`sample`](Self::sample) of an empty kernel, or on the host of nothing.
    pub(super) fn floor(&self) -> Result<Gated> {
        self.own_sample(|device| device.launch_empty())
    }

    /// A sample of the two marks with nothing between them.
    pub(super) fn bare_marks(&self) -> Result<Gated> {
        self.own_sample(|_| Ok(()))
    }

    /// Times a kernel that needs the whole device for `length`. No gate comes first, because that
    /// would do the waiting for other work before the reading began.
    pub(super) fn full_wave(&self, device: &dyn BenchDevice, length: Duration) -> Result<Sample> {
        let ([begin, end], began) = (&mut *self.marks.borrow_mut(), Instant::now());
        self.timeline.stream.record(begin)?;
        device.start_counting_cycles()?;
        device.launch_full_wave(length)?;
        device.stop_counting_cycles()?;
        self.timeline.stream.record(end)?;
        let host = began.elapsed();
        let nanos = end.since(begin, self.timeline.wait)?.as_nanos() as f64;
        Ok(Sample { nanos, host, cycles: device.cycles()? })
    }

    fn own_sample(&self, launch: impl FnOnce(&dyn BenchDevice) -> Result<()>) -> Result<Gated> {
        self.read(self.flush, self.deadline, |end| {
            self.device().map_or(Ok(()), launch)?;
            end();
            Ok(())
        })
        .map(gated)
    }

    /// `work` calls its argument once it has queued everything.
    fn read<E: From<Error>>(
        &self,
        flush: Option<FlushBy>,
        deadline: Option<Duration>,
        work: impl FnOnce(&mut dyn FnMut()) -> Result<(), E>,
    ) -> Result<(Sample, Option<Timeout>), E> {
        let (device, mut guard) = (self.device(), None);
        let timed_out = || deadline.and(device).is_some_and(BenchDevice::gate_timed_out);
        if let Some(device) = device {
            device.prepare(flush)?;
            if let Some(deadline) = deadline {
                guard = Some(GateGuard(device));
                device.close_gate(deadline)?;
            }
        }
        let early = timed_out().then_some(Timeout::InLaunch);
        device.map_or(Ok(()), BenchDevice::start_counting_cycles)?;

        let [begin, end] = &mut *self.marks.borrow_mut();
        let (mut reading, mut host) = (Err(Error::NotStarted), Duration::ZERO);
        self.timeline.stream.record(begin)?;
        // On the host's own timeline, these looks at its clock would be in the reading.
        let began = device.map(|_| Instant::now());
        work(&mut || {
            host = began.map_or(Duration::ZERO, |began| began.elapsed());
            let recorded = self.timeline.stream.record(end);
            let counted =
                recorded.and_then(|()| device.map_or(Ok(()), |d| d.stop_counting_cycles()));
            drop(guard.take());
            reading = counted.and_then(|()| end.since(begin, self.timeline.wait));
        })?;
        let nanos = reading?.as_nanos() as f64;
        let cycles = device.map(BenchDevice::cycles).transpose()?.unwrap_or_default();
        Ok((Sample { nanos, host, cycles }, early.or(timed_out().then_some(Timeout::InWork))))
    }
}

fn gated((sample, timeout): (Sample, Option<Timeout>)) -> Gated {
    timeout.map_or(Ok(sample), Err)
}
