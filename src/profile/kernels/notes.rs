//! What launching threads leave for the attribution, in one order.

use std::sync::{Arc, Mutex};

use super::calls::{Call, Closing};
use super::replay::{Owner, Turn};
use super::rows::LaunchSite;
use crate::backend::kernels::{LaunchId, Origins, Receipt, Stream};
use crate::sync::lock;

/// How many notes gather before they join the earlier ones.
const RECENT: usize = 64;

pub(super) enum Note {
    Launching { id: LaunchId, call: Owner, replay: Option<Arc<Origins>>, from: Option<LaunchSite> },
    Launched { id: LaunchId, receipt: Receipt },
    Turn(Turn),
    Closed { call: Arc<Call>, closing: Closing },
    Named { stream: Stream, name: Arc<str> },
}

/// On cache lines of its own, away from all that the attribution writes.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Notes(Mutex<Lists>);

/// The long list was last read by another core, so each write to it would miss the cache. The short
/// one stays in the cache, and its misses overlap when it is moved in one go.
#[derive(Default)]
struct Lists {
    earlier: Vec<Note>,
    recent: Vec<Note>,
}

impl Notes {
    /// Every so often, gives how many notes there are.
    #[inline]
    pub(super) fn push(&self, note: Note) -> Option<usize> {
        let Lists { earlier, recent } = &mut *lock(&self.0);
        recent.push(note);
        (recent.len() >= RECENT).then(|| {
            earlier.append(recent);
            earlier.len()
        })
    }

    /// Trades all the notes for an empty list, so that both keep their memory.
    pub(super) fn take(&self, empty: Vec<Note>) -> Vec<Note> {
        let Lists { earlier, recent } = &mut *lock(&self.0);
        earlier.append(recent);
        std::mem::replace(earlier, empty)
    }
}
