//! How much of its run a profile covers, which a comparison must know of both.

use serde::{Deserialize, Serialize};

use super::{Profile, Row};
use crate::profile::model::{Limit, Note, Overlap, Reason};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Coverage {
    /// The first so many of each outermost scope.
    pub skipped_calls: u64,
    pub sampled_one_in: u32,
    /// Calls, launches and records that are missing from their rows.
    pub left_out: u64,
    /// Scopes that events timed ran at once on different streams.
    pub streams_overlapped: bool,
    /// A row may hold a part of one more call than it counts.
    pub window: bool,
    pub partial: Option<Partial>,
    /// The message of the failure that ended the profile.
    pub fault: Option<String>,
}

/// Why a profile is not of a whole run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::profile) enum Partial {
    /// The program ended inside the window of `GPU_TIMER`.
    Ended,
    Fault,
    Exit,
    Panic,
    Running,
}

/// How far a run got. One that returns early looks whole, but has fewer rows.
#[derive(Clone, Copy)]
pub(in crate::profile) struct Extent {
    rows: usize,
    is_whole: bool,
}

impl Extent {
    pub(super) fn of(profile: &Profile) -> Self {
        fn count(rows: &[Row]) -> usize {
            rows.iter().map(|row| 1 + count(row.children())).sum()
        }
        Self { rows: count(&profile.rows), is_whole: profile.coverage.partial.is_none() }
    }

    pub(in crate::profile) fn exceeds(self, other: Self) -> bool {
        self.rows > other.rows || self.is_whole && !other.is_whole
    }
}

impl Default for Coverage {
    fn default() -> Self {
        Self {
            skipped_calls: 0,
            sampled_one_in: 1,
            left_out: 0,
            streams_overlapped: false,
            window: false,
            partial: None,
            fault: None,
        }
    }
}

impl Coverage {
    pub(super) fn new(notes: &[Note]) -> Self {
        let mut coverage = Self::default();
        for note in notes {
            match note {
                Note::Skipped { calls, .. } => coverage.skipped_calls = *calls,
                Note::Sampled { one_in } => coverage.sampled_one_in = *one_in,
                Note::LeftOut(left_out) => match left_out.reason {
                    // These are in their rows.
                    Reason::Over(Limit::LabelLength | Limit::TraceEvents | Limit::History)
                    | Reason::Unplaced => {}
                    _ => coverage.left_out += left_out.count,
                },
                Note::Overlap(overlap) => coverage.streams_overlapped = *overlap != Overlap::None,
                Note::Cut => coverage.window = true,
                Note::Fault(error) => coverage.fault = Some(error.to_string()),
                _ => {}
            }
        }
        coverage
    }

    /// For a file of release 0.1.1, which has these facts only in that release's sentences.
    pub(super) fn migrate(sentences: &[String]) -> Self {
        let mut coverage = Self::default();
        for sentence in sentences {
            match sentence.split(' ').collect::<Vec<_>>()[..] {
                // One call has no number.
                ["skipped", "the", "first", calls, ..] => {
                    coverage.skipped_calls = calls.parse().unwrap_or(1);
                }
                ["sampled", "1", "in", one_in, ..] => {
                    coverage.sampled_one_in = one_in.parse().unwrap_or(1);
                }
                ["left", "out:", count, ..]
                | ["records", "dropped:", count, ..]
                | ["launches", "under", "`(other", "names)`:", count, ..] => {
                    coverage.left_out =
                        coverage.left_out.saturating_add(count.parse().unwrap_or(0));
                }
                ["fault:", ref message @ ..] => {
                    coverage.partial = Some(Partial::Fault);
                    coverage.fault = Some(message.join(" "));
                }
                _ => {}
            }
        }
        coverage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sentences_of_release_0_1_1_give_their_facts() {
        let none = Coverage::default;
        for (sentence, facts) in [
            (
                "skipped the first call of each outermost scope",
                Coverage { skipped_calls: 1, ..none() },
            ),
            (
                "skipped the first 12 calls of each outermost scope, which left nothing of fault: 3",
                Coverage { skipped_calls: 12, ..none() },
            ),
            (
                "fault: a kernel  trapped",
                Coverage {
                    partial: Some(Partial::Fault),
                    fault: Some("a kernel  trapped".into()),
                    ..none()
                },
            ),
            ("records dropped: 7 (CUPTI had no room)", Coverage { left_out: 7, ..none() }),
            (
                "launches under `(other names)`: 2 (Limit::KernelNames is 1)",
                Coverage { left_out: 2, ..none() },
            ),
            ("left out of the trace: 5 (Limit::TraceEvents is 1)", none()),
            ("in flight at the fault on GPU 0 stream 1: step", none()),
        ] {
            assert_eq!(Coverage::migrate(&[sentence.into()]), facts, "{sentence}");
        }
    }
}
