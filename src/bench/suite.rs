//! Many benchmarks as one program, with a command line.

mod baseline;
mod case;
mod name;
mod options;
mod report;
mod results;
mod runner;
mod saving;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use super::{Bench, Measurement};
use crate::output::file::{OutputFile, is_same_file, quoted};
use crate::output::plot;
use crate::output::text::OneLine;
use crate::timeline::AsTimeline;
use baseline::Baseline;
use case::AnyResult;
use name::{Key, Name};
use options::{Mode, Options};
use report::Report;
use results::SavedCase;
use runner::Runner;
use saving::{Counts, ResultsFile};

pub use case::SuiteCase;

/// Named benchmarks that run from the command line, print tables and catch regressions.
///
/// Only [`run`](Self::run) and [`run_with_args`](Self::run_with_args) wait. The
/// [manual](crate::manual::suite) has the flags and the rules.
///
/// ```no_run
/// use gpu_timer::bench::Suite;
///
/// fn main() -> std::process::ExitCode {
///     let mut suite = Suite::new(gpu_timer::Timeline::host());
///     for count in [1_000, 100_000] {
///         let case = suite.case("sum", move |bench| {
///             let x = vec![1u64; count];
///             let sum = || Ok::<u64, std::io::Error>(std::hint::black_box(&x).iter().sum());
///             Ok(bench.items(count as u64).run(sum)?)
///         });
///         case.input("count", count);
///     }
///     suite.run()
/// }
/// ```
#[derive(Debug)]
#[must_use = "a suite does nothing until it is run"]
pub struct Suite<'a> {
    bench: Bench,
    cases: Vec<SuiteCase<'a>>,
}

impl<'a> Suite<'a> {
    /// A suite with no cases, which measures on a stream or on the host.
    pub fn new(on: impl AsTimeline) -> Self {
        Self { bench: Bench::new(on), cases: Vec::new() }
    }

