//! The events behind one tag, and when they may be released.
//!
//! An event that is released before its command ends does harm. NVIDIA gives the place for its
//! stamps to a later event, whose own are then overwritten. PoCL 3.1 aborts if the command fails.

use std::collections::VecDeque;
use std::sync::Mutex;

use opencl3::event::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, get_event_info, release_event,
};
use opencl3::types::cl_event;

use super::failed;
use crate::error::Result;
use crate::sync::lock;

/// Owned references. Either may be null.
#[derive(Debug)]
pub(super) struct Commands {
    /// The command that gives the time.
    pub timed: cl_event,
    pub barrier: cl_event,
}

// SAFETY: OpenCL lets any thread use an event.
unsafe impl Send for Commands {}
// SAFETY: as above; every call made on one here is thread-safe.
unsafe impl Sync for Commands {}

impl Commands {
    pub(super) const NONE: Self = Self::of(std::ptr::null_mut());

    pub(super) const fn of(timed: cl_event) -> Self {
        Self { timed, barrier: std::ptr::null_mut() }
    }

    /// `CL_COMPLETE`, more than that before, and less after a failure.
    pub(super) fn status(&self) -> Result<i32> {
        let status = get_event_info(self.timed, CL_EVENT_COMMAND_EXECUTION_STATUS);
        Ok(status.map_err(failed("clGetEventInfo"))?.to_int())
    }

    fn is_pending(&self) -> bool {
        self.status().is_ok_and(|status| status > CL_COMPLETE)
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        for event in [self.timed, self.barrier].into_iter().filter(|event| !event.is_null()) {
            // SAFETY: this reference is ours. Nothing can be done about a failure.
            let _ = unsafe { release_event(event) };
        }
    }
}

/// One queue's tags that were dropped unread. It grows no longer than the queue's own backlog.
#[derive(Debug, Default)]
pub(super) struct Dropped(Mutex<VecDeque<Commands>>);

impl Dropped {
    /// Keeps the commands until a later call finds them ended.
    pub(super) fn keep(&self, commands: Commands) {
        let mut kept = lock(&self.0);
        kept.push_back(commands);
        while kept.front().is_some_and(|oldest| !oldest.is_pending()) {
            kept.pop_front();
        }
    }
}
