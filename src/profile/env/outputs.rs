//! The outputs that `GPU_TIMER` names.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::destination::Destination;
use super::words::Words;
use crate::output::file::is_same_file;
use crate::output::stderr;
use crate::profile::report::{Report, SavedReport};

const PID: &str = "{pid}";

#[derive(Debug)]
pub(super) struct Outputs {
    prints: bool,
    baseline: Option<SavedReport>,
    json: Option<Destination>,
    trace: Option<Destination>,
    /// The last write's remarks, which the next does not repeat.
    told: Vec<String>,
}

impl Outputs {
    /// Relative paths begin at `folder`, which may be empty.
    pub(super) fn open(words: &Words, folder: &Path) -> io::Result<Self> {
        let expand =
            |path: &String| folder.join(path.replace(PID, &std::process::id().to_string()));
        let [baseline, json, trace] =
            [&words.baseline, &words.json, &words.trace].map(|path| path.as_ref().map(expand));
        let is_trace = |path| trace.as_ref().is_some_and(|trace| is_same_file(trace, path));
        if json.iter().chain(&baseline).map(PathBuf::as_path).any(is_trace) {
            let message = "`trace=` needs a file of its own, apart from `json=` and `baseline=`";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let json =
            json.map(|path| Destination::for_json(&path, baseline.as_deref())).transpose()?;
        let trace =
            trace.map(|path| Destination::for_trace(&path, words.every.is_some())).transpose()?;
        let is_first_run = json.as_ref().is_some_and(Destination::is_first_baseline);
        let baseline = baseline.filter(|_| !is_first_run).map(SavedReport::read).transpose()?;
        Ok(Self { prints: words.report, baseline, json, trace, told: Vec::new() })
    }

    /// The outputs of a child made by `fork`: only a path with its own id in it is its own.
    /// `None` if it has none.
    pub(super) fn for_child(parents: &Words, folder: &Path) -> io::Result<Option<Self>> {
        let own = |path: &Option<String>| path.clone().filter(|path| path.contains(PID));
        let trace = own(&parents.trace);
        let json = own(&parents.json);
        if trace != parents.trace || json != parents.json {
            // A daemon would otherwise end with no output and no reason.
            stderr::tell("a forked child writes only to a path that has `{pid}` in it");
        }
        let words = Words { trace, json, baseline: None, ..parents.clone() };
        let has_output = words.report || words.trace.is_some() || words.json.is_some();
        has_output.then(|| Self::open(&words, folder)).transpose()
    }

    /// While the run goes on. A pipe gets its trace only at the end, since a viewer reads only one.
    pub(super) fn renew(&mut self, report: &Report) -> io::Result<()> {
        self.write(report, self.trace.as_ref().is_some_and(Destination::is_replaced))
    }

    pub(super) fn write_last(mut self, report: &Report) -> io::Result<()> {
        if let Some(fault) = report.fault().filter(|_| !self.prints) {
            stderr::tell(format_args!("the profile ends early: {fault}"));
        }
        self.write(report, true)
    }

    /// One failure does not keep the other outputs from being written.
    fn write(&mut self, report: &Report, with_trace: bool) -> io::Result<()> {
        let mut result = if self.prints { stderr::print(&self.text(report)) } else { Ok(()) };
        let mut remarks = Vec::new();
        for file in self.json.iter_mut().chain(self.trace.as_mut().filter(|_| with_trace)) {
            result = file.save(report).map(|remark| remarks.extend(remark)).and(result);
        }
        remarks.iter().filter(|remark| !self.told.contains(remark)).for_each(stderr::tell);
        self.told = remarks;
        result
    }

    fn text(&self, report: &Report) -> String {
        match &self.baseline {
            Some(baseline) if report.has_timed_call() => {
                format!("{report}\n\n{}\n", report.compare(baseline))
            }
            None if self.json.as_ref().is_some_and(Destination::is_first_baseline) => {
                format!("{report}\nno baseline yet: the first whole run is saved as one\n")
            }
            _ => format!("{report}\n"),
        }
    }
}