    /// Adds a case to a group, which prints as one table.
    ///
    /// When the case's turn comes, `measure` makes its inputs, adds its settings to the [`Bench`]
    /// that it is given, and runs that. It is called again if a change has to be confirmed.
    pub fn case(
        &mut self,
        group: impl Into<String>,
        measure: impl FnMut(Bench) -> Result<Measurement, Box<dyn std::error::Error>> + 'a,
    ) -> &mut SuiteCase<'a> {
        let name = Name { group: group.into(), axes: Vec::new() };
        let index = self.cases.len();
        self.cases.push(SuiteCase { name, measure: Box::new(measure) });
        &mut self.cases[index]
    }

    /// Does what the program's command line asks, and gives the code for `main` to return.
    /// **Waits.**
    ///
    /// The code is 1 if a case failed or regressed, or if the baseline could judge none. It is 2 if
    /// the command line, a file or the suite itself cannot be used, and the cause is then on stderr.
    #[must_use = "return this from `main`, or a regression will not fail the run"]
    pub fn run(self) -> ExitCode {
        self.run_with_args(std::env::args_os().skip(1))
    }

    /// [`run`](Self::run) with these arguments, for a program that has flags of its own. They do
    /// not include the program's name. **Waits.**
    ///
    /// ```
    /// let mut suite = gpu_timer::bench::Suite::new(gpu_timer::Timeline::host());
    /// suite.case("sort", |_| unreachable!()).input("keys", 1000);
    /// // Prints "sort/keys=1000".
    /// assert_eq!(suite.run_with_args(["--list"]), std::process::ExitCode::SUCCESS);
    /// ```
    #[must_use = "return this from `main`, or a regression will not fail the run"]
    pub fn run_with_args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
        let options = match Options::parse(args.into_iter().map(Into::into)) {
            Ok(options) => options,
            Err(help_or_error) => {
                let _ = help_or_error.print();
                return ExitCode::from(help_or_error.exit_code() as u8);
            }
        };
        match self.execute(&options) {
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => ExitCode::FAILURE,
            Err(error) => {
                // `eprintln!` would panic on a closed pipe.
                let _ = writeln!(io::stderr(), "error: {error}");
                ExitCode::from(2)
            }
        }
    }

    /// Gives whether every case passed.
    fn execute(mut self, options: &Options) -> AnyResult<bool> {
        let declared = self.keys()?;
        self.cases.retain(|case| options.selects(&case.name.to_string()));
        match options.mode {
            Mode::List { suffix } => {
                self.cases.iter().try_for_each(|case| print(format!("{}{suffix}", case.name)))?;
                Ok(true)
            }
            Mode::Test => Ok(self.test()?),
            Mode::Measure => self.measure(options, &declared),
        }
    }

    fn keys(&self) -> Result<BTreeSet<Key>, String> {
        let mut keys = BTreeSet::new();
        for SuiteCase { name, .. } in &self.cases {
            let key = name.key();
            if key.1.len() < name.axes.len() {
                return Err(format!("the case `{name}` has two axes of one name"));
            }
            if !keys.insert(key) {
                return Err(format!("two cases are named `{name}`: add an axis that differs"));
            }
        }
        Ok(keys)
    }

    /// Runs each case once, prints a line for it, and gives whether all passed.
    fn test(mut self) -> io::Result<bool> {
        self.bench.0.once = true;
        let mut runner = Runner::new(&self.bench);
        let mut passed = 0;
        for case in &mut self.cases {
            let outcome = runner.run(case);
            passed += usize::from(outcome.timing().is_some());
            print(format!("{} ... {}", case.name, OneLine(&outcome.to_string())))?;
        }
        print(format!("{passed} of {} cases ran once; `--bench` measures them", self.cases.len()))?;
        Ok(passed == self.cases.len())
    }

    fn measure(mut self, options: &Options, declared: &BTreeSet<Key>) -> AnyResult<bool> {
        // A bad path must not cost a whole run, so every file is tried first.
        let stream = self.bench.0.timeline.as_ref().stream;
        let card = stream.card()?;
        let read = |path| Baseline::read(path, options, card.as_ref());
        let baseline = options.baseline.as_deref().map(read).transpose()?;
        let open = |path| ResultsFile::new(path, card.as_ref());
        let results_file = options.save.as_deref().map(open).transpose()?;
        let plot = options.plot.as_deref().map(OutputFile::new).transpose()?;
        if self.cases.is_empty() {
            // Cargo gives one filter to every target, so to match nothing is not always a mistake.
            let message = "no case matches; `--list` names them all";
            return match options.names_a_file() {
                true => Err(message.into()),
                false => Ok(print(message).map(|()| true)?),
            };
        }

        // A stream that cannot be measured is one error, and not a failure of every case.
        stream.bench_parts(false)?;
        self.bench.0.is_in_suite = true;
        let rows = runner::measure(&self.bench, &mut self.cases, baseline.as_ref());
        // The cases of any other group may be another target's.
        let groups: BTreeSet<_> = declared.iter().map(|(group, _)| group).collect();
        let is_gone = |case: &&SavedCase| {
            groups.contains(&case.group)
                && !declared.contains(&case.key())
                && options.selects(&case.name().to_string())
        };
        let gone = baseline.iter().flat_map(Baseline::cases).filter(is_gone);
        let report = Report {
            gone: gone.map(SavedCase::name).collect(),
            baseline: baseline.as_ref(),
            card: card.as_ref(),
            rows: &rows,
        };

        // One output that fails does not cost the others.
        let printed = print(report.render(options.markdown));
        let saved =
            results_file.map_or(Ok(()), |file| save(&file, &report, options.baseline.as_deref()));
        let plotted = plot.map_or(Ok(()), |file| {
            let svg = plot::svg(&report.title(), &report.charts())?;
            file.write(|out| out.write_all(svg.as_bytes()))
        });
        saved.and(plotted).and(printed)?;
        Ok(report.passed())
    }
}

/// Only a run that passes may change the baseline that judged it.
fn save(file: &ResultsFile<'_>, report: &Report<'_>, baseline: Option<&Path>) -> io::Result<()> {
    let path = quoted(file.path);
    let is_baseline = baseline.is_some_and(|baseline| is_same_file(baseline, file.path));
    if is_baseline && !report.passed() {
        return print(format!(
            "\nThe run failed, so {path} is as it was. \
             To accept these times, use `--save` without `--baseline`."
        ));
    }
    let judge = report.baseline.filter(|_| is_baseline);
    let rows =
        report.rows.iter().filter(|row| !judge.is_some_and(|b| b.keeps(row.name, row.finding)));
    let cases: Vec<_> = rows.map(|row| SavedCase::new(row.name, &row.outcome)).collect();
    let Counts { written, kept } = file.save(&cases)?;
    print(format!("\nCases in {path}: {written} written, {kept} kept from before"))
}

/// A reader that has left, such as `head`, is no failure.
fn print(line: impl fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
