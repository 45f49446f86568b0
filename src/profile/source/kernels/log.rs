//! What the program's threads leave for the attribution, in the order of time.

use std::sync::{Arc, Mutex};

use super::calls::{Call, Ending, Owner};
use super::wall::Change;
use crate::backend::host;
use crate::backend::kernels::{LaunchId, Payload, Receipt, StreamNumber};
use crate::output::trace::Track;
use crate::sync::lock;

/// A batch of records has the log taken in. No batch comes of launches in a capture, so a thread
/// takes it in itself at this length,
const LONGEST: usize = 131_072;
/// or so many entries after the last launch.
const LONGEST_WITH_NO_LAUNCH: usize = 4_096;

pub(super) struct Entry {
    /// On the records' clock, if the account of wall time needs it.
    pub at: u64,
    pub thread: u64,
    pub logged: Logged,
}

pub(super) enum Logged {
    /// The thread's innermost scope has changed, which the profiler has worked on `since` then.
    Moved {
        to: Owner,
        since: u64,
    },
    /// Of a driver call that is no launch.
    InDriver(Change),
    HasCalled {
        name: &'static str,
        began: u64,
    },
    Launching {
        id: LaunchId,
        name: &'static str,
        owner: Owner,
        is_in_scope: bool,
        payload: Payload,
        /// While there is a trace, and for a launch in no scope.
        track: Option<Arc<Track>>,
        /// When the profiler's callback began.
        since: u64,
    },
    Launched {
        id: LaunchId,
        receipt: Receipt,
    },
    /// In place of `Launching`, where this profiler is not the one that is installed.
    Foreign {
        id: LaunchId,
        name: &'static str,
        is_graph: bool,
    },
    Closed {
        call: Arc<Call>,
        ending: Ending,
    },
    Named {
        stream: StreamNumber,
        name: Arc<str>,
    },
    /// A window has so many guards more, or fewer.
    Guards(i32),
}

#[derive(Default)]
pub(super) struct Log(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    all: Vec<Entry>,
    since_launch: usize,
}

impl Log {
    /// Gives whether the log is due to be taken in.
    #[inline]
    pub(super) fn push(&self, thread: u64, logged: Logged) -> bool {
        let Entries { all, since_launch } = &mut *lock(&self.0);
        let is_launch = matches!(logged, Logged::Launching { .. });
        *since_launch = if is_launch { 0 } else { *since_launch + 1 };
        // The clock is read under the lock, so that the entries' times never go back.
        let has_time = !matches!(logged, Logged::Closed { .. } | Logged::Named { .. });
        all.push(Entry { at: if has_time { host::nanos() as u64 } else { 0 }, thread, logged });
        all.len() >= LONGEST || *since_launch >= LONGEST_WITH_NO_LAUNCH
    }

    /// Trades it all for an empty list, so that both keep their memory. Gives the time too, before
    /// which no more entries will come.
    pub(super) fn take(&self, empty: Vec<Entry>) -> (Vec<Entry>, u64) {
        let Entries { all, since_launch } = &mut *lock(&self.0);
        *since_launch = 0;
        (std::mem::replace(all, empty), host::nanos() as u64)
    }
}
