//! The types that can stand for a timeline in a call.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::Timeline;
use crate::backend::{StreamRef, Wait};

/// What can be timed: an `Arc<CudaStream>`, a [`Timeline`], a `&` or `&mut` to either, or an
/// `Option` of one, where `None` is the host. Sealed.
///
/// ```
/// use gpu_timer::cudarc::driver::CudaStream;
/// use gpu_timer::{AsTimeline, scope};
///
/// fn prove(on: impl AsTimeline) {
///     scope!(&on, "prove");
/// }
/// prove(None::<std::sync::Arc<CudaStream>>);
/// ```
#[diagnostic::on_unimplemented(
    note = "pass an `&Arc<CudaStream>` or a `&Timeline`: a timer keeps its stream alive, which a bare `&CudaStream` cannot do",
    note = "for any other stream or queue, make a timeline first: `Timeline::from_cuda_stream`, `from_hip_stream` or `from_opencl`"
)]
pub trait AsTimeline: TagTarget + sealed::ToTimeline {}

/// Where a [`Tag`](crate::Tag) can be recorded: anything [`AsTimeline`], and also a bare
/// `CudaStream`, since a tag does not keep its stream. Sealed.
#[diagnostic::on_unimplemented(
    note = "pass a `&CudaStream` or a `&Timeline`; for any other stream or queue, make a timeline first: `Timeline::from_cuda_stream`, `from_hip_stream` or `from_opencl`"
)]
pub trait TagTarget: sealed::AsTimelineRef {}

impl<T: sealed::ToTimeline> AsTimeline for T {}
impl<T: sealed::AsTimelineRef> TagTarget for T {}

/// A borrowed timeline.
#[derive(Clone, Copy)]
pub struct TimelineRef<'a> {
    pub(crate) stream: StreamRef<'a>,
    pub(crate) wait: Wait,
    #[cfg_attr(not(feature = "profile"), expect(dead_code))]
    pub(crate) name: Option<&'a Arc<str>>,
}

impl<'a> TimelineRef<'a> {
    fn of(stream: StreamRef<'a>) -> Self {
        Self { stream, wait: Wait::Driver, name: None }
    }
}

mod sealed {
    pub trait AsTimelineRef {
        fn timeline_ref(&self) -> super::TimelineRef<'_>;
    }

    pub trait ToTimeline: AsTimelineRef {
        fn to_timeline(&self) -> super::Timeline;

        fn into_timeline(self) -> super::Timeline
        where
            Self: Sized,
        {
            self.to_timeline()
        }
    }
}

use sealed::{AsTimelineRef, ToTimeline};

impl AsTimelineRef for CudaStream {
    fn timeline_ref(&self) -> TimelineRef<'_> {
        TimelineRef::of(StreamRef::Cuda(self))
    }
}

impl AsTimelineRef for Arc<CudaStream> {
    fn timeline_ref(&self) -> TimelineRef<'_> {
        CudaStream::timeline_ref(self)
    }
}

impl AsTimelineRef for Timeline {
    fn timeline_ref(&self) -> TimelineRef<'_> {
        self.as_ref()
    }
}

impl<T: AsTimelineRef> AsTimelineRef for &T {
    fn timeline_ref(&self) -> TimelineRef<'_> {
        T::timeline_ref(self)
    }
}

impl<T: AsTimelineRef> AsTimelineRef for &mut T {
    fn timeline_ref(&self) -> TimelineRef<'_> {
        T::timeline_ref(self)
    }
}

impl<T: AsTimelineRef> AsTimelineRef for Option<T> {
    fn timeline_ref(&self) -> TimelineRef<'_> {
        self.as_ref().map_or(TimelineRef::of(StreamRef::HOST), T::timeline_ref)
    }
}

impl ToTimeline for Arc<CudaStream> {
    fn to_timeline(&self) -> Timeline {
        self.into()
    }
}

impl ToTimeline for Timeline {
    fn to_timeline(&self) -> Timeline {
        self.clone()
    }

    fn into_timeline(self) -> Timeline {
        self
    }
}

impl<T: ToTimeline> ToTimeline for &T {
    fn to_timeline(&self) -> Timeline {
        T::to_timeline(self)
    }
}

impl<T: ToTimeline> ToTimeline for &mut T {
    fn to_timeline(&self) -> Timeline {
        T::to_timeline(self)
    }
}

impl<T: ToTimeline> ToTimeline for Option<T> {
    fn to_timeline(&self) -> Timeline {
        self.as_ref().map_or_else(Timeline::host, T::to_timeline)
    }
}
