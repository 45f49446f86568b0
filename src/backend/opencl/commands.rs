//! The events behind one tag, and when they may be released.
//!
//! An event that is released before its command ends does harm. NVIDIA gives the place for its
//! stamps to a later event, whose own are then overwritten. PoCL 3.1 aborts if the command fails,
//! and also if it shows as failed while another thread is still passing the failure on.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use opencl3::event::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, get_event_info, release_event,
};
use opencl3::types::cl_event;

use super::failed;
use crate::error::Result;
use crate::sync::lock;

/// Commands that were dropped unread. The list is the process's, because the program's queue may
/// outlive every timeline. It grows no longer than about twice the queues' own backlog and their
/// recent failures.
static DEFERRED: Mutex<VecDeque<Commands>> = Mutex::new(VecDeque::new());
/// [`release_finished`] stops at this many unfinished commands, so that a backlog does not slow it.
const MAX_UNFINISHED: usize = 3;
/// How long a failed command is kept. Nothing tells when the driver has done with it.
const KEEP_FAILED_FOR: Duration = Duration::from_secs(1);

/// Owned references. Either may be null.
#[derive(Debug)]
pub(super) struct Commands {
    /// The command that gives the time.
    pub timed: cl_event,
    pub barrier: cl_event,
    /// When the failure was first seen.
    failed: Option<Instant>,
}

// SAFETY: OpenCL lets any thread use an event.
unsafe impl Send for Commands {}
// SAFETY: as above; every call made on one here is thread-safe.
unsafe impl Sync for Commands {}

impl Commands {
    pub(super) const NONE: Self = Self::of(std::ptr::null_mut());

    pub(super) const fn of(timed: cl_event) -> Self {
        Self { timed, barrier: std::ptr::null_mut(), failed: None }
    }

    /// `CL_COMPLETE`, more than that before, and less after a failure.
    pub(super) fn status(&self) -> Result<i32> {
        let status = get_event_info(self.timed, CL_EVENT_COMMAND_EXECUTION_STATUS);
        Ok(status.map_err(failed("clGetEventInfo"))?.to_int())
    }

    /// Puts off the release until [`release_finished`] finds the commands ended.
    pub(super) fn release_later(self) {
        lock(&DEFERRED).push_back(self);
    }

    fn is_in_use(&mut self) -> bool {
        match self.status() {
            Ok(CL_COMPLETE) | Err(_) => false,
            Ok(..0) => self.failed.get_or_insert_with(Instant::now).elapsed() < KEEP_FAILED_FOR,
            Ok(_) => true,
        }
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

/// Releases deferred commands that have ended. The others go to the back, so that a stalled queue
/// holds up no other.
pub(super) fn release_finished() {
    let mut deferred = lock(&DEFERRED);
    let mut ended = Vec::new();
    let mut unfinished = 0;
    while unfinished < MAX_UNFINISHED.min(deferred.len())
        && let Some(mut oldest) = deferred.pop_front()
    {
        if oldest.is_in_use() {
            deferred.push_back(oldest);
            unfinished += 1;
        } else {
            ended.push(oldest);
        }
    }
    // An event may be the last of its context, which is slow to release.
    drop(deferred);
    drop(ended);
}
