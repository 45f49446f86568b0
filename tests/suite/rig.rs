//! What tests stand on: a process each, a driver, kernels of known length and a log.

pub mod graphs;
#[cfg(feature = "hip")]
pub mod hip;
pub mod log;
#[cfg(feature = "opencl")]
pub mod opencl;
pub mod process;
pub mod stand_in;

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUcontext, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, DriverError, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use gpu_timer::{Error, Timeline};

pub use crate::common::{AnyResult, capture, ms, us};
use crate::common::{Gpu, ONE_THREAD, PTX};

/// Makes each function a test on the stand-in, and an ignored one on the real driver.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        on_stand_in!($($test),*);
        on_gpu!("needs a GPU": $($test),*);
    };
}

/// Makes each function a test on the real driver, ignored for the reason given.
macro_rules! on_gpu {
    ($reason:literal: $($test:ident),* $(,)?) => {
        mod gpu {$(
            #[test]
            #[ignore = $reason]
            fn $test() {
                $crate::rig::process::isolate(module_path!(), stringify!($test), true, super::$test);
            }
        )*}
    };
}

/// Makes each function a test on the stand-in. A second use in a file needs a module name.
macro_rules! on_stand_in {
    ($($test:ident),* $(,)?) => { on_stand_in!(no_gpu: $($test),*); };
    ($module:ident: $($test:ident),* $(,)?) => {
        mod $module {$(
            #[test]
            fn $test() {
                $crate::rig::process::isolate(module_path!(), stringify!($test), false, super::$test);
            }
        )*}
    };
}

/// Makes each function of a [`Backend`] a test on CUDA, as `on_both!` does, on HIP and on OpenCL.
macro_rules! on_all {
    ($($test:ident),* $(,)?) => {
        mod cuda {
            $(fn $test() -> $crate::rig::AnyResult {
                super::$test(&$crate::rig::Rig::new())
            })*
            on_both!($($test),*);
        }
        #[cfg(feature = "hip")]
        on_hip!($($test),*);
        #[cfg(feature = "opencl")]
        on_opencl!($($test),*);
    };
}

/// Makes each function of a `hip::Rig` an ignored test.
#[cfg(feature = "hip")]
macro_rules! on_hip {
    ($($test:ident),* $(,)?) => {
        mod hip {$(
            #[test]
            #[ignore = "needs AMD's runtime: run .ci/hip"]
            fn $test() {
                $crate::rig::process::in_child(module_path!(), stringify!($test), true, || {
                    super::$test(&$crate::rig::hip::Rig::new())
                });
            }
        )*}
    };
}

/// Makes each function of an `opencl::Rig` two ignored tests, one for each kind of queue.
#[cfg(feature = "opencl")]
macro_rules! on_opencl {
    ($($test:ident),* $(,)?) => {
        mod opencl {
            on_opencl!(in_order IN_ORDER: $($test),*);
            on_opencl!(out_of_order OUT_OF_ORDER: $($test),*);
        }
    };
    ($module:ident $properties:ident: $($test:ident),*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs an OpenCL device"]
            fn $test() {
                use $crate::rig::{opencl, process};
                process::in_child(module_path!(), stringify!($test), true, || {
                    super::super::$test(&opencl::Rig::new(opencl::$properties))
                });
            }
        )*}
    };
}

/// A stream or queue with kernels of known length, for the behaviour that back ends share.
pub trait Backend: Sized + Send + Sync {
    fn timeline(&self) -> Timeline;
    /// Another stream or queue on the same clock. This may wait for the device.
    fn sibling(&self) -> Self;
    fn runs_beside_siblings(&self) -> bool {
        true
    }
    fn spin(&self, time: Duration);
    fn sync(&self);
    /// See [`Rig::held`].
    fn held<T>(&self, work: impl FnOnce() -> T) -> T;
    /// As near as this device can be held to.
    #[track_caller]
    fn assert_near(&self, reading: Duration, length: Duration);
}

const HOLD_LIMIT: Duration = Duration::from_secs(20);

