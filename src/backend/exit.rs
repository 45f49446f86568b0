//! Running a function as the process exits, while the drivers still work.
//!
//! `exit` calls the newest handler first, so a driver that starts after ours is set shuts down
//! before ours runs. But glibc destroys the exiting thread's locals before any handler, and a
//! handler that one of them sets is then the newest.

use std::cell::Cell;
use std::sync::OnceLock;

/// Whether the drivers may still be called.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Drivers {
    Running,
    MayBeGone,
}

static HANDLER: OnceLock<fn(Drivers)> = OnceLock::new();

thread_local! {
    static RENEWAL: Renewal = const { Renewal };
    static IS_RENEWED: Cell<bool> = const { Cell::new(false) };
}

struct Renewal;

impl Drop for Renewal {
    /// If only the thread is ending, this does no harm.
    fn drop(&mut self) {
        IS_RENEWED.set(register());
    }
}

/// Has `exit` call the handler, perhaps several times. It comes before the drivers' own if this
/// thread is the one that exits. A process has one handler, which must not panic.
pub(crate) fn call_at_exit(handler: fn(Drivers)) {
    if HANDLER.set(handler).is_ok() {
        register();
    }
    _ = RENEWAL.try_with(|_| ());
}

fn register() -> bool {
    #[cfg_attr(not(unix), expect(dead_code))]
    extern "C" fn run() {
        let is_first = IS_RENEWED.replace(false);
        let drivers = if is_first { Drivers::Running } else { Drivers::MayBeGone };
        HANDLER.get().inspect(|handler| handler(drivers));
    }
    #[cfg(unix)]
    // SAFETY: `run` does not unwind, and libc calls it before this library is unloaded.
    return unsafe { libc::atexit(run) } == 0;
    #[cfg(not(unix))]
    false
}
