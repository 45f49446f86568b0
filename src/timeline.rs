//! Where work runs and whose clock times it. All driver calls and all `unsafe` are under here.

mod capabilities;
pub(crate) mod cuda;
pub(crate) mod host;
mod mark;
#[cfg(feature = "opencl")]
pub(crate) mod opencl;
mod target;

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;

pub use capabilities::Capabilities;
pub use cuda::driver::cuda_available;
pub(crate) use mark::Mark;
pub use mark::Stage;
pub use target::{AsTimeline, TagTarget};
pub(crate) use target::{On, Place};

use cuda::context::Held;

/// A CUDA stream, an OpenCL queue (feature `opencl`) or the CPU, chosen at run time.
///
/// Everything that takes a timeline also takes an `Arc<CudaStream>`, so this type is needed only
/// to time the host or OpenCL, to choose between them, or to wait [asleep](Self::sleeping). It
/// keeps its stream or queue alive. No method waits.
///
/// ```
/// use gpu_timer::cudarc::driver::CudaContext;
/// use gpu_timer::{GpuTimer, Timeline, cuda_available};
///
/// let timeline = if cuda_available() {
///     Timeline::new(CudaContext::new(0)?.default_stream())
/// } else {
///     Timeline::host()
/// };
/// println!("{}", GpuTimer::start(&timeline));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Timeline {
    backend: Backend,
    wait: Wait,
}

#[derive(Clone, Debug)]
enum Backend {
    Host,
    Cuda(Held<CudaStream>),
    #[cfg(feature = "opencl")]
    OpenCl(Arc<opencl::queue::Queue>),
}

/// What a thread does once a brief poll has not found the device finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    Driver,
    Sleep,
}

/// Sleeps for a hundredth of the time `waited` so far, so a long wait ends about 1% late.
pub(crate) fn nap(waited: Duration) {
    const LONGEST: Duration = Duration::from_millis(10);
    std::thread::sleep((waited / 100).min(LONGEST));
}

impl Timeline {
    /// The timeline of a stream, or of anything else that is [`AsTimeline`].
    pub fn new(on: impl AsTimeline) -> Self {
        on.to_timeline()
    }

    /// The CPU's monotonic clock, as [`std::time::Instant`] reads it.
    pub fn host() -> Self {
        Self { backend: Backend::Host, wait: Wait::Driver }
    }

    /// The same timeline, but reads sleep where the driver would spin.
    ///
    /// A long wait then costs almost no CPU, which suits servers, and returns about 1% later.
    /// The reading is taken on the device and does not change.
    ///
    /// ```
    /// # use gpu_timer::{GpuTimer, Timeline};
    /// # let stream = Timeline::host();
    /// let t = GpuTimer::start(Timeline::new(&stream).sleeping());
    /// ```
    #[must_use = "this returns a new timeline and leaves the old one as it is"]
    pub fn sleeping(&self) -> Self {
        Self { wait: Wait::Sleep, ..self.clone() }
    }

    /// Whether readings are CPU time and not device time.
    pub fn is_host(&self) -> bool {
        matches!(self.backend, Backend::Host)
    }

    pub(crate) fn stream(&self) -> Option<&Arc<CudaStream>> {
        match &self.backend {
            Backend::Cuda(stream) => Some(stream),
            _ => None,
        }
    }

    pub(crate) fn place(&self) -> Place<'_> {
        let on = match &self.backend {
            Backend::Host => On::Host,
            Backend::Cuda(stream) => On::Cuda(stream),
            #[cfg(feature = "opencl")]
            Backend::OpenCl(queue) => On::OpenCl(queue),
        };
        Place { on, wait: self.wait }
    }
}

impl From<Arc<CudaStream>> for Timeline {
    fn from(stream: Arc<CudaStream>) -> Self {
        Self { backend: Backend::Cuda(Held::new(stream)), wait: Wait::Driver }
    }
}

impl From<&Arc<CudaStream>> for Timeline {
    fn from(stream: &Arc<CudaStream>) -> Self {
        stream.clone().into()
    }
}
