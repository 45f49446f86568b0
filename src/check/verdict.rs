//! What a check finds.

use std::fmt;
use std::time::Duration;

use crate::error::Error;
use crate::output::duration::display;

/// How far a sound clock's rate may be from the host's. Good ones are within 0.05%.
const TOLERANCE: f64 = 0.01;
/// The most uncertainty with which a clock passes. Any that is over 9% off then fails.
const MOST_UNCERTAINTY: f64 = 0.04;

/// The figures of a clock that passed [`clock`](super::clock).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Health {
    drift: f64,
    uncertainty: f64,
    tag_cost: Duration,
    /// The step that was seen, if it is far larger than the one claimed.
    coarse_step: Option<Duration>,
}

impl Health {
    /// The device read `device` over an interval that the host read as `host`, within `doubt`.
    pub(super) fn judge(
        device: Duration,
        host: Duration,
        doubt: Duration,
        tag_cost: Duration,
        coarse_step: Option<Duration>,
    ) -> Result<Self, Failure> {
        if device.is_zero() {
            return Err(Failure::StandsStill);
        }
        let drift = device.div_duration_f64(host) - 1.0;
        let uncertainty = doubt.div_duration_f64(host);
        if drift.abs() > TOLERANCE + uncertainty {
            Err(Failure::WrongRate { device, host })
        } else if uncertainty <= MOST_UNCERTAINTY {
            Ok(Self { drift, uncertainty, tag_cost, coarse_step })
        } else {
            Err(Failure::Inconclusive)
        }
    }

    /// How much faster than the host's the clock ran, as a fraction: 0.001 is 0.1% fast.
    pub fn drift(&self) -> f64 {
        self.drift
    }

    /// The most that [`drift`](Self::drift) can be off by, either way. It counts the clock's step.
    pub fn uncertainty(&self) -> f64 {
        self.uncertainty
    }

    /// The median time that the host spent in [`Tag::record`](crate::Tag::record).
    pub fn tag_cost(&self) -> Duration {
        self.tag_cost
    }

    pub(super) fn agreement(&self) -> String {
        format!("{:+.3}% ± {:.3}%", self.drift * 100.0, self.uncertainty * 100.0)
    }

    /// Empty, or a clause to end a verdict with.
    pub(super) fn caveat(&self) -> String {
        let clause = |step| format!(", but the clock steps by {}", display(step));
        self.coarse_step.map(clause).unwrap_or_default()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agreement = self.agreement();
        let cost = display(self.tag_cost);
        write!(f, "monotonic, {agreement} against the host, {cost} a tag{}", self.caveat())
    }
}

/// Why a clock did not pass [`clock`](super::clock).
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum Failure {
    /// A tag read as earlier than the one before it.
    #[non_exhaustive]
    Backwards {
        /// How much earlier.
        by: Duration,
    },
    /// A tag read as earlier than the end of the work queued before it, or as later than the start
    /// of the work queued after it.
    #[non_exhaustive]
    MissesWork {
        /// How much earlier or later.
        by: Duration,
    },
    /// Every tag read the same.
    StandsStill,
    /// The clock disagreed with the host's by more than 1%, beyond the check's own uncertainty.
    #[non_exhaustive]
    WrongRate {
        /// An interval as the timeline read it.
        device: Duration,
        /// The same interval on the host.
        host: Duration,
    },
    /// Tags came too late or the clock is too coarse: the uncertainty is over 4%, or 0.9 s passed.
    Inconclusive,
    /// A tag could not be recorded or read.
    Timer(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Timer(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backwards { by } => write!(f, "the clock went backwards by {}", display(*by)),
            Self::MissesWork { by } => {
                write!(f, "a tag was stamped {} out of order with the work around it", display(*by))
            }
            Self::StandsStill => f.write_str("the clock stands still"),
            Self::WrongRate { device, host } => {
                write!(f, "the clock read {} as {}", display(*host), display(*device))
            }
            Self::Inconclusive => {
                return f.write_str(
                    "tags came too late or too coarse to judge the clock: \
                     check again while the device and the host are idle",
                );
            }
            Self::Timer(error) => return error.fmt(f),
        }?;
        f.write_str(": do not trust its readings, and update the driver")
    }
}

/// The message, as for [`Error`].
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Timer(error) => error.source(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_excuses_a_small_error_but_never_passes_a_large_one() {
        let ms = Duration::from_millis;
        let judge = |device, doubt| Health::judge(ms(device), ms(1000), ms(doubt), ms(0), None);
        assert!(judge(1009, 0).is_ok() && judge(991, 0).is_ok() && judge(1030, 25).is_ok());
        assert!(judge(1011, 0).is_err() && judge(989, 0).is_err());
        assert_eq!(judge(1000, 41), Err(Failure::Inconclusive));
        for doubt in 0..500 {
            // The interval was really the shortest that the host allows, and read 10% long.
            assert!(judge((1000 - doubt) * 11 / 10, doubt).is_err(), "{doubt}");
        }
    }
}
