//! What a back end must do, and the only dispatch over back ends.
//!
//! Every driver call is under this module, and so is all `unsafe` but `Timeline`'s constructors from
//! raw handles. A new back end is a folder that implements the traits below, an arm in `dispatch!`
//! and its enums, and a constructor on `Timeline`.

pub(crate) mod bench;
pub(crate) mod cuda;
#[cfg(feature = "profile")]
pub(crate) mod exit;
#[cfg(feature = "profile")]
pub(crate) mod fork;
#[cfg(feature = "hip")]
pub(crate) mod hip;
pub(crate) mod host;
#[cfg(feature = "profile")]
pub(crate) mod kernels;
#[cfg(feature = "opencl")]
pub(crate) mod opencl;
#[cfg(feature = "profile")]
pub(crate) mod profile;
mod reading;

use std::time::Duration;

use crate::error::{Error, Result};
use crate::output::card::Card;
#[cfg(feature = "profile")]
use {
    kernels::{Listener, StreamNumber, Tracer},
    profile::{Capture, ClockId, Device, StreamId},
    std::sync::Arc,
};

#[cfg(feature = "profile")]
pub(crate) use cuda::retired::free_unused as free_unused_stamps;

/// A stream of work in order: a CUDA or HIP stream, an OpenCL queue or the host's own thread.
trait Backend {
    type Mark: BackendMark;

    /// Whether its marks are the back end's own timing primitive, and not built from another.
    const IS_NATIVE: bool;
    /// The step of its clock.
    fn resolution(&self) -> Option<Duration>;
    /// Whether the same handle means another stream on every thread.
    fn is_per_thread(&self) -> bool {
        false
    }

    /// A mark that is not yet recorded.
    fn new_mark(&self) -> Result<Self::Mark>;
    /// Whether a mark that was made elsewhere can be recorded here.
    fn can_record(&self, mark: &Self::Mark) -> bool;
    /// Moves the mark behind all the work queued so far. Does not wait.
    fn record(&self, mark: &mut Self::Mark) -> Result<()>;

    /// Queues work whose end the driver stamps by itself, to check marks against.
    fn reference_work(&self) -> Result<Option<Self::Mark>> {
        Ok(None)
    }
    /// The device that a result is from. `None` for the host, and where no tool asks for it.
    fn card(&self) -> Result<Option<Card>>;
    /// What it has for a benchmark, with no flush unless `cold`. Marks alone will do.
    fn bench_parts(&self, _cold: bool) -> Result<bench::Parts<'_>> {
        Ok(bench::Parts::default())
    }
}

/// What a profiler needs besides. It times the host by itself, which answers `None`.
#[cfg(feature = "profile")]
trait ProfiledBackend: Backend {
    /// Its clock, and the driver's handle for it.
    fn id(&self) -> Option<(ClockId, usize)>;
    /// Sync points and, where the back end has them, graph stamps.
    fn open_device(&self) -> Result<Option<Arc<dyn Device>>>;
    /// Whether its work shows in [kernel records](kernels), so that its scopes can do without marks.
    fn has_kernel_records(&self) -> bool {
        false
    }
    /// What those records call it. It must not be capturing. Does not wait.
    fn number(&self) -> Option<StreamNumber> {
        None
    }
    fn capture(&self) -> Result<Capture> {
        Ok(Capture::None)
    }
    /// [`record`](Backend::record), for a caller that has just seen that there is no capture.
    fn record_uncaptured(&self, mark: &mut Self::Mark) -> Result<()> {
        self.record(mark)
    }
}

/// A point in a stream's order. Reading two on different clocks is [`Error::DifferentClocks`].
trait BackendMark: Sized {
    /// Another mark for the same streams.
    fn sibling(&self) -> Result<Self>;
    /// Waits for both marks.
    fn since(&self, start: &Self, wait: Wait) -> Result<Duration>;
    /// `None` until the device has reached both marks. Never waits.
    fn try_since(&self, start: &Self) -> Result<Option<Duration>>;
    /// [`try_since`](Self::try_since) at its cheapest, which may not notice a fault.
    #[cfg(feature = "profile")]
    fn poll_since(&self, start: &Self) -> Result<Option<Duration>> {
        self.try_since(start)
    }
    /// Where a finished mark lies on the device's clock, in nanoseconds. `None` if the driver tells
    /// only distances, and `anchor`, a recent sync point, has no time yet.
    #[cfg(feature = "profile")]
    fn locate(&self, _anchor: &Self, _anchor_time: Option<i64>) -> Result<Option<i64>> {
        Ok(None)
    }
    /// Waits for the mark, and gives the device's clock at that stage of its command.
    fn stamp(&self, _: Stage, _: Wait) -> Result<Duration> {
        Err(Error::Unsupported {
            what: "only OpenCL stamps the stages of a command; subtract two tags instead",
        })
    }
}

