//! The time for which `GPU_TIMER`'s profiler is installed, and the outputs that it gives.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::outputs::Outputs;
use crate::backend::exit::Drivers;
use crate::output::stderr;
use crate::profile::collect::Read;
use crate::profile::report::Partial;
use crate::profile::{Installed, Profiler, Report};

const PATIENCE_IN_A_PANIC: Duration = Duration::from_secs(5);
/// For the work that is queued. A program may exit just because it never ends.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

/// What ends the profile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Finish,
    /// Of the guard, or of a window as its time runs out.
    Drop,
    Exit(Drivers),
}

#[derive(Debug)]
pub(super) struct Profiling {
    installed: Installed,
    profiler: Arc<Profiler>,
    writer: Writer,
}

/// Who has the outputs until the end.
#[derive(Debug)]
enum Writer {
    Once(Box<Outputs>),
    Periodic(Background<Outputs>),
}

impl Profiling {
    /// In kernel mode this starts CUPTI, which **waits** for all the work that is queued.
    pub(super) fn start(
        profiler: Arc<Profiler>,
        outputs: Outputs,
        every: Option<Duration>,
    ) -> io::Result<Self> {
        profiler.instance().subscribe().map_err(io::Error::other)?;
        let writer = match every {
            Some(period) => Writer::Periodic(renew_every(period, profiler.clone(), outputs)?),
            None => Writer::Once(Box::new(outputs)),
        };
        Ok(Self { installed: profiler.install(), profiler, writer })
    }

    pub(super) fn finish(self, end: End, annotate: impl FnOnce(&mut Report)) -> io::Result<()> {
        drop(self.installed);
        // The periodic outputs go on while this waits, since the device may never finish.
        let mut report = last_report(&self.profiler, end);
        annotate(&mut report);
        match self.writer {
            Writer::Once(outputs) => outputs.write_last(&report),
            Writer::Periodic(periodic) => periodic.stop()?.write_last(&report),
        }
    }
}

pub(super) fn last_report(profiler: &Profiler, end: End) -> Report {
    match end {
        End::Exit(Drivers::Running) => report_at_exit(profiler),
        End::Exit(Drivers::MayBeGone) => partial_report(profiler, Read::Collected, Partial::Exit),
        _ if thread::panicking() => partial_report(profiler, Read::Finished, Partial::Panic),
        _ => profiler.instance().report(Read::Last),
    }
}

/// It is partial, since the scopes that are open never close.
fn report_at_exit(profiler: &Profiler) -> Report {
    let began = Instant::now();
    loop {
        let report = partial_report(profiler, Read::Finished, Partial::Exit);
        if report.pending() == 0 || began.elapsed() > PATIENCE_AT_EXIT {
            return report;
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// It does not wait: after a panic, the device may be waiting for something that will never come.
fn partial_report(profiler: &Profiler, read: Read, cause: Partial) -> Report {
    let mut report = profiler.instance().report(read);
    report.mark_partial(cause);
    report
}

/// The thread neither waits for the device nor resets the profiler.
fn renew_every(
    period: Duration,
    profiler: Arc<Profiler>,
    mut outputs: Outputs,
) -> io::Result<Background<Outputs>> {
    Background::start(move |sleep| {
        let mut was_failing = false;
        while sleep(period) {
            let failure =
                outputs.renew(&partial_report(&profiler, Read::Finished, Partial::Running)).err();
            // A full disk is told once, and not at every period.
            let is_news = !std::mem::replace(&mut was_failing, failure.is_some());
            failure.filter(|_| is_news).into_iter().for_each(stderr::tell);
        }
        outputs
    })
}

/// A thread that mostly sleeps, until it is stopped.
#[derive(Debug)]
pub(super) struct Background<T> {
    /// Dropping it wakes the thread.
    running: Sender<()>,
    /// It is only ever joined, so a panic elsewhere cannot leave it half changed.
    thread: AssertUnwindSafe<JoinHandle<T>>,
}

impl<T: Send + 'static> Background<T> {
    /// `work` gets a function that sleeps, and gives `false` as soon as it is to stop.
    pub(super) fn start(
        work: impl FnOnce(&dyn Fn(Duration) -> bool) -> T + Send + 'static,
    ) -> io::Result<Self> {
        let (running, stopped) = mpsc::channel();
        let sleep = move |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        let thread = thread::Builder::new().name("gpu-timer".into()).spawn(move || work(&sleep))?;
        Ok(Self { running, thread: AssertUnwindSafe(thread) })
    }

    pub(super) fn stop(self) -> io::Result<T> {
        drop(self.running);
        // It may be waiting for a device that, after a panic, will never finish.
        let began = Instant::now();
        while thread::panicking() && !self.thread.is_finished() {
            if began.elapsed() > PATIENCE_IN_A_PANIC {
                return Err(io::Error::other(
                    "the panic does not wait for the profile to be written",
                ));
            }
            thread::sleep(Duration::from_millis(1));
        }
        self.thread.0.join().map_err(|_| io::Error::other("the profiler's thread panicked"))
    }
}
