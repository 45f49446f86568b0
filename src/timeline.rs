//! Where work runs and whose clock times it.

mod capabilities;
#[cfg(feature = "opencl")]
mod opencl;
mod raw;
mod target;

use std::sync::Arc;

use cudarc::driver::CudaStream;

pub use capabilities::Capabilities;
pub(crate) use target::TimelineRef;
pub use target::{AsTimeline, TagTarget};

use crate::backend::{Stream, Wait, cuda, host::Host};

/// A CUDA or HIP stream, an OpenCL queue or the CPU, chosen at run time.
///
/// Everything that takes a timeline also takes an `Arc<CudaStream>`, so this type is needed only
/// to time anything else, to choose at run time, to give one a [name](Self::named), or to wait
/// [asleep](Self::sleeping). It keeps its stream or queue alive, unless that is a
/// [raw one](Self::from_cuda_stream). No method waits.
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
    stream: Stream,
    wait: Wait,
    name: Option<Arc<str>>,
}

impl Timeline {
    /// The timeline of a stream, or of anything else that is [`AsTimeline`].
    pub fn new(on: impl AsTimeline) -> Self {
        on.into_timeline()
    }

    /// The CPU's monotonic clock, as [`std::time::Instant`] reads it.
    pub fn host() -> Self {
        Self::of(Stream::Host(Host))
    }

    /// The same timeline, but reads sleep where the driver would spin.
    ///
    /// A read polls for 50 µs, and by default then keeps a core busy in the driver. Here it sleeps
    /// between polls, for 1% of the time waited so far and at most 10 ms, which suits servers.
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

    /// The same timeline with a name, which its scopes give as their track in a trace and in their
    /// log lines. Scopes on the same stream under another name, or none, have a track of their own.
    ///
    /// ```
    /// # use gpu_timer::{Timeline, scope};
    /// # let stream = Timeline::host();
    /// let upload = Timeline::new(&stream).named("upload");
    /// scope!(&upload, "copy"); // logs "copy: 1.23 ms (upload)"
    /// ```
    #[must_use = "this returns a new timeline and leaves the old one as it is"]
    pub fn named(&self, name: impl AsRef<str>) -> Self {
        Self { name: Some(name.as_ref().into()), ..self.clone() }
    }

    #[inline]
    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref()
    }

    /// Whether readings are CPU time and not device time.
    pub fn is_host(&self) -> bool {
        matches!(self.stream, Stream::Host(_))
    }

    fn of(stream: Stream) -> Self {
        Self { stream, wait: Wait::Driver, name: None }
    }

    #[inline]
    pub(crate) fn as_ref(&self) -> TimelineRef<'_> {
        TimelineRef { stream: self.stream.as_ref(), wait: self.wait, name: self.name() }
    }
}

impl From<Arc<CudaStream>> for Timeline {
    fn from(stream: Arc<CudaStream>) -> Self {
        Self::of(Stream::Cuda(cuda::Stream::new(stream)))
    }
}

impl From<&mut Arc<CudaStream>> for Timeline {
    fn from(stream: &mut Arc<CudaStream>) -> Self {
        stream.clone().into()
    }
}

impl From<&Arc<CudaStream>> for Timeline {
    fn from(stream: &Arc<CudaStream>) -> Self {
        stream.clone().into()
    }
}
