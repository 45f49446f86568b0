//! The values that every part of the profiler speaks in.

mod batch;
mod clock_map;
mod kind;
mod label_text;
mod labels;
mod ledger;
mod limits;
mod losses;
mod note;
mod settings;
mod shared;
mod tracks;

pub(crate) use batch::{Batch, Launches, Sample};
pub(crate) use clock_map::ClockMap;
pub use kind::Kind;
pub(crate) use label_text::LabelText;
pub(crate) use labels::{Label, LabelIndex, Labels, Nesting};
pub(crate) use ledger::{Ledger, Part, Times, cause};
pub use limits::{LeftOut, Limit, Reason};
pub(crate) use losses::{Losses, Miss};
pub(crate) use note::Overlap;
pub(super) use note::{InFlightScopes, MOST_NAMED, Note, UnfinishedScope};
pub(crate) use settings::{Sampling, Settings};
pub(crate) use shared::Shared;
pub(crate) use tracks::{DeviceTrack, Renamed, TraceEntry};
