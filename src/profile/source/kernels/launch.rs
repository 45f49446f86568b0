//! A launch whose records may still come, and what it shows to be wrong in them.

use std::collections::HashMap;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;

use super::calls::Owner;
use super::replay::Replay;
use super::wall::Launched;
use crate::backend::kernels::{Receipt, StreamNumber};
use crate::output::trace::Track;

pub(super) struct Launch {
    /// In the order of the log.
    pub place: u64,
    pub owner: Owner,
    /// Of a kernel.
    pub symbol: Option<Arc<CString>>,
    pub replay: Option<Box<Replay>>,
    /// Its thread's, at least while there is a trace.
    pub track: Option<Arc<Track>>,
    pub began: u64,
    /// Its beginning's, in the account.
    pub number: u64,
    pub launched: Launched,
    /// `None` while its thread is in the driver.
    pub receipt: Option<Receipt>,
    pub records: u64,
    /// Some of its records may have been dropped.
    pub is_suspect: bool,
}

impl Launch {
    /// Once no more records can come. A kernel has one record, so of that alone it is known for sure.
    pub(super) fn has_lost_records(&self) -> bool {
        match self.receipt {
            Some(Receipt { has_record: true, .. }) => self.records == 0,
            _ => self.is_suspect,
        }
    }
}

/// The device's clock is tied to the host's only now and then, so after a pause an operation can
/// seem to start a few µs before its launch. This moves it, and those that it would then run into.
#[derive(Default)]
pub(super) struct Skew {
    /// Where the last operation on a stream was moved: its new end, and by how much.
    moved: HashMap<StreamNumber, (u64, u64)>,
}

impl Skew {
    pub(super) fn correct(&mut self, stream: StreamNumber, time: &mut Range<u64>, launched: u64) {
        let before = if self.moved.is_empty() { None } else { self.moved.remove(&stream) };
        let pushed = before.map_or(0, |(end, by)| end.saturating_sub(time.start).min(by));
        let by = launched.saturating_sub(time.start).max(pushed);
        if by > 0 {
            *time = time.start + by..time.end + by;
            self.moved.insert(stream, (time.end, by));
        }
    }
}
