//! Timing inside graphs: kernels that write the device's clock to a ring in pinned memory.
//!
//! An event in a graph keeps only its last replay; the ring keeps each. `stamp.ptx` has the layout.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaStream;

use super::capture::Capture;
use super::context::Context;
use super::event::Event;
use super::module::{Kernel, Module, Pinned};
use super::probe::{Probe, Sighting};
use crate::error::Result;
use crate::sync::lock;

const CELL_BITS: u32 = 24;
const SLOT_WORDS: usize = 4;

/// The kernels and the ring of one context.
pub(crate) struct Stamps {
    begin: Kernel<2>,
    end: Kernel<4>,
    now: Kernel<1>,
    /// The device address of the cells' table.
    table: u64,
    cells: usize,
    slots: u64,
    parts: Arc<Parts>,
    context: Context,
}

/// What a graph needs for as long as it can run.
struct Parts {
    module: Module,
    /// The slots, and after them one word for `gpu_timer_now`.
    ring: Pinned,
}

/// A graph's claim on the parts. It is dropped where CUDA may not be called, so it must never be
/// their last owner: that is [`Stamps`], and after it [`RETIRED`].
pub(crate) struct Lease(#[allow(dead_code, reason = "only held")] Arc<Parts>);

static RETIRED: Mutex<Vec<Arc<Parts>>> = Mutex::new(Vec::new());

/// What the ring holds next.
pub(crate) enum Record {
    Replay {
        cell: usize,
        begin: u64,
        end: u64,
    },
    /// Two replays were inside the scope at once.
    Overlapped,
    /// This many records were overwritten before they were read.
    Lost(u64),
}

impl Stamps {
    /// Waits for all the work queued in the context. `slots` is a power of two.
    pub(crate) fn load(context: Context, cells: usize, slots: usize) -> Result<Self> {
        debug_assert!(cells <= 1 << CELL_BITS && slots.is_power_of_two());
        free_retired();
        let ptx = include_str!("stamp.ptx").replace("$WORDS", &(2 + 2 * cells).to_string());
        let module = Module::load(&context, &ptx)?;
        Ok(Self {
            begin: module.kernel(&context, c"gpu_timer_begin")?,
            end: module.kernel(&context, c"gpu_timer_end")?,
            now: module.kernel(&context, c"gpu_timer_now")?,
            table: module.global(&context, c"gpu_timer_table")?,
            cells,
            slots: slots as u64,
            parts: Arc::new(Parts { ring: Pinned::new(&context, slots * SLOT_WORDS + 1)?, module }),
            context,
        })
    }

    /// Adds a scope's first stamp to the stream's capture. The lease ends with the graph.
    pub(crate) fn begin(
        &self,
        stream: &CudaStream,
        capture: &Capture,
        cell: usize,
    ) -> Result<Weak<Lease>> {
        debug_assert!(cell < self.cells);
        let lease = Arc::new(Lease(self.parts.clone()));
        capture.keep(&self.context, lease.clone())?;
        // SAFETY: the graph now keeps the module loaded, and with it the table.
        unsafe { self.begin.launch(&self.context, stream.cu_stream(), [cell as u64, self.table]) }?;
        Ok(Arc::downgrade(&lease))
    }

    /// Adds the second stamp. The stream must be in the capture that got the first.
    pub(crate) fn end(&self, stream: &CudaStream, cell: usize) -> Result<()> {
        let arguments = [cell as u64, self.table, self.parts.ring.device_address, self.slots - 1];
        // SAFETY: since `begin`, the graph keeps the module and the ring.
        unsafe { self.end.launch(&self.context, stream.cu_stream(), arguments) }
    }

    /// The record after the `read` ones that have been taken or lost, if it is there yet.
    pub(crate) fn next(&self, read: &mut u64) -> Option<Record> {
        let words = self.parts.ring.words(&self.context);
        let slot = (*read % self.slots) as usize * SLOT_WORDS;
        let [head, begin, end, sum] = [0, 1, 2, 3].map(|i| words[slot + i].load(Ordering::Acquire));
        // Signed and in the number's own 40 bits, so that it may wrap.
        let ahead = head.wrapping_sub((*read + 1) << CELL_BITS) as i64 >> CELL_BITS;
        if ahead < 0 || sum != head.wrapping_add(begin).wrapping_add(end) {
            return None;
        }
        if ahead > 0 {
            let lost = (ahead as u64 + 1).saturating_sub(self.slots).max(1);
            *read += lost;
            return Some(Record::Lost(lost));
        }
        *read += 1;
        let cell = (head % (1 << CELL_BITS)) as usize;
        Some(if begin == 0 { Record::Overlapped } else { Record::Replay { cell, begin, end } })
    }

    /// Has the device write its clock, which [`sighted`](Self::sighted) gives once `event` is done.
    pub(crate) fn sight(&self, probe: &Probe, event: &Event) -> Result<Sighting> {
        let word = self.parts.ring.device_address + self.slots * SLOT_WORDS as u64 * 8;
        // SAFETY: freeing the module or the ring waits for the kernel.
        probe.sight_after(event, |stream| unsafe { self.now.launch(&self.context, stream, [word]) })
    }

    pub(crate) fn sighted(&self) -> u64 {
        self.parts.ring.words(&self.context)[self.slots as usize * SLOT_WORDS]
            .load(Ordering::Acquire)
    }
}

/// Freeing waits for the device, and a scope that may not wait can be the last to hold the stamps.
/// So the parts retire, unless the context is about to be released, which waits anyway.
impl Drop for Stamps {
    fn drop(&mut self) {
        if Arc::strong_count(&self.parts) > 1 || !self.context.is_abandoned() {
            lock(&RETIRED).push(self.parts.clone());
        }
    }
}

/// Frees the retired parts that no graph needs. Waits for the device if there are any.
pub(crate) fn free_retired() {
    let unused: Vec<_> = lock(&RETIRED)
        .extract_if(.., |parts| Arc::strong_count(parts) == 1 || !parts.module.has_context())
        .collect();
    // Only now, so that nobody waits for the lock while this waits for the device.
    drop(unused);
}
