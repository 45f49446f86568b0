//! Slices as Chrome trace JSON.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::json;

/// Viewers group tracks by process.
const HOST: u32 = 1;
const GPU: u32 = 2;

/// A stream, a host thread or an SM.
pub(crate) struct Track {
    /// Unique in the process, and never 0.
    pub id: u64,
    pub name: String,
}

impl Track {
    pub(crate) fn new(name: String) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self { id: NEXT.fetch_add(1, Ordering::Relaxed), name })
    }

    /// The same stream or thread under another name. Each name has a row of its own.
    pub(crate) fn renamed(&self, name: String) -> Arc<Self> {
        Arc::new(Self { id: self.id, name })
    }

    fn key(&self) -> (u64, &str) {
        (self.id, &self.name)
    }
}

/// In nanoseconds.
#[derive(Clone)]
pub(crate) struct Interval {
    pub track: Arc<Track>,
    pub start: i64,
    pub end: i64,
}

/// One timed scope, kernel or copy. A replay has no host interval, and a host scope no device one.
#[derive(Clone)]
pub(crate) struct Slice {
    pub label: Arc<str>,
    /// The reading, by the clock that took it.
    pub nanos: u64,
    pub host: Option<Interval>,
    pub device: Option<Interval>,
    /// Of all but a scope. A kernel's or a copy's `host` is no slice, but the moment that its flow begins.
    pub detail: Option<Arc<Detail>>,
}

/// Its fields are the slice's arguments.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Detail {
    Kernel {
        grid: [u32; 3],
        block: [u32; 3],
        registers: u16,
        shared_bytes: u32,
        #[serde(flatten)]
        ids: Ids,
    },
    Copy {
        bytes: u64,
        #[serde(flatten)]
        ids: Ids,
    },
    Gap,
    DriverCall,
}

/// By these arguments, the tools that read PyTorch's traces know an operation and its launch.
#[derive(Serialize)]
pub(crate) struct Ids {
    device: u32,
    stream: u32,
    correlation: u32,
}

impl Ids {
    /// HolisticTraceAnalysis keeps row numbers in the smallest type that holds the correlation ids.
    /// A trace of graphs has far more rows than launches, so small ids would overflow it.
    pub(crate) fn new(device: u32, stream: u32, launch: u32) -> Self {
        Self { device, stream, correlation: launch.wrapping_add(1_000_000) }
    }
}

/// The notes say what the slices lack. `zero` is the wall clock at time zero, by which several
/// processes' traces line up.
pub(crate) fn write(
    zero: Option<SystemTime>,
    slices: &[Slice],
    notes: &[String],
    out: impl Write,
) -> io::Result<()> {
    let process = std::process::id();
    let program = std::env::current_exe().unwrap_or_default();
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write!(out, "{{\"displayTimeUnit\":\"ns\",")?;
    if let Some(base) = zero.and_then(|zero| zero.duration_since(UNIX_EPOCH).ok()) {
        write!(out, "\"baseTimeNanoseconds\":{},", base.as_nanos())?;
    }
    write!(out, "\"metadata\":{},\"traceEvents\":[", json!({"pid": process, "process": program}))?;

    let mut events = Events { out, any: false, lanes: 0, has_flow: vec![false; slices.len()] };
    for (pid, side) in [(HOST, "Host"), (GPU, "GPU")] {
        let name = format!("{side} ({program}, process {process})");
        events
            .add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        events.side(pid, slices)?;
    }
    if !notes.is_empty() {
        let tid = events.lane(HOST, "notes")?;
        let ts = slices.iter().flat_map(|s| s.host.iter().chain(&s.device)).map(|i| i.end).max();
        for note in notes {
            let ts = micros(ts.unwrap_or(0));
            events.add(json!({"ph": "i", "s": "t", "cat": "note", "name": note, "pid": HOST, "tid": tid, "ts": ts}))?;
        }
    }
    events.out.write_all(b"\n]}\n")?;
    events.out.flush()
}

struct Events<W> {
    out: W,
    any: bool,
    lanes: u64,
    /// For each slice, whether its flow has begun on the host.
    has_flow: Vec<bool>,
}

/// A slice or one end of a flow. There are many, and `json!` would allocate for each field.
#[derive(Default, Serialize)]
struct Event<'a> {
    ph: &'a str,
    cat: &'a str,
    name: &'a str,
    pid: u32,
    tid: u64,
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Arguments<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bp: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Arguments<'a> {
    Device {
        device_us: f64,
        #[serde(flatten)]
        detail: Option<&'a Detail>,
    },
    Launch {
        correlation: u32,
    },
}

/// One row in a viewer, whose slices must nest.
struct Lane {
    tid: u64,
    /// The ends of the slices that are open, outermost first, and which of them are scopes.
    open: Vec<(i64, bool)>,
}

impl<W: Write> Events<W> {
    fn add(&mut self, event: impl Serialize) -> io::Result<()> {
        self.out.write_all(if self.any { b",\n" } else { b"\n" })?;
        self.any = true;
        Ok(serde_json::to_writer(&mut self.out, &event)?)
    }

