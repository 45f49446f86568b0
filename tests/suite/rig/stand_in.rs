//! Builds, loads and steers the stand-in driver.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cudarc::driver::{CudaStream, sys::CUresult};
use libloading::Library;

static LIBRARY: OnceLock<Library> = OnceLock::new();
static PATH: OnceLock<PathBuf> = OnceLock::new();

pub fn load() {
    build_and_load("stand-in", &[]);
}

/// [`load`], but the library has only the symbols of CUDA 12.2, and gives that version.
pub fn load_cuda_12_2() {
    build_and_load("stand-in-12.2", &["--cfg=cuda_12_2"]);
}

/// cudarc opens `libcuda.so` by name, and so gets a library of that name that is already loaded.
fn build_and_load(folder: &str, options: &[&str]) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand_in");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(folder);
    let built = folder.join("libcuda.so");
    std::fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();

    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    if source.read_dir().unwrap().any(|file| modified(&file.unwrap().path()) > modified(&built)) {
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(options).args([
            "--edition=2024",
            "--crate-type=cdylib",
            "-O",
            "-Clink-arg=-Wl,-soname,libcuda.so",
        ]);
        assert!(rustc.arg(source.join("lib.rs")).arg("-o").arg(&built).status().unwrap().success());
    }
    // SAFETY: the library runs no code as it loads.
    LIBRARY.get_or_init(|| unsafe { Library::new(&built) }.unwrap());
    PATH.get_or_init(|| built);
}

/// Loads an empty library under libcupti's name. It depends on the stand-in, so a search for
/// CUPTI's functions in it finds the stand-in's, even on a machine that has the real ones.
pub fn load_cupti(name: &str) {
    load_cupti_with(name, "");
}

/// For a test on both drivers. A real one has the machine's own CUPTI.
#[cfg(feature = "cupti")]
pub fn load_cupti_if_loaded() {
    if is_loaded() {
        load_cupti("libcupti.so.13");
    }
}

/// [`load_cupti`], with the functions of this C source in place of the stand-in's.
pub fn load_cupti_with(name: &str, source: &str) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let built = folder.path().join(name);
    let own = folder.path().join("own.c");
    std::fs::write(&own, source).unwrap();
    let mut linker = Command::new("cc");
    linker.args(["-shared", "-nostdlib", "-Wl,--no-as-needed", &format!("-Wl,-soname,{name}")]);
    linker.arg(own).arg(PATH.get().unwrap());
    assert!(linker.arg("-o").arg(&built).status().unwrap().success());
    // SAFETY: the library runs no code as it loads.
    std::mem::forget(unsafe { Library::new(&built) }.unwrap());
}

pub fn is_loaded() -> bool {
    LIBRARY.get().is_some()
}

fn symbol<F: Copy>(name: &str) -> F {
    // SAFETY: the callers' types are those in `tests/stand_in/control.rs`.
    unsafe { *LIBRARY.get().expect("this test needs the stand-in").get(name).unwrap() }
}

pub fn control(command: &CStr, a: i64, b: i64) -> i64 {
    static CONTROL: OnceLock<extern "C" fn(*const c_char, i64, i64) -> i64> = OnceLock::new();
    CONTROL.get_or_init(|| symbol("stand_in_control"))(command.as_ptr(), a, b)
}

/// The driver calls that `work` makes.
pub fn calls(work: impl FnOnce()) -> Vec<&'static str> {
    let next_call = symbol::<extern "C" fn(&mut usize) -> *const u8>("stand_in_next_call");
    let next = || {
        let mut length = 0;
        let name = next_call(&mut length);
        // SAFETY: a name is one of the library's static strings.
        (!name.is_null())
            .then(|| str::from_utf8(unsafe { std::slice::from_raw_parts(name, length) }).unwrap())
    };
    while next().is_some() {}
    work();
    std::iter::from_fn(next).collect()
}

/// Runs `work` with its `nth` driver call, from zero, failing. Says whether that call came.
pub fn failing<T>(nth: usize, work: impl FnOnce() -> T) -> (T, bool) {
    control(c"fail", nth as i64, CUresult::CUDA_ERROR_UNKNOWN as i64);
    (work(), control(c"disarm", 0, 0) == 0)
}

/// From here on, whatever is queued on any other stream fails.
pub fn refuse_work_except_on(stream: &CudaStream) {
    control(c"only stream", stream.cu_stream().addr() as i64, 0);
}

