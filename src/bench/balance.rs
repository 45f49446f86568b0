//! Finding the flush that leaves L2 as dirty as the work itself would.
//!
//! In a program, a kernel pays to write back the lines that the calls before it left dirty, and
//! leaves as many for the next. So the right share of a flush to write is the one at which the work
//! leaves L2 as dirty as it found it. A *probe* tells how dirty that is: it is a timed flush by
//! reading, which takes longer the more it has to write back.

use std::time::{Duration, Instant};

/// The excess of a probe after the work over one after the flush alone, in nanoseconds, is about
/// what the work's reading falls short by. Work with no more than this counts as only reading.
const NEGLIGIBLE: f64 = 250.0;
/// The same, as a fraction of longer work.
const NEGLIGIBLE_FRACTION: f64 = 0.0025;
/// Small work has an excess near zero over a wide range of shares, so a search for zero would wander.
const AIM: f64 = 100.0;
/// The search halves its range down to this, and then interpolates.
const NARROWEST: f64 = 1.0 / 16.0;

/// A trial of one share takes the most pairs of probes, unless the work is long or slow to call.
const MOST_PAIRS: usize = 32;
const FEWEST_PAIRS: usize = 4;
const MOST_WORK_NANOS: f64 = 8e6;
const LONGEST_TRIAL: Duration = Duration::from_millis(100);

/// The search for one case's share.
pub(super) struct Balance {
    /// The share of the flush to write: the one on trial, and in the end the one found.
    pub written: f64,
    /// `None` once it is found.
    trial: Option<Trial>,
    /// A share that is too small, and one that is large enough.
    low: Point,
    high: Point,
}

#[derive(Clone, Copy)]
struct Point {
    written: f64,
    excess: f64,
}

struct Trial {
    began: Instant,
    after_work: Vec<f64>,
    after_flush: Vec<f64>,
    shortest_work: f64,
}

/// One round's readings, in nanoseconds.
pub(super) struct Probes {
    pub work: f64,
    pub after_work: f64,
    pub after_flush: f64,
}

impl Balance {
    pub(super) fn new() -> Self {
        // No work leaves L2 dirtier than a flush that writes everything.
        let high = Point { written: 1.0, excess: 0.0 };
        Self { written: 0.0, trial: Some(Trial::new()), low: Point { written: 0.0, ..high }, high }
    }

    pub(super) fn is_found(&self) -> bool {
        self.trial.is_none()
    }

    pub(super) fn add(&mut self, probes: Probes) {
        let Some(trial) = &mut self.trial else { return };
        trial.after_work.push(probes.after_work);
        trial.after_flush.push(probes.after_flush);
        trial.shortest_work = trial.shortest_work.min(probes.work);
        let negligible = NEGLIGIBLE.max(NEGLIGIBLE_FRACTION * trial.shortest_work);
        if probes.after_work <= negligible {
            // The work is so long that a whole flush would be lost in it.
            self.trial = None;
        } else if trial.is_complete() {
            let excess = undisturbed(&mut trial.after_work) - undisturbed(&mut trial.after_flush);
            self.trial = None;
            if self.written > 0.0 || excess > negligible {
                self.narrow(Point { written: self.written, excess });
            }
        }
    }

    fn narrow(&mut self, tried: Point) {
        *if tried.excess > AIM { &mut self.low } else { &mut self.high } = tried;
        let Self { low, high, .. } = *self;
        let range = high.written - low.written;
        if range > NARROWEST {
            self.written = low.written + range / 2.0;
            self.trial = Some(Trial::new());
        } else {
            self.written = low.written + range * (low.excess - AIM) / (low.excess - high.excess);
        }
    }
}

impl Trial {
    fn new() -> Self {
        Self {
            began: Instant::now(),
            after_work: Vec::new(),
            after_flush: Vec::new(),
            shortest_work: f64::MAX,
        }
    }

    fn is_complete(&self) -> bool {
        let pairs = self.after_work.len();
        let is_long = pairs as f64 * self.shortest_work >= MOST_WORK_NANOS
            || self.began.elapsed() >= LONGEST_TRIAL;
        pairs >= if is_long { FEWEST_PAIRS } else { MOST_PAIRS }
    }
}

/// The mean of the quicker half. An H100 stalls two probes in five by 1.2 µs, so a median would jump.
fn undisturbed(nanos: &mut [f64]) -> f64 {
    nanos.sort_unstable_by(f64::total_cmp);
    let quicker = &nanos[..nanos.len() / 2];
    quicker.iter().sum::<f64>() / quicker.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As on an H100, the first dirty lines cost the most.
    fn write_back(dirty: f64) -> f64 {
        9_500.0 * (1.0 - (1.0 - dirty).powi(3))
    }

    #[test]
    fn noisy_probes_find_a_share_that_costs_what_the_right_one_does() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut probe = |dirty| {
            let stall = if random.f64() < 0.35 { 1_200.0 } else { 0.0 };
            36_000.0 + write_back(dirty) + 400.0 * random.f64() + stall
        };
        for right in [0.0, 0.03, 0.2, 0.5, 0.8, 1.0].repeat(20) {
            let mut balance = Balance::new();
            while !balance.is_found() {
                let after_flush = probe(balance.written);
                balance.add(Probes { work: 50_000.0, after_work: probe(right), after_flush });
            }
            let error = write_back(balance.written) - write_back(right);
            assert!(error.abs() < 300.0, "{right}: {}", balance.written);
            assert_eq!(balance.written == 0.0, right == 0.0);
        }
    }
}
