//! A profiler that `GPU_TIMER` switches on.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::read::Read;
use crate::profile::{Installed, Limit, Profiler};

/// Installs a [`Profiler`] if the environment variable `GPU_TIMER` asks for one (feature
/// `profile`). Call it once, early in `main`. It touches no driver and does not wait, except that
/// kernel mode loads CUPTI and **waits** for all the work that is queued.
///
/// | `GPU_TIMER` | When the guard drops |
/// |---|---|
/// | Unset, empty, `0` or `off` | Nothing. No profiler is made, and scopes behave as without this call. |
/// | `report` | Prints the report to standard error. |
/// | `trace=PATH` | Writes a Chrome trace to `PATH`, in which `{pid}` stands for the process id. |
/// | `report,trace=PATH`, in either order | Both. |
/// | `kernels`, alone or with those | Uses kernel mode (feature `cupti`). Alone, it prints the report. |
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
/// [`InvalidInput`](ErrorKind::InvalidInput) for any other value, or the error from creating the
/// file. The message quotes the value, and nothing is installed. If kernel mode cannot start, the
/// message is that of [`Builder::build`](super::Builder::build).
pub fn init_from_env() -> io::Result<EnvGuard> {
    let Some(value) = std::env::var_os("GPU_TIMER").filter(|value| !is_off(value)) else {
        return Ok(EnvGuard(None));
    };
    let Wishes { print, kernels, trace } = parse(&value).ok_or_else(|| {
        let forms =
            "`report`, `trace=PATH` or `report,trace=PATH`, with `kernels` or not, in UTF-8";
        let value = value.to_string_lossy().escape_debug().to_string();
        let message = format!("`GPU_TIMER={value}` is not understood: unset it, or use {forms}");
        io::Error::new(ErrorKind::InvalidInput, message)
    })?;
    let mut builder = Profiler::builder();
    builder.0.is_kernel_mode = kernels;
    if trace.is_none() {
        builder = builder.limit(Limit::TraceEvents, 0);
    }
    // As text, since `main` prints an error with `Debug`, which would leave out the fix.
    let refused = |error| io::Error::other(format!("GPU_TIMER: {error}"));
    let profiler = builder.build().map_err(refused)?;
    let trace = trace.map(TraceFile::create).transpose()?;
    Ok(EnvGuard(Some(Run { installed: profiler.install(), profiler, print, trace })))
}

fn is_off(value: &OsStr) -> bool {
    ["", "0", "off"].iter().any(|off| value.eq_ignore_ascii_case(off))
}

#[derive(Default)]
struct Wishes<'a> {
    print: bool,
    kernels: bool,
    trace: Option<&'a str>,
}

/// A path may have commas in it, so known words are taken from both ends, and the rest is the trace.
fn parse(value: &OsStr) -> Option<Wishes<'_>> {
    let mut wishes = Wishes::default();
    let mut take = |word: &str| {
        let wish = match word.trim().to_ascii_lowercase().as_str() {
            "report" => &mut wishes.print,
            "kernels" => &mut wishes.kernels,
            _ => return false,
        };
        !std::mem::replace(wish, true)
    };
    let mut rest = value.to_str()?;
    while let Some((_, after)) = rest.split_once(',').filter(|(word, _)| take(word)) {
        rest = after;
    }
    while let Some((before, _)) = rest.rsplit_once(',').filter(|(_, word)| take(word)) {
        rest = before;
    }
    if take(rest) {
        return Some(Wishes { print: true, ..wishes });
    }
    let path = rest.trim().strip_prefix("trace=").filter(|path| !path.is_empty())?;
    Some(Wishes { trace: Some(path), ..wishes })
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
        self.0.as_ref().map(|run| &run.profiler)
    }

    /// Does what dropping does, and so **waits**, but gives a failure to the caller.
    ///
    /// # Errors
    /// The output could not be written, as on a disk that has filled since set-up.
    pub fn finish(mut self) -> io::Result<()> {
        self.0.take().map_or(Ok(()), Run::finish)
    }
}

impl Drop for EnvGuard {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(Run::finish) {
            // `eprintln!` would panic on a closed pipe.
            let _ = writeln!(io::stderr(), "{error}");
        }
    }
}

#[derive(Debug)]
struct Run {
    installed: Installed,
    profiler: Profiler,
    print: bool,
    trace: Option<TraceFile>,
}

impl Run {
    fn finish(self) -> io::Result<()> {
        drop(self.installed);
        // After a panic, the device may be waiting for something that will never come.
        let read = if std::thread::panicking() { Read::Finished } else { Read::Last };
        let report = self.profiler.owner.report(read);
        let printed = match (self.print, report.fault()) {
            (true, _) => writeln!(io::stderr(), "{report}"),
            (false, Some(fault)) => {
                writeln!(io::stderr(), "GPU_TIMER: the trace ends early: {fault}")
            }
            (false, None) => Ok(()),
        };
        let written = self.trace.map_or(Ok(()), |TraceFile { path, file }| {
            report.write_chrome_trace(file).map_err(|error| cannot_write(&path, &error))
        });
        written.and(printed)
    }
}

/// Open from the start, so that neither the working directory nor the permissions matter later.
#[derive(Debug)]
struct TraceFile {
    path: PathBuf,
    file: File,
}

impl TraceFile {
    fn create(pattern: &str) -> io::Result<Self> {
        let path = PathBuf::from(pattern.replace("{pid}", &std::process::id().to_string()));
        let file = File::create(&path).map_err(|error| cannot_write(&path, &error))?;
        Ok(Self { path, file })
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    let fix = match path.starts_with("~") {
        true => "the shell did not expand `~`, so write `$HOME`",
        false => "give `trace=` a file that can be written, in a folder that exists",
    };
    let message = format!("GPU_TIMER: cannot write `{}`: {error}; {fix}", path.display());
    io::Error::new(error.kind(), message)
}
