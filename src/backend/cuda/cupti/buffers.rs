//! The buffers that CUPTI writes its records to. Each is one batch.
//!
//! CUPTI reserves a launch's records during the launch, in the buffer that it asked for last or in
//! new ones. It returns buffers in order, each once all its work has ended.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::library::{Cupti, SUCCESS, cupti};
use super::{guarded, listeners, records};
use crate::sync::lock;

/// About 1,200 kernels. With a quarter of this, each launch costs 0.2 µs more.
const BYTES: usize = 256 << 10;
/// A kernel that runs on holds back every later buffer. Past this many, CUPTI drops records.
const MOST: usize = 512;
const MOST_SPARE: usize = 4;

struct Lent {
    number: u64,
    /// Words, for their alignment. CUPTI alone touches them, so the length stays 0.
    memory: Vec<u64>,
}

/// Buffers that have come back. A new one would cost the launching thread a page fault for every
/// 19 kernels.
static SPARE: Mutex<Vec<Vec<u64>>> = Mutex::new(Vec::new());
/// The oldest first.
static LENT: Mutex<Vec<Lent>> = Mutex::new(Vec::new());
/// Changed only under that lock.
static EVER_LENT: AtomicU64 = AtomicU64::new(0);

/// How many buffers CUPTI has ever taken.
pub(super) fn ever_lent() -> u64 {
    EVER_LENT.load(Ordering::Acquire)
}

/// The first so many buffers have all come back, and have been read.
pub(super) fn delivered() -> u64 {
    lock(&LENT).first().map_or_else(ever_lent, |oldest| oldest.number)
}

/// # Safety
/// The pointers can be written.
pub(super) unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, records: *mut usize) {
    let mut lent_out = (null_mut(), 0, 0);
    guarded(|| {
        let mut lent = lock(&LENT);
        if lent.len() < MOST {
            let mut memory = lock(&SPARE).pop().unwrap_or_else(|| Vec::with_capacity(BYTES / 8));
            lent_out = (memory.as_mut_ptr().cast(), BYTES, 0);
            lent.push(Lent { number: EVER_LENT.fetch_add(1, Ordering::Release), memory });
        }
    });
    // SAFETY: the caller's promise.
    unsafe { (*buffer, *size, *records) = lent_out };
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
        let (mut operations, mut record, mut dropped) = (Vec::new(), null(), 0);
        // SAFETY: the pointers are to locals, and the buffer outlives the operations.
        unsafe {
            while (cupti.cuptiActivityGetNextRecord)(buffer, used, &mut record) == SUCCESS {
                operations.extend(records::read(record));
            }
            let _ = cupti!(cupti, cuptiActivityGetNumDroppedRecords(null_mut(), 0, &mut dropped));
        }
        listeners().iter().for_each(|listener| listener.receive(&operations, dropped as u64));
    });
    // Apart from the reading, so that a panic there holds up no later batch.
    guarded(|| {
        let is_this = |lent: &mut Lent| lent.memory.as_mut_ptr().cast() == buffer;
        let returned = lock(&LENT).extract_if(.., is_this).next();
        let has_room = lock(&SPARE).len() < MOST_SPARE;
        lock(&SPARE).extend(returned.filter(|_| has_room).map(|lent| lent.memory));
        let batches = delivered();
        listeners().iter().for_each(|listener| listener.delivered(batches));
    });
}
