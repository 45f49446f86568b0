//! Finding out whether other work is using the device, and how fast its clock can go.
//!
//! The floor cannot tell: its one thread fits beside work that leaves no room for a whole grid.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::sampler::Sampler;
use crate::error::Result;
use crate::output::card::Card;
use crate::sync::lock;

/// The length of the probe, a kernel that fills the device. It is well above any floor.
const PROBE: Duration = Duration::from_micros(100);
/// With this between them, the probes take under 3% of a run.
const PERIOD: Duration = Duration::from_millis(5);
/// Another process's turn on the device is longer than this, and the host's own delays are not.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

/// The fastest SM clock that a probe, which draws little power, has seen on each model of card. It
/// outlives a run, because one benchmark can leave the card throttled for the whole of the next.
static FASTEST_MHZ: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());

pub(super) fn fastest_mhz(card: &Card) -> Option<u32> {
    lock(&FASTEST_MHZ).get(&card.name).copied()
}

#[derive(Default)]
pub(super) struct Load {
    last: Option<Instant>,
    probes: usize,
    delayed: usize,
}

impl Load {
    pub(super) fn probe_if_due(&mut self, sampler: &Sampler<'_>) -> Result<()> {
        let is_due = self.last.is_none_or(|last| last.elapsed() >= PERIOD);
        if !is_due {
            return Ok(());
        }
        let began = Instant::now();
        let Some(probe) = sampler.full_wave(PROBE)? else { return Ok(()) };
        // Work of this context holds the probe's blocks back. Work of another process holds back
        // the marks too, which only the host can see.
        let is_crowded = probe.nanos > (2 * PROBE + probe.host).as_nanos() as f64;
        self.delayed += usize::from(is_crowded || began.elapsed() > LONGEST_WAIT + probe.host);
        self.probes += 1;
        if let Some((mhz, card)) = probe.cycles.mhz().zip(sampler.card.as_ref()) {
            let mut fastest = lock(&FASTEST_MHZ);
            let known = fastest.entry(card.name.clone()).or_default();
            *known = mhz.max(*known);
        }
        self.last = Some(Instant::now());
        Ok(())
    }

    /// Whether a third of the probes were delayed. One alone proves nothing.
    pub(super) fn is_busy(&self) -> bool {
        self.delayed > 1 && self.delayed * 3 >= self.probes
    }
}