pub struct Rig {
    pub gpu: Gpu,
    pub stream: Arc<CudaStream>,
    hold: CudaFunction,
    trap: CudaFunction,
    /// Pinned memory, freed with the context.
    flag: &'static AtomicU64,
}

impl Rig {
    pub fn new() -> Self {
        let gpu = Gpu::required().unwrap();
        let module = gpu.context.load_module(Ptx::from_src(PTX)).unwrap();
        let mut flag = null_mut();
        // SAFETY: the allocation is aligned, and is used only while the rig keeps its context.
        let flag = unsafe {
            sys::cuMemHostAlloc(&mut flag, 8, sys::CU_MEMHOSTALLOC_DEVICEMAP).result().unwrap();
            AtomicU64::from_ptr(flag.cast())
        };
        flag.store(0, SeqCst);
        let rig = Self {
            stream: gpu.context.new_stream().unwrap(),
            hold: module.load_function("hold").unwrap(),
            trap: module.load_function("trap_after").unwrap(),
            gpu,
            flag,
        };
        rig.spin(us(1));
        rig.sync();
        rig
    }

    pub fn new_stream(&self) -> Arc<CudaStream> {
        self.gpu.context.new_stream().unwrap()
    }

    pub fn spin(&self, time: Duration) {
        self.spin_on(&self.stream, time);
    }

    pub fn spin_on(&self, stream: &CudaStream, time: Duration) {
        self.gpu.spin(stream, time).unwrap();
    }

    pub fn sync(&self) {
        self.stream.synchronize().unwrap();
    }

    pub fn is_idle(&self) -> bool {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamQuery(self.stream.cu_stream()) == CUresult::CUDA_SUCCESS }
    }

    pub fn trap_after(&self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        // SAFETY: the kernel takes one `u64`.
        unsafe { self.stream.launch_builder(&self.trap).arg(&nanos).launch(ONE_THREAD) }.unwrap();
    }

    /// Stalls the stream while `work` runs. That keeps the host's delays out of what `work`
    /// queues, and fails the test if `work` waits for the stream.
    pub fn held<T>(&self, work: impl FnOnce() -> T) -> T {
        let flag = self.flag.as_ptr() as u64;
        let ticket = self.flag.load(SeqCst) + 1;
        let limit = HOLD_LIMIT.as_nanos() as u64;
        let began = Instant::now();
        let mut launch = self.stream.launch_builder(&self.hold);
        // SAFETY: the kernel takes three `u64`, and only reads the flag.
        unsafe { launch.arg(&flag).arg(&ticket).arg(&limit).launch(ONE_THREAD) }.unwrap();
        let result = work();
        self.flag.store(ticket, SeqCst);
        assert!(began.elapsed() < HOLD_LIMIT / 2, "something waited for the held stream");
        result
    }

    /// Runs `work` while another thread is blocked on this stream's full queue. Says whether it
    /// ended within `patience`, after which the queue moves again.
    pub fn passes_a_full_queue(&self, patience: Duration, work: impl FnOnce()) -> bool {
        let (is_full, full) = mpsc::channel();
        let (is_done, done) = mpsc::channel();
        let launched = &AtomicU64::new(0);
        let fill = move || {
            for count in 0..1500 {
                launched.store(count, SeqCst);
                self.spin(us(0));
            }
        };
        let until_blocked = move || {
            let mut seen = 0;
            while seen == 0 || seen != launched.load(SeqCst) {
                seen = launched.load(SeqCst);
                std::thread::sleep(ms(50));
            }
            if stand_in::is_loaded() {
                stand_in::until_a_thread_waits();
            }
        };
        let passed = std::thread::scope(|threads| {
            let holder = threads.spawn(move || {
                self.held(|| {
                    threads.spawn(fill);
                    until_blocked();
                    is_full.send(()).unwrap();
                    done.recv_timeout(patience).is_ok()
                })
            });
            full.recv().unwrap();
            work();
            let _ = is_done.send(());
            holder.join().unwrap()
        });
        self.sync();
        passed
    }

    /// A stream that synchronizes with the null stream, which cudarc's own do not.
    pub fn blocking_stream(&self) -> Arc<CudaStream> {
        let raw = result::stream::create(result::stream::StreamKind::Default).unwrap();
        // SAFETY: the stream is never destroyed.
        unsafe { self.gpu.context.wrap_borrowed_stream(raw) }
    }

    /// A stream of another context: a second device's, or on one GPU a context made for the test.
    pub fn foreign_stream(&self) -> Arc<CudaStream> {
        let context = CudaContext::new(1).unwrap_or_else(|_| new_context());
        let stream = context.new_stream().unwrap();
        self.gpu.context.bind_to_thread().unwrap();
        stream
    }
}

