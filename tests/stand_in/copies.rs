//! Entry points for copies that are queued on a stream. They take time, and move nothing.

use crate::device::{Work, submit};
use crate::*;

// As CUPTI numbers directions and kinds of memory.
const HOST_TO_DEVICE: u8 = 1;
const DEVICE_TO_DEVICE: u8 = 8;
const PAGEABLE: u8 = 1;
const PINNED: u8 = 2;
const DEVICE: u8 = 3;

entry_points! {
    fn cuMemcpyHtoDAsync_v2(d, to: usize, from: u64, bytes: u64, stream: Handle) {
        let (stream, source) = (d.stream(stream)?, if d.word(from).is_ok() { PINNED } else { PAGEABLE });
        submit(d, stream, [Work::Copy { bytes, route: [HOST_TO_DEVICE, source, DEVICE] }])?
    }
    fn cuMemcpyDtoDAsync_v2(d, to: usize, from: usize, bytes: u64, stream: Handle) {
        let stream = d.stream(stream)?;
        submit(d, stream, [Work::Copy { bytes, route: [DEVICE_TO_DEVICE, DEVICE, DEVICE] }])?
    }
}
