//! Busy time: the length of a union of intervals, in bounded memory.

use std::collections::BTreeMap;
use std::ops::Range;

/// How many of the latest intervals are kept one by one. Records come in the order of their
/// launches, which is out of the order of time by about a stream's queue of 1,024.
const KEPT: usize = 32_768;
/// The older ones are folded into at most this many buckets of equal width.
const BUCKETS: u64 = 4_096;

/// Intervals in nanoseconds, added in any order.
#[derive(Clone, Debug, Default)]
pub(super) struct Union<const KEPT: usize = { self::KEPT }> {
    latest: Vec<Range<u64>>,
    folded: Option<Box<Buckets>>,
}

/// What a [`Union`] comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Lengths {
    /// The time inside at least one interval.
    pub busy: u64,
    /// From the first start to the last end.
    pub total: u64,
    /// An interval began or ended among folded ones, so `busy` may be off by a bucket at that end.
    pub is_estimate: bool,
}

impl<const KEPT: usize> Union<KEPT> {
    pub(super) fn add(&mut self, interval: Range<u64>) {
        if self.latest.len() >= 2 * KEPT {
            self.merge();
            self.fold(self.latest.len().saturating_sub(KEPT));
        }
        self.latest.push(interval);
    }

    pub(super) fn times(&mut self) -> Lengths {
        self.merge();
        let folded_until = self.folded.as_ref().map_or(0, |folded| folded.range.end);
        self.fold(self.latest.partition_point(|interval| interval.start < folded_until));

        let folded = self.folded.as_deref();
        let range = folded.map(|folded| &folded.range);
        let ends = range.or(self.latest.first()).zip(self.latest.last().or(range));
        Lengths {
            busy: self.latest.iter().map(length).sum::<u64>()
                + folded.map_or(0, |folded| folded.busy.values().sum()),
            total: ends.map_or(0, |(first, last)| last.end - first.start),
            is_estimate: folded.is_some_and(|folded| folded.is_estimate),
        }
    }

    /// Sorts the latest intervals, and joins those that touch.
    fn merge(&mut self) {
        self.latest.sort_unstable_by_key(|interval| interval.start);
        self.latest.dedup_by(|next, joined| {
            let touches = next.start <= joined.end;
            if touches {
                joined.end = joined.end.max(next.end);
            }
            touches
        });
    }

    fn fold(&mut self, count: usize) {
        for interval in self.latest.drain(..count) {
            let new = || Box::new(Buckets::new(interval.start));
            self.folded.get_or_insert_with(new).add(interval);
        }
    }
}

/// How much of each stretch of time was busy, but no longer when.
#[derive(Clone, Debug)]
struct Buckets {
    /// From the first start to the last end.
    range: Range<u64>,
    /// A time's bucket is `time >> shift`.
    shift: u32,
    busy: BTreeMap<u64, u64>,
    is_estimate: bool,
}

impl Buckets {
    fn new(start: u64) -> Self {
        Self { range: start..start, shift: 0, busy: BTreeMap::new(), is_estimate: false }
    }

    fn add(&mut self, interval: Range<u64>) {
        let range = self.range.start.min(interval.start)..self.range.end.max(interval.end);
        while length(&range) >> self.shift >= BUCKETS {
            self.shift += 1;
            for (index, busy) in std::mem::take(&mut self.busy) {
                *self.busy.entry(index / 2).or_default() += busy;
            }
        }
        for index in interval.start >> self.shift..=interval.end >> self.shift {
            let bucket = index << self.shift..(index + 1) << self.shift;
            let new = common(&bucket, &interval);
            let old = common(&bucket, &self.range);
            let shared = length(&common(&new, &old));
            let old = length(&old);
            let busy = self.busy.entry(index).or_default();
            // Where it meets folded intervals, the new one takes its share of their idle time.
            let filled = u128::from(old - *busy) * u128::from(shared) / u128::from(old.max(1));
            self.is_estimate |= (1..old).contains(&shared) && (1..old).contains(busy);
            *busy += length(&new) - shared + filled as u64;
        }
        self.range = range;
    }
}

fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn length(interval: &Range<u64>) -> u64 {
    interval.end.saturating_sub(interval.start)
}

/// A [`Union`] for each device. Devices work side by side, so their times add up.
#[derive(Clone, Debug, Default)]
pub(super) struct Busy(Vec<(u32, Union)>);

impl Busy {
    pub(super) fn add(&mut self, device: u32, interval: Range<u64>) {
        let index = self.0.iter().position(|(known, _)| *known == device).unwrap_or_else(|| {
            self.0.push((device, Union::default()));
            self.0.len() - 1
        });
        self.0[index].1.add(interval);
    }

    pub(super) fn times(&mut self) -> Lengths {
        self.0.iter_mut().map(|(_, union)| union.times()).fold(Lengths::default(), |a, b| Lengths {
            busy: a.busy + b.busy,
            total: a.total + b.total,
            is_estimate: a.is_estimate || b.is_estimate,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times<const KEPT: usize>(intervals: &[Range<u64>]) -> Lengths {
        let mut union = Union::<KEPT>::default();
        for interval in intervals {
            union.add(interval.clone());
            assert!(union.latest.len() <= 2 * KEPT);
            assert!(union.folded.iter().all(|folded| folded.busy.len() as u64 <= BUCKETS + 1));
        }
        union.times()
    }

    /// Marks each nanosecond.
    fn counted(intervals: &[Range<u64>]) -> Lengths {
        let start = intervals.iter().map(|interval| interval.start).min().unwrap();
        let end = intervals.iter().map(|interval| interval.end).max().unwrap();
        let mut marks = vec![false; end as usize];
        intervals.iter().for_each(|i| marks[i.start as usize..i.end as usize].fill(true));
        let busy = marks.iter().filter(|marked| **marked).count() as u64;
        Lengths { busy, total: end - start, is_estimate: false }
    }

    fn train(count: u64) -> Vec<Range<u64>> {
        (1..=count).map(|n| n * 100..n * 100 + 30).collect()
    }

    #[test]
    fn overlap_counts_once_and_devices_add_up() {
        let mut busy = Busy::default();
        assert_eq!(busy.times(), Lengths::default());
        for (device, interval) in [(0, 50..60), (0, 10..30), (1, 10..15), (0, 20..40)] {
            busy.add(device, interval);
        }
        assert_eq!(busy.times(), Lengths { busy: 40 + 5, total: 50 + 5, is_estimate: false });
    }

    #[test]
    fn intervals_that_are_a_little_out_of_order_fold_exactly() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut intervals: Vec<_> = (0..random.u64(1..2_000))
                .map(|n| n * 40 + random.u64(..40))
                .collect::<Vec<_>>()
                .into_iter()
                .map(|start| start..start + random.u64(..60))
                .collect();
            intervals.chunks_mut(12).for_each(|chunk| random.shuffle(chunk));
            assert_eq!(times::<16>(&intervals), counted(&intervals), "seed {seed}");
        }
    }

    #[test]
    fn a_late_interval_around_all_the_folded_ones_is_exact() {
        let mut intervals = train(3_000);
        intervals.push(7..400_000);
        assert_eq!(times::<16>(&intervals), counted(&intervals));
    }

    #[test]
    fn a_late_interval_among_folded_ones_is_close_and_says_so_unless_exact() {
        let mut estimates = 0;
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut intervals = train(3_000);
            let start = random.u64(..200_000);
            intervals.push(start..start + random.u64(1..150_000));
            let got = times::<16>(&intervals);
            let right = counted(&intervals);
            let allowed = if got.is_estimate { 4 * right.total / BUCKETS } else { 0 };
            assert!(got.busy.abs_diff(right.busy) <= allowed, "seed {seed}: {got:?}, {right:?}");
            assert_eq!(got.total, right.total, "seed {seed}");
            estimates += u32::from(got.is_estimate);
        }
        assert!(estimates > 0);
    }
}
