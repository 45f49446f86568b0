//! What launching threads leave for the attribution, in one order.

use std::sync::{Arc, Mutex};

use super::calls::{Call, Ending};
use super::replay::GraphLaunch;
use super::samples::LaunchSite;
use crate::backend::kernels::{LaunchId, Origins, Receipt, StreamNumber};
use crate::sync::lock;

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

#[derive(Default)]
pub(super) struct Log(Mutex<Vec<Logged>>);

impl Log {
    /// Gives its new length.
    #[inline]
    pub(super) fn push(&self, logged: Logged) -> usize {
        let mut all = lock(&self.0);
        all.push(logged);
        all.len()
    }

    /// Trades it all for an empty list, so that both keep their memory.
    pub(super) fn take(&self, empty: Vec<Logged>) -> Vec<Logged> {
        std::mem::replace(&mut lock(&self.0), empty)
    }
}
