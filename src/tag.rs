//! One point in a stream's order.

use std::ops::Sub;
use std::time::Duration;

use cudarc::driver::CudaEvent;

use crate::backend::cuda::event::Event;
use crate::backend::{Mark, Stage, Wait};
use crate::error::{Error, Result};
use crate::timeline::{TagTarget, TimelineRef};

/// One point in a stream's order. Subtract two to get the time between them.
///
/// Tags on two streams or queues of one context and device subtract. A tag keeps what it needs
/// alive, so it stays readable after those have been dropped. `Debug` and `Drop` never wait.
///
/// For users of cuda.core: [`record`](Self::record) is `stream.record`, with timing always on, and
/// `&end - &start` includes `end.sync()`. In place of `end.is_done`, use
/// [`try_duration_since`](Self::try_duration_since). A negative difference is [`Error::Reversed`].
///
/// ```
/// use gpu_timer::Tag;
/// # let stream = gpu_timer::Timeline::host();
///
/// let a = Tag::record(&stream)?;
/// // launch kernels
/// let b = Tag::record(&stream)?;
/// println!("{}", gpu_timer::display((&b - &a)?));
/// # Ok::<(), gpu_timer::Error>(())
/// ```
#[derive(Debug)]
pub struct Tag {
    mark: Mark,
    wait: Wait,
}

impl Tag {
    /// Marks the point behind all the work queued so far. Does not wait, though it makes an event,
    /// which the driver can block as it does for [`GpuTimer::start`](crate::GpuTimer::start).
    ///
    /// # Errors
    /// [`Capturing`](Error::Capturing), [`DriverTooOld`](Error::DriverTooOld), or a
    /// failed [driver call](Error::Driver).
    pub fn record(on: impl TagTarget) -> Result<Self> {
        let TimelineRef { stream, wait, .. } = on.timeline_ref();
        let mut mark = stream.mark(None)?;
        stream.record(&mut mark)?;
        Ok(Self { mark, wait })
    }

    /// Takes over a cudarc event that has been recorded. Does not wait.
    ///
    /// ```no_run
    /// use gpu_timer::cudarc::driver::{CudaContext, sys::CUevent_flags::CU_EVENT_DEFAULT};
    ///
    /// let stream = CudaContext::new(0)?.default_stream();
    /// let tag = gpu_timer::Tag::from_event(stream.record_event(Some(CU_EVENT_DEFAULT))?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`TimingDisabled`](Error::TimingDisabled) if the event has timing off, as those from
    /// `record_event(None)` do, or was never recorded. Otherwise as for [`record`](Self::record).
    pub fn from_event(event: CudaEvent) -> Result<Self> {
        Ok(Self::at(Mark::Cuda(Event::adopt(event)?)))
    }

    /// A tag at the end of an OpenCL command, such as a kernel of yours. Does not wait.
    ///
    /// It retains the event and adds nothing to the queue, which the program may already have
    /// released. See [`profiling_info`](Self::profiling_info) for an example.
    ///
    /// Keep a [`Timeline`](crate::Timeline) for the queue, since an event keeps neither its queue nor
    /// its context valid. Without one, a read cannot sleep, and you must flush the queue before you
    /// poll with [`try_duration_since`](Self::try_duration_since). If a platform has several devices,
    /// whose clocks may differ, a difference with another queue's tag is also
    /// [`Unsupported`](Error::Unsupported). In a context with one device, either queue's timeline will do.
    ///
    /// # Errors
    /// [`TimingDisabled`](Error::TimingDisabled) if the command has ended and its queue was
    /// made without `CL_QUEUE_PROFILING_ENABLE`; for an unfinished command, that comes from the
    /// read. [`Unsupported`](Error::Unsupported) for a user event, or a failed
    /// [call](Error::OpenCl).
    #[cfg(feature = "opencl")]
    pub fn from_opencl_event(event: &opencl3::event::Event) -> Result<Self> {
        let event = crate::backend::opencl::event::Event::adopt(event)?;
        Ok(Self::at(Mark::OpenCl(event)))
    }

    pub(crate) fn at(mark: Mark) -> Self {
        Self { mark, wait: Wait::Driver }
    }

    /// The time from `earlier` to this tag, as `&self - &earlier` gives it. **Waits** for both,
    /// asleep if either is from a [sleeping](crate::Timeline::sleeping) timeline.
    ///
    /// # Errors
    /// [`Reversed`](Error::Reversed), [`DifferentClocks`](Error::DifferentClocks), or
    /// a failed [driver call](Error::Driver), which is how a kernel's fault shows.
    pub fn duration_since(&self, earlier: &Tag) -> Result<Duration> {
        self.mark.since(&earlier.mark, self.wait.max(earlier.wait)).map_err(Error::between_tags)
    }

    /// The time from `earlier` to this tag, or `None` until the device has reached both. Never
    /// waits.
    ///
    /// # Errors
    /// As for [`duration_since`](Self::duration_since).
    pub fn try_duration_since(&self, earlier: &Tag) -> Result<Option<Duration>> {
        self.mark.try_since(&earlier.mark).map_err(Error::between_tags)
    }

    /// When the tag's OpenCL command reached `stage`, counted from an origin that the device
    /// chooses: SYCL's `get_profiling_info`. **Waits** for the command to end.
    ///
    /// ```no_run
    /// # #[cfg(feature = "opencl")]
    /// # fn show(kernel_event: gpu_timer::opencl3::event::Event) -> gpu_timer::Result<()> {
    /// use gpu_timer::{Stage, Tag};
    ///
    /// let kernel = Tag::from_opencl_event(&kernel_event)?;
    /// let ran = kernel.profiling_info(Stage::End)? - kernel.profiling_info(Stage::Start)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Unsupported`](Error::Unsupported) on CUDA and the host, which have no such timestamps.
    /// On OpenCL, a failed command or call, or [`InvalidStamp`](Error) if the driver's
    /// timestamp for this stage is zero, out of order or overwritten.
    pub fn profiling_info(&self, stage: Stage) -> Result<Duration> {
        self.mark.stamp(stage, self.wait)
    }
}

/// [`Tag::duration_since`]. **Waits.**
impl Sub for &Tag {
    type Output = Result<Duration>;

    fn sub(self, earlier: Self) -> Result<Duration> {
        self.duration_since(earlier)
    }
}
