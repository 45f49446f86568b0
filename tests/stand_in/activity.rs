//! The stand-in libcupti's activity records.
//!
//! As in the real one, a launch reserves its records at once, and buffers come back in order, each
//! only when all its work has ended. A worker thread returns the full ones.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::callbacks::{CORRELATION, INVALID_PARAMETER};
use crate::device::{Reached, Work, drain};
use crate::*;

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const KERNEL: u32 = 10;
const MAX_LIMIT_REACHED: Code = 12;
const INVALID_KIND: Code = 21;
const FORCED: u32 = 1;
/// To the host, in nanoseconds on a frozen clock.
const COST_OF_A_RECORD: u64 = 700;

type Request = unsafe extern "C" fn(*mut usize, *mut usize, *mut usize);
type Complete = unsafe extern "C" fn(usize, u32, usize, usize, usize);

#[derive(Default)]
pub struct Activity {
    kinds: BTreeSet<u32>,
    callbacks: Option<(Request, Complete)>,
    /// From the stand-in's clock to the subscriber's.
    offset: i64,
    buffers: VecDeque<Buffer>,
    /// A kernel's name lives as long as the library.
    names: BTreeMap<String, CString>,
    dropped: usize,
    /// How many of the next records are dropped, as if there were no room.
    pub to_drop: usize,
    /// How many nanoseconds too late the end of each copy is.
    pub copies_late_by: i64,
    /// How many of the next kernels have no launch's id, as those in a conditional node do not.
    pub launched_by_device: usize,
    /// How many of the next kernels have an id that no call had.
    pub with_wrong_ids: usize,
    /// How many of the next kernels have a record that cannot be read.
    pub to_spoil: usize,
    /// How many nanoseconds too early every record is.
    pub early_by: i64,
    /// From the first record that is turned on until `cuptiFinalize`, launches cost more.
    pub is_attached: bool,
    /// During `cuptiFinalize`.
    pub is_leaving: bool,
    /// How often that has ended.
    pub departures: u32,
}

struct Buffer {
    address: usize,
    size: usize,
    used: usize,
    /// Each record's address and times.
    records: Vec<(usize, [Reached; 2])>,
}

fn number_of(stream: Handle) -> u32 {
    (stream / 0x10) as u32
}

fn size_of_record(kind: u32) -> usize {
    match kind {
        KERNEL => 216,
        MEMCPY => 96,
        _ => 88,
    }
}

/// The offsets here are those of CUDA 13.0's header.
unsafe fn put<T>(record: usize, offset: usize, value: T) {
    std::ptr::with_exposed_provenance_mut::<T>(record + offset).write_unaligned(value)
}

unsafe fn get<T>(record: usize, offset: usize) -> T {
    std::ptr::with_exposed_provenance::<T>(record + offset).read_unaligned()
}

impl Activity {
    pub fn is_on(&self) -> bool {
        !self.kinds.is_empty()
    }

    /// The address of a new record, all zero but for its kind.
    unsafe fn reserve(&mut self, kind: u32, times: [Reached; 2]) -> Option<usize> {
        let bytes = size_of_record(kind);
        if self.buffers.back().is_none_or(|last| last.used + bytes > last.size) {
            let (mut address, mut size) = (0, 0);
            self.callbacks?.0(&mut address, &mut size, &mut 0);
            let buffer = Buffer { address, size, used: 0, records: Vec::new() };
            self.buffers.push_back((address != 0).then_some(buffer)?);
        }
        let last = self.buffers.back_mut()?;
        let record = last.address + last.used;
        last.used += bytes;
        last.records.push((record, times));
        (0..bytes).step_by(8).for_each(|offset| put(record, offset, 0_u64));
        put(record, 0, kind);
        Some(record)
    }
}

impl Driver {
    /// The work as it is queued: with a record reserved for each kernel and copy, and with the
    /// signals around it that give its times.
    pub fn traced(
        &mut self,
        context: Handle,
        stream: Handle,
        work: impl IntoIterator<Item = Work>,
    ) -> Vec<Work> {
        let mut queued = Vec::new();
        for work in work {
            let (node, work) = match work {
                Work::Node(node, work) => (node, *work),
                other => (0, other),
            };
            let ids = [(context == 2).into(), context as u32, number_of(stream)];
            match unsafe { self.record(&work, ids, node) } {
                Some([start, end]) => {
                    self.clock.skip(COST_OF_A_RECORD);
                    queued.extend([Work::Signal(start), work, Work::Signal(end)]);
                }
                None => queued.push(work),
            }
        }
        queued
    }

    unsafe fn record(&mut self, work: &Work, ids: [u32; 3], node: Handle) -> Option<[Reached; 2]> {
        let (kind, bytes, route) = match *work {
            Work::Kernel(_) => (KERNEL, 0, [0; 3]),
            Work::Copy { bytes, route } => (MEMCPY, bytes, route),
            Work::Busy(nanos) => (MEMSET, nanos * 1_000, [0; 3]),
            _ => return None,
        };
        let activity =
            Some(&mut self.activity).filter(|it| it.kinds.contains(&kind) && !it.is_leaving)?;
        let times = <[Reached; 2]>::default();
        let record =
            if activity.to_drop == 0 { activity.reserve(kind, times.clone()) } else { None };
        activity.to_drop = activity.to_drop.saturating_sub(1);
        activity.dropped += usize::from(record.is_none());
        let record = record?;
        if let Work::Kernel(launch) = work {
            let name = || CString::new(launch.recorded_name.clone()).unwrap();
            put(record, 6, 16_u16);
            put(record, 40, ids);
            put(record, 52, launch.grid_and_block);
            put(record, 80, launch.shared_bytes);
            let take = |count: &mut usize| std::mem::replace(count, count.saturating_sub(1)) > 0;
            let id =
                CORRELATION.get() + if take(&mut activity.with_wrong_ids) { 1 << 30 } else { 0 };
            put(record, 92, if take(&mut activity.launched_by_device) { 0 } else { id });
            put(record, 212, take(&mut activity.to_spoil));
            let name = activity.names.entry(launch.recorded_name.clone()).or_insert_with(name);
            put(record, 104, name.as_ptr());
            put(record, 144, node);
        } else {
            put(record, 4, route);
            put(record, 8, bytes);
            put(record, 32, ids);
            put(record, 44, CORRELATION.get());
            put(record, 64, node);
        }
        Some(times)
    }
}

