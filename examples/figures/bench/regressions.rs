//! How often a suite flags a change that is not there, and how often it finds one that is.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::CudaStream;
use gpu_timer::bench::{Bench, Measurement, Suite};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::memory::{Memory, WORKS};
use super::sums::{BLOCKS, SIZES, Sums, VARIANTS, size_name};
use super::{again, corrected};
use crate::common::{AnyResult, Gpu};

const CASES: usize = SIZES.len() * VARIANTS.len() * BLOCKS.len();

/// One case of the suite example.
#[derive(Clone, Copy)]
struct Reduction {
    bytes: usize,
    variant: &'static str,
    block: u32,
}

impl Reduction {
    fn all() -> impl Iterator<Item = Self> {
        let blocks = |bytes, variant| BLOCKS.map(|block| Self { bytes, variant, block });
        SIZES.into_iter().flat_map(move |bytes| VARIANTS.map(|v| blocks(bytes, v))).flatten()
    }

    /// Sums `extra` percent more data than the case's name says.
    fn measure(self, bench: Bench, sums: &Sums, extra: f64) -> AnyResult<Measurement> {
        let fours = (self.bytes / 16) as f64 * (1.0 + extra / 100.0);
        let x = sums.stream.alloc_zeros::<f32>(4 * fours as usize)?;
        Ok(bench.run(|| sums.sum(self.variant, self.block, &x.as_view()))?)
    }

    /// How many percent more data make it about 5% slower. Time does not follow size exactly, so
    /// the search can miss, and the real changes are printed.
    fn extra_for_five_percent(self, sums: &Sums) -> AnyResult<f64> {
        let time = |extra| corrected(&self.measure(Bench::new(&sums.stream), sums, extra)?);
        let before = time(0.0)?;
        let [mut low, mut extra, mut high] = [0.0, 5.0, 25.0];
        for _ in 0..8 {
            match 100.0 * (time(extra)? / before - 1.0) {
                ..4.75 => low = extra,
                5.25.. => high = extra,
                _ => break,
            }
            extra = (low + high) / 2.0;
        }
        Ok(extra)
    }
}

/// The cases of the suite example. The first argument lists how many percent more data each sums.
pub fn suite(s: &Arc<CudaStream>, args: &[String]) -> AnyResult {
    let (extras, args) = args.split_first().ok_or("no percentages")?;
    let sums = &Sums::new(s)?;
    let extras = serde_json::from_str::<Vec<f64>>(extras)?;
    let mut suite = Suite::new(s);
    for (case, extra) in Reduction::all().zip(extras) {
        suite
            .case("sum", move |bench| case.measure(bench, sums, extra))
            .input("size", size_name(case.bytes))
            .choice("variant", case.variant)
            .choice("block", case.block);
    }
    timed(suite, args)
}

/// Cases of which all but the sums write.
pub fn writers(s: &Arc<CudaStream>, args: &[String]) -> AnyResult {
    let memory = &Memory::new(s)?;
    let mut suite = Suite::new(s);
    for work in WORKS.into_iter().chain(["three steps"]) {
        for mib in [1, 4, 8, 16, 64, 256] {
            let case = suite.case(work, move |bench| Ok(bench.run(memory.fixed(work, mib))?));
            case.input("size", size_name(mib << 20));
        }
    }
    timed(suite, args)
}

/// The last line printed is the suite's wall time.
fn timed(suite: Suite<'_>, args: &[String]) -> AnyResult {
    let began = Instant::now();
    // The parent reads the verdicts from the report.
    let _code = suite.run_with_args(args);
    println!("{}", began.elapsed().as_secs_f64());
    Ok(())
}

fn reductions(extras: &[f64]) -> AnyResult<Command> {
    let mut command = again("as-suite")?;
    command.arg(serde_json::to_string(extras)?);
    Ok(command)
}

/// One run of a suite, in a process of its own.
struct Run {
    /// Each case's name and time, in nanoseconds.
    cases: Vec<(String, f64)>,
    printed: String,
    saved: NamedTempFile,
    /// The wall time of the suite, and of its whole process.
    seconds: [f64; 2],
}

