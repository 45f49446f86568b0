//! The parts of random programs' time add up to the whole.

use gpu_timer::profile::Kind;

use super::*;

on_stand_in!(every_instant_goes_to_one_place, a_scope_that_stays_open_takes_no_more_memory);

struct Program<'a> {
    rig: &'a Rig,
    streams: &'a [Arc<CudaStream>],
    graph: cudarc::driver::CudaGraph,
    profiler: &'a Profiler,
    random: fastrand::Rng,
    taken: Vec<Report>,
}

impl Program<'_> {
    fn run(&mut self, depth: u32) {
        for _ in 0..self.random.u32(2..7) {
            let label = self.random.choice(["a", "b", "c"]).unwrap();
            let length = Duration::from_nanos(self.random.u64(..300_000) >> self.random.u32(..8));
            let stream = self.random.choice(self.streams).unwrap();
            let (rig, parent) = (self.rig, Parent::current());
            match self.random.u8(..if depth == 0 { 9 } else { 13 }) {
                0 | 1 => rig.spin_on(stream, length),
                2 => work(length),
                3 => stream.synchronize().unwrap(),
                4 => drop(stream.alloc_zeros::<u8>(length.as_nanos() as usize * 100 + 1)),
                5 => self.graph.launch().unwrap(),
                6 => on_new_thread(|| {
                    scope!(parent: &parent, stream, label);
                    work(length);
                    rig.spin_on(stream, length);
                }),
                7 => drop(self.profiler.try_report()),
                8 if self.random.u8(..4) == 0 => self.take(),
                8 => on_new_thread(|| rig.spin_on(stream, length)),
                9 => beside(&parent, label, || self.run(depth - 1)),
                _ => {
                    let _scope = open(label);
                    self.run(depth - 1);
                }
            }
        }
    }

    /// On a frozen clock a read cannot wait for the device.
    fn take(&mut self) {
        self.rig.gpu.context.synchronize().unwrap();
        self.taken.push(self.profiler.take_report().unwrap());
    }
}

/// The wall time of the kernels and copies in a row, whose parts must add up to its own.
fn running(row: &Row) -> Duration {
    if matches!(row.kind(), Kind::Kernel | Kind::Copy) {
        assert!(row.wall() <= Some(row.total()));
        return row.wall().unwrap();
    }
    let running: Duration = row.children().iter().map(running).sum();
    let idle: Duration = row.idle_causes().iter().map(|cause| cause.time()).sum();
    assert_eq!(row.wall(), Some(running + idle));
    assert!(row.idle_causes().is_sorted_by(|a, b| a.time() >= b.time()));
    running
}

/// The time in which the trace has any kernel or copy.
fn covered(report: &Report) -> Duration {
    let events = crate::kernels::output::events_of(report).unwrap();
    let nanos = |micros: &Value| (micros.as_f64().unwrap() * 1e3).round() as u64;
    let slices = events.iter().filter(|event| event["cat"] == "kernel");
    let mut slices: Vec<_> = slices.map(|slice| [&slice["ts"], &slice["dur"]].map(nanos)).collect();
    slices.sort();
    let (mut covered, mut reached) = (0, 0);
    for [start, length] in slices {
        covered += (start + length).saturating_sub(start.max(reached));
        reached = reached.max(start + length);
    }
    Duration::from_nanos(covered)
}

fn every_instant_goes_to_one_place() -> AnyResult {
    let rig = frozen();
    let streams = [rig.stream.clone(), rig.new_stream(), rig.new_stream()];
    let mut seen = [Duration::ZERO; 3];
    for seed in 0..150 {
        let one_in = if seed % 3 == 0 { 2 } else { 1 };
        let (profiler, _on) = install(Profiler::builder().sample_one_in(one_in));
        let stopwatch = Instant::now();
        let graph = capture(&rig.stream, || {
            rig.spin(us(3));
            scope!(&rig.stream, "layer");
            (0..2).for_each(|_| rig.spin(us(20)));
            Ok(())
        })?;
        let random = fastrand::Rng::with_seed(seed);
        let (rig, streams, profiler) = (&rig, &streams[..], &profiler);
        let mut program = Program { rig, streams, graph, profiler, random, taken: Vec::new() };
        (0..3).for_each(|_| program.run(3));
        program.take();
        let stopwatch = stopwatch.elapsed();

        let mut whole = Duration::ZERO;
        for report in &program.taken {
            let wall = report.wall().unwrap();
            let [rest, left_out, unknown] = outside(report);
            assert_eq!(report.rows().iter().filter_map(Row::wall).sum::<Duration>(), wall);
            let running: Duration = report.rows().iter().map(running).sum();
            assert_eq!(report.kernels().iter().filter_map(Row::wall).sum::<Duration>(), running);
            assert_eq!(unknown, Duration::ZERO, "seed {seed}");
            if one_in == 1 {
                assert_eq!(left_out, Duration::ZERO, "seed {seed}");
                let covered = covered(report);
                assert!(running.abs_diff(covered) < us(1), "seed {seed}: {running:?} {covered:?}");
            }
            whole += wall + rest + left_out;
            seen = [seen[0] + wall - running, seen[1] + rest, seen[2] + left_out];
        }
        assert_eq!(whole, stopwatch, "seed {seed}");
    }
    assert!(seen.iter().all(|time| *time > ms(1)), "{seen:?}");
    Ok(())
}

fn a_scope_that_stays_open_takes_no_more_memory() -> AnyResult {
    let rig = frozen();
    let (profiler, _on) = install(Profiler::builder().limit(Limit::TraceEvents, 0));
    let _main = open("main");
    let resident_after = |rounds| -> AnyResult<u64> {
        for _ in 0..rounds {
            for _ in 0..1_000 {
                let _step = open("step");
                work(us(5));
                rig.gpu.empty(&rig.stream)?;
            }
            rig.sync();
            profiler.try_report()?;
        }
        let pages = std::fs::read_to_string("/proc/self/statm")?;
        Ok(pages.split(' ').nth(1).unwrap().parse::<u64>()? * 4096)
    };
    let warm = resident_after(70)?;
    // Each step is four entries of history, of 48 bytes each.
    assert!(resident_after(70)? < warm + (4 << 20));
    assert_eq!(outside(&profiler.report()?)[2], Duration::ZERO);
    Ok(())
}