/// As [`callbacks::STALL`].
pub static STALL_TURNING_OFF: AtomicU32 = AtomicU32::new(0);
static TURN: Mutex<()> = Mutex::new(());

fn wait_for_all_work() {
    let contexts: Vec<Handle> = driver().retained.keys().copied().collect();
    contexts.into_iter().for_each(|context| drop(drain(driver(), context)));
}

/// It waits for the device, takes a few ms more, and hands back no buffer.
pub fn finalize() {
    driver().activity.is_leaving = true;
    wait_for_all_work();
    std::thread::sleep(Duration::from_millis(3));
    let _turn = TURN.lock().unwrap();
    let mut d = driver();
    let (names, departures) = (std::mem::take(&mut d.activity.names), d.activity.departures + 1);
    d.activity = Activity { names, departures, ..Activity::default() };
}

/// Returns buffers to the subscriber, leaving the newest `kept`.
unsafe fn deliver(kept: usize, is_forced: bool) {
    let _turn = TURN.lock().unwrap();
    let buffers = driver().activity.buffers.len();
    for _ in kept..buffers {
        let mut d = driver();
        d.advance();
        // After a fault, the real library has no time for any record that it still holds.
        let (has_faulted, activity) = (!d.faults.is_empty(), &mut d.activity);
        let has_ended =
            |(_, [_, end]): &(usize, [Reached; 2])| !has_faulted && end.load(Relaxed) > 0;
        if !is_forced && !activity.buffers[0].records.iter().all(has_ended) {
            return;
        }
        let buffer = activity.buffers.pop_front().unwrap();
        for (record, times) in buffer.records.iter().filter(|record| has_ended(record)) {
            let [start, end] = times
                .each_ref()
                .map(|time| time.load(Relaxed) as i64 + activity.offset - activity.early_by);
            // A graph's kernels read as overlapping a little.
            let is_graph_kernel = get::<u32>(*record, 0) == KERNEL && get::<u64>(*record, 144) != 0;
            let late = if get::<u32>(*record, 0) == MEMCPY { activity.copies_late_by } else { 0 };
            put(*record, 16, [start - if is_graph_kernel { 96 } else { 0 }, end + late]);
        }
        let (_, complete) = activity.callbacks.unwrap();
        drop(d);
        complete(0, 0, buffer.address, buffer.size, buffer.used);
    }
}

/// The process that has the worker thread.
static WORKER: OnceLock<u32> = OnceLock::new();

fn work_in_background() {
    loop {
        std::thread::sleep(Duration::from_millis(1));
        unsafe { deliver(1, false) };
    }
}

cupti_entry_points! {
    fn cuptiActivitySetAttribute(attribute: u32, size: *mut usize, value: *const u8) {
        assert_eq!((attribute, *size, *value), (9, 1, 0), "only shared buffers are modelled");
        (callbacks::VERSION.load(Relaxed) >= 21).then_some(()).ok_or(INVALID_PARAMETER)?
    }
    fn cuptiActivityRegisterCallbacks(request: Request, complete: Complete) {
        driver().activity.callbacks = Some((request, complete));
        WORKER.get_or_init(|| {
            std::thread::spawn(work_in_background);
            std::process::id()
        })
    }
    // The reading that was quickest to take is the one that was not interrupted.
    fn cuptiActivityRegisterTimestampCallback(now: extern "C" fn() -> i64) {
        let readings = (0..16).map(|_| [now(), driver().clock.host() as i64, now()]);
        let [before, own, after] = readings.min_by_key(|[before, _, after]| after - before).unwrap();
        driver().activity.offset = before.midpoint(after) - own
    }
    fn cuptiActivityEnable(kind: u32) {
        wait_for_all_work();
        let activity = &mut driver().activity;
        activity.is_attached = true;
        activity.kinds.insert(kind)
    }
    fn cuptiGetStreamIdEx(context: Handle, stream: Handle, per_thread: u8, id: *mut u32) {
        *id = number_of(driver().stream(stream)?)
    }
    fn cuptiActivityDisable(kind: u32) {
        callbacks::stall(&STALL_TURNING_OFF);
        driver().activity.kinds.remove(&kind)
    }
    fn cuptiActivityFlushAll(flags: u32) {
        assert_eq!(WORKER.get(), Some(&std::process::id()), "the real one needs its worker thread");
        while driver().holders > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        deliver(0, flags == FORCED)
    }
    fn cuptiActivityGetNextRecord(buffer: *const u8, used: usize, record: *mut *const u8) {
        let next = if (*record).is_null() { buffer } else { (*record).add(size_of_record(*(*record).cast())) };
        (next < buffer.add(used)).then_some(()).ok_or(MAX_LIMIT_REACHED)?;
        let is_spoilt = *next.cast::<u32>() == KERNEL && *next.add(212) == 1;
        *record = (!is_spoilt).then_some(next).ok_or(INVALID_KIND)?
    }
    fn cuptiActivityGetNumDroppedRecords(context: Handle, stream: u32, dropped: *mut usize) {
        *dropped = std::mem::take(&mut driver().activity.dropped)
    }
}
