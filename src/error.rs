//! The crate's one error type.

mod cuda;
#[cfg(feature = "hip")]
mod hip;
#[cfg(feature = "opencl")]
mod opencl;

use std::fmt;
use std::time::Duration;

use cudarc::driver::DriverError;

#[cfg(feature = "opencl")]
pub use opencl::OpenClError;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no reading. Each message gives the cause and the fix.
///
/// ```
/// use gpu_timer::{Error, GpuTimer};
///
/// assert_eq!(GpuTimer::new().elapsed(), Err(Error::NotStarted));
/// assert!(format!("{:?}", Error::NotStarted).contains("make it with `GpuTimer::start`"));
/// ```
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum Error {
    /// The timer was read before it was started.
    NotStarted,
    /// A read that may not wait was made on a timer that has no end yet.
    StillRunning,
    /// The CUDA event has timing off, which is cudarc's default, or was never recorded; or the
    /// OpenCL queue has profiling off.
    TimingDisabled,
    /// The two ends are on different contexts, devices or back ends.
    DifferentClocks,
    /// The end is before the start: two tags were subtracted the wrong way round, or the device's
    /// clock ran backwards, as it is reported to under NVIDIA's Confidential Computing.
    #[non_exhaustive]
    Reversed {
        /// How much earlier the end is.
        by: Duration,
        /// Whether the crate recorded the two ends in order, so that the clock is at fault.
        #[doc(hidden)]
        recorded_in_order: bool,
    },
    /// The driver gave a reading that no `Duration` can hold, such as NaN.
    #[non_exhaustive]
    InvalidReading {
        /// What the driver gave.
        milliseconds: f32,
    },
    /// The event would be, or was, recorded inside a graph capture. The capture stays valid.
    Capturing,
    /// A timer on the per-thread stream would record its end on another thread, where the same
    /// handle means another stream.
    WrongThread,
    /// The driver is older than CUDA 11.4 (R470), the oldest that is supported.
    #[non_exhaustive]
    DriverTooOld {
        /// The driver's CUDA version as `cuDriverGetVersion` gives it: 11020 is 11.2.
        driver: u32,
    },
    /// A setting cannot be worked with.
    #[non_exhaustive]
    InvalidSetting {
        /// The rule that the setting breaks.
        rule: &'static str,
    },
    /// The timeline's back end cannot do this.
    #[non_exhaustive]
    Unsupported {
        /// What cannot be done, and what to do instead.
        what: &'static str,
    },
    /// A driver call failed.
    #[non_exhaustive]
    Driver {
        /// The call, such as `cuEventRecord`.
        call: &'static str,
        /// The driver's answer.
        source: DriverError,
    },
    /// Kernel mode found no libcupti, NVIDIA's profiling library.
    #[cfg(feature = "cupti")]
    CuptiMissing,
    /// Kernel mode found only a libcupti whose records it does not know how to read.
    #[cfg(feature = "cupti")]
    #[non_exhaustive]
    CuptiVersion {
        /// As `cuptiGetVersion` gives it.
        version: u32,
        /// Where the library is.
        path: &'static str,
    },
    /// Another tool has CUPTI, which serves one at a time.
    #[cfg(feature = "cupti")]
    CuptiInUse,
    /// A CUPTI call failed.
    #[cfg(feature = "cupti")]
    #[non_exhaustive]
    Cupti {
        /// The call, such as `cuptiActivityEnable`.
        call: &'static str,
        /// The `CUptiResult` that it gave.
        code: u32,
        /// The library's, as `cuptiGetVersion` gives it.
        version: u32,
        /// Where the library is.
        path: &'static str,
    },
    /// There is no `libamdhip64`, AMD's HIP runtime.
    #[cfg(feature = "hip")]
    HipMissing,
    /// A HIP call failed, or HIP has no device.
    #[cfg(feature = "hip")]
    #[non_exhaustive]
    Hip {
        /// The call, such as `hipEventRecord`.
        call: &'static str,
        /// The `hipError_t` that it gave.
        code: u32,
        /// The runtime's name for that, such as `hipErrorNoDevice`.
        name: &'static str,
    },
    /// An OpenCL call failed, or there is no OpenCL library.
    #[cfg(feature = "opencl")]
    #[non_exhaustive]
    OpenCl {
        /// The call, such as `clFlush`.
        call: &'static str,
        /// The driver's answer.
        source: OpenClError,
    },
    /// The OpenCL command behind a tag ended in an error, its own or an earlier command's.
    #[cfg(feature = "opencl")]
    #[non_exhaustive]
    CommandFailed {
        /// The command's execution status.
        source: OpenClError,
    },
    /// The OpenCL driver gave a finished command a stamp that is zero, out of order or overwritten.
    #[cfg(feature = "opencl")]
    #[non_exhaustive]
    InvalidStamp {
        /// The stamp that was needed, such as `CL_PROFILING_COMMAND_START`.
        name: &'static str,
    },
}

impl Error {
    /// The end of an interval was recorded after its start, but stamped `by` before it.
    pub(crate) fn reversed(by: Duration) -> Self {
        Self::Reversed { by, recorded_in_order: true }
    }

    /// Whether the context can do no more work.
    #[cfg(feature = "cupti")]
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Driver { source, .. } if cuda::fatal_advice(source.0 as u32).is_some())
    }

    /// The same error for two tags, whose order the user chose.
    pub(crate) fn between_tags(self) -> Self {
        match self {
            Self::Reversed { by, .. } => Self::Reversed { by, recorded_in_order: false },
            other => other,
        }
    }
}

