//! How far a graph's replays have come, going by its scopes' records.
//!
//! A graph's event follows its first scope, so it tells only that the last replay has begun. The
//! replays that have begun are over once every scope has left as many records as any has.
//!
//! A loss spoils those counts. If the scopes are all on one stream, their order then tells: a replay
//! ends with a record of the scope that closed last.

/// Of one captured graph, and all the executable graphs that are made from it.
#[derive(Default)]
pub(super) struct Progress {
    scopes: u64,
    only_stream: Option<u64>,
    /// How many of the ring's records had been lost when it was captured, and at its latest record.
    lost_before: u64,
    lost_at_latest: u64,
    records: u64,
    pub begun: u64,
    /// Two of its replays have run at once, which those of one executable graph never do.
    pub has_copies: bool,
}

impl Progress {
    pub(super) fn new(stream: u64, lost: u64) -> Self {
        let only_stream = Some(stream);
        Self { only_stream, lost_before: lost, lost_at_latest: lost, ..Self::default() }
    }

    /// Gives the scope its index, in the order of closing.
    pub(super) fn add_scope(&mut self, stream: u64) -> u64 {
        self.only_stream.take_if(|only| *only != stream);
        self.scopes += 1;
        self.scopes - 1
    }

    /// Takes the `nth` record, from 1, of the scope with this index.
    pub(super) fn add_record(&mut self, index: u64, nth: u64, lost: u64) {
        let ended = self.ended();
        if lost == self.lost_before {
            self.has_copies |= nth > ended + 1;
            self.begun = self.begun.max(nth);
            self.records += 1;
        } else {
            self.begun = ended + 1;
            self.records = ended * self.scopes + index + 1;
        }
        self.lost_at_latest = lost;
    }

    pub(super) fn ended(&self) -> u64 {
        self.records / self.scopes
    }

    /// `None` if that cannot be told. A loss since its latest record may have taken the rest.
    pub(super) fn is_in_replay(&self, lost: u64) -> Option<bool> {
        let is_in_replay = self.begun > self.ended();
        let is_followed = lost == self.lost_before || self.only_stream.is_some();
        (is_followed && (lost == self.lost_at_latest || !is_in_replay)).then_some(is_in_replay)
    }

    /// If it goes by the order of its scopes, its replay is in doubt until its next record.
    pub(super) fn distrust_order(&mut self) {
        self.lost_at_latest = self.lost_before;
    }
}
