//! The types that can stand for a timeline in a call.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::{Timeline, Wait};

/// What can be timed: an `Arc<CudaStream>`, a [`Timeline`], a reference to either, or an `Option`
/// of one, where `None` is the host. Sealed.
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
    note = "for an OpenCL queue, make a timeline first: `Timeline::from_opencl(&queue)?`"
)]
pub trait AsTimeline: TagTarget + sealed::Own {}

/// Where a [`Tag`](crate::Tag) can be recorded: anything [`AsTimeline`], and also a bare
/// `CudaStream`, since a tag does not keep its stream. Sealed.
#[diagnostic::on_unimplemented(
    note = "pass a `&CudaStream` or a `&Timeline`; for an OpenCL queue, make a timeline first: `Timeline::from_opencl(&queue)?`"
)]
pub trait TagTarget: sealed::Locate {}

impl<T: sealed::Own> AsTimeline for T {}
impl<T: sealed::Locate> TagTarget for T {}

/// A borrowed timeline.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub(crate) on: On<'a>,
    pub(crate) wait: Wait,
}

#[derive(Clone, Copy)]
pub(crate) enum On<'a> {
    Host,
    Cuda(&'a CudaStream),
    #[cfg(feature = "opencl")]
    OpenCl(&'a Arc<super::opencl::queue::Queue>),
}

mod sealed {
    pub trait Locate {
        fn locate(&self) -> super::Place<'_>;
    }

    pub trait Own: Locate {
        fn to_timeline(&self) -> super::Timeline;
    }
}

use sealed::{Locate, Own};

impl Locate for CudaStream {
    fn locate(&self) -> Place<'_> {
        Place { on: On::Cuda(self), wait: Wait::Driver }
    }
}

impl Locate for Arc<CudaStream> {
    fn locate(&self) -> Place<'_> {
        CudaStream::locate(self)
    }
}

impl Locate for Timeline {
    fn locate(&self) -> Place<'_> {
        self.place()
    }
}

impl<T: Locate> Locate for &T {
    fn locate(&self) -> Place<'_> {
        T::locate(self)
    }
}

impl<T: Locate> Locate for Option<T> {
    fn locate(&self) -> Place<'_> {
        self.as_ref().map_or(Place { on: On::Host, wait: Wait::Driver }, T::locate)
    }
}

impl Own for Arc<CudaStream> {
    fn to_timeline(&self) -> Timeline {
        self.into()
    }
}

impl Own for Timeline {
    fn to_timeline(&self) -> Timeline {
        self.clone()
    }
}

impl<T: Own> Own for &T {
    fn to_timeline(&self) -> Timeline {
        T::to_timeline(self)
    }
}

impl<T: Own> Own for Option<T> {
    fn to_timeline(&self) -> Timeline {
        self.as_ref().map_or_else(Timeline::host, T::to_timeline)
    }
}
