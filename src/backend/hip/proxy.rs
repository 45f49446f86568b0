//! A thread that makes calls in place of another.

use std::sync::mpsc::{self, Sender};
use std::{mem, thread};

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Waits for `calls` to run on the calling thread's proxy. `None` if no thread could be started.
///
/// A proxy lives as long as its caller, because HIP 6 leaks memory for each thread that it meets.
pub(super) fn run<T: Send>(calls: impl FnOnce() -> T + Send) -> Option<T> {
    thread_local!(static PROXY: Option<Sender<Job<'static>>> = start());
    let proxy = PROXY.try_with(Clone::clone).ok().flatten().or_else(start)?;
    let (answer, answers) = mpsc::channel();
    let job: Job<'_> = Box::new(move || _ = answer.send(calls()));
    // SAFETY: `answers` ends only when the job has been dropped, and this waits for that.
    proxy.send(unsafe { mem::transmute::<Job<'_>, Job<'static>>(job) }).ok()?;
    answers.into_iter().last()
}

fn start() -> Option<Sender<Job<'static>>> {
    let (proxy, jobs) = mpsc::channel::<Job<'static>>();
    let serve = || jobs.into_iter().for_each(|job| job());
    thread::Builder::new().name("gpu-timer-hip".into()).spawn(serve).ok().map(|_| proxy)
}