impl Run {
    fn new(mut command: Command, baseline: Option<&Self>) -> AnyResult<Self> {
        let saved = NamedTempFile::new()?;
        command.arg("--save").arg(saved.path());
        if let Some(baseline) = baseline {
            command.arg("--baseline").arg(baseline.saved.path());
        }
        let began = Instant::now();
        let output = command.stderr(std::io::stderr()).output()?;
        let seconds = began.elapsed().as_secs_f64();
        let printed = String::from_utf8(output.stdout)?;
        let seconds = [printed.lines().last().unwrap_or_default().parse()?, seconds];
        let json: Value = serde_json::from_slice(&std::fs::read(&saved)?)?;
        let case = |case: &Value| {
            let axis = |name| Some(format!("/{name}={}", case["axes"][name].as_str()?));
            let axes: String = ["size", "variant", "block"].into_iter().filter_map(axis).collect();
            let name = format!("{}{axes}", case["group"].as_str()?);
            let nanos = |field| case["timing"][field].as_f64();
            Some((name, nanos("median_ns").or(Some(nanos("raw_ns")? - nanos("floor_ns")?))?))
        };
        let cases =
            json["result"]["cases"].as_array().and_then(|all| all.iter().map(case).collect());
        Ok(Self {
            cases: cases.ok_or_else(|| format!("a case has no time:\n{printed}"))?,
            printed,
            saved,
            seconds,
        })
    }

    fn flags(&self, verdict: &str, name: &str) -> bool {
        self.printed.lines().any(|line| line == format!("{verdict}: {name}"))
    }
}

pub fn unchanged(_: &Gpu, _: &Arc<CudaStream>) -> AnyResult {
    println!("the example's reductions");
    ten_runs(|| reductions(&[0.0; CASES]))?;
    println!("\nkernels that write");
    ten_runs(|| again("as-writers"))
}

fn ten_runs(suite: fn() -> AnyResult<Command>) -> AnyResult {
    let baseline = Run::new(suite()?, None)?;
    let runs = (0..10).map(|_| Run::new(suite()?, Some(&baseline)));
    let runs = runs.collect::<AnyResult<Vec<_>>>()?;
    let times = || baseline.cases.iter().map(|(_, nanos)| nanos / 1e3);
    let shortest = times().fold(f64::MAX, f64::min);
    let longest = times().fold(0.0, f64::max);
    println!("{} cases from {shortest:.2} to {longest:.2} µs", baseline.cases.len());
    for (index, what) in ["the suite", "its whole process"].into_iter().enumerate() {
        let seconds = Vec::from_iter(runs.iter().map(|run| run.seconds[index]));
        println!("wall time of {what}: {seconds:.2?} s");
    }
    let mut flagged = 0;
    let mut warned = 0;
    for run in &runs {
        for ((name, now), (_, before)) in run.cases.iter().zip(&baseline.cases) {
            if run.flags("slower", name) || run.flags("faster", name) {
                println!("{name}: {before} to {now} ns");
                flagged += 1;
            }
        }
        warned += run.printed.lines().filter(|line| line.ends_with(']')).count();
        run.printed
            .lines()
            .filter(|line| line.starts_with('['))
            .for_each(|note| println!("{note}"));
    }
    let all = runs.len() * baseline.cases.len();
    println!("unchanged: {flagged} of {all} flagged, and {warned} with a warning");
    Ok(())
}

pub fn slower(_: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    const SHORTEST_NANOS: f64 = 20_000.0;
    let sums = Sums::new(s)?;
    let baseline = Run::new(reductions(&[0.0; CASES])?, None)?;
    let mut extras = [0.0; CASES];
    for (index, case) in Reduction::all().enumerate() {
        if baseline.cases[index].1 >= SHORTEST_NANOS {
            extras[index] = case.extra_for_five_percent(&sums)?;
        }
    }
    let mut flagged = 0;
    let mut changes = Vec::new();
    for _ in 0..2 {
        let run = Run::new(reductions(&extras)?, Some(&baseline))?;
        let cases = run.cases.iter().zip(&baseline.cases);
        for ((name, now), (_, before)) in cases.filter(|(_, (_, ns))| *ns >= SHORTEST_NANOS) {
            changes.push(100.0 * (now / before - 1.0));
            match run.flags("slower", name) {
                true => flagged += 1,
                false => println!("missed {name}: {before} to {now} ns"),
            }
        }
    }
    changes.sort_by(f64::total_cmp);
    println!("aimed at 5% slower, from 20 µs up: {flagged} of {} flagged", changes.len());
    println!("the changes that the suite measured: {changes:.1?}%");
    Ok(())
}
