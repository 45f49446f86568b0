//! How often a suite flags a change that is not there, and how often it finds one that is.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::CudaStream;
use gpu_timer::bench::Suite;
use serde_json::Value;

use crate::again;
use crate::common::{AnyResult, Gpu, median};
use crate::sums::{BLOCKS, SIZES, Sums, VARIANTS, size_name};

/// The cases of the suite example. The first argument is how many percent more data each sums.
/// The last line printed is the suite's wall time.
pub fn suite(s: &Arc<CudaStream>, args: &[String]) -> AnyResult<ExitCode> {
    let (percent, args) = args.split_first().ok_or("no percentage")?;
    let (sums, percent) = (&Sums::new(s)?, percent.parse::<usize>()?);
    let mut suite = Suite::new(s);
    let choices = VARIANTS.into_iter().flat_map(|variant| BLOCKS.map(|block| (variant, block)));
    for (bytes, (variant, block)) in
        SIZES.iter().flat_map(|n| choices.clone().map(move |c| (*n, c)))
    {
        let case = suite.case("sum", move |bench| {
            let x = s.alloc_zeros::<f32>(bytes / 16 * (100 + percent) / 100 * 4)?;
            Ok(bench.run(|| sums.sum(variant, block, &x.as_view()))?)
        });
        case.input("size", size_name(bytes)).choice("variant", variant).choice("block", block);
    }
    let began = Instant::now();
    let code = suite.run_with_args(args);
    println!("{}", began.elapsed().as_secs_f64());
    Ok(code)
}

/// One run of the suite, in a process of its own.
struct Run {
    /// Each case's name and time, in nanoseconds.
    cases: Vec<(String, f64)>,
    printed: String,
    /// The wall time of the suite, and of its whole process.
    seconds: [f64; 2],
}

impl Run {
    fn new(percent: u32, save: &Path, baseline: Option<&Path>) -> AnyResult<Self> {
        let mut command = again("as-suite")?;
        command.arg(percent.to_string()).arg("--save").arg(save);
        command.args(baseline.into_iter().flat_map(|path| ["--baseline".as_ref(), path]));
        let began = Instant::now();
        let output = command.stderr(std::io::stderr()).output()?;
        let (seconds, printed) = (began.elapsed().as_secs_f64(), String::from_utf8(output.stdout)?);
        let seconds = [printed.lines().last().unwrap_or_default().parse()?, seconds];
        let saved: Value = serde_json::from_slice(&std::fs::read(save)?)?;
        let case = |case: &Value| {
            let [size, variant, block] =
                ["size", "variant", "block"].map(|a| case["axes"][a].as_str());
            let name = format!("sum/size={}/variant={}/block={}", size?, variant?, block?);
            Some((name, case["timing"]["median_ns"].as_f64()?))
        };
        let cases =
            saved["result"]["cases"].as_array().and_then(|all| all.iter().map(case).collect());
        Ok(Self {
            cases: cases.ok_or_else(|| format!("a case has no time:\n{printed}"))?,
            printed,
            seconds,
        })
    }

    fn flags(&self, verdict: &str, name: &str) -> bool {
        self.printed.lines().any(|line| line == format!("{verdict}: {name}"))
    }
}

/// A baseline, and then runs against it.
fn runs(count: usize, percent: u32) -> AnyResult<(Run, Vec<Run>)> {
    let folder = tempfile::tempdir()?;
    let [baseline, latest] = ["baseline.json", "latest.json"].map(|name| folder.path().join(name));
    let first = Run::new(0, &baseline, None)?;
    let runs = (0..count).map(|_| Run::new(percent, &latest, Some(&baseline)));
    Ok((first, runs.collect::<AnyResult<_>>()?))
}

pub fn unchanged(_: &Gpu, _: &Arc<CudaStream>) -> AnyResult {
    let (baseline, runs) = runs(10, 0)?;
    let times = || baseline.cases.iter().map(|(_, nanos)| nanos / 1e3);
    let (shortest, longest) = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
    println!("{} cases from {shortest:.2} to {longest:.2} µs", baseline.cases.len());
    for (index, what) in ["the suite", "its whole process"].into_iter().enumerate() {
        let seconds = Vec::from_iter(runs.iter().map(|run| run.seconds[index]));
        println!("wall time of {what}: {seconds:.2?} s");
    }
    let (mut flagged, mut warned) = (0, 0);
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

pub fn slower(_: &Gpu, _: &Arc<CudaStream>) -> AnyResult {
    let (baseline, runs) = runs(2, 5)?;
    let (mut flagged, mut changes) = (0, Vec::new());
    for run in &runs {
        let cases = run.cases.iter().zip(&baseline.cases);
        for ((name, now), (_, before)) in cases.filter(|(_, (_, before))| *before >= 20_000.0) {
            changes.push(100.0 * (now / before - 1.0));
            match run.flags("slower", name) {
                true => flagged += 1,
                false => println!("missed {name}: {before} to {now} ns"),
            }
        }
    }
    let all = changes.len();
    println!(
        "5% more data, from 20 µs up: {flagged} of {all} flagged; median change {:+.1}%",
        median(changes)
    );
    Ok(())
}
