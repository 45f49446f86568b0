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

/// By multiples of the golden ratio, which spread the turns' starts evenly over the stall's period.
fn length(turn: usize) -> Duration {
    LONGEST.mul_f64((turn as f64 * 0.618_033_988_75).fract())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A probe of the flush takes 37 µs, and needs a third of its turns to be undisturbed.
    #[test]
    fn no_loop_meets_the_stall_in_two_turns_of_three() {
        const PERIOD: u128 = 100_200;
        for each in (0..PERIOD).step_by(250) {
            for first in (0..PERIOD).step_by(5_000) {
                let starts = (0..32).scan(first, |now, turn| {
                    *now += each + length(turn).as_nanos();
                    Some(*now)
                });
                let stalled = starts.filter(|start| start % PERIOD < 37_000).count();
                assert!(stalled <= 21, "{stalled} of 32, at {each} ns a turn");
            }
        }
    }
}
