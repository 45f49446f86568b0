//! Counting what gave no sample.

use super::{InFlightScopes, Label, LeftOut, Limit, MOST_NAMED, Note, Overlap, Reason, Settings};
use crate::error::Error;

/// Why a scope gives no sample.
pub(crate) enum Miss {
    LeftOut(Reason),
    Failed(Error),
}

impl From<Limit> for Miss {
    fn from(limit: Limit) -> Self {
        Self::LeftOut(Reason::Over(limit))
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        match error {
            Error::Capturing => Self::LeftOut(Reason::SplitByCapture),
            error => Self::Failed(error),
        }
    }
}

/// What the rows and the trace lack.
#[derive(Clone, Default)]
pub(crate) struct Losses {
    /// A list, so that it keeps its memory when it is emptied.
    counts: Vec<(Reason, u64)>,
    /// The first failure: those after it mostly repeat it.
    fault: Option<Error>,
    /// Samples that the trace had no room for.
    pub untraced: u64,
    /// Scopes that closed while one opened after them was still open.
    pub out_of_order: u64,
    pub overlap: Overlap,
    /// One for each stream and label, and one more than is named, to show that there were more.
    in_flight: Vec<InFlight>,
}

/// A scope that failed on its stream.
#[derive(Clone)]
struct InFlight {
    stream: u64,
    label: u64,
    /// By the host's clock. It gives their order on the stream.
    closed: i64,
    stream_name: String,
    path: String,
}

impl Losses {
    #[inline]
    pub(crate) fn count(&mut self, reason: Reason, scopes: u64) {
        match self.counts.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, count)) => *count += scopes,
            None => self.counts.extend((scopes > 0).then_some((reason, scopes))),
        }
    }

    #[cold]
    pub(crate) fn miss(&mut self, miss: impl Into<Miss>) {
        match miss.into() {
            Miss::LeftOut(reason) => self.count(reason, 1),
            Miss::Failed(error) => {
                self.fail(error);
                self.count(Reason::Failed, 1);
            }
        }
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.fault.get_or_insert(error);
    }

    /// Names a scope that a fault cut off, on the stream with this number and name.
    #[cold]
    pub(crate) fn name_in_flight(&mut self, stream: u64, name: &str, label: &Label, closed: i64) {
        if self.would_name(stream, label.id) {
            let path = label.path();
            let stream_name = name.into();
            self.in_flight.push(InFlight { stream, label: label.id, closed, stream_name, path });
        }
    }

    fn would_name(&self, stream: u64, label: u64) -> bool {
        let is_same = |known: &InFlight| known.stream == stream && known.label == label;
        self.in_flight.len() <= MOST_NAMED && !self.in_flight.iter().any(is_same)
    }

    pub(crate) fn append(&mut self, other: &mut Self) {
        other.counts.drain(..).for_each(|(reason, scopes)| self.count(reason, scopes));
        other.fault.take().into_iter().for_each(|error| self.fail(error));
        self.untraced += std::mem::take(&mut other.untraced);
        self.out_of_order += std::mem::take(&mut other.out_of_order);
        self.overlap = self.overlap.max(std::mem::take(&mut other.overlap));
        for scope in other.in_flight.drain(..) {
            self.in_flight.extend(self.would_name(scope.stream, scope.label).then_some(scope));
        }
    }

    pub(in crate::profile) fn into_notes(mut self, settings: &Settings) -> Vec<Note> {
        let mut notes = vec![Note::OutOfOrder(self.out_of_order), Note::Overlap(self.overlap)];
        if settings.has_trace() {
            self.count(Reason::Over(Limit::TraceEvents), self.untraced);
        }
        self.counts.sort();
        for (reason, count) in self.counts {
            let limit = match reason {
                Reason::Over(limit) => Some(settings.limit(limit)),
                _ => None,
            };
            notes.push(Note::LeftOut(LeftOut { reason, count, limit }));
        }
        notes.extend(self.fault.map(Note::Fault));

        let has_more = self.in_flight.len() > MOST_NAMED;
        self.in_flight.truncate(MOST_NAMED);
        self.in_flight.sort_by_key(|scope| (scope.stream, scope.closed));
        let streams = self.in_flight.chunk_by(|a, b| a.stream == b.stream);
        let streams = streams.map(|scopes| InFlightScopes {
            stream: scopes[0].stream_name.clone(),
            paths: scopes.iter().map(|scope| scope.path.clone()).collect(),
        });
        notes.push(Note::InFlight { streams: streams.collect(), has_more });
        notes
    }
}
