//! CUPTI's activity records, as [`Operation`]s.
//!
//! Each struct here is the start of one of CUPTI's, named in its comment. Later versions have only
//! added fields at the end.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};

use crate::backend::kernels::{Operation, Shape, StreamNumber, Work};

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const CONCURRENT_KERNEL: u32 = 10;
const PEER_MEMCPY: u32 = 22;

/// The values of `CUpti_ActivityKind` that are recorded.
pub(super) const KINDS: [u32; 4] = [CONCURRENT_KERNEL, MEMCPY, MEMSET, PEER_MEMCPY];

/// About the size of a kernel's record, which is the largest.
pub(super) const KERNEL_BYTES: usize = 216;

/// `CUpti_ActivityKernel9` to `13`.
#[repr(C)]
struct Kernel {
    _kind: u32,
    _cache_configs: [u8; 2],
    registers: u16,
    _partitioned_cache_configs: [u32; 2],
    start: u64,
    end: u64,
    _completed: u64,
    device: u32,
    _context: u32,
    stream: u32,
    grid: [u32; 3],
    block: [u32; 3],
    static_shared: u32,
    dynamic_shared: u32,
    _local_memory: [u32; 2],
    correlation: u32,
    _grid_id: i64,
    name: *const c_char,
    _reserved_queued_submitted: [u64; 3],
    _launch_type_and_carveout: [u32; 2],
    graph_node: u64,
}

/// `CUpti_ActivityMemcpy5` to `7`, `MemcpyPtoP4` and `5`, and `Memset4` and `5`.
#[repr(C)]
struct Transfer<Rest> {
    _kind: u32,
    /// Of a copy: its direction, and the kinds of memory at its source and destination.
    route: [u8; 4],
    bytes: u64,
    start: u64,
    end: u64,
    device: u32,
    _context: u32,
    stream: u32,
    rest: Rest,
}

/// How a [`Transfer`] goes on, with so many words before and after its correlation id.
#[repr(C, packed(4))]
#[derive(Clone, Copy)]
struct Ids<const BEFORE: usize, const AFTER: usize> {
    _before: [u32; BEFORE],
    correlation: u32,
    _after: [u32; AFTER],
    graph_node: u64,
}

/// `None` for a kind that another user of the library has turned on.
///
/// # Safety
/// `record` is from `cuptiActivityGetNextRecord` of a known version, and its buffer outlives `'a`.
pub(super) unsafe fn read<'a>(record: *const u8) -> Option<Operation<'a>> {
    // SAFETY: a record is aligned to 8 bytes, and begins with the kind that gives its layout.
    unsafe {
        Some(match *record.cast::<u32>() {
            CONCURRENT_KERNEL => (*record.cast::<Kernel>()).operation(),
            MEMCPY => (*record.cast::<Transfer<Ids<0, 4>>>()).operation(copy_name),
            PEER_MEMCPY => (*record.cast::<Transfer<Ids<4, 2>>>()).operation(copy_name),
            MEMSET => (*record.cast::<Transfer<Ids<0, 4>>>()).operation(|_| "memset"),
            _ => return None,
        })
    }
}

impl Kernel {
    /// # Safety
    /// The name is null, or a C string that lives as long as the record.
    unsafe fn operation(&self) -> Operation<'_> {
        // SAFETY: the caller's promise.
        let name = if self.name.is_null() { c"?" } else { unsafe { CStr::from_ptr(self.name) } };
        let shape = Shape {
            grid: self.grid,
            block: self.block,
            registers: self.registers,
            shared_bytes: self.static_shared.saturating_add(self.dynamic_shared),
        };
        Operation {
            launch: self.correlation,
            graph_node: self.graph_node,
            stream: StreamNumber { device: self.device, id: self.stream },
            time: time(self.start, self.end),
            is_cut: false,
            name: name.to_bytes(),
            work: Work::Kernel(shape),
        }
    }
}

impl<const BEFORE: usize, const AFTER: usize> Transfer<Ids<BEFORE, AFTER>> {
    fn operation(&self, name: fn([u8; 4]) -> &'static str) -> Operation<'static> {
        Operation {
            launch: self.rest.correlation,
            graph_node: self.rest.graph_node,
            stream: StreamNumber { device: self.device, id: self.stream },
            time: time(self.start, self.end),
            is_cut: false,
            name: name(self.route).as_bytes(),
            work: Work::Copy { bytes: self.bytes },
        }
    }
}

/// CUPTI 13.0 has given a copy just before a graph's first replay an end near that graph's last
/// replay. No copy can outlast the start of the next launch on its stream, so that bounds it.
pub(super) fn cut_overlong_copies(operations: &mut [Operation<'_>]) {
    /// In nanoseconds. Neighbours often read as overlapping by less.
    const SLACK: u64 = 1_000;
    let mut following = HashMap::new();
    for operation in operations.iter_mut().rev() {
        let Some(time) = &mut operation.time else { continue };
        let next = following.insert(operation.stream, (operation.launch, time.start));
        if let (Work::Copy { .. }, 0, Some((launch, start))) =
            (operation.work, operation.graph_node, next)
            && launch != operation.launch
            && (time.start..time.end.saturating_sub(SLACK)).contains(&start)
        {
            (time.end, operation.is_cut) = (start, true);
        }
    }
}

/// CUPTI gives zero for a time that it could not take.
fn time(start: u64, end: u64) -> Option<std::ops::Range<u64>> {
    (start > 0 && end >= start).then_some(start..end)
}

/// Arrays count as device memory. Pageable memory is named, as the usual cause of a slow copy.
fn copy_name([direction, source, destination, _]: [u8; 4]) -> &'static str {
    const PAGEABLE: u8 = 1;
    match direction {
        1 | 3 if source == PAGEABLE => "memcpy HtoD (pageable)",
        1 | 3 => "memcpy HtoD",
        2 | 4 if destination == PAGEABLE => "memcpy DtoH (pageable)",
        2 | 4 => "memcpy DtoH",
        5..=8 => "memcpy DtoD",
        9 => "memcpy HtoH",
        10 => "memcpy PtoP",
        _ => "memcpy",
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    /// The numbers are what `offsetof` gives in C, with the headers of each known version.
    #[test]
    fn the_fields_are_where_the_headers_have_them() {
        type Copy = Transfer<Ids<0, 4>>;
        type Peer = Transfer<Ids<4, 2>>;
        assert_eq!([offset_of!(Kernel, start), offset_of!(Kernel, grid)], [16, 52]);
        assert_eq!([offset_of!(Kernel, correlation), offset_of!(Kernel, name)], [92, 104]);
        assert_eq!(offset_of!(Kernel, graph_node), 144);
        assert_eq!(
            [offset_of!(Copy, rest.correlation), offset_of!(Copy, rest.graph_node)],
            [44, 64]
        );
        assert_eq!(
            [offset_of!(Peer, rest.correlation), offset_of!(Peer, rest.graph_node)],
            [60, 72]
        );
    }
}
