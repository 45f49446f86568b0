//! A report as a file. `docs/saved-results.md` describes the format.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::{Account, Coverage, Extent, IdleCause, Profile, Row};
use crate::output::card::Card;
use crate::output::file::cannot_read;
use crate::output::saved::{Machine, Payload, Saved};
use crate::output::summary::Summary;
use crate::output::text::OneLine;
use crate::profile::model::Kind;

/// A [`Report`](super::Report) that was [saved](super::Report::write_json), read back as plain data.
///
/// It has the rows and the notes, but not the trace. It prints as a report does.
///
/// ```no_run
/// use gpu_timer::profile::{Profiler, SavedReport};
///
/// let baseline = SavedReport::read("before.json")?;
/// # let profiler = Profiler::new();
/// println!("{}", profiler.report()?.compare(&baseline));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct SavedReport {
    pub(super) profile: Profile,
    pub(super) created: String,
    pub(super) machine: Machine,
}

impl SavedReport {
    /// Reads a file that [`Report::write_json`](super::Report::write_json) or `GPU_TIMER=json=PATH` wrote.
    /// Touches no device.
    ///
    /// # Errors
    /// The file is missing, cut short, too large, of another kind or of a later format version, or
    /// has a row twice. The message names the file and the cause.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let Saved { result, created, machine, .. } = Saved::<SavedProfile>::read(path)?;
        let SavedProfile { rows, kernels, account, notes, coverage } = result;
        if let Some(row) = repeated_row(&rows.0).or_else(|| repeated_row(&kernels.0)) {
            let cause = format!("it has the row `{}` twice; save it again", OneLine(&row));
            return Err(cannot_read(path, &io::Error::new(io::ErrorKind::InvalidData, cause)));
        }
        let coverage = coverage.unwrap_or_else(|| Coverage::migrate(&notes));
        let profile = Profile::new(rows.0, kernels.0, account, notes, coverage);
        Ok(Self { profile, created, machine })
    }

    /// As [`Report::rows`](super::Report::rows).
    pub fn rows(&self) -> &[Row] {
        &self.profile.rows
    }

    /// As [`Report::kernels`](super::Report::kernels).
    pub fn kernels(&self) -> &[Row] {
        &self.profile.kernels
    }

    /// As [`Report::wall`](super::Report::wall). A file of release 0.1.1 has none.
    pub fn wall(&self) -> Option<Duration> {
        self.profile.wall()
    }

    /// The lines under the report's table: sampling, what was left out, and any fault.
    pub fn notes(&self) -> &[String] {
        &self.profile.notes
    }

    pub(in crate::profile) fn extent(&self) -> Extent {
        Extent::of(&self.profile)
    }
}

/// The path of a row that a sibling repeats, as after a merge. A comparison could take either.
fn repeated_row(rows: &[Row]) -> Option<String> {
    let mut seen = HashSet::new();
    rows.iter().find_map(|row| match seen.insert(row.key()) {
        true => Some(format!("{} > {}", row.label(), repeated_row(row.children())?)),
        false => Some(row.label().into()),
    })
}

impl fmt::Display for SavedReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::table::write(f, &self.profile)
    }
}

pub(super) fn write(profile: &Profile, card: Option<Card>, out: impl io::Write) -> io::Result<()> {
    let Profile { rows, kernels, account, notes, coverage } = profile.clone();
    let result = SavedProfile {
        rows: Tree(rows),
        kernels: Tree(kernels),
        account,
        notes,
        coverage: Some(coverage),
    };
    let mut out = io::BufWriter::new(out);
    Saved::new(card, result).write(&mut out)?;
    io::Write::flush(&mut out)
}

#[derive(Serialize, Deserialize)]
struct SavedProfile {
    rows: Tree,
    kernels: Tree,
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<Account>,
    notes: Vec<String>,
    /// Release 0.1.1 saved none.
    coverage: Option<Coverage>,
}

impl Payload for SavedProfile {
    const KIND: &'static str = "profile";
}

/// Saved as a list with each row after its parent, since JSON readers refuse deep nesting.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Vec<Line>", try_from = "Vec<Line>")]
struct Tree(Vec<Row>);

#[derive(Serialize, Deserialize)]
struct Line {
    /// 0 for an outermost row.
    depth: usize,
    label: String,
    kind: String,
    calls: u64,
    total_ns: u64,
    self_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    busy_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    launches: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wall_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_latency_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    paced_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    own_idle_ns: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    driver_calls_ns: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_call: Option<PerCall>,
}

