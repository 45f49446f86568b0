//! The plain values that every part of the profiler speaks in.

mod kind;
mod limits;
mod note;

pub use kind::Kind;
pub use limits::{LeftOut, Limit, Reason};
pub(super) use note::{InFlightScopes, MOST_NAMED, Note, UnfinishedScope};
