//! What the account has come to, for a report and for the trace.

use std::ops::Range;
use std::sync::Arc;

use crate::profile::model::{Label, Ledger, Times, cause};

/// In nanoseconds. The device's own gaps are shorter, and would double the trace.
const SHORTEST_GAP_DRAWN: u64 = 2_000;

/// A gap with its largest cause, or a long driver call with its thread.
#[derive(Clone)]
pub(in crate::profile::source::kernels) struct Drawn {
    pub name: &'static str,
    pub thread: Option<u64>,
    pub time: Range<u64>,
}

#[derive(Clone, Default)]
pub(in crate::profile::source::kernels) struct Books {
    pub ledger: Ledger,
    pub drawn: Vec<Drawn>,
    /// The start and the causes of the idle time that is being entered.
    gap: (u64, Times),
}

impl Books {
    pub(super) fn begin_gap(&mut self, at: u64) {
        self.gap.0 = at;
    }

    /// With no scope, it is of a call that is left out.
    pub(super) fn add_idle(&mut self, scope: Option<&Arc<Label>>, cause: &'static str, nanos: u64) {
        match scope {
            Some(label) if nanos > 0 => {
                self.ledger.part(label).idle.add(cause, nanos);
                self.gap.1.add(cause, nanos);
            }
            _ => self.add_outside(|ledger| &mut ledger.left_out, nanos),
        }
    }

    /// For a part of a gap that is not idle time, and so is not drawn.
    pub(super) fn add_outside(&mut self, place: fn(&mut Ledger) -> &mut u64, nanos: u64) {
        if nanos > 0 {
            *place(&mut self.ledger) += nanos;
            self.end_gap();
            self.gap.0 += nanos;
        }
    }

    /// If so, the program has no such gap when it is not profiled.
    pub(super) fn is_gap_all_the_profilers(&self) -> bool {
        let (_, Times(causes)) = &self.gap;
        matches!(causes[..], [(cause::PROFILER, _)])
    }

    pub(super) fn end_gap(&mut self) {
        let (start, Times(causes)) = &mut self.gap;
        let time = *start..*start + causes.iter().map(|(_, nanos)| nanos).sum::<u64>();
        *start = time.end;
        let largest = causes.drain(..).max_by_key(|(_, nanos)| *nanos);
        let largest = largest.filter(|_| time.end - time.start >= SHORTEST_GAP_DRAWN);
        self.drawn.extend(largest.map(|(name, _)| Drawn { name, thread: None, time }));
    }
}