/// A moment in the life of a command, for [`Tag::profiling_info`](crate::Tag::profiling_info).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The host put it in the queue: `CL_PROFILING_COMMAND_QUEUED`.
    Queued,
    /// The driver gave it to the device: `CL_PROFILING_COMMAND_SUBMIT`.
    Submitted,
    /// The device began it: `CL_PROFILING_COMMAND_START`.
    Start,
    /// The device finished it: `CL_PROFILING_COMMAND_END`. This is the point that a tag marks.
    End,
}

/// What a thread does once a brief poll has not found the device finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    Driver,
    Sleep,
}

/// How long a read polls before it makes a real wait, whose fixed cost no longer matters by then.
const POLL: Duration = Duration::from_micros(50);

/// Sleeps for a hundredth of the time `waited` so far, so a long wait ends about 1% late.
pub(crate) fn nap(waited: Duration) {
    const LONGEST: Duration = Duration::from_millis(10);
    std::thread::sleep((waited / 100).min(LONGEST));
}

/// Fails where [`subscribe`] would for want of a driver or a library. Starts nothing.
#[cfg(feature = "profile")]
pub(crate) fn find_tracer() -> Result<()> {
    #[cfg(feature = "cupti")]
    return cuda::cupti::find();
    #[cfg(not(feature = "cupti"))]
    Err(NO_CUPTI)
}

#[cfg(all(feature = "profile", not(feature = "cupti")))]
const NO_CUPTI: Error =
    Error::Unsupported { what: "kernel mode needs gpu-timer's feature `cupti`" };

/// Starts tracing every launch of the process. **Waits** for all the work that is queued.
#[cfg(feature = "profile")]
pub(crate) fn subscribe(listener: Arc<dyn Listener>) -> Result<Arc<dyn Tracer>> {
    #[cfg(feature = "cupti")]
    return Ok(Arc::new(cuda::cupti::Subscription::new(listener)?));
    #[cfg(not(feature = "cupti"))]
    {
        drop(listener);
        Err(NO_CUPTI)
    }
}

/// A stream of any back end, kept alive.
#[derive(Clone, Debug)]
pub(crate) enum Stream {
    Host(host::Host),
    Cuda(cuda::Stream),
    #[cfg(feature = "hip")]
    Hip(hip::Stream),
    #[cfg(feature = "opencl")]
    OpenCl(opencl::Stream),
}

