//! When two times count as different. Every comparison goes by this rule.

/// A change must pass both parts: short times move by large fractions, and long ones by large amounts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Threshold {
    /// Of the time that changed.
    pub percent: f64,
    pub nanos: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Unchanged,
    Faster,
    Slower,
}

/// How much a time has grown, which is negative if it has shrunk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub nanos: f64,
    /// The time that it is a change of.
    pub base: f64,
}

impl Change {
    pub(crate) fn between(before: f64, now: f64) -> Self {
        Self { nanos: now - before, base: before }
    }

    pub(crate) fn verdict(self, threshold: Threshold) -> Verdict {
        let least = threshold.nanos.max(self.base * threshold.percent / 100.0);
        match self.nanos {
            nanos if nanos > least => Verdict::Slower,
            nanos if nanos < -least => Verdict::Faster,
            _ => Verdict::Unchanged,
        }
    }

    /// As in `+3.1%`. `None` for a change from no time at all.
    pub(crate) fn percent(self) -> Option<String> {
        (self.base > 0.0).then(|| format!("{:+.1}%", 100.0 * self.nanos / self.base))
    }
}