/// From here on, whatever is queued on any other stream starts this late.
pub fn delay_work_except_on(stream: &CudaStream, delay: Duration) {
    control(c"greedy stream", stream.cu_stream().addr() as i64, delay.as_nanos() as i64);
}

/// How many `events`, `contexts`, `streams`, `modules` or `allocations` there are.
pub fn live(kind: &CStr) -> i64 {
    control(kind, 0, 0)
}

pub fn set_version(version: i64) {
    control(c"version", version, 0);
}

pub fn force_reading(milliseconds: Option<f32>) {
    control(c"reading", milliseconds.is_some().into(), milliseconds.map_or(0, f32::to_bits).into());
}

pub fn hide_faults_from_elapsed() {
    control(c"hide faults", 0, 0);
}

/// From here on, work is held back until a query or a wait, as on Windows and WSL.
pub fn batch_work() {
    control(c"batch", 0, 0);
}

/// From here on, freeing memory and unloading a module do not wait. A kernel that is left without
/// either faults.
pub fn free_without_waiting() {
    control(c"free at once", 0, 0);
}

/// Returns once another thread is inside a driver call that waits.
pub fn until_a_thread_waits() {
    while control(c"waiting", 0, 0) == 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// How often a thread has queued work on a stream that another thread was the last to capture.
/// The real driver can crash where that meets the other thread's next capture.
pub fn intrusions() -> i64 {
    control(c"intrusions", 0, 0)
}

/// From here on, launches take this many nanoseconds longer for each millisecond that passes.
pub fn slow_down(nanos: i64) {
    control(c"slow down", nanos, 0);
}

/// From here on, time passes only in driver calls, waits and [`skip`], for `Instant` too.
pub fn freeze(drift_ppm: i64) {
    control(c"freeze", drift_ppm, 0);
    let mut real = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    clock_gettime(libc::CLOCK_MONOTONIC, &mut real);
    FROZEN_OFFSET.set((real.tv_sec + 1) * BILLION - control(c"now", 0, 0)).unwrap();
}

/// As [`freeze`], for a benchmark: time also passes while a thread spins on the clock.
pub fn freeze_but_for_spins() {
    freeze(0);
    DO_SPINS_END.store(true, Relaxed);
}

/// Where the stand-in is loaded, time passes about a hundred times as fast from here on.
pub fn hurry() {
    if is_loaded() {
        freeze(0);
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(Duration::from_millis(1));
                skip(Duration::from_millis(100));
            }
        });
    }
}

pub fn is_frozen() -> bool {
    FROZEN_OFFSET.get().is_some()
}

/// The most that the driver calls inside one reading add to it on a frozen clock, at 0.5 µs each.
pub const COST_OF_CALLS: Duration = Duration::from_micros(40);

const BILLION: i64 = 1_000_000_000;
static FROZEN_OFFSET: OnceLock<i64> = OnceLock::new();
static DO_SPINS_END: AtomicBool = AtomicBool::new(false);

/// The linker prefers this to libc's, so `Instant` reads it.
#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: libc::clockid_t, time: &mut libc::timespec) -> i32 {
    type Real = extern "C" fn(libc::clockid_t, &mut libc::timespec) -> i32;
    static REAL: OnceLock<Real> = OnceLock::new();
    match FROZEN_OFFSET.get() {
        Some(offset) if clock == libc::CLOCK_MONOTONIC => {
            let now = control(c"now", 0, 0) + offset;
            if DO_SPINS_END.load(Relaxed) {
                advance_a_spin(now);
            }
            (time.tv_sec, time.tv_nsec) = (now / BILLION, now % BILLION);
            0
        }
        // SAFETY: the next symbol of this name is libc's, which has this type.
        _ => REAL.get_or_init(|| unsafe {
            std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr()))
        })(clock, time),
    }
}

/// A thread that sees the same time so often is spinning until it changes.
fn advance_a_spin(now: i64) {
    thread_local!(static SEEN: Cell<(i64, u32)> = const { Cell::new((0, 0)) });
    let (last, times) = SEEN.get();
    SEEN.set((now, if now == last { times + 1 } else { 0 }));
    if SEEN.get().1 == 40 {
        skip(Duration::from_micros(25));
    }
}

pub fn skip(time: Duration) {
    control(c"skip", time.as_nanos() as i64, 0);
}
