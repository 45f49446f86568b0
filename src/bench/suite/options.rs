//! The suite's command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, value_parser};

use crate::output::change::Threshold;
use crate::output::duration;
use crate::output::file::is_same_file;
use crate::output::saved::kind_at;

const DEFAULT_THRESHOLD: Threshold = Threshold { percent: 3.0, nanos: 300.0 };

pub(super) struct Options {
    pub mode: Mode,
    pub save: Option<PathBuf>,
    pub baseline: Option<PathBuf>,
    pub plot: Option<PathBuf>,
    pub threshold: Threshold,
    /// Whether the user gave the threshold's time, which then holds for every case.
    pub is_time_given: bool,
    pub markdown: bool,
    filters: Vec<String>,
    skips: Vec<String>,
    exact: bool,
    /// `cargo test -- --ignored` asks for ignored tests alone, and a suite has none.
    only_ignored: bool,
}

pub(super) enum Mode {
    /// Names each case, with this after it.
    List {
        suffix: &'static str,
    },
    /// Runs each case once.
    Test,
    Measure,
}

/// `cargo test` and IDEs pass the test harness's flags to every target. These mean nothing to a suite.
const IGNORED_FLAGS: [&str; 10] = [
    "ensure-time",
    "exclude-should-panic",
    "fail-fast",
    "force-run-in-process",
    "include-ignored",
    "no-capture",
    "nocapture",
    "report-time",
    "show-output",
    "shuffle",
];
const IGNORED_OPTIONS: [&str; 4] = ["color", "logfile", "shuffle-seed", "test-threads"];

fn command() -> Command {
    let flag = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let option =
        |name: &'static str, value: &'static str| Arg::new(name).long(name).value_name(value);
    let path = |name| option(name, "PATH").value_parser(value_parser!(PathBuf));
    Command::new("cargo bench --bench NAME --")
        .no_binary_name(true)
        .args_override_self(true)
        .about("Measures a suite of benchmarks.")
        .args([
            Arg::new("filter")
                .value_name("FILTER")
                .action(ArgAction::Append)
                .help("Run only the cases whose name contains one of these"),
            option("skip", "FILTER").action(ArgAction::Append).help("Leave out these cases"),
            flag("exact").help("Match whole names, and not parts of them"),
            flag("list").help("Name the cases, and run none"),
            path("save").help("Save the results as JSON, and keep the file's other cases"),
            path("baseline").help("Compare with saved results, and fail on a regression"),
            option("threshold", "CHANGE")
                .value_parser(threshold)
                .allow_hyphen_values(true)
                .requires("baseline")
                .help(
                    "The least change that counts, as in 5% or 5%,1us \
                     [default: 3%,0.3us, or 3%,1us for cold work that writes]",
                ),
            flag("markdown").help("Print the tables as Markdown"),
            path("plot").help("Draw throughput against size, as SVG"),
            flag("test")
                .conflicts_with_all(["save", "baseline", "plot", "markdown"])
                .help("Run each case once and measure nothing, as under `cargo test`"),
            flag("bench").help("Measure, as under `cargo bench`"),
            flag("ignored").hide(true),
            flag("quiet").short('q').hide(true),
            Arg::new("unstable").short('Z').hide(true),
            option("format", "FORMAT").hide(true),
        ])
        .args(IGNORED_FLAGS.map(|name| flag(name).hide(true)))
        .args(IGNORED_OPTIONS.map(|name| option(name, "VALUE").hide(true)))
}