impl Backend for Rig {
    fn timeline(&self) -> Timeline {
        Timeline::new(&self.stream)
    }

    fn sibling(&self) -> Self {
        Self::new()
    }

    fn spin(&self, time: Duration) {
        self.spin(time);
    }

    fn sync(&self) {
        self.sync();
    }

    fn held<T>(&self, work: impl FnOnce() -> T) -> T {
        self.held(work)
    }

    fn assert_near(&self, reading: Duration, length: Duration) {
        assert_near(reading, length);
    }
}

/// A function of the driver that cudarc binds only for some versions of CUDA.
///
/// # Safety
/// `F` is the function's type.
pub unsafe fn driver_function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller's promise; the library is never unloaded.
    unsafe { *sys::culib().get(name).unwrap() }
}

/// A context of its own on the first device, which is destroyed with its last handle.
pub fn new_context() -> Arc<CudaContext> {
    type Create = unsafe extern "C" fn(*mut CUcontext, u32, i32) -> CUresult;
    let mut raw = null_mut();
    result::init().unwrap();
    // SAFETY: every driver has this function, and cudarc becomes the context's only owner.
    unsafe {
        driver_function::<Create>("cuCtxCreate_v2")(&mut raw, 0, 0).result().unwrap();
        sys::cuCtxPopCurrent_v2(&mut raw).result().unwrap();
        CudaContext::from_raw_context(0, 0, raw).unwrap()
    }
}

pub fn current_context() -> Option<CUcontext> {
    result::ctx::get_current().unwrap()
}

pub fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|threads| threads.spawn(work).join().unwrap())
}

/// Within 1% and 10 µs.
#[track_caller]
pub fn assert_near(reading: Duration, length: Duration) {
    assert!(reading.abs_diff(length) <= length / 100 + us(10), "{length:?} read as {reading:?}");
}

/// For a reading that may have the host's delays in it: no less than the work's `length`, and no
/// more than a `stopwatch` around it showed. A frozen clock has no delays, so there it is exact.
#[track_caller]
pub fn assert_covers(reading: Duration, length: Duration, stopwatch: Duration) {
    let most = match stand_in::is_frozen() {
        true => stopwatch.min(length + stand_in::COST_OF_CALLS),
        // The device's clock has a rate and a step of its own.
        false => stopwatch + stopwatch / 100 + us(10),
    };
    assert!((length..=most).contains(&reading), "{reading:?} is not in {length:?}..={most:?}");
}

/// Starts a stopwatch for [`assert_covers`], and freezes the stand-in's clock. A test that sleeps
/// while the device works needs the real clock, and takes `Instant::now`.
pub fn exact_stopwatch() -> Instant {
    if stand_in::is_loaded() && !stand_in::is_frozen() {
        stand_in::freeze(0);
    }
    Instant::now()
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_fault(error: &Error) {
    assert_says(error, "a kernel faulted");
    let source = std::error::Error::source(error).unwrap().downcast_ref();
    assert_eq!(source, Some(&DriverError(CUresult::CUDA_ERROR_LAUNCH_FAILED)));
}

/// Polls until there is an answer.
pub fn poll<T>(mut read: impl FnMut() -> Result<Option<T>, Error>) -> Result<T, Error> {
    loop {
        if let Some(answer) = read().transpose() {
            return answer;
        }
        std::thread::sleep(us(100));
    }
}
