//! Where events lie in time.
//!
//! The driver gives only the distance between two events, as `f32` milliseconds, whose step is
//! 250 µs after an hour. So an event is measured from a recent anchor, and each anchor from the one
//! before it. Seeing an anchor happen ties that chain to the host's clock.

use std::sync::{Arc, Mutex, OnceLock};

use super::fit::Fit;
use super::ledger::Ledger;
use crate::backend::cuda::context::Context;
use crate::backend::cuda::event::Event;
use crate::backend::cuda::probe::{Probe, Sighting};
use crate::error::Result;
use crate::sync::lock;

/// How long an anchor serves, in nanoseconds. Clocks 400 ppm apart drift 10 µs in this time.
pub(super) const LIFETIME: i64 = 25_000_000;

pub(super) struct Anchor {
    event: Event,
    pub expires: i64,
    sighting: Sighting,
    /// Nanoseconds since the first anchor, once the device has reached this one.
    position: OnceLock<i64>,
}

pub(super) struct Anchors {
    pub fit: Arc<Fit>,
    chain: Mutex<Chain>,
}

struct Chain {
    probe: Probe,
    latest: Option<Arc<Anchor>>,
    /// The last anchor with a position. Only `latest` can be without one.
    settled: Option<Arc<Anchor>>,
}

impl Anchors {
    pub(super) fn new(context: Context) -> Result<Self> {
        let chain = Chain { probe: Probe::new(context)?, latest: None, settled: None };
        Ok(Self { fit: Arc::default(), chain: Mutex::new(chain) })
    }

    /// The anchor to measure from now, renewed if it is due.
    pub(super) fn current(&self, context: &Context, ledger: &Ledger) -> Result<Arc<Anchor>> {
        let mut chain = lock(&self.chain);
        if let Some(latest) = chain.latest.clone()
            && (ledger.now() < latest.expires || !self.settle(&mut chain, ledger)?)
        {
            return Ok(latest);
        }
        let event = Event::new(context.clone())?;
        let sighting = chain.probe.sight(&event)?;
        let expires = ledger.host_time(sighting.at) + LIFETIME;
        let anchor = Arc::new(Anchor { event, expires, sighting, position: OnceLock::new() });
        chain.latest = Some(anchor.clone());
        self.settle(&mut chain, ledger)?;
        Ok(anchor)
    }

    /// Adds an anchor after the last slice, which gives the rate to place that slice by.
    pub(super) fn close(&self, context: &Context, ledger: &Ledger) -> Result<()> {
        let in_use = lock(&self.chain).latest.is_some();
        if in_use { self.current(context, ledger).map(drop) } else { Ok(()) }
    }

    /// Where a finished event lies. `None` if the device has yet to reach the anchor.
    #[inline]
    pub(super) fn locate(
        &self,
        event: &Event,
        anchor: &Anchor,
        ledger: &Ledger,
    ) -> Result<Option<i64>> {
        if anchor.position.get().is_none() {
            self.settle(&mut lock(&self.chain), ledger)?;
        }
        anchor.locate(event)
    }

    /// Gives the latest anchor its position, and says whether it has one.
    fn settle(&self, chain: &mut Chain, ledger: &Ledger) -> Result<bool> {
        let Some(latest) = chain.latest.as_ref().filter(|latest| latest.position.get().is_none())
        else {
            return Ok(true);
        };
        let position = match &chain.settled {
            Some(previous) => previous.locate(&latest.event)?,
            None => latest.event.poll(&latest.event)?.map(|_| 0),
        };
        let Some(position) = position else { return Ok(false) };
        latest.position.get_or_init(|| position);
        self.fit.add(position, ledger.host_time(latest.sighting.at), latest.sighting.sharp);
        chain.settled = Some(latest.clone());
        Ok(true)
    }
}

impl Anchor {
    fn locate(&self, event: &Event) -> Result<Option<i64>> {
        let Some(position) = self.position.get() else { return Ok(None) };
        Ok(event.poll(&self.event)?.map(|offset| position + offset.nanos))
    }
}
