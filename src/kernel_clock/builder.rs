//! A recorder's settings.

use std::sync::Arc;

use cudarc::driver::{CudaStream, LaunchConfig};

use super::Recorder;
use super::layout::{Layout, MAX_REGIONS};
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;

/// Sets up a [`Recorder`]. Only [`build`](Self::build) waits or touches a driver.
///
/// ```no_run
/// use gpu_timer::cudarc::driver::{CudaContext, LaunchConfig};
/// use gpu_timer::kernel_clock::Recorder;
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let config = LaunchConfig::for_num_elems(1 << 24);
/// let recorder = Recorder::builder(["load", "mix"], config).sample_one_in(64).build(&stream)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build`"]
pub struct Builder {
    names: Vec<Arc<str>>,
    launch: LaunchConfig,
    per_warp: usize,
    one_in: u32,
}

impl Builder {
    pub(super) fn new(
        regions: impl IntoIterator<Item = impl AsRef<str>>,
        launch: LaunchConfig,
    ) -> Self {
        // One name too many is enough for `build` to refuse, even if there is no end to them.
        let names = regions.into_iter().take(MAX_REGIONS + 1).map(|name| name.as_ref().into());
        Self { names: names.collect(), launch, per_warp: 0, one_in: 1 }
    }

    /// Records only one block in `n`, from 1 to 1024, for a kernel whose blocks are so short that
    /// the timer slows it. The buffer shrinks to match, and the other blocks touch none of it.
    ///
    /// Every launch records the same blocks, and the report's counts and totals are of those alone.
    /// They cover a stride in the kernel's work evenly if it divides `n`. Other strides even out as
    /// the grid grows, and a second run with another `n` is the check. Block 0 always records, so
    /// work that only it does weighs `n` times too much.
    pub fn sample_one_in(self, n: u32) -> Self {
        Self { one_in: n, ..self }
    }

    /// Also keeps each recording warp's first `per_warp` calls as
    /// [intervals](super::Report::intervals), at 40 bytes each. Later calls are still in the totals.
    pub fn intervals(self, per_warp: usize) -> Self {
        Self { per_warp, ..self }
    }

    /// Makes the recorder, with its buffer on the stream's device. **Waits** for the stream.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] for no names or more than 32, an impossible launch, a sampling
    /// rate out of range, a sample of over 2,000,000 blocks, or a buffer over 4 GiB.
    /// [`Error::Capturing`] if the stream is capturing. Those of the driver.
    pub fn build(self, stream: &Arc<CudaStream>) -> Result<Recorder> {
        let layout = Layout::new(self.names.len(), self.launch, self.per_warp, self.one_in)?;
        Recorder::allocate(stream, self.names, layout)
    }
}
