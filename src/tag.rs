//! One point in a stream's order.

use std::ops::Sub;
use std::time::Duration;

use cudarc::driver::CudaEvent;

use crate::error::Result;
use crate::timeline::cuda::event::Event;
use crate::timeline::{Mark, TagTarget, Wait};

/// One point in a stream's order. Subtract two to get the time between them.
///
/// Tags on two streams of one context subtract. A tag keeps its context alive, so it stays
/// readable after the stream and the context have been dropped. `Debug` and `Drop` never wait.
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
    /// Marks the point behind all the work queued so far. Does not wait.
    ///
    /// # Errors
    /// [`Capturing`](crate::Error::Capturing), [`DriverTooOld`](crate::Error::DriverTooOld), or a
    /// failed [driver call](crate::Error::Driver).
    pub fn record(on: impl TagTarget) -> Result<Self> {
        let place = on.locate();
        let mut mark = place.mark(None)?;
        place.record(&mut mark)?;
        Ok(Self { mark, wait: place.wait })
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
    /// [`TimingDisabled`](crate::Error::TimingDisabled) if the event has timing off, as those from
    /// `record_event(None)` do, or was never recorded. Otherwise as for [`record`](Self::record).
    pub fn from_event(event: CudaEvent) -> Result<Self> {
        Ok(Self { mark: Mark::Cuda(Event::adopt(event)?), wait: Wait::Driver })
    }

    /// The time from `earlier` to this tag, as `&self - &earlier` gives it. **Waits** for both,
    /// asleep if either is from a [sleeping](crate::Timeline::sleeping) timeline.
    ///
    /// # Errors
    /// [`Reversed`](crate::Error::Reversed), [`DifferentClocks`](crate::Error::DifferentClocks), or
    /// a failed [driver call](crate::Error::Driver), which is how a kernel's fault shows.
    pub fn duration_since(&self, earlier: &Tag) -> Result<Duration> {
        self.mark.since(&earlier.mark, self.wait.max(earlier.wait))
    }

    /// The time from `earlier` to this tag, or `None` until the device has reached both. Never
    /// waits.
    ///
    /// # Errors
    /// As for [`duration_since`](Self::duration_since).
    pub fn try_duration_since(&self, earlier: &Tag) -> Result<Option<Duration>> {
        self.mark.try_since(&earlier.mark)
    }
}

/// [`Tag::duration_since`]. **Waits.**
impl Sub for &Tag {
    type Output = Result<Duration>;

    fn sub(self, earlier: Self) -> Result<Duration> {
        self.duration_since(earlier)
    }
}
