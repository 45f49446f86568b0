//! Sampling and limits.

use super::Limit;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub sampling: Sampling,
    /// Whether a full trace drops its oldest entries, and not new ones.
    pub keeps_latest: bool,
    /// See `Builder::window`.
    pub is_window: bool,
    pub is_kernel_mode: bool,
    limits: [usize; Limit::ALL.len()],
}

/// Which calls of each outermost label are timed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sampling {
    pub skip: u64,
    pub one_in: u32,
}

impl Sampling {
    pub(crate) const ALL: Self = Self { skip: 0, one_in: 1 };
}

impl Settings {
    pub(crate) fn limit(&self, limit: Limit) -> usize {
        self.limits[limit as usize]
    }

    pub(crate) fn set_limit(&mut self, limit: Limit, value: usize) {
        self.limits[limit as usize] = value;
    }

    pub(crate) fn has_trace(&self) -> bool {
        self.limit(Limit::TraceEvents) > 0
    }
}

impl Default for Settings {
    fn default() -> Self {
        let default = |limit| match limit {
            Limit::Pending | Limit::GraphScopes => 65_536,
            Limit::Labels => 4_096,
            Limit::LabelLength => 256,
            Limit::Depth => 64,
            Limit::Streams => 1_024,
            Limit::RingSlots => 262_144,
            Limit::TraceEvents => 200_000,
            Limit::KernelNames => 8_192,
            Limit::History => 300_000,
        };
        Self {
            sampling: Sampling::ALL,
            keeps_latest: false,
            is_window: false,
            is_kernel_mode: false,
            limits: Limit::ALL.map(default),
        }
    }
}
