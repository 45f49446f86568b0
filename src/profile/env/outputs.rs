//! The outputs that `GPU_TIMER` names.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::words::Words;
use crate::backend::fork::delay_forks;
use crate::output::file::{self, OutputFile};
use crate::output::trace;
use crate::profile::{Report, SavedReport};

const PID: &str = "{pid}";

#[derive(Debug)]
pub(super) struct Outputs {
    words: Words,
    baseline: Option<SavedReport>,
    json: Option<OutputFile>,
    /// `json=` and `baseline=` name one file.
    replaces_baseline: bool,
    trace: Option<OutputFile>,
}

impl Outputs {
    /// The trace comes last, so that a mistake elsewhere leaves its file as it was.
    pub(super) fn open(words: Words) -> io::Result<Self> {
        let [baseline, json, trace] = [&words.baseline, &words.json, &words.trace].map(expand);
        if is_same_file(&trace, &json) || is_same_file(&trace, &baseline) {
            let message = "`trace=` needs a file of its own, apart from `json=` and `baseline=`";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let replaces_baseline = is_same_file(&baseline, &json);
        let is_first_run = replaces_baseline && !json.as_deref().is_some_and(Path::exists);
        let baseline = baseline.filter(|_| !is_first_run).map(SavedReport::read).transpose()?;
        let json = json.as_deref().map(OutputFile::new).transpose()?;
        let trace = trace.map(|path| open_trace(&path, words.every.is_some())).transpose()?;
        Ok(Self { words, baseline, json, replaces_baseline, trace })
    }

    /// The outputs of a child made by `fork`: only a path with its own id in it is its own.
    /// `None` if it has none.
    pub(super) fn for_child(&self) -> io::Result<Option<Self>> {
        let own = |path: &Option<String>| path.clone().filter(|path| path.contains(PID));
        let (trace, json) = (own(&self.words.trace), own(&self.words.json));
        if (&trace, &json) != (&self.words.trace, &self.words.json) {
            // A daemon would otherwise end with no output and no reason.
            let advice = "a forked child writes only to a path that has `{pid}` in it";
            let _ = writeln!(io::stderr(), "GPU_TIMER: {advice}");
        }
        let words = Words { trace, json, baseline: None, ..self.words.clone() };
        let has_output = words.report || words.trace.is_some() || words.json.is_some();
        has_output.then(|| Self::open(words)).transpose()
    }

    /// While the run goes on. A pipe gets its trace only at the end, since a viewer reads only one.
    pub(super) fn renew(&self, report: &Report) -> io::Result<()> {
        // Printing holds the lock of standard error.
        let printed = delay_forks(|| self.print(report));
        self.write(report, self.trace.as_ref().filter(|file| file.is_replaced())).and(printed)
    }

    pub(super) fn write_last(&self, report: &Report) -> io::Result<()> {
        if let (false, Some(fault)) = (self.words.report, report.fault()) {
            let _ = writeln!(io::stderr(), "GPU_TIMER: the profile ends early: {fault}");
        }
        let printed = self.print(report);
        self.write(report, self.trace.as_ref()).and(printed)
    }

    /// One failure does not keep the other outputs from being written.
    fn write(&self, report: &Report, trace: Option<&OutputFile>) -> io::Result<()> {
        let json = self.json.as_ref().filter(|_| !self.spares_baseline(report));
        let saved = json.map_or(Ok(()), |file| file.write(|out| report.write_json(out)));
        let traced = trace.map_or(Ok(()), |file| file.write(|out| report.write_chrome_trace(out)));
        traced.and(saved)
    }

    /// A run that timed nothing, as with `--help` or a bad argument, is no use as the next baseline.
    fn spares_baseline(&self, report: &Report) -> bool {
        self.replaces_baseline && report.rows().is_empty()
    }

    fn print(&self, report: &Report) -> io::Result<()> {
        let text = match (&self.baseline, &self.words.baseline) {
            _ if !self.words.report => return Ok(()),
            _ if self.spares_baseline(report) => {
                format!("{report}\nnothing to compare or save: the baseline is left as it was\n")
            }
            (Some(baseline), _) => format!("{report}\n\n{}\n", report.compare(baseline)),
            (None, Some(_)) => {
                format!("{report}\nno baseline yet: this run is saved as the first\n")
            }
            (None, None) => format!("{report}\n"),
        };
        // In one piece, since the program's own lines may come at the same time.
        io::stderr().write_all(text.as_bytes())
    }
}

fn expand(pattern: &Option<String>) -> Option<PathBuf> {
    Some(pattern.as_ref()?.replace(PID, &std::process::id().to_string()).into())
}

fn is_same_file(one: &Option<PathBuf>, other: &Option<PathBuf>) -> bool {
    one.as_ref().zip(other.as_ref()).is_some_and(|(one, other)| file::is_same_file(one, other))
}

/// An older trace must not pass for this run's, if the run is killed.
fn open_trace(path: &Path, is_periodic: bool) -> io::Result<OutputFile> {
    let file = OutputFile::new(path)?;
    if is_periodic && file.is_replaced() {
        file.write(|out| trace::write_since(Some(SystemTime::now()), &[], &[], out))?;
    }
    Ok(file)
}
