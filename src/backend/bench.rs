//! What a benchmark needs of a device, besides marks.

use std::time::Duration;

use crate::error::Result;

/// A stream's gate and cache flush. Making and dropping one wait for the device.
pub(crate) trait BenchDevice {
    /// Queues the cache flush, if there is one. Fails if the stream is capturing.
    fn prepare(&self) -> Result<()>;
    /// Holds back what is queued after this, until [`open_gate`](Self::open_gate) or the deadline.
    fn shut_gate(&self, deadline: Duration) -> Result<()>;
    fn open_gate(&self);
    /// Whether the last gate, which the device must have passed, opened by itself.
    fn gate_timed_out(&self) -> bool;
    fn launch_empty(&self) -> Result<()>;
}