#[derive(Serialize, Deserialize)]
struct PerCall {
    min_ns: u64,
    median_ns: u64,
    mean_ns: u64,
    p95_ns: u64,
    p99_ns: u64,
    max_ns: u64,
}

/// `Limit::Depth` at its most, under a replay's scopes as deep again, and a kernel.
const DEEPEST: usize = 1025;

impl From<Tree> for Vec<Line> {
    fn from(tree: Tree) -> Self {
        fn add(lines: &mut Vec<Line>, rows: &[Row], depth: usize) {
            for row in rows {
                lines.push(Line::new(row, depth));
                add(lines, row.children(), depth + 1);
            }
        }
        let mut lines = Vec::new();
        add(&mut lines, &tree.0, 0);
        lines
    }
}

impl TryFrom<Vec<Line>> for Tree {
    type Error = String;

    fn try_from(lines: Vec<Line>) -> Result<Self, String> {
        let mut roots = Vec::<Row>::new();
        for line in lines {
            let lost = || format!("the row {:?} has no parent at its depth", line.label);
            let mut siblings =
                Some(&mut roots).filter(|_| line.depth <= DEEPEST).ok_or_else(lost)?;
            for _ in 0..line.depth {
                siblings = &mut siblings.last_mut().ok_or_else(lost)?.children;
            }
            siblings.push(line.into_row()?);
        }
        Ok(Self(roots))
    }
}

impl Line {
    fn new(row: &Row, depth: usize) -> Self {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let per_call = row.summary.map(|Summary { min, median, mean, p95, p99, max }| {
            let [min_ns, median_ns, mean_ns, p95_ns, p99_ns, max_ns] =
                [min, median, mean, p95, p99, max].map(|nanos| nanos.round() as u64);
            PerCall { min_ns, median_ns, mean_ns, p95_ns, p99_ns, max_ns }
        });
        let by_name = |causes: &[IdleCause]| {
            causes.iter().map(|cause| (cause.label().into(), nanos(cause.time()))).collect()
        };
        Self {
            depth,
            label: row.label().into(),
            kind: row.kind().to_string(),
            calls: row.calls(),
            total_ns: nanos(row.total()),
            self_ns: nanos(row.self_time()),
            host_ns: row.host_time().map(nanos),
            busy_ns: row.busy().map(nanos),
            launches: row.launches(),
            bytes: row.bytes(),
            wall_ns: row.wall().map(nanos),
            latency_ns: row.latency().map(nanos),
            max_latency_ns: row.max_latency().map(nanos),
            paced_ns: Some(nanos(row.paced)).filter(|paced| *paced > 0),
            own_idle_ns: by_name(&row.own_causes),
            driver_calls_ns: by_name(&row.driver_calls),
            per_call,
        }
    }

    fn into_row(self) -> Result<Row, String> {
        use Kind::*;
        let mut kinds = [Device, Graph, Host, Kernel, Copy, Unscoped].into_iter();
        let kind = kinds.find(|kind| kind.to_string() == self.kind);
        let kind = kind.ok_or_else(|| format!("{:?} is no kind of row", self.kind))?;
        let mut row = Row::new(self.label.into(), kind);
        [row.total, row.self_time, row.host_time] =
            [self.total_ns, self.self_ns, self.host_ns.unwrap_or(0)].map(Duration::from_nanos);
        row.launched = self.launches.zip(self.busy_ns.map(Duration::from_nanos));
        row.calls = self.calls;
        row.bytes = self.bytes;
        row.wall = self.wall_ns.map(Duration::from_nanos);
        row.paced = Duration::from_nanos(self.paced_ns.unwrap_or(0));
        let latency = self.latency_ns.zip(self.max_latency_ns);
        row.latency = latency.map(|(all, longest)| [all, longest].map(Duration::from_nanos));
        [row.own_causes, row.driver_calls] =
            [self.own_idle_ns, self.driver_calls_ns].map(|times| {
                IdleCause::merge(times.iter().map(|(name, ns)| IdleCause::new(name, *ns)))
            });
        row.summary = self.per_call.map(|of| {
            let [min, median, mean, p95, p99, max] =
                [of.min_ns, of.median_ns, of.mean_ns, of.p95_ns, of.p99_ns, of.max_ns]
                    .map(|n| n as f64);
            Summary { min, median, mean, p95, p99, max }
        });
        Ok(row)
    }
}
