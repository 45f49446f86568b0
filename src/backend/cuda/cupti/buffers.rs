//! The buffers that CUPTI writes its records to. Each is one batch.
//!
//! CUPTI reserves a launch's records during the launch, in the buffer that it asked for last or in
//! new ones. It returns buffers in order, each once all its work has ended.

use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::library::{Cupti, MAX_LIMIT_REACHED, SUCCESS, cupti};
use super::listeners::{guarded, listeners};
use super::records;
use crate::sync::lock;

/// A buffer holds from 150 to 4,800 kernels. Each one costs the program about 0.1 ms, but on a busy
/// device none comes back until it is full. So the size follows the rate of launches.
const BYTES: RangeInclusive<usize> = 32 << 10..=1 << 20;
/// Buffers grow if one is filled in less time than this, and shrink if one stays out for longer.
const TIME_LENT: RangeInclusive<Duration> = Duration::from_millis(200)..=Duration::from_secs(1);
/// A kernel that runs on holds back every later buffer. Past this many bytes, CUPTI drops records.
const MOST_BYTES: usize = 128 << 20;
const MOST_SPARE: usize = 4;

struct Buffers {
    /// The oldest first.
    lent: Vec<Lent>,
    /// A new buffer would cost the launching thread a page fault for every 19 kernels.
    spare: Vec<Vec<u64>>,
    /// The size of the next one.
    bytes: usize,
}

struct Lent {
    number: u64,
    since: Instant,
    bytes: usize,
    /// Words, for their alignment. CUPTI alone touches them, so the length stays 0.
    memory: Vec<u64>,
}

static BUFFERS: Mutex<Buffers> =
    Mutex::new(Buffers { lent: Vec::new(), spare: Vec::new(), bytes: *BYTES.start() });
/// Changed only under that lock.
static EVER_LENT: AtomicU64 = AtomicU64::new(0);
/// How often CUPTI has been refused a buffer,
static REFUSALS: AtomicU64 = AtomicU64::new(0);
/// and whether it was the last time that it asked.
static IS_SHORT: AtomicBool = AtomicBool::new(false);

impl Buffers {
    fn lend(&mut self, since: Instant) -> Option<(*mut u8, usize)> {
        let bytes = self.bytes;
        let out = self.lent.iter().map(|lent| lent.memory.capacity() * 8);
        if out.sum::<usize>() + bytes > MOST_BYTES {
            return None;
        }
        let spare = self.spare.pop().filter(|spare| spare.capacity() * 8 >= bytes);
        let mut memory = spare.unwrap_or_else(|| Vec::with_capacity(bytes / 8));
        let address = memory.as_mut_ptr().cast();
        self.lent.push(Lent {
            number: EVER_LENT.fetch_add(1, Ordering::Release),
            since,
            bytes,
            memory,
        });
        Some((address, bytes))
    }

    fn take_back(&mut self, address: *mut u8, used: usize, now: Instant) {
        let is_this = |lent: &mut Lent| lent.memory.as_mut_ptr().cast() == address;
        let Some(lent) = self.lent.extract_if(.., is_this).next() else { return };
        if now - lent.since > *TIME_LENT.end() {
            self.bytes = (lent.bytes / 4).max(*BYTES.start());
        } else if now - lent.since < *TIME_LENT.start() && used > lent.bytes / 2 {
            self.bytes = (lent.bytes * 4).clamp(self.bytes, *BYTES.end());
        }
        if self.spare.len() < MOST_SPARE {
            self.spare.push(lent.memory);
        }
    }
}

/// How many buffers CUPTI has ever taken.
pub(super) fn ever_lent() -> u64 {
    EVER_LENT.load(Ordering::Acquire)
}

/// For [`has_been_short`].
pub(super) fn refusals() -> u64 {
    REFUSALS.load(Ordering::Relaxed)
}

/// Whether CUPTI has lacked room for a record since it had had so many `refusals`, or lacks it now.
pub(super) fn has_been_short(since: u64) -> bool {
    refusals() != since || IS_SHORT.load(Ordering::Relaxed)
}

