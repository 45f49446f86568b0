//! A stream of AMD's runtime, on one of the simulated GPUs that `.ci/hip` gives it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gpu_timer::{Error, Timeline};
use libloading::Library;

use super::{AnyResult, Backend, HOLD_LIMIT, assert_covers, ms};

pub const NULL: usize = 0;
pub const LEGACY: usize = 1;
pub const PER_THREAD: usize = 2;
pub const BLOCKING: u32 = 0;
pub const NON_BLOCKING: u32 = 1;

const NEEDS: &str = "this test needs the simulated GPUs: run `.ci/hip`";
/// The longest work, in microseconds.
const BYTES: usize = 4_000_000;
/// What `tests/hip/hsa.cpp` holds a stream for.
const HOLD: u64 = u64::from_ne_bytes(*b"HOLDHOLD");

/// # Safety
/// `F` is the function's type.
pub unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: loading the library runs only its own set-up.
    static HIP: LazyLock<Library> =
        LazyLock::new(|| unsafe { Library::new("libamdhip64.so.6") }.expect(NEEDS));
    // SAFETY: the caller's promise; the library is never unloaded.
    unsafe { *HIP.get(name).unwrap() }
}

/// Calls the runtime and gives its code. Each argument is given with its type in C.
macro_rules! hip {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> u32;
        // SAFETY: the tests pass handles that are alive, and pointers to locals.
        unsafe { $crate::rig::hip::function::<Function>(stringify!($name))($($argument),*) }
    }};
}
pub(crate) use hip;

pub fn borrow(raw: usize) -> Result<Timeline, Error> {
    // SAFETY: the tests keep a stream while they record on it.
    unsafe { Timeline::from_hip_stream(raw as _) }
}

pub fn set_device(device: i32) {
    assert_eq!(hip!(hipSetDevice(device => i32)), 0, "{NEEDS}");
}

pub fn current_device() -> i32 {
    let mut device = -1;
    assert_eq!(hip!(hipGetDevice(&mut device => &mut i32)), 0);
    device
}

/// Its stream and its memory are freed with the process.
pub struct Rig {
    pub raw: usize,
    device: i32,
    memory: usize,
    holds: AtomicU64,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(0, NON_BLOCKING)
    }

    /// Leaves the device current.
    pub fn on(device: i32, flags: u32) -> Self {
        set_device(device);
        let mut name = [0; 64];
        hip!(hipDeviceGetName(&mut name => &mut [u8; 64], 64 => i32, device => i32));
        assert!(name.starts_with(b"Stand-in GPU"), "{NEEDS}");
        let mut rig = Self { raw: 0, device, memory: 0, holds: 0.into() };
        assert_eq!(hip!(hipMalloc(&mut rig.memory => &mut usize, BYTES => usize)), 0);
        assert_eq!(hip!(hipStreamCreateWithFlags(&mut rig.raw => &mut usize, flags => u32)), 0);
        rig
    }

    pub fn spin_on(&self, stream: usize, time: Duration) {
        self.fill(stream, self.memory, time.as_micros() as usize);
    }

    fn fill(&self, stream: usize, at: usize, bytes: usize) {
        assert_eq!(hip!(hipMemsetAsync(at => usize, 0 => i32, bytes => usize, stream => usize)), 0);
    }

    /// Captures `work` in the global mode, and gives the graph's number of nodes.
    pub fn capture(&self, work: impl FnOnce() -> AnyResult) -> AnyResult<usize> {
        assert_eq!(hip!(hipStreamBeginCapture(self.raw => usize, 0 => u32)), 0);
        work()?;
        let mut graph = 0;
        let ended = hip!(hipStreamEndCapture(self.raw => usize, &mut graph => &mut usize));
        assert_eq!(ended, 0, "the capture was broken");
        let mut nodes = 0;
        assert_eq!(hip!(hipGraphGetNodes(graph => usize, 0 => usize, &mut nodes => &mut usize)), 0);
        assert_eq!(hip!(hipGraphDestroy(graph => usize)), 0);
        Ok(nodes)
    }
}

impl Backend for Rig {
    fn timeline(&self) -> Timeline {
        borrow(self.raw).unwrap()
    }

    fn sibling(&self) -> Self {
        Self::on(self.device, NON_BLOCKING)
    }

    fn spin(&self, time: Duration) {
        self.spin_on(self.raw, time);
    }

    fn sync(&self) {
        assert_eq!(hip!(hipStreamSynchronize(self.raw => usize)), 0);
    }

    /// If `work` waits for the stream, the test hangs until its process's alarm.
    fn held<T>(&self, work: impl FnOnce() -> T) -> T {
        let at = self.memory + 64 * (1 + self.holds.fetch_add(1, SeqCst) as usize);
        // SAFETY: a simulated GPU's memory is the host's, and no fill really writes it.
        let word = unsafe { AtomicU64::from_ptr(at as _) };
        let began = Instant::now();
        word.store(HOLD, SeqCst);
        self.fill(self.raw, at, 8);
        let result = work();
        word.store(0, SeqCst);
        assert!(began.elapsed() < HOLD_LIMIT / 2, "something waited for the held stream");
        result
    }

    /// The device's stamps follow its schedule, but the runtime adds commands of its own.
    fn assert_near(&self, reading: Duration, length: Duration) {
        assert_covers(reading, length, length + ms(1) / 20);
    }
}
