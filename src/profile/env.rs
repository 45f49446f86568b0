//! A profiler that `GPU_TIMER` switches on.

mod claim;
mod destination;
mod exit;
mod held;
mod outputs;
mod profiling;
mod window;
mod words;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::model::Settings;
use super::{Limit, Profiler};
use crate::output::stderr;
use crate::output::text::OneLine;
use crate::sync::lock;
use outputs::Outputs;
use profiling::{End, Profiling, last_report};
use window::Window;
use words::Words;

/// Installs a [`Profiler`] if the environment variable `GPU_TIMER` asks for one (feature
/// `profile`). Call it once, early in `main`. It touches no driver and does not wait, except that
/// kernel mode loads CUPTI and, without `after=`, **waits** for all the work that is queued.
///
/// Unset, it does nothing. Otherwise it is a list such as `kernels,skip=2,json=before.json`. The
/// [manual](crate::manual::environment) has every word, and says what replaces a saved file.
///
/// - A child made by `fork` reports its own scopes at its end, and writes only to paths with
///   `{pid}` in them. With `kernels` or a window, call this after the fork.
/// - Without `every=`, the trace's file is opened here, so the program may then give up root or
///   enter a `chroot`. For that, root makes an empty one if there is none, which stays if the run
///   is killed.
/// - Under `every=`, a pipe gets each saved report in turn, and the trace once, at the end. A pipe
///   that nobody reads holds up the other outputs and the exit, but no scope.
///
/// ```
/// # let stream = gpu_timer::Timeline::host();
/// let _profile = gpu_timer::init_from_env()?;
/// gpu_timer::scope!(&stream, "step");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
/// [`InvalidInput`](ErrorKind::InvalidInput) for any other value, or the error from a file that
/// could not be written, from reading the baseline or from setting up kernel mode. Nothing is
/// installed then, and no file is changed.
pub fn init_from_env() -> io::Result<EnvGuard> {
    match std::env::var_os("GPU_TIMER").map_or(Ok(None), |value| parse(&value))? {
        Some(words) => Ok(EnvGuard(Some(Run::start(words).map_err(named)?))),
        None => Ok(EnvGuard(None)),
    }
}

fn parse(value: &OsStr) -> io::Result<Option<Words>> {
    value.to_str().ok_or("it is not UTF-8".into()).and_then(Words::parse).map_err(|cause| {
        let message = format!(
            "`GPU_TIMER={}` is not understood: {cause}. Unset it, or list some of `report`, \
             `trace=PATH`, `json=PATH`, `baseline=PATH`, `kernels`, `skip=2`, `sample=16`, \
             `every=10s`, `after=30s` and `for=10s`, with commas between. A path with a comma goes in double quotes",
            OneLine(&value.to_string_lossy())
        );
        io::Error::new(ErrorKind::InvalidInput, message)
    })
}

fn named(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("GPU_TIMER: {error}"))
}

/// Keeps the profiler of [`init_from_env`] installed, and writes its output when dropped.
///
/// If there is a profiler, dropping this **waits** for the scopes that have closed, and prints any
/// failure or device fault to standard error. In kernel mode, once that wait gives up, kernels that
/// still run are counted as left out. During a panic it writes what has finished, and waits at most
/// 5 s for a window that is opening or ending.
///
/// If the process exits while this lives, a [partial profile](crate::manual::environment#exiting) is
/// written, which **waits** at most 10 s.
#[derive(Debug)]
#[must_use = "the output is written when this drops: bind it with `let _profile = ...`"]
pub struct EnvGuard(Option<Arc<Run>>);

impl EnvGuard {
    /// The profiler, if `GPU_TIMER` asked for one. Does not wait.
    ///
    /// With `after=` or `for=` there is one for the whole run, which is empty outside the window. A
    /// scope that is open at the window's end keeps the profiler's events until it closes.
    pub fn profiler(&self) -> Option<&Profiler> {
        self.0.as_ref().map(|run| &*run.profiler)
    }

