//! Earlier results, and how a case stands against them.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::name::{Key, Name};
use super::options::Options;
use super::results::{SavedCase, SavedSuite, Timing, model};
use crate::output::card::Card;
use crate::output::change::{Change, Threshold, Verdict};
use crate::output::file::cannot_read;
use crate::output::saved::Saved;

pub(super) struct Baseline {
    pub saved: Saved<SavedSuite>,
    /// An interval would not do: it covers one run's sampling, and times move by more than that
    /// from one process to the next.
    pub threshold: Threshold,
    pub is_time_given: bool,
    index: BTreeMap<Key, usize>,
    is_of_this_card: bool,
}

/// What the baseline says of a case that was measured.
#[derive(Clone, Copy)]
pub(super) enum Finding {
    New,
    /// The case failed in the baseline.
    NoTime,
    /// The work writes, and the baseline's flush did not make it pay for that.
    OldFlush,
    /// The baseline is from another model of card, so a change says nothing of the work.
    OtherCard(Change),
    /// It passes the threshold, but did not in every measurement, or could not be measured again.
    Unconfirmed(Change),
    /// It passes the threshold, but by no more than a buffer's address can, and counts as unchanged.
    Placement(Change),
    Judged(Change, Verdict),
}

impl Baseline {
    pub(super) fn read(path: &Path, options: &Options, card: Option<&Card>) -> io::Result<Self> {
        let saved = Saved::<SavedSuite>::read(path)?;
        let refuse = |cause| cannot_read(path, &io::Error::other(cause));
        let index = saved.result.index().map_err(refuse)?;
        let is_of_this_card = model(saved.machine.card.as_ref()) == model(card);
        let Options { threshold, is_time_given, .. } = *options;
        Ok(Self { saved, threshold, is_time_given, index, is_of_this_card })
    }

    pub(super) fn cases(&self) -> &[SavedCase] {
        &self.saved.result.cases
    }

    pub(super) fn case(&self, name: &Name) -> Option<&SavedCase> {
        self.index.get(&name.key()).map(|position| &self.cases()[*position])
    }

    /// Whether a run that saves into its own baseline leaves this case as it is.
    pub(super) fn keeps(&self, name: &Name, finding: Option<Finding>) -> bool {
        let before = self.case(name).and_then(|case| case.timing.as_ref());
        match finding {
            Some(Finding::Unconfirmed(_) | Finding::OldFlush) => true,
            // Otherwise a slow drift would never fail. A time from the old flush goes once, so that
            // the case is still judged if it begins to write.
            Some(Finding::Judged(_, Verdict::Unchanged) | Finding::Placement(_)) => {
                !before.is_some_and(Timing::left_writes_unpaid)
            }
            _ => false,
        }
    }

    pub(super) fn finding(&self, name: &Name, now: &Timing) -> Finding {
        let Some(case) = self.case(name) else { return Finding::New };
        let Some(before) = &case.timing else { return Finding::NoTime };
        if before.left_writes_unpaid() && now.written().is_some() {
            return Finding::OldFlush;
        }
        let mut change = Change::between(before.nanos(), now.nanos());
        let verdict = change.verdict(self.threshold);
        // A time that is too short to tell from the floor makes no percentage.
        if before.median_ns.is_none() || now.median_ns.is_none() {
            change.base = 0.0;
        }
        if !self.is_of_this_card {
            Finding::OtherCard(change)
        } else if verdict != Verdict::Unchanged
            && !self.is_time_given
            && now.may_differ_by_address(before)
        {
            Finding::Placement(change)
        } else {
            Finding::Judged(change, verdict)
        }
    }
}

impl Finding {
    pub(super) fn verdict(self) -> Option<Verdict> {
        match self {
            Self::Judged(_, verdict) => Some(verdict),
            Self::Placement(_) => Some(Verdict::Unchanged),
            _ => None,
        }
    }
}
