//! Timing inside graphs: kernels that write the device's clock to a ring in pinned memory.
//!
//! An event in a graph keeps only its last replay; the ring keeps each. `stamp.ptx` has the layout.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::capture::Capture;
use super::context::Context;
use super::event::Event;
use super::handles::SharedContext;
use super::module::{Kernel, Module, Pinned};
use super::replays::Replays;
use super::retired::{Retired, free_unused};
use super::sync_point::PrivateStream;
use crate::backend::profile::{Record, StampRing, Stamped, SyncPoint, SyncSource};
use crate::backend::{Mark, StreamRef};
use crate::error::{Error, Result};

const CELL_BITS: u32 = 24;
const SLOT_WORDS: usize = 4;

/// The kernels and the ring of one context.
pub(super) struct Ring {
    begin: Kernel<2>,
    end: Kernel<4>,
    now: Kernel<1>,
    /// The device address of the cells' table.
    table: u64,
    cells: usize,
    slots: u64,
    /// The slots, and after them one word for `gpu_timer_now`.
    memory: Pinned,
    module: Module,
    private: PrivateStream,
    replays: Replays,
    shared: Arc<SharedContext>,
}

impl Ring {
    /// Waits for all the work queued in the context.
    pub(super) fn load(shared: Arc<SharedContext>, cells: usize, slots: usize) -> Result<Self> {
        debug_assert!(cells <= 1 << CELL_BITS && slots.is_power_of_two());
        free_unused();
        let context = &shared.context;
        let ptx = include_str!("stamp.ptx").replace("$WORDS", &(2 + 2 * cells).to_string());
        let module = Module::load(context, &ptx)?;
        let ring = Self {
            begin: module.kernel(c"gpu_timer_begin")?,
            end: module.kernel(c"gpu_timer_end")?,
            now: module.kernel(c"gpu_timer_now")?,
            table: module.global(c"gpu_timer_table")?,
            cells,
            slots: slots as u64,
            memory: Pinned::new(context, slots * SLOT_WORDS + 1)?,
            module,
            private: PrivateStream::new(context.clone())?,
            replays: Replays::new(context)?,
            shared,
        };
        // A kernel's first launch is too slow for a precise sync point.
        ring.read_clock()?;
        ring.private.wait_asleep()?;
        Ok(ring)
    }

    fn context(&self) -> &Context {
        &self.shared.context
    }

    /// A graph's lease keeps another ring from having the same.
    fn id(&self) -> usize {
        Arc::as_ptr(&self.replays.leases).addr()
    }

    /// Has the device write its clock to the word after the slots, on the private stream.
    fn read_clock(&self) -> Result<()> {
        let word = self.memory.device_address + self.slots * SLOT_WORDS as u64 * 8;
        // SAFETY: the private stream is waited for before the module and the ring are freed.
        self.context().relaxed(|| unsafe { self.now.launch(self.private.raw(), [1, 1], [word]) })
    }

    /// The words of the slot for the record with this index.
    fn slot(&self, index: u64) -> [u64; SLOT_WORDS] {
        let words = &self.memory.words()[(index % self.slots) as usize * SLOT_WORDS..];
        std::array::from_fn(|word| words[word].load(Ordering::Acquire))
    }
}

/// How many records later than the one with this index a slot's head is. It is signed and in the
/// number's own 40 bits, so that the number may wrap.
fn ahead_of(index: u64, head: u64) -> i64 {
    head.wrapping_sub((index + 1) << CELL_BITS) as i64 >> CELL_BITS
}

impl StampRing for Ring {
    fn begin(&self, stream: StreamRef<'_>, cell: usize) -> Result<Stamped> {
        let (StreamRef::Cuda(stream), true) = (stream, cell < self.cells) else {
            return Err(Error::DifferentClocks);
        };
        let capture = Capture::of(self.context(), stream)?;
        let graph_lives = self.replays.track(&capture)?;
        let arguments = [cell as u64, self.table];
        // SAFETY: the cell is in the table, and the graph's lease keeps that and the module.
        let launch = || unsafe { self.begin.launch(stream.cu_stream(), [1, 1], arguments) };
        self.context().relaxed(launch)?;
        capture.exempt_from_join(stream)?;
        Ok(Stamped { cell, ring: self.id(), capture: capture.id, graph_lives })
    }

    fn end(&self, stream: StreamRef<'_>, scope: &Stamped) -> Result<()> {
        let StreamRef::Cuda(stream) = stream else { return Err(Error::DifferentClocks) };
        let capture = Capture::of(self.context(), stream)?;
        if capture.id != scope.capture || scope.ring != self.id() || scope.cell >= self.cells {
            return Err(Error::Capturing);
        }
        let arguments = [scope.cell as u64, self.table, self.memory.device_address, self.slots - 1];
        // SAFETY: the cell is in the table, and this graph has had a lease since `begin`.
        let launch = || unsafe { self.end.launch(stream.cu_stream(), [1, 1], arguments) };
        self.context().relaxed(launch)?;
        let stamp = capture.exempt_from_join(stream)?;
        stamp.map_or(Ok(()), |stamp| self.replays.record_after(&capture, stream, stamp))
    }

    fn wait(&self) -> Result<bool> {
        self.replays.wait()
    }

    fn health(&self) -> Result<()> {
        self.private.is_idle().map(drop)
    }

    fn next(&self, read: &mut u64) -> Option<Record> {
        let [head, begin, end, sum] = self.slot(*read);
        let ahead = ahead_of(*read, head);
        let is_whole = sum == head.wrapping_add(begin).wrapping_add(end);
        // A torn record is being written for the first time, unless the ring has come round.
        let is_lapped = || *read > 0 && ahead_of(*read - 1, self.slot(*read - 1)[0]) > 0;
        if ahead > 0 || ahead == 0 && !is_whole && is_lapped() {
            let lost = (ahead as u64 + 1).saturating_sub(self.slots).max(1);
            *read += lost;
            return Some(Record::Lost(lost));
        }
        (ahead == 0 && is_whole).then(|| {
            *read += 1;
            let cell = (head % (1 << CELL_BITS)) as usize;
            if begin == 0 {
                Record::Overlapped { cell }
            } else {
                Record::Replay { cell, begin, end }
            }
        })
    }
}

/// The clock is `%globaltimer`, which a kernel reads just before the mark.
impl SyncSource for Ring {
    fn new_mark(&self) -> Result<Mark> {
        Event::new(self.context().clone()).map(Mark::Cuda)
    }

    fn sync_point(&self, mark: &mut Mark) -> Result<SyncPoint> {
        self.private.sync_point(mark, || self.read_clock())
    }

    fn device_time(&self, mark: &Mark, _: Option<(&Mark, i64)>) -> Result<Option<i64>> {
        let word = &self.memory.words()[self.slots as usize * SLOT_WORDS];
        Ok(mark.poll(mark)?.map(|_| word.load(Ordering::Acquire) as i64))
    }
}

/// Freeing waits for the device, so it is put off, unless the context is about to be released,
/// which waits anyway.
impl Drop for Ring {
    fn drop(&mut self) {
        let mut resources = self.replays.retire();
        resources.extend([self.private.retire(), self.module.retire(), self.memory.retire()]);
        let retired = Retired {
            resources,
            leases: self.replays.leases.clone(),
            context: self.shared.handles.clone(),
        };
        if retired.is_unused() && self.shared.is_abandoned() {
            retired.free()
        } else {
            retired.keep()
        }
    }
}
