//! What a kernel's report lacks, and why.

use std::fmt;
use std::sync::Arc;

use crate::output::text::OneLine;

/// Why something was [left out](LeftOut). Counts are of calls, unless said otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The launch had more or larger blocks than the recorder was sized for. Counts warps.
    OutsideGrid,
    /// The recorder has no name for the region.
    #[non_exhaustive]
    UnknownRegion {
        /// The highest such region.
        highest: u32,
    },
    /// `begin` had no `end`.
    LeftOpen,
    /// `end` had no `begin`, or its lane had named another region there than the first lane did.
    NotBegun,
    /// The region was entered from inside itself. The outer call covers the time.
    Reentered,
    /// The lanes that began the call did not end it together, or named different regions.
    Diverged,
    /// The warp was preempted and resumed on another SM, whose counter is unrelated.
    Moved,
    /// A `Timer` was never destroyed, or its kernel is still running. Counts threads.
    Unfinished,
    /// The call is in the totals, but its warp had no room left for an interval, or was
    /// [`Unfinished`](Self::Unfinished).
    IntervalsFull,
    /// The call is in the totals, but its interval could not be placed on a clock.
    Unplaced,
    /// The kernel was built with the header of another release of this crate. Counts warps.
    OldHeader,
}

/// How much was left out for one reason. It prints as a sentence with the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub(super) reason: Reason,
    pub(super) label: Option<Arc<str>>,
    pub(super) count: u64,
}

impl LeftOut {
    /// Why.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The region's name, where the loss is of one region that has a name.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// How many, in the unit that the reason gives.
    pub fn count(&self) -> u64 {
        self.count
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, why) = match self.reason {
            Reason::OutsideGrid => ("warp", "outside the recorder's grid; size it for this launch"),
            Reason::UnknownRegion { highest } => {
                ("call", &*format!("unknown regions, up to number {highest}; name each one"))
            }
            Reason::LeftOpen => ("call", "left open; call `end` on every path, or use a scope"),
            Reason::NotBegun => ("call", "`end` with no `begin`"),
            Reason::Reentered => ("call", "entered from inside itself; the outer call covers it"),
            Reason::Diverged => ("call", "divergent lanes; have them begin and end together"),
            Reason::Moved => ("call", "the warp was preempted and moved to another SM"),
            Reason::Unfinished => ("thread", "still running, or exited past `Timer`'s destructor"),
            Reason::IntervalsFull => {
                ("interval", "the buffer is full, or their warp did not finish; raise `per_warp`")
            }
            Reason::Unplaced => ("interval", "no clock to place them on"),
            Reason::OldHeader => {
                ("warp", "the kernel has another release's header; rebuild it with this one's")
            }
        };
        write!(f, "left out: {} {unit}{}", self.count, if self.count == 1 { "" } else { "s" })?;
        if let Some(label) = &self.label {
            write!(f, " of {}", OneLine(label))?;
        }
        write!(f, " ({why})")
    }
}
