//! Taking one reading.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::case::{Case, RunError};
use crate::backend::Mark;
use crate::backend::bench::{Cycles, FlushBy, Gate, Parts};
use crate::error::{Error, Result};
use crate::output::card::Card;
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
    pub card: Option<Card>,
    pub parts: Parts<'a>,
    /// `None` where there is no gating.
    deadline: Option<Duration>,
}

/// Opens the gate as it drops, however the sample ends.
struct GateGuard<'a>(&'a dyn Gate);

impl Drop for GateGuard<'_> {
    fn drop(&mut self) {
        self.0.open();
    }
}

impl<'a> Sampler<'a> {
    pub(super) fn new(
        timeline: TimelineRef<'a>,
        card: Option<Card>,
        parts: Parts<'a>,
    ) -> Result<Self> {
        let deadline = parts.gate.as_ref().map(|_| DEADLINE);
        let marks = timeline.stream.pair([None, None])?.into();
        Ok(Self { timeline, marks, card, parts, deadline })
    }

    pub(super) fn is_gated(&self) -> bool {
        self.deadline.is_some()
    }

    pub(super) fn stop_gating(&mut self) {
        self.deadline = None;
    }

    /// Calls the case with no gate, where a module can load.
    pub(super) fn ungated<E>(
        &self,
        case: &mut Case<'_, E>,
        flush: Option<FlushBy>,
    ) -> Result<Sample, RunError<E>> {
        case.setup()?;
        Ok(self.read(flush, None, |end| case.work(end))?.0)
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
    pub(super) fn extend_deadline<E>(
        &mut self,
        case: &mut Case<'_, E>,
        flush: Option<FlushBy>,
    ) -> Result<(), RunError<E>> {
        let needed = (DEADLINE + 2 * self.ungated(case, flush)?.host).min(LONGEST_DEADLINE);
        self.deadline = self.deadline.map(|deadline| deadline.max(needed));
        Ok(())
    }

    pub(super) fn sample<E>(
        &self,
        case: &mut Case<'_, E>,
        flush: Option<FlushBy>,
    ) -> Result<Gated, RunError<E>> {
        case.setup()?;
        self.read(flush, self.deadline, |end| case.work(end)).map(gated)
    }

    /// A [`sample`](Self::sample) of an empty kernel, or where there is none, of nothing.
    pub(super) fn floor(&self, flush: Option<FlushBy>) -> Result<Gated> {
        self.empty_kernels(1, flush)
    }

    /// Times a flush by reading, which takes longer the dirtier the cache is. A reading that the
    /// host got into is only one more slow one.
    pub(super) fn probe(&self, flush: Option<FlushBy>) -> Result<f64> {
        let (sample, _) = self
            .read(flush, self.deadline, |end| self.flush(Some(FlushBy::READING)).map(|()| end()))?;
        Ok(sample.nanos)
    }

    pub(super) fn flush(&self, by: Option<FlushBy>) -> Result<()> {
        self.parts.flush.as_ref().zip(by).map_or(Ok(()), |(flush, by)| flush.queue(by))
    }

    pub(super) fn empty_kernels(&self, count: u32, flush: Option<FlushBy>) -> Result<Gated> {
        self.read(flush, self.deadline, |end| {
            if let Some(kernel) = &self.parts.empty_kernel {
                (0..count).try_for_each(|_| kernel.launch())?;
            }
            end();
            Ok(())
        })
        .map(gated)
    }

    /// Times a kernel that needs the whole device for `length`, if there is one. No gate comes
    /// first, because that would do the waiting for other work before the reading began.
    pub(super) fn full_wave(&self, length: Duration) -> Result<Option<Sample>> {
        let Some(wave) = &self.parts.full_wave else { return Ok(None) };
        let [begin, end] = &mut *self.marks.borrow_mut();
        let began = Instant::now();
        self.timeline.stream.record(begin)?;
        self.start_counting()?;
        wave.launch(length)?;
        self.stop_counting()?;
        self.timeline.stream.record(end)?;
        let host = began.elapsed();
        let nanos = end.since(begin, self.timeline.wait)?.as_nanos() as f64;
        Ok(Some(Sample { nanos, host, cycles: self.cycles()? }))
    }

    /// `work` calls its argument once it has queued everything.
    fn read<E: From<Error>>(
        &self,
        flush: Option<FlushBy>,
        deadline: Option<Duration>,
        work: impl FnOnce(&mut dyn FnMut()) -> Result<(), E>,
    ) -> Result<(Sample, Option<Timeout>), E> {
        self.flush(flush)?;
        let gate = self.parts.gate.as_deref().zip(deadline);
        let timed_out = || gate.is_some_and(|(gate, _)| gate.timed_out());
        let mut guard = gate.map(|(gate, _)| GateGuard(gate));
        gate.map_or(Ok(()), |(gate, deadline)| gate.close(deadline))?;
        let early = timed_out().then_some(Timeout::InLaunch);
        self.start_counting()?;

        let [begin, end] = &mut *self.marks.borrow_mut();
        let mut reading = Err(Error::NotStarted);
        let mut host = Duration::ZERO;
        self.timeline.stream.record(begin)?;
        // On the host's own timeline, these looks at its clock would be in the reading.
        let began = self.card.as_ref().map(|_| Instant::now());
        work(&mut || {
            host = began.map_or(Duration::ZERO, |began| began.elapsed());
            let queued = self.timeline.stream.record(end).and_then(|()| self.stop_counting());
            drop(guard.take());
            reading = queued.and_then(|()| end.since(begin, self.timeline.wait));
        })?;
        let nanos = reading?.as_nanos() as f64;
        let sample = Sample { nanos, host, cycles: self.cycles()? };
        Ok((sample, early.or(timed_out().then_some(Timeout::InWork))))
    }

    fn start_counting(&self) -> Result<()> {
        self.parts.cycle_counter.as_ref().map_or(Ok(()), |counter| counter.start())
    }

    fn stop_counting(&self) -> Result<()> {
        self.parts.cycle_counter.as_ref().map_or(Ok(()), |counter| counter.stop())
    }

    fn cycles(&self) -> Result<Cycles> {
        self.parts.cycle_counter.as_ref().map_or(Ok(Cycles::default()), |counter| counter.read())
    }
}

fn gated((sample, timeout): (Sample, Option<Timeout>)) -> Gated {
    timeout.map_or(Ok(sample), Err)
}
