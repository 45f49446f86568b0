//! A launch whose records may still come, and what it shows to be wrong in them.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;

use super::calls::Owner;
use super::replay::Replay;
use super::wall::Launched;
use crate::backend::kernels::{LaunchId, Operation, Receipt};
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
    /// Those of a conditional node's body are not counted, as they cost the launch nothing.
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
pub(super) fn without_skew<'a>(
    records: &[Operation<'a>],
    launched_at: impl Fn(LaunchId) -> Option<u64>,
) -> Vec<Operation<'a>> {
    let mut records = records.to_vec();
    // Where the last operation on a stream was moved: its new end, and by how much.
    let mut moved = BTreeMap::<_, (u64, u64)>::new();
    for Operation { launch, stream, time, .. } in &mut records {
        let Some((time, launched)) = time.as_mut().zip(launched_at(*launch)) else { continue };
        let before = moved.remove(&(stream.device, stream.id));
        let pushed = before.map_or(0, |(end, by)| end.saturating_sub(time.start).min(by));
        let by = launched.saturating_sub(time.start).max(pushed);
        if by > 0 {
            *time = time.start + by..time.end + by;
            moved.insert((stream.device, stream.id), (time.end, by));
        }
    }
    records
}
