//! Where a call is drawn in the trace.

use std::sync::Arc;

use super::ClockMap;
use crate::output::trace::{Detail, Track};

/// A call's start and end on each of its tracks, by that track's clock.
#[derive(Clone)]
pub(crate) struct TraceEntry {
    /// The id of the label of its sample, which is in the same batch. A gap or a driver call has
    /// no sample, and this is the complement of its name's index.
    pub label: u64,
    pub nanos: u64,
    /// A replay has none. For a kernel or a copy, it is the moment of the launch.
    pub host: Option<(Arc<Track>, [i64; 2])>,
    pub device: Option<(Arc<DeviceTrack>, [i64; 2])>,
}

pub(crate) struct DeviceTrack {
    pub track: Arc<Track>,
    /// With none, its times are on the host's clock already.
    pub clock: Option<Arc<ClockMap>>,
    /// Where it serves one kernel or copy.
    pub detail: Option<Arc<Detail>>,
}

impl DeviceTrack {
    pub(crate) fn new(track: Arc<Track>, clock: Option<Arc<ClockMap>>) -> Arc<Self> {
        Arc::new(Self { track, clock, detail: None })
    }
}

/// One track under each of the latest names that a timeline had, so that a scope need not make it.
pub(crate) struct Renamed<T>(Vec<(Arc<str>, Arc<T>)>);

impl<T> Default for Renamed<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Renamed<T> {
    const MOST: usize = 16;

    pub(crate) fn get(&mut self, name: &Arc<str>, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let known = self.0.extract_if(.., |(known, _)| known == name).next();
        let (name, track) = known.unwrap_or_else(|| (name.clone(), make()));
        self.0.drain(..self.0.len().saturating_sub(Self::MOST - 1));
        self.0.push((name, track.clone()));
        track
    }

    pub(crate) fn latest_name(&self) -> Option<&str> {
        self.0.last().map(|(name, _)| &**name)
    }
}
