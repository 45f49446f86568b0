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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_must_pass_both_parts_of_the_threshold() {
        let threshold = Threshold { percent: 3.0, nanos: 300.0 };
        for (before, now, verdict) in [
            (100_000.0, 103_000.0, Verdict::Unchanged),
            (100_000.0, 103_001.0, Verdict::Slower),
            (100_000.0, 96_999.0, Verdict::Faster),
            (1_000.0, 700.0, Verdict::Unchanged),
            (1_000.0, 1_301.0, Verdict::Slower),
            (0.0, 301.0, Verdict::Slower),
        ] {
            assert_eq!(Change::between(before, now).verdict(threshold), verdict, "{before} {now}");
        }
    }
}
