//! Slices as Chrome trace JSON.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde_json::{Value, json};

/// Viewers group tracks by process.
const HOST: u32 = 1;
const GPU: u32 = 2;

/// A stream, a host thread or an SM.
pub(crate) struct Track {
    /// Unique in the process, and never 0.
    pub id: u64,
    name: String,
}

impl Track {
    pub(crate) fn new(name: String) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self { id: NEXT.fetch_add(1, Ordering::Relaxed), name })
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
    /// Of a kernel or a copy. Its `host` is then no slice, but the moment that its flow begins.
    pub detail: Option<Arc<Detail>>,
}

/// Its fields are the slice's arguments.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Detail {
    Kernel { grid: [u32; 3], block: [u32; 3], registers: u16, shared_bytes: u32 },
    Copy { bytes: u64 },
}

/// The notes say what the slices lack.
pub(crate) fn write(slices: &[Slice], notes: &[String], out: impl Write) -> io::Result<()> {
    let mut events = Events {
        out: BufWriter::new(out),
        any: false,
        lanes: 0,
        has_flow: vec![false; slices.len()],
    };
    events.out.write_all(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    for (pid, name) in [(HOST, "Host"), (GPU, "GPU")] {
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

/// One row in a viewer, whose slices must nest.
struct Lane {
    tid: u64,
    /// The ends of the slices that are open, outermost first.
    open: Vec<i64>,
}

impl<W: Write> Events<W> {
    fn add(&mut self, event: Value) -> io::Result<()> {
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
        intervals.sort_by_key(|&(index, i)| (i.track.id, i.start, Reverse(i.end), Reverse(index)));
        for track in intervals.chunk_by(|a, b| a.1.track.id == b.1.track.id) {
            let mut lanes = Vec::new();
            for &(index, interval) in track {
                if pid == HOST && slices[index].detail.is_some() {
                    self.launch(&lanes, index, interval.start)?;
                    continue;
                }
                let tid = self.fit(pid, &mut lanes, interval)?;
                self.slice(pid, tid, index, &slices[index], interval)?;
            }
        }
        Ok(())
    }

    /// The first lane where the interval nests. Viewers drop slices that half overlap, as those of
    /// two threads on one stream can, so these get a further lane.
    fn fit(&mut self, pid: u32, lanes: &mut Vec<Lane>, interval: &Interval) -> io::Result<u64> {
        for lane in lanes.iter_mut() {
            while lane.open.pop_if(|end| *end <= interval.start).is_some() {}
            if lane.open.last().is_none_or(|end| interval.end <= *end) {
                lane.open.push(interval.end);
                return Ok(lane.tid);
            }
        }
        let tid = match lanes.len() {
            0 => self.lane(pid, &interval.track.name),
            more => self.lane(pid, &format!("{} ({})", interval.track.name, more + 1)),
        }?;
        lanes.push(Lane { tid, open: vec![interval.end] });
        Ok(tid)
    }

    /// Begins a kernel's flow in the scope that launched it, unless that is not in the trace.
    fn launch(&mut self, lanes: &[Lane], id: usize, at: i64) -> io::Result<()> {
        // Of two slices that half overlap, the one that began later has the later lane.
        let around = lanes.iter().rfind(|lane| lane.open.iter().any(|end| *end >= at));
        around.map_or(Ok(()), |lane| self.flow(HOST, lane.tid, id, micros(at)))
    }

    fn flow(&mut self, pid: u32, tid: u64, id: usize, ts: f64) -> io::Result<()> {
        let mut flow = json!({"ph": "s", "cat": "flow", "name": "launch", "id": id, "pid": pid, "tid": tid, "ts": ts});
        if pid == GPU {
            (flow["ph"], flow["bp"]) = ("f".into(), "e".into());
        }
        self.has_flow[id] = true;
        self.add(flow)
    }

    fn slice(
        &mut self,
        pid: u32,
        tid: u64,
        id: usize,
        slice: &Slice,
        interval: &Interval,
    ) -> io::Result<()> {
        let (name, ts, dur) =
            (&*slice.label, micros(interval.start), micros(interval.end - interval.start));
        let mut event = json!({"ph": "X", "cat": "host", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur});
        if pid == GPU {
            event["cat"] = if slice.detail.is_some() { "kernel" } else { "gpu" }.into();
            event["args"] = json!(slice.detail.as_deref());
            event["args"]["device_us"] = micros(slice.nanos as i64).into();
        }
        self.add(event)?;
        let has_flow = if pid == HOST { slice.device.is_some() } else { self.has_flow[id] };
        if has_flow { self.flow(pid, tid, id, ts) } else { Ok(()) }
    }
}

fn micros(nanos: i64) -> f64 {
    nanos as f64 / 1e3
}
