//! Bringing the totals up to date, and making a report of them.

use super::totals::Totals;
use super::unfinished::unfinished;
use super::{Collector, trace};
use crate::profile::model::{Kind, Note};
use crate::profile::report::{Account, Findings, Report};
use crate::profile::source::{Drain, Sources, most_drains};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::profile) enum Read {
    /// Calls no driver, and so lacks the last scopes that each stream has finished.
    Collected,
    Finished,
    Wait,
    WaitAndReset,
    /// Waits, and then gives up the work that is still running, as no read will follow.
    Last,
}

pub(super) fn report(collector: &Collector, read: Read) -> Report {
    let Sources { shared, registry, kernels } = &*collector.sources;
    let settings = &shared.settings;
    let waits = !matches!(read, Read::Collected | Read::Finished);
    let resets = read == Read::WaitAndReset;
    if read != Read::Collected {
        catch_up(collector, read);
    }
    collector.recorders().values().for_each(|recorder| recorder.post());
    let unfinished =
        if read == Read::Collected { Vec::new() } else { unfinished(collector, waits) };
    let only_skipped = shared.labels.only_skipped();
    let strays = shared.labels.strays(resets);

    // Paused across the snapshot, so that no record comes between the two.
    let mut paused = kernels.as_ref().map(|kernels| kernels.pause());
    let mut kernel_mode = paused.as_mut().map(|attribution| attribution.summary());
    let ledger = kernel_mode.as_ref().map(|summary| &summary.ledger);
    let mut snapshot = if resets {
        paused.iter_mut().for_each(|attribution| attribution.reset());
        take_totals(collector).snapshot(ledger)
    } else {
        collector.merged_totals().snapshot(ledger)
    };
    drop(paused);
    if resets {
        collector.recorders().values().for_each(|recorder| recorder.forget_labels());
        shared.labels.forget_unused();
    }

    let account = ledger.map(Account::new);
    if let Some(summary) = &mut kernel_mode {
        snapshot.trace.push(std::mem::take(&mut summary.last_entries));
        snapshot.pending += summary.pending;
        let [operations, busy, total] = summary.unscoped;
        let unscoped = snapshot.rows.iter_mut().filter(|row| row.kind() == Kind::Unscoped);
        unscoped
            .filter(|_| operations > 0)
            .for_each(|row| row.set_one_call(operations, busy, total));
    }
    let names = kernel_mode.as_ref().map_or(&[][..], |summary| &summary.names);
    let slices = snapshot.trace.slices(&snapshot.labels, names, &mut snapshot.losses);
    let mut notes = vec![
        Note::Skipped { calls: settings.sampling.skip, only_skipped },
        Note::Sampled { one_in: settings.sampling.one_in },
        Note::Strays(strays),
        Note::Pending(snapshot.pending),
        Note::Unfinished(unfinished),
    ];
    notes.extend((waits && registry.may_miss_replays()).then_some(Note::ReplaysMayBeMissing));
    notes.extend(settings.is_window.then_some(Note::Cut));
    notes.extend(trace::part_kept(&slices, snapshot.losses.untraced > 0, settings));
    notes.extend(snapshot.losses.into_notes(settings));
    notes.extend(kernel_mode.map(|summary| summary.note));
    Report::new(Findings {
        rows: snapshot.rows,
        kernels: snapshot.kernels,
        account,
        slices,
        notes,
        card: collector.sources.card(),
        began: shared.began,
    })
}

/// Has every source post what this read is to show.
fn catch_up(collector: &Collector, read: Read) {
    let sources = &collector.sources;
    let waits = read != Read::Finished;
    drain(collector);
    if waits {
        sources.wait();
        drain(collector);
    }
    sources.registry.finish_clocks(waits);
    sources.registry.post_overlap(read == Read::WaitAndReset);
    if waits {
        sources.registry.release_abandoned();
    }
    if read == Read::Last {
        sources.kernels.iter().for_each(|kernels| kernels.give_up_waiting());
    }
}

/// Merges as it goes, so that a backlog does not pile up in the inbox.
fn drain(collector: &Collector) {
    for _ in 0..most_drains(&collector.shared().settings) {
        if !collector.sources.drain(Drain::Thorough) {
            return;
        }
        drop(collector.merged_totals());
    }
}

/// Puts empty totals in their place.
fn take_totals(collector: &Collector) -> Totals {
    let shared = collector.shared();
    let empty = Totals::new(&shared.settings);
    let mut totals = collector.merged_totals();
    shared.set_tracing(shared.settings.has_trace());
    std::mem::replace(&mut totals, empty)
}
