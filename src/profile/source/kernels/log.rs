//! What launching threads leave for the attribution, in one order.

use std::sync::{Arc, Mutex};

use super::calls::{Call, Ending};
use super::replay::GraphLaunch;
use super::samples::LaunchSite;
use crate::backend::kernels::{LaunchId, Origins, Receipt, StreamNumber};
use crate::sync::lock;

/// How many entries gather before they join the earlier ones.
const RECENT: usize = 64;

pub(super) enum Logged {
    Launching {
        id: LaunchId,
        call: Option<Arc<Call>>,
        graph: Option<Arc<Origins>>,
        from: Option<LaunchSite>,
    },
    Launched {
        id: LaunchId,
        receipt: Receipt,
    },
    Graph(GraphLaunch),
    Closed {
        call: Arc<Call>,
        ending: Ending,
    },
    Named {
        stream: StreamNumber,
        name: Arc<str>,
    },
}

/// On cache lines of its own, away from all that the attribution writes.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Log(Mutex<Lists>);

/// The long list was last read by another core, so each write to it would miss the cache. The short
/// one stays in the cache, and its misses overlap when it is moved in one go.
#[derive(Default)]
struct Lists {
    earlier: Vec<Logged>,
    recent: Vec<Logged>,
}

impl Log {
    /// Every so often, gives its length.
    #[inline]
    pub(super) fn push(&self, logged: Logged) -> Option<usize> {
        let Lists { earlier, recent } = &mut *lock(&self.0);
        recent.push(logged);
        (recent.len() >= RECENT).then(|| {
            earlier.append(recent);
            earlier.len()
        })
    }

    /// Trades it all for an empty list, so that both keep their memory.
    pub(super) fn take(&self, empty: Vec<Logged>) -> Vec<Logged> {
        let Lists { earlier, recent } = &mut *lock(&self.0);
        earlier.append(recent);
        std::mem::replace(earlier, empty)
    }
}
