//! A scope on an OpenCL queue: two markers, which are collected as CUDA's events are.

use std::sync::Arc;

use super::{Begun, Pair, Queue, Source};
use crate::backend::{Stage, Wait};
use crate::error::{Error, Result};
use crate::profile::ledger::Ledger;
use crate::profile::opencl::Watched;
use crate::profile::tree::Account;
use crate::timeline::TimelineRef;

impl Queue {
    pub(in crate::profile) fn watched(&self) -> Option<&Watched> {
        match &self.source {
            Source::OpenCl(watched) => Some(watched),
            Source::Cuda(_) => None,
        }
    }

    pub(in crate::profile) fn begin_markers(
        &self,
        place: TimelineRef<'_>,
        ledger: &Ledger,
    ) -> Result<Begun> {
        if let Some(watched) = self.watched().filter(|_| ledger.tracing()) {
            // Without a sighting the scope is still timed, and only its slice may be lost.
            watched.clock.renew(ledger).unwrap_or_else(|error| ledger.fault(error));
        }
        let ([mut begin, end], start) = (place.stream.pair([None, None])?, ledger.now());
        place.stream.record(&mut begin)?;
        Ok(Begun { start, pair: Arc::new(Pair { begin, end }), anchor: None })
    }

    pub(in crate::profile) fn end_markers(
        &self,
        place: TimelineRef<'_>,
        mut begun: Begun,
        account: Account,
        end: i64,
        ledger: &Ledger,
    ) -> Result<()> {
        // A pair is not shared until it is pending.
        place.stream.record(&mut Arc::get_mut(&mut begun.pair).ok_or(Error::StillRunning)?.end)?;
        self.push(begun, None, account, end, ledger);
        Ok(())
    }
}

/// Where a pair begins on the device's clock. It has finished, so this does not wait.
pub(super) fn start(pair: &Pair, ledger: &Ledger) -> Option<i64> {
    let stamp = pair.begin.stamp(Stage::End, Wait::Driver).map_err(|error| ledger.fault(error));
    stamp.ok().map(|stamp| stamp.as_nanos() as i64)
}
