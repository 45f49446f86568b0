//! What a report has from kernel mode, besides samples.

use super::{Attribution, Launch, Owner, Samples, SinceReset};
use crate::profile::model::{Ledger, Note, TraceEntry};

pub(in crate::profile) struct Summary {
    pub pending: usize,
    pub note: Note,
    /// The operations, busy time and total of the launches in no scope. They are one call that never
    /// ends, so they make no sample.
    pub unscoped: [u64; 3],
    pub ledger: Ledger,
    /// The trace's entries for the time after the last operation, which a later read may see otherwise.
    pub last_entries: Vec<TraceEntry>,
    /// Those of the trace's gaps and driver calls.
    pub names: Vec<&'static str>,
}

impl Attribution {
    /// It must have been settled.
    pub(in crate::profile) fn summary(&mut self) -> Summary {
        let SinceReset { untraced_nodes, cut_copies, .. } = self.since_reset;
        let mut estimates = self.samples.estimates;
        let unscoped = self.since_reset.unscoped.as_ref().map_or([0; 3], |call| {
            let tally = self.calls.tally(call);
            let [all, _] = tally.times();
            estimates += u64::from(all.is_estimate);
            [tally.operations, all.busy, all.total]
        });
        let in_no_closed_call = |launch: &&Launch| match &launch.owner {
            Owner::NoScope => true,
            Owner::Call(call) => call.is_open(),
            Owner::LeftOut => false,
        };
        // A copy is closed, so that a read does not decide whose the last gap is.
        let mut account = self.account.clone();
        account.close(self.horizon());
        Summary {
            pending: self.pending_calls + self.launches.values().filter(in_no_closed_call).count(),
            note: Note::KernelMode {
                other_launcher: self.since_reset.launchers.without_scopes(),
                untraced_nodes,
                cut_copies,
                estimates,
                overhead: self.own_cost.at_set_up,
            },
            unscoped,
            ledger: account.books.ledger,
            last_entries: self.samples.entries_of(&mut account.books.drawn),
            names: self.samples.names.clone(),
        }
    }

    /// Forgets what a summary has given.
    pub(crate) fn reset(&mut self) {
        std::mem::take(&mut self.since_reset).unscoped.inspect(|call| _ = self.calls.remove(call));
        self.samples = Samples::new(self.shared.clone());
        self.account.close(self.horizon());
        self.account.books = Default::default();
    }
}
