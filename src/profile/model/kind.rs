//! What timed a row.

use std::fmt;

/// What timed a [`Row`](crate::profile::Row). One label has a row for each kind that it was used with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A scope on a stream.
    Device,
    /// A scope in a captured graph. Each replay is a call.
    Graph,
    /// A scope on the host, by the CPU's clock. In kernel mode it owns launches like any other.
    Host,
    /// A kernel, in kernel mode. Each launch is a call.
    Kernel,
    /// A kind of copy or memset, in kernel mode. Each one is a call.
    Copy,
    /// All that was launched in no scope, in kernel mode. It is one call.
    Unscoped,
}

impl Kind {
    pub(crate) fn is_scope(self) -> bool {
        matches!(self, Self::Device | Self::Graph | Self::Host)
    }

    pub(crate) fn is_operation(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy)
    }
}

/// The name in lower case, such as `device`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::Graph => "graph",
            Self::Host => "host",
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Unscoped => "unscoped",
        })
    }
}