    /// Does what dropping does, and so **waits**, but gives a failure to the caller.
    ///
    /// # Errors
    /// The output could not be written, as on a disk that has filled since set-up, or a window
    /// could not open.
    pub fn finish(mut self) -> io::Result<()> {
        self.end(End::Finish).map_err(named)
    }

    fn end(&mut self, end: End) -> io::Result<()> {
        let Some(run) = self.0.take().filter(|run| run.claim_end()) else { return Ok(()) };
        let result = run.finish(end);
        run.is_written.store(true, SeqCst);
        result
    }
}

impl Drop for EnvGuard {
    fn drop(&mut self) {
        self.end(End::Drop).unwrap_or_else(stderr::tell);
    }
}

#[derive(Debug)]
struct Run {
    profiler: Arc<Profiler>,
    /// Only whoever has claimed the end locks it, and never a forked child.
    extent: Mutex<Option<Extent>>,
    /// The last process in which the guard or the exit has claimed the end.
    ended_in: AtomicU32,
    /// Or has failed to be. An exit waits for that.
    is_written: AtomicBool,
    // A forked child opens its own outputs from these.
    words: Words,
    folder: PathBuf,
    process: u32,
}

#[derive(Debug)]
enum Extent {
    Whole(Profiling),
    Window(Window),
}

impl Run {
    fn start(words: Words) -> io::Result<Arc<Self>> {
        let outputs = Outputs::open(&words, Path::new(""))?;
        let mut settings = Settings::default();
        settings.sampling.skip = words.skip.unwrap_or(0);
        settings.sampling.one_in = words.sample.map_or(1, u32::from);
        settings.is_kernel_mode = words.kernels;
        settings.is_window = words.is_window();
        settings.keeps_latest = words.is_window() || words.every.is_some();
        if words.trace.is_none() {
            settings.set_limit(Limit::TraceEvents, 0);
        }
        let profiler = Arc::new(Profiler::with(settings));
        let extent = match words.is_window() {
            true => Extent::Window(Window::start(&words, profiler.clone(), outputs)?),
            false => Extent::Whole(Profiling::start(profiler.clone(), outputs, words.every)?),
        };
        let folder = std::env::current_dir().unwrap_or_default();
        let extent = Mutex::new(Some(extent));
        let process = std::process::id();
        let (ended_in, is_written) = Default::default();
        let run = Arc::new(Self { profiler, extent, ended_in, is_written, words, folder, process });
        exit::watch(&run);
        Ok(run)
    }

    /// True once in each process.
    fn claim_end(&self) -> bool {
        self.ended_in.swap(std::process::id(), SeqCst) != std::process::id()
    }

    fn finish(self: &Arc<Self>, end: End) -> io::Result<()> {
        if self.process != std::process::id() {
            return self.finish_after_fork(end);
        }
        let extent = lock(&self.extent).take();
        extent.map_or(Ok(()), |extent| match extent {
            Extent::Whole(profiling) => profiling.finish(end, |_| ()),
            Extent::Window(window) => window.finish(end),
        })
    }

    /// A child writes no file of its parent's, has no thread to stop, and frees nothing that the
    /// parent's driver owns.
    fn finish_after_fork(self: &Arc<Self>, end: End) -> io::Result<()> {
        let run = std::mem::ManuallyDrop::new(self.clone());
        let report = last_report(&run.profiler, end);
        // Most children that exit were made for something else, such as an `exec`.
        if matches!(end, End::Exit(_)) && !report.has_timed_call() {
            return Ok(());
        }
        if run.words.is_window() {
            stderr::tell("a forked child has no window; call `init_from_env` after the fork");
            return Ok(());
        }
        let outputs = Outputs::for_child(&run.words, &run.folder)?;
        outputs.map_or(Ok(()), |outputs| outputs.write_last(&report))
    }
}