impl Options {
    pub(super) fn parse(args: impl Iterator<Item = OsString>) -> Result<Self, clap::Error> {
        let given = command().try_get_matches_from(args)?;
        let texts = |name| given.get_many(name).into_iter().flatten().cloned().collect();
        let [percent, nanos]: [Option<f64>; 2] =
            given.get_one("threshold").copied().unwrap_or_default();
        let mut new = Self {
            mode: Mode::Measure,
            save: given.get_one("save").cloned(),
            baseline: given.get_one("baseline").cloned(),
            plot: given.get_one("plot").cloned(),
            threshold: Threshold {
                percent: percent.unwrap_or(DEFAULT_THRESHOLD.percent),
                nanos: nanos.unwrap_or(DEFAULT_THRESHOLD.nanos),
            },
            is_time_given: nanos.is_some(),
            markdown: given.get_flag("markdown"),
            filters: texts("filter"),
            skips: texts("skip"),
            exact: given.get_flag("exact"),
            only_ignored: given.get_flag("ignored"),
        };
        new.check_plot().map_err(|message| command().error(ErrorKind::InvalidValue, message))?;
        let asks_for_times = given.get_flag("bench") || new.markdown || new.names_a_file();
        let is_test = std::env::current_exe().is_ok_and(|program| is_built_as_test(&program));
        if given.get_flag("list") {
            // cargo-nextest asks for a format, and then looks for this suffix.
            new.mode =
                Mode::List { suffix: if given.contains_id("format") { ": test" } else { "" } };
        } else if given.get_flag("test") || (is_test && !asks_for_times) {
            new.mode = Mode::Test;
        }
        Ok(new)
    }

    fn check_plot(&self) -> Result<(), &'static str> {
        let Some(plot) = &self.plot else { return Ok(()) };
        let is_named_twice = self.save.iter().chain(&self.baseline).any(|f| is_same_file(f, plot));
        if is_named_twice || kind_at(plot).is_some() {
            return Err("`--plot` would overwrite the saved results: give it a file of its own");
        }
        if plot.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("svg")) {
            return Err("`--plot` writes SVG: end the file's name in `.svg`");
        }
        Ok(())
    }

    pub(super) fn names_a_file(&self) -> bool {
        self.save.is_some() || self.baseline.is_some() || self.plot.is_some()
    }

    pub(super) fn selects(&self, name: &str) -> bool {
        let matches =
            |filter: &String| if self.exact { name == filter } else { name.contains(filter) };
        let is_asked_for = self.filters.is_empty() || self.filters.iter().any(matches);
        is_asked_for && !self.skips.iter().any(matches) && !self.only_ignored
    }
}

/// The percentage and the nanoseconds, of which one may be left out.
fn threshold(text: &str) -> Result<[Option<f64>; 2], &'static str> {
    const FORMS: &str = "give a percentage, a time or both, as in 2.5%, 0.5us or 5%,1us";
    let mut percent = None;
    let mut nanos = None;
    for part in text.split(',').map(str::trim) {
        let earlier = match part.strip_suffix('%') {
            Some(number) => {
                let number = number.trim().parse().ok().filter(|n| (0.0..f64::MAX).contains(n));
                percent.replace(number.ok_or(FORMS)?)
            }
            // These would read as no time, but a bare 0 may be the start of `0,5%`.
            None if ["", "0"].contains(&part) => return Err(FORMS),
            None => nanos.replace(duration::parse(part).or(Err(FORMS))?.as_nanos() as f64),
        };
        if earlier.is_some() {
            return Err(FORMS);
        }
    }
    Ok([percent, nanos])
}

/// Neither `cargo test` nor `cargo run` passes a flag, but only the first runs a program whose name
/// ends in a hash.
fn is_built_as_test(program: &Path) -> bool {
    let name = program.file_stem().unwrap_or_default().to_string_lossy();
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
    name.rsplit_once('-').is_some_and(|(_, end)| is_hash(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_read_in_its_usual_forms_and_never_guessed() {
        for (text, percent, nanos) in [
            ("5%", Some(5.0), None),
            (" 2.5 % ", Some(2.5), None),
            ("0.5us", None, Some(500.0)),
            ("1 µs", None, Some(1000.0)),
            ("0ns, 0%", Some(0.0), Some(0.0)),
        ] {
            assert_eq!(threshold(text), Ok([percent, nanos]), "{text}");
        }
        for text in ["", "5", "0.05", "2,5%", "0,5%", "-5%", "NaN%", "inf%", "5%,6%"] {
            assert!(threshold(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_test_is_told_from_an_example_by_its_name() {
        assert!(is_built_as_test(&std::env::current_exe().unwrap()));
        assert!(!is_built_as_test("target/release/examples/my-suite".as_ref()));
    }
}
