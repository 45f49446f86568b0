//! Entry points for memory. Only pinned memory has contents.

use std::sync::atomic::AtomicU64;

use crate::device::{Locked, Work, before_freeing, submit};
use crate::streams::synchronize;
use crate::*;

pub struct Allocation {
    pub context: Handle,
    pub bytes_set: usize,
    words: Box<[AtomicU64]>,
}

impl Driver {
    /// A word of pinned memory as a kernel sees it: a fault once it has been freed.
    pub fn word(&self, address: u64) -> Answer<&AtomicU64> {
        let address = address as usize;
        let (base, allocation) =
            self.allocations.range(..=address).next_back().ok_or(ILLEGAL_ADDRESS)?;
        allocation.words.get((address - base) / 8).ok_or(ILLEGAL_ADDRESS)
    }
}

fn allocate(mut d: Locked, bytes: usize) -> Answer<usize> {
    let context = current()?;
    d.healthy(context)?;
    d.forbid_in_capture()?;
    // The real driver does not clear memory either.
    let words: Box<[_]> = (0..bytes.div_ceil(8)).map(|_| AtomicU64::new(!0)).collect();
    let address = words.as_ptr().expose_provenance();
    d.allocations.insert(address, Allocation { context, bytes_set: 0, words });
    Ok(address)
}

fn free(mut d: Locked, address: usize) -> Answer {
    d.forbid_in_capture()?;
    holding(d, before_freeing)?.allocations.remove(&address).map(drop).ok_or(INVALID_VALUE)
}

fn holding(mut d: Locked, wait: impl FnOnce(Locked) -> Answer<Locked>) -> Answer<Locked> {
    d.holders += 1;
    let mut waited = wait(d);
    match &mut waited {
        Ok(d) => d.holders -= 1,
        Err(_) => driver().holders -= 1,
    }
    waited
}

entry_points! {
    fn cuMemHostAlloc(d, address: *mut usize, bytes: usize, flags: u32) { *address = allocate(d, bytes)? }
    fn cuMemHostGetDevicePointer_v2(d, device: *mut usize, host: usize, flags: u32) { *device = host }
    fn cuMemFreeHost(d, address: usize) { free(d, address)? }
    fn cuMemAlloc_v2(d, address: *mut usize, bytes: usize) { *address = allocate(d, 8)? }
    fn cuMemFree_v2(d, address: usize) { free(d, address)? }
    fn cuMemsetD8Async(d, address: usize, value: u8, bytes: usize, stream: Handle) {
        let stream = d.stream(stream)?;
        d.allocations.get_mut(&address).ok_or(INVALID_VALUE)?.bytes_set = bytes;
        submit(d, stream, [Work::Busy((bytes as u64 / 1_000).max(500))])?
    }
    fn cuMemcpyDtoHAsync_v2(d, host: *mut u8, address: usize, bytes: usize, stream: Handle) {
        drop(holding(d, |d| synchronize(d, stream))?);
        host.write_bytes(0, bytes)
    }
}