/// A borrowed stream of any back end.
#[derive(Clone, Copy)]
pub(crate) enum StreamRef<'a> {
    Host(&'a host::Host),
    Cuda(&'a cudarc::driver::CudaStream),
    #[cfg(feature = "hip")]
    Hip(&'a hip::Stream),
    #[cfg(feature = "opencl")]
    OpenCl(&'a opencl::Stream),
}

/// A mark of any back end. It can be recorded again and again.
#[derive(Debug)]
pub(crate) enum Mark {
    Host(std::time::Instant),
    Cuda(cuda::event::Event),
    #[cfg(feature = "hip")]
    Hip(hip::event::Event),
    #[cfg(feature = "opencl")]
    OpenCl(opencl::event::Event),
}

/// Evaluates an expression for whichever back end a value is of, with one arm for each.
///
/// `as Enum, wrap` names the same back end's variant of another enum. `and (..) else ..` opens a
/// second value too, and says what to give if that is of another back end.
macro_rules! dispatch {
    ($Enum:ident($inner:pat) = $value:expr, $($rest:tt)*) => {
        match $value {
            $Enum::Host($inner) => dispatch!(@Host $($rest)*),
            $Enum::Cuda($inner) => dispatch!(@Cuda $($rest)*),
            #[cfg(feature = "hip")]
            $Enum::Hip($inner) => dispatch!(@Hip $($rest)*),
            #[cfg(feature = "opencl")]
            $Enum::OpenCl($inner) => dispatch!(@OpenCl $($rest)*),
        }
    };
    (@$arm:ident $wrap:ident as $Enum:ident => $body:expr) => {{
        let $wrap = $Enum::$arm;
        $body
    }};
    (@$arm:ident $Enum:ident($inner:pat) = $value:expr => $body:expr, else $other:expr) => {
        if let $Enum::$arm($inner) = $value { $body } else { $other }
    };
    (@$arm:ident => $body:expr) => { $body };
}

impl Stream {
    #[inline]
    pub(crate) fn as_ref(&self) -> StreamRef<'_> {
        dispatch!(Stream(stream) = self, borrowed as StreamRef => borrowed(stream))
    }
}

impl<'a> StreamRef<'a> {
    pub(crate) const HOST: Self = Self::Host(&host::Host);

    pub(crate) fn is_native(self) -> bool {
        fn of<B: Backend>(_: &B) -> bool {
            B::IS_NATIVE
        }
        dispatch!(Self(stream) = self, => of(stream))
    }

    pub(crate) fn resolution(self) -> Option<Duration> {
        dispatch!(Self(stream) = self, => stream.resolution())
    }

    /// The calling thread, if this is another stream on every thread.
    #[inline]
    pub(crate) fn thread(self) -> Option<u64> {
        dispatch!(Self(stream) = self, => stream.is_per_thread()).then(host::thread_number)
    }

    /// Whether both borrow the same object.
    #[inline]
    pub(crate) fn is(self, other: Self) -> bool {
        dispatch!(Self(one) = self, Self(other) = other => std::ptr::eq(one, other), else false)
    }

    /// A mark to record here: `spare` if that can be, else a new one.
    #[inline]
    pub(crate) fn mark(self, spare: Option<Mark>) -> Result<Mark> {
        match spare.filter(|spare| self.can_record(spare)) {
            Some(spare) => Ok(spare),
            None => dispatch!(Self(stream) = self, mark as Mark => stream.new_mark().map(mark)),
        }
    }

    /// Two marks to record here, as [`mark`](Self::mark) gives them.
    pub(crate) fn pair(self, [first, second]: [Option<Mark>; 2]) -> Result<[Mark; 2]> {
        let first = self.mark(first)?;
        let second = second.filter(|spare| self.can_record(spare));
        let second = second.map_or_else(|| first.sibling(), Ok)?;
        Ok([first, second])
    }

    #[inline]
    fn can_record(self, mark: &Mark) -> bool {
        dispatch!(Self(stream) = self, Mark(mark) = mark => stream.can_record(mark), else false)
    }

    #[inline(always)]
    pub(crate) fn record(self, mark: &mut Mark) -> Result<()> {
        dispatch!(Self(stream) = self, Mark(mark) = mark => stream.record(mark), else MIXED.map(drop))
    }

    pub(crate) fn reference_work(self) -> Result<Option<Mark>> {
        dispatch!(Self(stream) = self, mark as Mark => Ok(stream.reference_work()?.map(mark)))
    }

    pub(crate) fn card(self) -> Result<Option<Card>> {
        dispatch!(Self(stream) = self, => stream.card())
    }

    pub(crate) fn bench_parts(self, cold: bool) -> Result<bench::Parts<'a>> {
        dispatch!(Self(stream) = self, => stream.bench_parts(cold))
    }
}

#[cfg(feature = "profile")]
impl StreamRef<'_> {
    #[inline]
    pub(crate) fn id(self) -> Option<StreamId> {
        let (clock, handle) = dispatch!(Self(stream) = self, => stream.id())?;
        Some(StreamId { handle, thread: self.thread(), clock })
    }

    pub(crate) fn open_device(self) -> Result<Option<Arc<dyn Device>>> {
        dispatch!(Self(stream) = self, => stream.open_device())
    }

    #[inline]
    pub(crate) fn has_kernel_records(self) -> bool {
        dispatch!(Self(stream) = self, => stream.has_kernel_records())
    }

    pub(crate) fn number(self) -> Option<StreamNumber> {
        dispatch!(Self(stream) = self, => stream.number())
    }

    #[inline]
    pub(crate) fn capture(self) -> Result<Capture> {
        dispatch!(Self(stream) = self, => stream.capture())
    }

    #[inline]
    pub(crate) fn record_uncaptured(self, mark: &mut Mark) -> Result<()> {
        dispatch!(Self(on) = self, Mark(mark) = mark => on.record_uncaptured(mark), else MIXED.map(drop))
    }
}

/// The reading between marks of two back ends.
const MIXED: Result<Duration> = Err(Error::DifferentClocks);

impl Mark {
    fn sibling(&self) -> Result<Self> {
        dispatch!(Self(one) = self, mark as Self => one.sibling().map(mark))
    }

    #[inline]
    pub(crate) fn since(&self, start: &Self, wait: Wait) -> Result<Duration> {
        dispatch!(Self(end) = self, Self(start) = start => end.since(start, wait), else MIXED)
    }

    #[inline]
    pub(crate) fn try_since(&self, start: &Self) -> Result<Option<Duration>> {
        dispatch!(Self(end) = self, Self(start) = start => end.try_since(start), else MIXED.map(Some))
    }

    #[cfg(feature = "profile")]
    #[inline]
    pub(crate) fn poll(&self, start: &Self) -> Result<Option<Duration>> {
        dispatch!(Self(end) = self, Self(start) = start => end.poll_since(start), else MIXED.map(Some))
    }

    pub(crate) fn stamp(&self, stage: Stage, wait: Wait) -> Result<Duration> {
        dispatch!(Self(mark) = self, => mark.stamp(stage, wait))
    }

    #[cfg(feature = "profile")]
    #[inline]
    pub(crate) fn locate(&self, anchor: &Self, time: Option<i64>) -> Result<Option<i64>> {
        dispatch!(Self(mark) = self, Self(anchor) = anchor => mark.locate(anchor, time), else Ok(None))
    }
}
