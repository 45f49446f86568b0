//! What a timeline's tags are made of, and how fine they are.

use std::time::Duration;

use super::Timeline;

/// What a [`Timeline`] claims of its tags, untested. [`check::clock`](crate::check::clock) says so
/// if it sees a clock far coarser than it claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    native: bool,
    resolution: Option<Duration>,
}

impl Capabilities {
    /// Whether the back end has a tag of its own, as CUDA, HIP and the host do: SYCL's aspect
    /// `ext_oneapi_queue_profiling_tag`. OpenCL's are a fallback, built from a marker.
    pub fn is_native(&self) -> bool {
        self.native
    }

    /// The clock's step: 500 ns for CUDA and 1 µs for HIP, as documented, the device's claim for
    /// OpenCL, and the smallest seen for the host. `None` if the device claims none, or none was seen.
    pub fn resolution(&self) -> Option<Duration> {
        self.resolution
    }
}

impl Timeline {
    /// Whether tags here are native or a fallback, and their resolution. Does not wait.
    ///
    /// ```
    /// assert!(gpu_timer::Timeline::host().capabilities().is_native());
    /// ```
    pub fn capabilities(&self) -> Capabilities {
        let stream = self.stream.as_ref();
        Capabilities { native: stream.is_native(), resolution: stream.resolution() }
    }
}