/// [`Error::InvalidSetting`] unless the rule holds.
pub(crate) fn require(holds: bool, rule: &'static str) -> Result<()> {
    holds.then_some(()).ok_or(Error::InvalidSetting { rule })
}

/// The oldest CUDA that cudarc has bindings for.
pub(crate) const OLDEST_CUDA: u32 = 11040;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted => {
                f.write_str("timer not started: make it with `GpuTimer::start`, or call `restart`")
            }
            Self::StillRunning => f.write_str(
                "the timer is still running: call `stop` before `try_elapsed`, or wait with `elapsed`",
            ),
            Self::TimingDisabled => f.write_str(
                "timing is off, or the event was never recorded: \
                 make a CUDA event with `record_event(Some(CU_EVENT_DEFAULT))`, \
                 and an OpenCL queue with `CL_QUEUE_PROFILING_ENABLE`",
            ),
            Self::DifferentClocks => f.write_str(
                "the two ends are on different clocks: \
                 record both on one device in one context, or both on the host",
            ),
            Self::Reversed { by, recorded_in_order: true } => write!(
                f,
                "the end is {by:?} before the start, although it was recorded later: \
                 event times are reported to be unreliable under NVIDIA's Confidential Computing; \
                 if that is off, test the clock with `gpu_timer::check::clock`"
            ),
            Self::Reversed { by, recorded_in_order: false } => write!(
                f,
                "the end is {by:?} before the start: subtract the earlier tag from the later one"
            ),
            Self::InvalidReading { milliseconds } => write!(
                f,
                "the driver read {milliseconds} ms, which is not a duration: \
                 measure again, and check the driver if it repeats"
            ),
            Self::Capturing => f.write_str(
                "a graph capture holds the stream, so nothing runs yet: time the graph's launch, \
                 or on CUDA install a `Profiler` (feature `profile`) to time scopes inside it",
            ),
            Self::WrongThread => f.write_str(
                "the timer is on another thread's per-thread stream: \
                 `stop` it on the thread that started it, or make a stream of your own",
            ),
            Self::DriverTooOld { driver } => write!(
                f,
                "the driver supports only CUDA {}, and {} or later is needed: update the driver",
                Version(*driver),
                Version(OLDEST_CUDA)
            ),
            Self::InvalidSetting { rule } => write!(f, "invalid setting: {rule}"),
            Self::Unsupported { what } => write!(f, "unsupported: {what}"),
            Self::Driver { call, source } => {
                let code = source.0 as u32;
                let advice = cuda::fatal_advice(code).unwrap_or(cuda::advice(code));
                write!(f, "{call} failed with {:?}: {advice}", source.0)
            }
            #[cfg(feature = "cupti")]
            Self::CuptiMissing => f.write_str(
                "kernel mode found no libcupti: set `CUDA_HOME` to a CUDA toolkit, or \
                 `pip install nvidia-cuda-cupti` (`nvidia-cuda-cupti-cu12` if `nvidia-smi` shows \
                 CUDA 12) and add its `lib` folder to `LD_LIBRARY_PATH`",
            ),
            #[cfg(feature = "cupti")]
            Self::CuptiVersion { version, path } => write!(
                f,
                "kernel mode cannot read {path}, of API version {version}: \
                 put a libcupti of CUDA 12 or 13 first in `LD_LIBRARY_PATH`, or update gpu-timer"
            ),
            #[cfg(feature = "cupti")]
            Self::CuptiInUse => f.write_str(
                "another subscriber has CUPTI, such as nsys, ncu, compute-sanitizer or PyTorch's \
                 profiler: run without that tool, or without kernel mode",
            ),
            #[cfg(feature = "cupti")]
            Self::Cupti { call, code, version, path } => write!(
                f,
                "{call} of {path} (API version {version}) failed with CUptiResult {code}: {}",
                cuda::cupti_advice(*code)
            ),
            #[cfg(feature = "hip")]
            Self::HipMissing => f.write_str(
                "no libamdhip64 was found: \
                 install ROCm 6 or 7, and add its `lib` folder to `LD_LIBRARY_PATH`",
            ),
            #[cfg(feature = "hip")]
            Self::Hip { call, code, name } => {
                write!(f, "{call} failed with {name}: {}", hip::advice(*code))
            }
            #[cfg(feature = "opencl")]
            Self::OpenCl { call, source } => {
                write!(f, "{call} failed with {source}: {}", source.advice())
            }
            #[cfg(feature = "opencl")]
            Self::CommandFailed { source } => write!(
                f,
                "an OpenCL command failed with status {}: \
                 find it by the status of the events queued before this tag",
                source.code()
            ),
            #[cfg(feature = "opencl")]
            Self::InvalidStamp { name } => write!(
                f,
                "the driver's {name} is zero, out of order or overwritten: \
                 on NVIDIA, keep the event of every command until that has ended; \
                 otherwise the driver does not give this stamp for this command"
            ),
        }
    }
}

/// The message, since this is all that `unwrap` and a `?` in `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Driver { source, .. } => Some(source),
            #[cfg(feature = "opencl")]
            Self::OpenCl { source, .. } | Self::CommandFailed { source } => Some(source),
            _ => None,
        }
    }
}

struct Version(u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}
