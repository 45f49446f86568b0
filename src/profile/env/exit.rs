//! Writing the outputs of a guard that `std::process::exit` would never drop.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::Run;
use super::profiling::End;
use crate::backend::exit::{Drivers, call_at_exit};
use crate::output::stderr;

/// Enough for a full trace. A lock, a driver call or a pipe could take for ever.
const PATIENCE: Duration = Duration::from_secs(10);
/// For a guard that another thread is ending, which may be waiting for a kernel that is stuck.
const PATIENCE_WITH_A_GUARD: Duration = Duration::from_secs(2);

/// It has no lock, since a child made by `fork` goes on using it.
static RUNS: ArcSwapOption<Vec<Weak<Run>>> = ArcSwapOption::const_empty();

pub(super) fn watch(run: &Arc<Run>) {
    RUNS.rcu(|runs| {
        let living = runs.iter().flat_map(|runs| runs.iter()).filter(|run| run.strong_count() > 0);
        Some(Arc::new(living.cloned().chain([Arc::downgrade(run)]).collect()))
    });
    call_at_exit(finish_all);
}

fn finish_all(drivers: Drivers) {
    let runs = RUNS.swap(None).unwrap_or_default();
    for run in runs.iter().filter_map(Weak::upgrade) {
        // Dropping a profiler can wait for the device, and the process is about to free it all.
        let run = ManuallyDrop::new(run);
        let mut patience = PATIENCE_WITH_A_GUARD;
        if run.claim_end() {
            // This thread has lost its locals, may hold any lock, and must be able to give up.
            let run = Arc::clone(&run);
            let finish = move || {
                run.finish(End::Exit(drivers)).unwrap_or_else(stderr::tell);
                run.is_written.store(true, SeqCst);
            };
            if thread::Builder::new().name("gpu-timer".into()).spawn(finish).is_ok() {
                patience = PATIENCE;
            }
        }
        let began = Instant::now();
        while !run.is_written.load(SeqCst) && began.elapsed() < patience {
            thread::sleep(Duration::from_millis(1));
        }
        if !run.is_written.load(SeqCst) {
            stderr::tell("the exit does not wait for the profile to be written");
        }
    }
}
