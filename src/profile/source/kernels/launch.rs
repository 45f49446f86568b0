//! A launch whose records may still come.

use std::ffi::CString;
use std::sync::Arc;

use super::calls::Owner;
use super::replay::Replay;
use super::wall::Launched;
use crate::backend::kernels::Receipt;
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
