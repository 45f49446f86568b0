//! Keeping the samples out of step with the card.
//!
//! An H200 stalls work on its memory for 1.3 µs in every 100 µs. A loop of samples takes about that
//! long, or a multiple of it, and would meet the stall in all of its turns or in none.

use std::time::{Duration, Instant};

const LONGEST: Duration = Duration::from_micros(100);

/// Spins, since a sleep is too coarse.
pub(super) fn before(turn: usize) {
    let (began, length) = (Instant::now(), length(turn));
    while began.elapsed() < length {
        std::hint::spin_loop();
    }
}

/// Multiples of the golden ratio spread evenly, and so do their sums.
fn length(turn: usize) -> Duration {
    LONGEST.mul_f64((turn as f64 * 0.618_033_988_75).fract())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A probe of the flush takes 37 µs, and needs a third of its turns to be undisturbed.
    #[test]
    fn no_loop_meets_the_stall_in_two_turns_of_three() {
        for (period, each) in
            [80_000, 100_200].into_iter().flat_map(|p| [p; 400].into_iter().zip(0..))
        {
            for first in (0..period).step_by(5_000) {
                let starts = (0..32).scan(first, |now, turn| {
                    *now += 250 * each + length(turn).as_nanos();
                    Some(*now)
                });
                let stalled = starts.filter(|start| start % period < period * 37 / 100).count();
                assert!(stalled <= 21, "{stalled} of 32, at {} ns a turn", 250 * each);
            }
        }
    }
}
