//! A profiler that `GPU_TIMER` switches on.

mod claim;
mod destination;
mod held;
mod outputs;
mod words;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::collect::Read;
use super::report::Partial;
use super::{Installed, Limit, Profiler, Report};
use crate::output::stderr;
use crate::output::text::OneLine;
use outputs::Outputs;
use words::Words;

/// Installs a [`Profiler`] if the environment variable `GPU_TIMER` asks for one (feature
/// `profile`). Call it once, early in `main`. It touches no driver and does not wait, except that
/// kernel mode loads CUPTI and **waits** for all the work that is queued.
///
/// Unset, empty, `0` or `off`, it does nothing. Otherwise it is a list with commas between:
///
/// | Word | Meaning |
/// |---|---|
/// | `report`, `1`, `on` or `true` | Prints the report to standard error when the guard drops. That is also the default where no file is named. |
/// | `trace=PATH` | Writes a Chrome trace. |
/// | `json=PATH` | Saves the report. |
/// | `baseline=PATH` | Prints the report, and how it differs from a saved one. |
/// | `kernels` | Kernel mode (feature `cupti`). |
/// | `skip=2` | Leaves out the first calls of each outermost label. |
/// | `every=10s` | Also writes the outputs at this period, from a thread of its own. |
///
/// A path with a comma goes in double quotes, and `{pid}` in a path stands for the process id. The
/// [manual](crate::manual::existing_programs) says more.
///
/// ```
/// # let stream = gpu_timer::Timeline::host();
/// let _profile = gpu_timer::init_from_env()?;
/// gpu_timer::scope!(&stream, "main");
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
             `trace=PATH`, `json=PATH`, `baseline=PATH`, `kernels`, `skip=2` and `every=10s`, with \
             commas between. A path with a comma goes in double quotes",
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
/// failure to standard error. During a panic it writes what has finished, and leaves the rest.
/// [`std::process::exit`] drops nothing: call [`finish`](Self::finish) before it.
#[derive(Debug)]
#[must_use = "the output is written when this drops: bind it with `let _profile = ...`"]
pub struct EnvGuard(Option<Run>);

impl EnvGuard {
    /// The profiler, if `GPU_TIMER` asked for one. Does not wait.
    pub fn profiler(&self) -> Option<&Profiler> {
        self.0.as_ref().map(|run| &*run.profiler)
    }

    /// Does what dropping does, and so **waits**, but gives a failure to the caller.
    ///
    /// # Errors
    /// The output could not be written, as on a disk that has filled since set-up.
    pub fn finish(mut self) -> io::Result<()> {
        self.0.take().map_or(Ok(()), Run::finish).map_err(named)
    }
}

impl Drop for EnvGuard {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(Run::finish) {
            stderr::tell(error);
        }
    }
}

#[derive(Debug)]
struct Run {
    installed: Installed,
    profiler: Arc<Profiler>,
    writer: Writer,
    // A forked child opens its own outputs from these.
    words: Words,
    folder: PathBuf,
    process: u32,
}

/// Who has the outputs until the run ends.
#[derive(Debug)]
enum Writer {
    Guard(Box<Outputs>),
    Periodic(Periodic),
}

impl Run {
    fn start(words: Words) -> io::Result<Self> {
        let outputs = Outputs::open(&words, Path::new(""))?;
        let mut builder = Profiler::builder().skip(words.skip.unwrap_or(0));
        if words.trace.is_none() {
            builder = builder.limit(Limit::TraceEvents, 0);
        }
        builder.0.is_kernel_mode = words.kernels;
        builder.0.keeps_latest = words.every.is_some();
        let profiler = Arc::new(builder.build().map_err(io::Error::other)?);
        let writer = match words.every {
            Some(period) => Writer::Periodic(Periodic::start(period, profiler.clone(), outputs)?),
            None => Writer::Guard(Box::new(outputs)),
        };
        Ok(Self {
            installed: profiler.install(),
            profiler,
            writer,
            words,
            folder: std::env::current_dir().unwrap_or_default(),
            process: std::process::id(),
        })
    }

    fn finish(self) -> io::Result<()> {
        if self.process != std::process::id() {
            return self.finish_after_fork();
        }
        drop(self.installed);
        // The periodic outputs go on while this waits, since the device may never finish.
        let report = last_report(&self.profiler);
        match self.writer {
            Writer::Guard(outputs) => outputs.write_last(&report),
            Writer::Periodic(periodic) => periodic.stop()?.write_last(&report),
        }
    }

    /// A child writes no file of its parent's, has no periodic thread to stop, and frees nothing
    /// that the parent's driver owns.
    fn finish_after_fork(self) -> io::Result<()> {
        let run = std::mem::ManuallyDrop::new(self);
        let outputs = Outputs::for_child(&run.words, &run.folder)?;
        outputs.map_or(Ok(()), |outputs| outputs.write_last(&last_report(&run.profiler)))
    }
}

fn last_report(profiler: &Profiler) -> Report {
    match thread::panicking() {
        true => partial_report(profiler, Partial::Panic),
        false => profiler.instance.report(Read::Last),
    }
}

/// It does not wait: after a panic, the device may be waiting for something that will never come.
fn partial_report(profiler: &Profiler, cause: Partial) -> Report {
    let mut report = profiler.instance.report(Read::Finished);
    report.mark_partial(cause);
    report
}

/// The thread that renews the outputs. It neither waits for the device nor resets the profiler.
#[derive(Debug)]
struct Periodic {
    /// Dropping it ends the thread.
    running: Sender<()>,
    /// It is only ever joined, so a panic elsewhere cannot leave it half changed.
    thread: AssertUnwindSafe<JoinHandle<Outputs>>,
}

impl Periodic {
    fn start(period: Duration, profiler: Arc<Profiler>, mut outputs: Outputs) -> io::Result<Self> {
        let (running, ended) = mpsc::channel();
        let renew = move || {
            let mut was_failing = false;
            while ended.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                let report = partial_report(&profiler, Partial::Running);
                let failure = outputs.renew(&report).err();
                // A full disk is told once, and not at every period.
                let is_news = !std::mem::replace(&mut was_failing, failure.is_some());
                failure.filter(|_| is_news).into_iter().for_each(stderr::tell);
            }
            outputs
        };
        let thread = thread::Builder::new().name("gpu-timer".into()).spawn(renew)?;
        Ok(Self { running, thread: AssertUnwindSafe(thread) })
    }

    fn stop(self) -> io::Result<Outputs> {
        drop(self.running);
        self.thread.0.join().map_err(|_| io::Error::other("the periodic thread panicked"))
    }
}
