//! Whether a graph is in the middle of a replay, going by its scopes' records.
//!
//! A graph's event follows its first scope, so it tells only that the last replay has begun. That
//! replay is over once each of the graph's scopes has left its record.

/// Of one captured graph.
pub(super) struct Progress {
    scopes: u64,
    /// Its scopes' stream, if they all have the same. Their records then come in their own order.
    only_stream: Option<u64>,
    /// How many of the ring's records had been lost when it was captured, and at its latest record.
    lost_before: u64,
    lost_at_latest: u64,
    /// Those that it has left in the current replay, and the replays that have ended.
    records: u64,
    pub replays: u64,
}

impl Progress {
    pub(super) fn new(stream: u64, lost: u64) -> Self {
        Self {
            scopes: 0,
            only_stream: Some(stream),
            lost_before: lost,
            lost_at_latest: lost,
            records: 0,
            replays: 0,
        }
    }

    /// Gives the scope its index, in the order of closing.
    pub(super) fn add_scope(&mut self, stream: u64) -> u64 {
        self.only_stream.take_if(|only| *only != stream);
        self.scopes += 1;
        self.scopes - 1
    }

    /// Takes a record of the scope with this index. After a loss, it is no use counting them.
    pub(super) fn add_record(&mut self, index: u64, lost: u64) {
        self.records = if lost == self.lost_before { self.records } else { index } + 1;
        self.lost_at_latest = lost;
        if self.records >= self.scopes {
            self.records = 0;
            self.replays += 1;
        }
    }

    /// `None` if that cannot be told. A loss since its latest record may have taken the rest.
    pub(super) fn is_in_replay(&self, lost: u64) -> Option<bool> {
        let is_followed = lost == self.lost_before || self.only_stream.is_some();
        is_followed.then_some(self.records > 0 && lost == self.lost_at_latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_whose_last_records_were_lost_is_not_waited_for() {
        let mut graph = Progress::new(1, 0);
        let [first, _] = [1, 1].map(|stream| graph.add_scope(stream));
        graph.add_record(first, 0);
        assert_eq!([0, 9].map(|lost| graph.is_in_replay(lost)), [Some(true), Some(false)]);
    }
}
