//! Threads open scopes, capture, fork, update and replay graphs, drop streams and contexts, install
//! and read, all at once. Every scope must end in exactly one row or one count of losses.
//!
//! `STRESS_SEED` is the first round's seed, and `STRESS_SECONDS` keeps rounds coming for that long.
//! A seed fixes what each thread does, but not how the threads interleave.

mod worker;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use cudarc::driver::{CudaContext, CudaStream};
use fastrand::Rng;

use super::*;
use crate::common::Gpu;
use worker::Worker;

on_both!(every_scope_is_counted_once);

const ROUNDS: u64 = 4;
const WORKERS: usize = 4;
const READERS: usize = 2;
const STEPS: usize = 300;

/// A number of scopes or replays for each label.
type Counts = BTreeMap<String, u64>;

/// What the threads of one round share.
struct Round {
    gpu: Arc<Gpu>,
    /// Every worker uses it, so none captures it.
    shared_stream: Arc<CudaStream>,
    profilers: [(Profiler, bool); 2],
    /// What the resetting reports have had in their rows, and how many they have counted as lost.
    reported: Mutex<(Counts, u64)>,
    private_contexts: Mutex<Vec<Weak<CudaContext>>>,
}

fn every_scope_is_counted_once() -> AnyResult {
    let setting = |name| std::env::var(name).map_or(Ok(0), |value| value.parse::<u64>());
    let (first, seconds) = (setting("STRESS_SEED")?, setting("STRESS_SECONDS")?);
    let (gpu, began) = (Arc::new(Gpu::required()?), Instant::now());
    for seed in first.. {
        if seed - first >= ROUNDS && began.elapsed().as_secs() >= seconds {
            break;
        }
        process::restart_hang_timer();
        eprint!("STRESS_SEED={seed}: ");
        play(&gpu, Rng::with_seed(seed))?;
    }
    Ok(())
}

fn play(gpu: &Arc<Gpu>, mut random: Rng) -> AnyResult {
    let round = Round {
        gpu: gpu.clone(),
        shared_stream: gpu.context.new_stream()?,
        profilers: [profiler(&mut random)?, profiler(&mut random)?],
        reported: Mutex::default(),
        private_contexts: Mutex::default(),
    };
    let on = round.profilers[0].0.install();
    let ran = round.run_threads(&mut random);
    gpu.context.synchronize()?;
    for (profiler, traces) in &round.profilers {
        round.take(profiler, *traces);
        assert_report(&profiler.report()?, "", &[]);
    }

    let (timed, lost) = round.reported.into_inner()?;
    let [ran_in_all, timed_in_all] = [&ran, &timed].map(|counts| counts.values().sum::<u64>());
    eprintln!("{ran_in_all} ran, {timed_in_all} timed, {lost} lost");
    assert_eq!(timed_in_all + lost, ran_in_all, "ran {ran:?}\ntimed {timed:?}");
    for (label, count) in &timed {
        assert!(Some(count) <= ran.get(label), "{label}: {count} of {:?}", ran.get(label));
    }
    assert_no_intrusion();

    drop((on, round.profilers));
    let contexts = round.private_contexts.into_inner()?;
    assert!(contexts.iter().all(|context| context.strong_count() == 0), "a context is still held");
    if stand_in::is_loaded() {
        assert_eq!([c"events", c"streams"].map(stand_in::live), [0, 1]);
    }
    Ok(())
}

/// A profiler, and whether it keeps a trace. Only limits that lose single samples are made small,
/// since a captured scope that gets no stamps counts once however often its graph runs.
fn profiler(random: &mut Rng) -> AnyResult<(Profiler, bool)> {
    let mut small_or = |large| if random.u8(..3) == 0 { 8 } else { large };
    let builder = (Profiler::builder().limit(Limit::Pending, small_or(65_536)))
        .limit(Limit::RingSlots, small_or(4096));
    let trace_events = [0, 20, 10_000][random.usize(..3)];
    Ok((builder.limit(Limit::TraceEvents, trace_events).build()?, trace_events > 0))
}

impl Round {
    /// Gives what the workers ran.
    fn run_threads(&self, random: &mut Rng) -> Counts {
        let working = &AtomicBool::new(true);
        let results = std::thread::scope(|threads| {
            for mut random in [(); READERS].map(|()| random.fork()) {
                threads.spawn(move || {
                    while working.load(Relaxed) {
                        self.read(&mut random);
                        std::thread::sleep(us(random.u64(..2000)));
                    }
                });
            }
            let work = |random| Worker::new(self, random)?.run(STEPS);
            let workers = [(); WORKERS].map(|()| random.fork());
            let workers = workers.map(|random| threads.spawn(move || work(random).unwrap()));
            let results = workers.map(|worker| worker.join());
            working.store(false, Relaxed);
            results
        });
        let mut ran = Counts::new();
        for (label, count) in results.into_iter().flat_map(Result::unwrap) {
            *ran.entry(label).or_default() += count;
        }
        ran
    }

    /// Reads either profiler in any of the three ways.
    fn read(&self, random: &mut Rng) {
        let (profiler, traces) = &self.profilers[random.usize(..2)];
        match random.u8(..3) {
            0 => assert_sound(&profiler.try_report().unwrap(), *traces),
            1 => assert_sound(&profiler.report().unwrap(), *traces),
            _ => self.take(profiler, *traces),
        }
    }

    fn take(&self, profiler: &Profiler, traces: bool) {
        fn add(rows: &[Row], counts: &mut Counts) {
            for row in rows {
                *counts.entry(row.label().into()).or_default() += row.calls();
                add(row.children(), counts);
            }
        }
        let report = profiler.take_report().unwrap();
        assert_sound(&report, traces);
        let (timed, lost) = &mut *self.reported.lock().unwrap();
        add(report.rows(), timed);
        timed.retain(|_, count| *count > 0);
        *lost += left_out(&report, |reason| !is_only_untraced(reason));
    }
}

/// Whether a scope that was left out for this reason is in a row all the same.
fn is_only_untraced(reason: Reason) -> bool {
    matches!(reason, Reason::Unplaced | Reason::Over(Limit::TraceEvents))
}

/// The healthy device is not blamed, and the rows and the trace are of the same scopes.
fn assert_sound(report: &Report, traces: bool) {
    let failed = left_out(report, |reason| reason == Reason::Failed);
    assert_eq!((failed, report.fault()), (0, None), "{report}");
    if traces {
        // A scope on a stream has a slice on the host as well.
        let is_timed = |e: &&Value| e["cat"] == "gpu" || e["cat"] == "host" && e["name"] == "host";
        let traced = trace_events(report).iter().filter(is_timed).count() as u64;
        assert_eq!(traced + left_out(report, is_only_untraced), calls(report.rows()), "{report}");
    }
}
