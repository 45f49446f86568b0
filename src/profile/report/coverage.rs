//! How much of its run a profile covers, which a comparison must know of both.

use serde::{Deserialize, Serialize};

use crate::profile::model::Note;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Coverage {
    /// The first so many of each outermost scope.
    pub skipped_calls: u64,
    /// The message of the failure that ended the profile.
    pub fault: Option<String>,
}

impl Coverage {
    pub(super) fn new(notes: &[Note]) -> Self {
        let mut coverage = Self::default();
        for note in notes {
            match note {
                Note::Skipped { calls, .. } => coverage.skipped_calls = *calls,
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
                ["fault:", ref message @ ..] => coverage.fault = Some(message.join(" ")),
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
                Coverage { fault: Some("a kernel  trapped".into()), ..none() },
            ),
            ("in flight at the fault on GPU 0 stream 1: step", none()),
        ] {
            assert_eq!(Coverage::migrate(&[sentence.into()]), facts, "{sentence}");
        }
    }
}
