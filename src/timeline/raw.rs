//! Making a timeline from a stream that another library owns.
#![allow(unsafe_code, reason = "a raw handle is the caller's promise")]

use std::ffi::c_void;

use super::Timeline;
use crate::backend::{Stream, cuda};
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;

impl Timeline {
    /// The timeline of a `cudaStream_t` or `CUstream` that another library owns. Does not wait.
    ///
    /// It finds the stream's own context, primary or not, and leaves the thread's current one as it
    /// is. The null, legacy and per-thread handles mean those of the context that is current now.
    /// Neither the stream nor its context is ever destroyed.
    ///
    /// ```no_run
    /// use gpu_timer::{GpuTimer, Timeline};
    /// # let raw = std::ptr::null_mut();
    ///
    /// // SAFETY: the stream's owner keeps it for the rest of the program.
    /// let s = unsafe { Timeline::from_cuda_stream(raw) }?;
    /// let t = GpuTimer::start(&s);
    /// // have the owner launch kernels
    /// println!("{t}");
    /// # Ok::<(), gpu_timer::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Unsupported`] if there is no driver or device, or a failed
    /// [driver call](Error::Driver), as for the null stream while no context is current.
    ///
    /// # Safety
    /// `raw` is a valid stream until the timeline, and each timer and scope on it, is dropped.
    ///
    /// A primary context, which is the runtime API's, is retained and only must not be reset. Any
    /// other must also outlive the timeline's tags. A profiler uses it until it is dropped, or until
    /// a report that waits finds the context's timelines, tags and graphs all gone.
    pub unsafe fn from_cuda_stream(raw: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise carries over.
        let stream = unsafe { cuda::borrowed::stream(raw.cast()) }?;
        Ok(Self::of(Stream::Cuda(stream)))
    }

    /// The timeline of a `hipStream_t`, on AMD's HIP 6 or 7. Does not wait.
    ///
    /// The null, legacy and per-thread handles mean those of the device that is current now. The
    /// stream is never destroyed. The [manual](crate::manual::other_streams#hip) says what differs
    /// from CUDA.
    ///
    /// A read always sleeps, because HIP's own wait can break a capture. The thread's current
    /// device and `hipGetLastError` stay as they were, but `hipErrorNotReady` is cleared. Once a
    /// HIP timeline has been made, timers and scopes on HIP fail in a forked child.
    ///
    /// # Errors
    /// [`Error::HipMissing`], [`Error::Unsupported`] for another version of the runtime or in a
    /// forked child, or [`Error::Hip`], as where there is no device.
    ///
    /// # Safety
    /// `raw` is a valid stream until the timeline, and each timer and scope on it, is dropped. Its
    /// device is not reset while those, its tags or a profiler that timed a scope on it are left.
    #[cfg(feature = "hip")]
    pub unsafe fn from_hip_stream(raw: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise carries over.
        let stream = unsafe { crate::backend::hip::Stream::new(raw) }?;
        Ok(Self::of(Stream::Hip(stream)))
    }
}
