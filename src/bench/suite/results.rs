//! A suite's results as they are saved. `docs/saved-results.md` describes each field.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::name::{Axis, Key, Name};
use crate::bench::size::Size;
use crate::bench::{Measurement, placement};
use crate::output::card::Card;
use crate::output::saved::Payload;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedSuite {
    pub cases: Vec<SavedCase>,
}

impl Payload for SavedSuite {
    const KIND: &'static str = "suite";
}

impl SavedSuite {
    /// Each case's position. A case that is there twice, as after a bad merge, is an error.
    pub(super) fn index(&self) -> Result<BTreeMap<Key, usize>, String> {
        let mut index = BTreeMap::new();
        for (position, case) in self.cases.iter().enumerate() {
            if index.insert(case.key(), position).is_some() {
                return Err(format!("it has the case `{}` twice", case.name()));
            }
        }
        Ok(index)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedCase {
    pub group: String,
    axes: BTreeMap<String, String>,
    /// `None` if the case failed or was not run, which `error` then says.
    pub timing: Option<Timing>,
    error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Timing {
    pub median_ns: Option<u64>,
    interval_ns: Option<[u64; 2]>,
    min_ns: Option<u64>,
    mean_ns: Option<u64>,
    p95_ns: Option<u64>,
    raw_ns: u64,
    floor_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_ns: Option<u64>,
    host_ns: Option<u64>,
    sm_clock_mhz: Option<u32>,
    samples: u64,
    pub conditions: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    flush_written: Option<f64>,
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flops: Option<u64>,
    items: Option<u64>,
    pub warnings: Vec<String>,
    /// The driver that it was measured on, once the file's own has become another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// A later release's fields, which a save keeps.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Times from two models are not saved together, nor judged by each other.
pub(super) fn model(card: Option<&Card>) -> &str {
    card.map_or("the host's CPU", |card| &card.name)
}

/// How one run of a case ended.
pub(super) enum Outcome {
    Measured(Box<Timing>),
    Failed(String),
    NotRun,
}

impl Outcome {
    pub(super) fn timing(&self) -> Option<&Timing> {
        if let Self::Measured(timing) = self { Some(timing) } else { None }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Measured(_) => f.write_str("ok"),
            Self::Failed(cause) => write!(f, "failed: {cause}"),
            Self::NotRun => f.write_str("not run: an earlier case left the stream unusable"),
        }
    }
}

impl SavedCase {
    pub(super) fn new(name: &Name, outcome: &Outcome) -> Self {
        let (group, axes) = name.key();
        let timing = outcome.timing().cloned();
        let error = timing.is_none().then(|| outcome.to_string());
        Self { group, axes, timing, error }
    }

    pub(super) fn key(&self) -> Key {
        (self.group.clone(), self.axes.clone())
    }

    /// The file keeps no order of the axes, so they are in the alphabet's.
    pub(super) fn name(&self) -> Name {
        let (group, axes) = self.key();
        let axes = axes.into_iter().map(|(name, value)| Axis { name, value, is_input: false });
        Name { group, axes: axes.collect() }
    }
}

impl Timing {
    pub(super) fn new(measured: &Measurement) -> Self {
        let nanos = |time: Duration| time.as_nanos() as u64;
        Self {
            median_ns: measured.median().map(nanos),
            interval_ns: measured.interval().map(|range| [*range.start(), *range.end()].map(nanos)),
            min_ns: measured.min().map(nanos),
            mean_ns: measured.mean().map(nanos),
            p95_ns: measured.p95().map(nanos),
            raw_ns: nanos(measured.raw()),
            floor_ns: nanos(measured.floor()),
            gap_ns: measured.gap.map(nanos),
            host_ns: measured.host_time().map(nanos),
            sm_clock_mhz: measured.sm_clock_mhz(),
            samples: measured.raw_samples().len() as u64,
            conditions: measured.conditions.clone(),
            flush_written: measured.flush_written,
            bytes: measured.size.bytes,
            flops: measured.size.flops,
            items: measured.size.items,
            driver: None,
            unknown: Map::new(),
            warnings: measured.warnings().iter().map(ToString::to_string).collect(),
        }
    }

    /// The time to compare. Work that was too short to tell has one too, so that it can regress.
    pub(super) fn nanos(&self) -> f64 {
        self.median_ns.unwrap_or(self.raw_ns.saturating_sub(self.floor_ns)) as f64
    }

    /// Whether it was cold with no balance, as in release 0.1.1, whose flush only read.
    pub(super) fn left_writes_unpaid(&self) -> bool {
        self.flush_written.is_none() && self.conditions.split(',').next() == Some("cold L2")
    }

    /// Whether [where the buffers lie](placement) can be all that sets the two apart.
    pub(super) fn may_differ_by_address(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|t| placement::allowance(&t.conditions, t.flush_written));
        (self.nanos() - other.nanos()).abs() < a.max(b)
    }

    /// The balance of the flush, if the work needed any.
    pub(super) fn written(&self) -> Option<f64> {
        self.flush_written.filter(|written| *written > 0.0)
    }

    pub(super) fn median_nanos(&self) -> Option<f64> {
        self.median_ns.map(|nanos| nanos as f64)
    }

    pub(super) fn size(&self) -> Size {
        Size { bytes: self.bytes, flops: self.flops, items: self.items }
    }
}