/// For when CUPTI has left the process, and so hands back no more.
pub(super) fn forget_all() {
    let buffers = &mut *lock(&BUFFERS);
    buffers.lent.clear();
    buffers.spare.clear();
    IS_SHORT.store(false, Ordering::Relaxed);
}

/// The first so many buffers have all come back, and have been read.
pub(super) fn delivered() -> u64 {
    lock(&BUFFERS).lent.first().map_or_else(ever_lent, |oldest| oldest.number)
}

/// # Safety
/// The pointers can be written.
pub(super) unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, records: *mut usize) {
    let mut lent = None;
    guarded(|| {
        let now = Instant::now();
        let mut buffers = lock(&BUFFERS);
        lent = buffers.lend(now);
        REFUSALS.fetch_add(lent.is_none().into(), Ordering::Relaxed);
        IS_SHORT.store(lent.is_none(), Ordering::Relaxed);
    });
    // SAFETY: the caller's promise.
    unsafe { ((*buffer, *size), *records) = (lent.unwrap_or((null_mut(), 0)), 0) };
}

/// # Safety
/// CUPTI has finished with the buffer, whose first `used` bytes are records.
pub(super) unsafe extern "C" fn take_back(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    used: usize,
) {
    guarded(|| {
        let Some(cupti) = Cupti::get() else { return };
        let mut operations = Vec::new();
        let mut record = null::<u8>();
        let mut dropped = 0;
        // SAFETY: the pointers are to locals, and the buffer outlives the operations.
        unsafe {
            let _ = cupti!(cupti, cuptiActivityGetNumDroppedRecords(null_mut(), 0, &mut dropped));
            loop {
                let read = (record.addr() + records::KERNEL_BYTES).saturating_sub(buffer.addr());
                match (cupti.cuptiActivityGetNextRecord)(buffer, used, &mut record) {
                    SUCCESS => operations.extend(records::read(record)),
                    MAX_LIMIT_REACHED => break,
                    // Nothing leads past a bad record, so the rest can only be counted by its size.
                    _ => {
                        dropped += (used.saturating_sub(read) / records::KERNEL_BYTES).max(1);
                        break;
                    }
                }
            }
        }
        records::cut_overlong_copies(&mut operations);
        listeners().iter().for_each(|listener| listener.receive(&operations, dropped as u64));
    });
    // Apart from the reading, so that a panic there holds up no later batch.
    guarded(|| {
        let now = Instant::now();
        lock(&BUFFERS).take_back(buffer, used, now);
        let batches = delivered();
        listeners().iter().for_each(|listener| listener.delivered(batches));
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn none() -> Buffers {
        Buffers { lent: Vec::new(), spare: Vec::new(), bytes: *BYTES.start() }
    }

    #[test]
    fn buffers_grow_while_they_fill_quickly_and_shrink_when_they_do_not() {
        let mut buffers = none();
        let now = Instant::now();
        // Each buffer's part that was used, and the milliseconds that it was out.
        let kib =
            [(0.1, 1), (1.0, 1), (1.0, 1), (1.0, 1), (1.0, 1), (1.0, 500), (1.0, 2_000), (1.0, 1)]
                .map(|(used, millis)| {
                    let (address, bytes) = buffers.lend(now).unwrap();
                    let used = (bytes as f64 * used) as usize;
                    buffers.take_back(address, used, now + Duration::from_millis(millis));
                    bytes >> 10
                });
        assert_eq!(kib, [32, 32, 128, 512, 1024, 1024, 1024, 256]);
    }

    #[test]
    fn buffers_that_never_come_back_have_a_limit() {
        let mut buffers = none();
        let sizes = std::iter::from_fn(|| buffers.lend(Instant::now())).map(|(_, bytes)| bytes);
        assert_eq!(sizes.sum::<usize>(), MOST_BYTES);
    }
}