    fn lane(&mut self, pid: u32, name: &str) -> io::Result<u64> {
        self.lanes += 1;
        // Viewers take a thread whose id is its process's for the main one.
        let tid = self.lanes + u64::from(GPU);
        self.add(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}))?;
        Ok(tid)
    }

    /// Writes the host's or the devices' slices, track by track.
    fn side(&mut self, pid: u32, slices: &[Slice]) -> io::Result<()> {
        let mut intervals: Vec<(usize, &Interval)> = (slices.iter().enumerate())
            .filter_map(|(index, s)| {
                Some((index, if pid == HOST { &s.host } else { &s.device }.as_ref()?))
            })
            .collect();
        // A parent closes after its children, so of two equal intervals the later is the outer.
        intervals
            .sort_by_key(|&(index, i)| (i.track.key(), i.start, Reverse(i.end), Reverse(index)));
        for track in intervals.chunk_by(|a, b| a.1.track.key() == b.1.track.key()) {
            let mut lanes = Vec::new();
            let mut last_flow = i64::MIN;
            let mut launches = Vec::new();
            for &(index, interval) in track {
                let slice = &slices[index];
                if let Some(Detail::Kernel { ids, .. } | Detail::Copy { ids, .. }) =
                    slice.detail.as_deref()
                    && pid == HOST
                {
                    launches.push((ids.correlation, interval.start));
                    self.launch(&lanes, index, interval.start)?;
                    continue;
                }
                // A flow goes to the innermost slice at its time. So on a coarse clock, a child that
                // starts with its parent is moved by 1 ns, or it would take the parent's flow.
                let start = interval.start.max(last_flow + 1);
                let span = [start, interval.end.max(start)];
                let tid =
                    self.fit(pid, &mut lanes, &interval.track, span, slice.detail.is_none())?;
                self.slice(pid, tid, slice, span)?;
                let has_flow =
                    if pid == HOST { slice.device.is_some() } else { self.has_flow[index] };
                if has_flow {
                    self.flow(pid, tid, index, start)?;
                    last_flow = start;
                }
            }
            self.launches(&track[0].1.track, launches)?;
        }
        Ok(())
    }

    /// Marks a thread's launches, each with its correlation id and its time. Among the thread's
    /// scopes the marks would take the flows, so they have a lane of their own.
    fn launches(&mut self, thread: &Track, mut launches: Vec<(u32, i64)>) -> io::Result<()> {
        if launches.is_empty() {
            return Ok(());
        }
        let tid = self.lane(HOST, &format!("{} launches", thread.name))?;
        // A replay's operations have one launch.
        launches.dedup();
        launches.into_iter().try_for_each(|(correlation, at)| {
            let args = Some(Arguments::Launch { correlation });
            let mark = Event { ph: "X", cat: "launch", name: "launch", args, ..Event::default() };
            self.add(Event { pid: HOST, tid, ts: micros(at), dur: Some(0.0), ..mark })
        })
    }

    /// The first lane where the interval nests. Viewers drop slices that half overlap, as those of
    /// two threads on one stream can, so these get a further lane.
    fn fit(
        &mut self,
        pid: u32,
        lanes: &mut Vec<Lane>,
        track: &Track,
        [start, end]: [i64; 2],
        is_scope: bool,
    ) -> io::Result<u64> {
        for lane in lanes.iter_mut() {
            while lane.open.pop_if(|(outer, _)| *outer <= start).is_some() {}
            if lane.open.last().is_none_or(|(outer, _)| end <= *outer) {
                lane.open.push((end, is_scope));
                return Ok(lane.tid);
            }
        }
        let tid = match lanes.len() {
            0 => self.lane(pid, &track.name),
            more => self.lane(pid, &format!("{} ({})", track.name, more + 1)),
        }?;
        lanes.push(Lane { tid, open: vec![(end, is_scope)] });
        Ok(tid)
    }

    /// Begins a kernel's flow in the scope that launched it, unless that is not in the trace.
    fn launch(&mut self, lanes: &[Lane], id: usize, at: i64) -> io::Result<()> {
        // Of two slices that half overlap, the one that began later has the later lane.
        let is_around = |&(end, is_scope): &(i64, bool)| is_scope && end >= at;
        let around = lanes.iter().rfind(|lane| lane.open.iter().any(is_around));
        around.map_or(Ok(()), |lane| self.flow(HOST, lane.tid, id, at))
    }

    fn flow(&mut self, pid: u32, tid: u64, id: usize, at: i64) -> io::Result<()> {
        self.has_flow[id] = true;
        let (ph, bp) = if pid == HOST { ("s", None) } else { ("f", Some("e")) };
        let flow = Event { ph, cat: "flow", name: "launch", id: Some(id), bp, ..Event::default() };
        self.add(Event { pid, tid, ts: micros(at), ..flow })
    }

    fn slice(
        &mut self,
        pid: u32,
        tid: u64,
        slice: &Slice,
        [start, end]: [i64; 2],
    ) -> io::Result<()> {
        let detail = slice.detail.as_deref();
        let device_us = micros(slice.nanos as i64);
        let (cat, args) = match detail {
            Some(Detail::Gap) => ("idle", None),
            Some(Detail::DriverCall) => ("driver", None),
            _ if pid == HOST => ("host", None),
            _ => {
                (detail.map_or("gpu", |_| "kernel"), Some(Arguments::Device { device_us, detail }))
            }
        };
        // PyTorch's tools tell a copy from a kernel by the name `Memcpy` or `Memset`.
        let copy = matches!(detail, Some(Detail::Copy { .. }))
            .then(|| slice.label.replacen("mem", "Mem", 1));
        let name = copy.as_deref().unwrap_or(&slice.label);
        let ts = micros(start);
        let dur = Some(micros(end - start));
        self.add(Event { ph: "X", cat, name, pid, tid, ts, dur, args, ..Event::default() })
    }
}

fn micros(nanos: i64) -> f64 {
    nanos as f64 / 1e3
}
