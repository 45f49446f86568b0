//! A profiler that `GPU_TIMER` switches on.

mod outputs;
mod words;

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::read::Read;
use super::{Installed, Limit, Profiler, Report};
use crate::backend::fork::delay_forks;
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
/// `{pid}` in a path stands for the process id. The [manual](crate::manual::existing_programs)
/// says more.
///
/// ```
/// # let stream = gpu_timer::Timeline::host();
/// let _profile = gpu_timer::init_from_env()?;
/// gpu_timer::scope!(&stream, "main");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// The trace's file is created, or emptied, here: a run that is killed leaves no older trace that
/// could pass for its own.
///
/// # Errors
/// [`InvalidInput`](ErrorKind::InvalidInput) for any other value, or the error from creating a
/// file, reading the baseline or setting up kernel mode. Nothing is installed then.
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
             `trace=PATH`, `json=PATH`, `baseline=PATH`, `kernels`, `skip=2` and `every=10s`",
            OneLine(&value.to_string_lossy())
        );
        io::Error::new(ErrorKind::InvalidInput, message)
    })
}

fn named(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("GPU_TIMER: {error}"))
}

fn complain(error: &io::Error) {
    // `eprintln!` would panic on a closed pipe.
    let _ = writeln!(io::stderr(), "{error}");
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
            complain(&named(error));
        }
    }
}

#[derive(Debug)]
struct Run {
    installed: Installed,
    profiler: Arc<Profiler>,
    outputs: Arc<Outputs>,
    periodic: Option<Periodic>,
    /// The process that opened the outputs.
    process: u32,
}

impl Run {
    fn start(words: Words) -> io::Result<Self> {
        let mut builder = Profiler::builder().skip(words.skip.unwrap_or(0));
        if words.trace.is_none() {
            builder = builder.limit(Limit::TraceEvents, 0);
        }
        (builder.0.is_kernel_mode, builder.0.keeps_latest) = (words.kernels, words.every.is_some());
        let profiler = Arc::new(builder.build().map_err(io::Error::other)?);
        let (every, outputs) = (words.every, Arc::new(Outputs::open(words)?));
        let periodic =
            every.map(|period| Periodic::start(period, &profiler, &outputs)).transpose()?;
        let (installed, process) = (profiler.install(), std::process::id());
        Ok(Self { installed, profiler, outputs, periodic, process })
    }

    fn finish(self) -> io::Result<()> {
        if self.process != std::process::id() {
            return self.finish_after_fork();
        }
        drop(self.installed);
        // The periodic outputs go on while this waits, since the device may never finish.
        let report = Self::last_report(&self.profiler);
        self.periodic.into_iter().for_each(Periodic::stop);
        self.outputs.write_last(&report)
    }

    /// A child writes no file of its parent's, and frees nothing that the parent's driver owns.
    fn finish_after_fork(self) -> io::Result<()> {
        let run = std::mem::ManuallyDrop::new(self);
        let outputs = run.outputs.for_child()?;
        outputs.map_or(Ok(()), |outputs| outputs.write_last(&Self::last_report(&run.profiler)))
    }

    fn last_report(profiler: &Profiler) -> Report {
        // After a panic, the device may be waiting for something that will never come.
        let read = if thread::panicking() { Read::Finished } else { Read::Last };
        profiler.owner.report(read)
    }
}

/// The thread that renews the outputs. It neither waits for the device nor resets the profiler.
#[derive(Debug)]
struct Periodic {
    /// Dropping it ends the thread.
    running: Sender<()>,
    /// It is only ever joined, so a panic elsewhere cannot leave it half changed.
    thread: std::panic::AssertUnwindSafe<JoinHandle<()>>,
}

impl Periodic {
    fn start(
        period: Duration,
        profiler: &Arc<Profiler>,
        outputs: &Arc<Outputs>,
    ) -> io::Result<Self> {
        let (profiler, outputs) = (profiler.clone(), outputs.clone());
        // A fork that has begun runs no new handler, so they are set before the thread starts.
        delay_forks(|| ());
        let (running, ended) = mpsc::channel();
        let renew = move || {
            let mut was_failing = false;
            while ended.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                let report = delay_forks(|| profiler.owner.report(Read::Finished));
                let failure = outputs.renew(&report).err();
                // A full disk is told once, and not at every period.
                let is_news = !std::mem::replace(&mut was_failing, failure.is_some());
                failure.filter(|_| is_news).map(named).inspect(complain);
            }
        };
        let thread = thread::Builder::new().name("gpu-timer".into()).spawn(renew)?;
        Ok(Self { running, thread: std::panic::AssertUnwindSafe(thread) })
    }

    fn stop(self) {
        drop(self.running);
        let _ = self.thread.0.join();
    }
}
