//! One process for each test: a fault, a logger, a driver and the environment are all per process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::Command;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::{AnyResult, stand_in};

const CHILD: &str = "GPU_TIMER_TEST_CHILD";
const SECONDS_TO_A_HANG: u32 = 90;

/// [`in_child`], with the real CUDA driver or the stand-in.
pub fn isolate(module: &str, test: &str, real: bool, body: fn() -> AnyResult) {
    in_child(module, test, real, || {
        if real {
            assert!(gpu_timer::cuda_available(), "asked to run on a GPU, but there is none");
        } else {
            stand_in::load();
        }
        body()
    });
}

/// Runs this one test again in a child process, which runs `body`, on a `real` device or not.
pub fn in_child(module: &str, test: &str, real: bool, body: impl FnOnce() -> AnyResult) {
    if std::env::var_os(CHILD).is_some() {
        restart_hang_timer();
        return body().unwrap();
    }
    // Processes that share a GPU take turns on it, which would stretch each other's kernels.
    static GPU: Mutex<()> = Mutex::new(());
    let _turn = real.then(|| GPU.lock().unwrap_or_else(PoisonError::into_inner));

    let name = format!("{}::{test}", module.split_once("::").unwrap().1);
    let output = Command::new(std::env::current_exe().unwrap())
        .args([&name, "--exact", "--include-ignored", "--nocapture"])
        .env(CHILD, "1")
        .env_remove("GPU_TIMER_MIN")
        .env_remove("GPU_TIMER_NO_GRAPH_HANDOFF")
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(" 1 passed"), "{}\n{err}", output.status);
}

pub fn restart_hang_timer() {
    // SAFETY: this only sets a timer, whose signal ends the process.
    unsafe { libc::alarm(SECONDS_TO_A_HANG) };
}

/// What `work` writes to standard error, which goes to this file meanwhile.
#[cfg(feature = "profile")]
pub fn standard_error(path: &std::path::Path, work: impl FnOnce()) -> AnyResult<String> {
    let file = std::fs::File::create(path)?;
    // SAFETY: descriptor 2 is valid throughout, and the copy of it is this function's own.
    unsafe {
        let before = libc::dup(2);
        libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&file), 2);
        work();
        libc::dup2(before, 2);
        libc::close(before);
    }
    Ok(std::fs::read_to_string(path)?)
}

static IN_USE: AtomicIsize = AtomicIsize::new(0);

/// How many bytes all the threads hold together.
#[cfg(feature = "profile")]
pub fn bytes_in_use() -> isize {
    IN_USE.load(Relaxed)
}

thread_local! {
    static ALLOCATED: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

/// How many allocations this thread makes in `work`, and how many more bytes it then holds.
pub fn allocations(work: impl FnOnce()) -> (usize, isize) {
    ALLOCATED.set((0, 0));
    work();
    ALLOCATED.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (count, bytes) = ALLOCATED.get();
        ALLOCATED.set((count + 1, bytes + layout.size() as isize));
        IN_USE.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let (count, bytes) = ALLOCATED.get();
        ALLOCATED.set((count, bytes - layout.size() as isize));
        IN_USE.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(pointer, layout) }
    }
}
