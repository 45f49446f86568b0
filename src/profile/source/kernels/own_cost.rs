//! Estimating what the back end's tracing adds to the program's driver calls.
//!
//! It was measured at set-up, in a tight loop. A program's caches are colder, and a shared host
//! changes speed, so the estimate follows the time that the program's own launches take.

use crate::backend::kernels::Overhead;

/// About how many of the latest launches count.
const MEMORY: f64 = 64.0;
/// A launch that takes so many times as long as at set-up has waited for something.
const WAITED: f64 = 2.0;

pub(super) struct OwnCost {
    pub at_set_up: Option<Overhead>,
    /// How many times as long as at set-up a launch now takes.
    factor: f64,
}

impl OwnCost {
    pub(super) fn new(at_set_up: Option<Overhead>) -> Self {
        Self { at_set_up, factor: 1.0 }
    }

    /// Learns from the nanoseconds between the two callbacks of a kernel's launch.
    pub(super) fn add_launch(&mut self, nanos: u64) {
        let Some(Overhead { call, launch, .. }) = self.at_set_up else { return };
        // Half of the callbacks' own time lies outside them.
        let factor = nanos as f64 / launch.saturating_sub(call / 2) as f64;
        if factor < WAITED {
            self.factor += (factor - self.factor) / MEMORY;
        }
    }

    pub(super) fn of_a_call(&self) -> u64 {
        self.scaled(self.at_set_up.unwrap_or_default().call)
    }

    /// They were made inside their launch, which took `launch` nanoseconds.
    pub(super) fn of_records(&self, records: u64, launch: u64) -> u64 {
        self.scaled(records * self.at_set_up.unwrap_or_default().record).min(launch)
    }

    /// Tracing is plain code, which slows about twice as far as a launch: that partly waits for the bus.
    fn scaled(&self, nanos: u64) -> u64 {
        (nanos as f64 * self.factor.powi(2)).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_follows_launches_that_have_not_waited() {
        let mut cost = OwnCost::new(Some(Overhead { call: 200, record: 1_000, launch: 4_100 }));
        for (launch, expected) in [
            (4_000, [200, 1_000]),
            (6_000, [450, 2_250]),
            (50_000, [450, 2_250]),
            (2_000, [50, 250]),
        ] {
            (0..1_000).for_each(|_| cost.add_launch(launch));
            assert_eq!([cost.of_a_call(), cost.of_records(1, launch)], expected);
        }
        assert_eq!(cost.of_records(200, 30_000), 30_000);
    }
}
