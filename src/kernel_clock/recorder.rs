//! The host's end of a timed kernel.

use std::sync::Arc;

use cudarc::driver::{CudaStream, LaunchConfig};

use super::decode::decode;
use super::layout::{Layout, MAX_REGIONS, Settings};
use super::report::Report;
use crate::backend::cuda::buffer::{Argument, Buffer, pass_to_kernels};
use crate::error::{Error, Result};

/// Names a kernel's regions and owns the device memory that their times go to.
///
/// Pass it with `launch_builder(..).arg(&recorder)` for a parameter of type `gpu_timer::Recorder`,
/// as the [module's example](super) does. Launches and graph replays add up until
/// [`reset`](Self::reset). Like any buffer, it must outlive a graph that uses it. Dropping it
/// **waits** for its stream, and then frees the memory. Drivers usually wait for the whole device
/// there, but CUDA does not promise it, so let launches on other streams finish first.
#[derive(Debug)]
pub struct Recorder {
    argument: Argument,
    /// `None` in the null recorder.
    storage: Option<Storage>,
}

#[derive(Debug)]
struct Storage {
    names: Vec<Arc<str>>,
    layout: Layout,
    buffer: Buffer,
}

pass_to_kernels!(Recorder, argument);

impl Recorder {
    /// Keeps the totals of every warp of `launch`, in memory that never grows. **Waits** for the
    /// stream. For over 1,024 blocks, the spread across warps and blocks is of a sample of up to 512,
    /// unless you ask for the [full one](Builder::full_spread).
    ///
    /// Region `n` of the kernel has the `n`th name. Launches of any shape may follow: warps beyond
    /// the number of blocks or the block size given here are [left out](Report::left_out). The timer
    /// is cheapest with just that number of blocks. The first launch after a reset measures an empty
    /// region, and can end a microsecond or two later.
    ///
    /// It needs half a MiB, and for each warp in the spread 64 bytes, plus 56 for each region. Block
    /// numbers, and one warp's calls of one region in a launch, wrap at 2³². On a large grid, blocks
    /// share 256 counters for a region's calls, which wrap at 2⁴⁸ between resets, and as many for
    /// [unfinished](super::Reason::Unfinished) threads, which wrap at 2²¹.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] for no names or more than 32, an impossible launch, or a buffer
    /// over 8 GiB. [`Error::Capturing`] if the stream is capturing. Those of the driver.
    pub fn new(
        stream: &Arc<CudaStream>,
        regions: impl IntoIterator<Item = impl AsRef<str>>,
        launch: LaunchConfig,
    ) -> Result<Self> {
        Self::builder(regions, launch).build(stream)
    }

    /// Like [`new`](Self::new), and also keeps each warp's first `per_warp` calls as
    /// [intervals](Report::intervals), at 64 bytes each. Later calls are still in the totals.
    /// **Waits** for the stream.
    ///
    /// # Errors
    /// As for `new`.
    pub fn with_intervals(
        stream: &Arc<CudaStream>,
        regions: impl IntoIterator<Item = impl AsRef<str>>,
        launch: LaunchConfig,
        per_warp: usize,
    ) -> Result<Self> {
        Self::builder(regions, launch).intervals(per_warp).build(stream)
    }

    /// The settings of [`new`](Self::new), to add sampling or intervals to. Touches no driver.
    pub fn builder(
        regions: impl IntoIterator<Item = impl AsRef<str>>,
        launch: LaunchConfig,
    ) -> Builder {
        // One name too many is enough for `build` to refuse, even if there is no end to them.
        let names = regions.into_iter().take(MAX_REGIONS + 1).map(|name| name.as_ref().into());
        let settings = Settings { launch, intervals: 0, one_in: 1, full_spread: false };
        Builder { names: names.collect(), settings }
    }

    /// The null recorder: a kernel that gets it records nothing. Touches no driver.
    pub fn off() -> Self {
        Self { argument: Argument::default(), storage: None }
    }

    /// Whether this is the [null recorder](Self::off), which has no report. Touches no driver.
    pub fn is_off(&self) -> bool {
        self.storage.is_none()
    }

    /// Everything recorded since the last reset. **Waits** for the recorder's stream, and for no
    /// other: let launches on other streams finish first. One that has not started leaves no sign
    /// in the report.
    ///
    /// The buffer is read in pieces, so nothing may write to it meanwhile. `&mut self` rules out a
    /// launch or a reset, but not another thread's replay of a graph that uses the recorder.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] if the recorder is [off](Self::off). [`Error::Capturing`] if the
    /// stream is capturing. Those of the driver, such as a kernel's fault.
    pub fn report(&mut self) -> Result<Report> {
        let rule = "`Recorder::off` has nothing to report: make the recorder with `Recorder::new`";
        let Storage { names, layout, buffer } =
            self.storage.as_ref().ok_or(Error::InvalidSetting { rule })?;
        decode(layout, names, &|first, words| buffer.read(first, words))
    }

    /// Forgets the launches queued on the recorder's stream so far. Does not wait.
    ///
    /// The clearing is queued on that stream, so it can wipe all or part of a launch on another,
    /// even a later one. Let such launches finish first, and synchronize the recorder's stream
    /// before the next.
    ///
    /// # Errors
    /// [`Error::Capturing`] if the stream is capturing. Those of the driver.
    pub fn reset(&self) -> Result<()> {
        self.storage.as_ref().map_or(Ok(()), |storage| storage.buffer.clear())
    }
}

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
    settings: Settings,
}

impl Builder {
    /// Records only one block in `n`, from 1 to 1024, for a kernel whose blocks are so short that
    /// the timer slows it. The other blocks touch no memory, but each of their warps still runs about
    /// 25 instructions, and three for each region. A block in the sample does more than most do by
    /// default on a large grid, so choose a large `n`, such as 64.
    ///
    /// Every launch records the same blocks, so a single unusual one is likely to be missed. Counts and
    /// totals are of those blocks alone, while shares and times per call stand for the whole grid.
    /// The blocks cover a stride in the kernel's work evenly if it divides `n`. Others even out as
    /// the grid grows, and a second run with another `n` is the check. Block 0 always records, so
    /// work that only it does weighs `n` times too much.
    pub fn sample_one_in(mut self, n: u32) -> Self {
        self.settings.one_in = n;
        self
    }

    /// Also keeps each recording warp's first `per_warp` calls as
    /// [intervals](super::Report::intervals), at 64 bytes each. Later calls are still in the totals.
    /// Intervals cost several times as much while two launches share the recorder.
    pub fn intervals(mut self, per_warp: usize) -> Self {
        self.settings.intervals = per_warp;
        self
    }

    /// Takes the [spread](super::Row::across_warps) from every block of a large grid too, so that
    /// its `max` finds a single slow one, as intervals also can. That slows a kernel with short
    /// blocks far more.
    pub fn full_spread(mut self) -> Self {
        self.settings.full_spread = true;
        self
    }

    /// Makes the recorder, with its buffer on the stream's device. **Waits** for the stream.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] for no names or more than 32, an impossible launch, a sampling
    /// rate out of range, or a buffer over 8 GiB.
    /// [`Error::Capturing`] if the stream is capturing. Those of the driver.
    pub fn build(self, stream: &Arc<CudaStream>) -> Result<Recorder> {
        let layout = Layout::new(self.names.len(), self.settings)?;
        let buffer = Buffer::zeroed(stream, layout.words())?;
        let argument = layout.argument(buffer.address());
        Ok(Recorder { argument, storage: Some(Storage { names: self.names, layout, buffer }) })
    }
}
