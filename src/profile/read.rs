//! Bringing the totals up to date, and making a report of them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::collector::Collector;
use super::device::Device;
use super::graphs::Graphs;
use super::install::Owner;
use super::labels::Index;
use super::model::Note;
use super::queue::Queue;
use super::report::Findings;
use super::{LeftOut, Reason, Report};
use crate::backend::nap;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Read {
    Finished,
    Wait,
    WaitAndReset,
    /// Waits, and then gives up the work that is still running, as no read will follow.
    Last,
}

impl Owner {
    pub(super) fn report(&self, read: Read) -> Report {
        if let Some(subscription) = &self.subscription {
            subscription.catch_up(read != Read::Finished);
            if read == Read::Last {
                subscription.give_up_waiting();
            }
        }
        self.collector.report(read)
    }
}

impl Collector {
    fn report(&self, read: Read) -> Report {
        let (wait, reset) = (read != Read::Finished, read == Read::WaitAndReset);
        self.catch_up_with_streams(wait, |_| true);
        let mut may_miss_replays = false;
        for device in self.devices() {
            may_miss_replays |= wait && device.graphs().is_some_and(|graphs| !graphs.wait(&device));
            self.catch_up_with_device(&device, wait);
        }
        if wait {
            self.release_abandoned();
        }

        let unfinished = self.unfinished(wait);
        let only_skipped = self.labels.only_skipped(self.settings.sampling.skip);

        // Held across the snapshot, so that no record comes between the two.
        let mut paused = self.kernels.as_ref().map(|kernels| kernels.pause(self));
        let kernel_mode = paused.as_mut().map(|attribution| attribution.summary(reset));
        let (mut rows, kernels, pages, mut losses, pending) = self.with_totals(reset, |totals| {
            (
                totals.rows(),
                totals.kernels(),
                totals.trace.snapshot(),
                totals.losses.clone(),
                self.pending.load(Relaxed),
            )
        });
        drop(paused);
        kernel_mode.iter().for_each(|summary| summary.fill(&mut rows));
        if reset {
            self.recorders().iter().for_each(|recorder| recorder.lock().labels = Index::default());
            self.labels.forget_unused(self.settings.sampling);
        }
        let slices = pages.slices(&mut losses);
        losses.counts.sort();
        let left_out = losses.counts.into_iter().map(|(reason, count)| {
            let limit = if let Reason::Over(limit) = reason {
                Some(self.settings.limit(limit))
            } else {
                None
            };
            Note::LeftOut(LeftOut { reason, count, limit })
        });
        let mut notes = vec![
            Note::Skipped { calls: self.settings.sampling.skip, only_skipped },
            Note::Sampled { one_in: self.settings.sampling.one_in },
            Note::Pending(pending + kernel_mode.as_ref().map_or(0, |summary| summary.pending)),
            Note::Unfinished(unfinished),
        ];
        notes.extend(may_miss_replays.then_some(Note::ReplaysMayBeMissing));
        notes.push(Note::OutOfOrder(losses.out_of_order));
        notes.extend(left_out);
        notes.extend(losses.fault.map(Note::Fault));
        notes.push(losses.in_flight.note());
        notes.extend(kernel_mode.as_ref().map(|summary| summary.note()));
        let card = self.card.get().cloned();
        Report::new(Findings { rows, kernels, slices, notes, card, began: self.host.wall })
    }

    /// Collects the scopes that have closed by now on the chosen streams: all of them if it may
    /// `wait`, and else the finished ones.
    fn catch_up_with_streams(&self, wait: bool, chosen: impl Fn(&Queue) -> bool) {
        let (mut behind, until, began) = (self.recorders(), self.host.now(), Instant::now());
        loop {
            behind.retain(|recorder| recorder.catch_up(until, &chosen));
            if behind.is_empty() || !wait {
                return;
            }
            nap(began.elapsed());
        }
    }

    fn catch_up_with_device(&self, device: &Device, wait: bool) {
        let graphs = device.graphs().map_or(Ok(()), |graphs| {
            graphs.catch_up(self);
            graphs.finish_clock(wait)
        });
        if let Err(error) = graphs.and(device.clock.finish(&*device.backend, wait)) {
            self.fail(error);
        }
    }

    /// Lets go of the contexts that the program has dropped, and waits for their last scopes.
    pub(super) fn release_abandoned(&self) {
        for device in self.devices().into_iter().filter(|device| device.backend.is_abandoned()) {
            self.catch_up_with_streams(true, |queue| queue.stream.device.id == device.id);
            device.graphs().inspect(|graphs| _ = graphs.wait(&device));
            self.catch_up_with_device(&device, true);
            self.drop_idle_streams(|stream| stream.device.id == device.id);
            // A graph may live on through a handle that the profiler has not seen.
            if device.graphs().is_none_or(Graphs::is_unused) {
                self.drop_device(device);
            }
        }
    }
}
