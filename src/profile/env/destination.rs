//! What may replace a file that `json=` or `trace=` names. `docs/environment.md` has the rule as a table.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::path::Path;

use super::claim::{Claim, tagged};
use super::held::Held;
use crate::output::file::{OutputFile, is_same_file, quoted};
use crate::output::saved::kind_at;
use crate::profile::report::{Extent, Report, SavedReport};

type Format = fn(&Report, &mut dyn Write) -> io::Result<()>;

const BACKUPS: [&str; 5] = ["old", "old2", "old3", "old4", "old5"];

/// The named file, and those beside it that take what must not replace it.
#[derive(Debug)]
pub(super) struct Destination {
    format: Format,
    named: Claim,
    /// As in `a.partial.json`.
    partial: Claim,
    /// As in `a.json.old`, the newest first. A trace has none.
    backups: Vec<OutputFile>,
    held: Option<Held>,
    is_baseline: bool,
}

impl Destination {
    pub(super) fn for_trace(path: &Path, is_periodic: bool) -> io::Result<Self> {
        let new = Self::new(path, "trace", |report, out| report.write_chrome_trace(out))?;
        let is_written_once = new.is_replaced() && !is_periodic;
        Ok(Self {
            held: is_written_once.then(|| Held::new(new.named.file.path())).flatten(),
            ..new
        })
    }

    pub(super) fn for_json(path: &Path, baseline: Option<&Path>) -> io::Result<Self> {
        let mut new = Self::new(path, "profile", |report, out| report.write_json(out))?;
        let file = &new.named.file;
        let is_baseline =
            |file: &OutputFile| baseline.is_some_and(|it| is_same_file(it, file.path()));
        new.is_baseline = is_baseline(file);
        // A file that was written beside this one may have become the baseline.
        new.backups = BACKUPS.map(|end| file.beside(|name| format!("{name}.{end}"))).into();
        new.backups.retain(|backup| !is_baseline(backup) && !is_same_file(backup.path(), path));
        if is_baseline(&new.partial.file) {
            new.partial = Claim::new(tagged(file, "partial2"));
        }
        if new.is_baseline {
            new.backups.first().map_or(Ok(()), OutputFile::check)?;
            new.partial.file.check()?;
        }
        Ok(new)
    }

    fn new(path: &Path, kind: &str, format: Format) -> io::Result<Self> {
        let file = OutputFile::new(path)?;
        if let Some(saved) = kind_at(path).filter(|saved| *saved != kind && file.is_replaced()) {
            let path = quoted(path);
            let message = format!("{path} is a saved {saved}; give the {kind} a file of its own");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let partial = Claim::new(tagged(&file, "partial"));
        let named = Claim::new(file);
        Ok(Self { format, named, partial, backups: Vec::new(), held: None, is_baseline: false })
    }

    /// Whether it is also the baseline, and no run has saved one yet.
    pub(super) fn is_first_baseline(&self) -> bool {
        self.is_baseline && !self.named.is_of_earlier_run()
    }

    pub(super) fn is_replaced(&self) -> bool {
        self.named.file.is_replaced()
    }

    /// Gives a remark for the user, unless the named file was simply written.
    pub(super) fn save(&mut self, report: &Report) -> io::Result<Option<String>> {
        let contents = |out: &mut dyn Write| (self.format)(report, out);
        let named = quoted(self.named.file.path());
        if !self.is_replaced() {
            return self.named.file.write(contents).map(|()| None);
        }
        if !report.has_timed_call() && !report.names_trouble() {
            return Ok(Some(format!("nothing has been timed, so {named} is not written")));
        }
        let would_lose_rows = !report.has_timed_call() && self.named.is_of_earlier_run();
        if report.is_partial() && (self.is_baseline || would_lose_rows) {
            let beside = quoted(self.partial.file.path());
            let remark = format!("a partial profile goes to {beside}, and not to {named}");
            return Ok(self.partial.write(contents, |_| Ok(()))?.or(Some(remark)));
        }
        let earlier = self.earlier_run_to_keep(report);
        let mut kept = None;
        let written = self.named.write(contents, |file| {
            kept = earlier.map(|extent| back_up(file, extent, &self.backups)).transpose()?;
            Ok(())
        });
        let moved = written.or_else(|error| {
            let held = self.held.as_ref().and_then(|held| held.after(&error)).ok_or(error)?;
            self.named.file.overwrite(held, contents).map(|_| None)
        })?;
        self.partial.remove_own();
        Ok(moved.or(kept.map(|path| format!("the earlier profile is kept as {path}"))))
    }

    /// A program that returns early cannot be told from one that succeeds, so a baseline is always
    /// kept. Any other profile is kept if it has more than the new one.
    fn earlier_run_to_keep(&self, report: &Report) -> Option<Extent> {
        let backup = self.backups.first().filter(|_| self.named.is_of_earlier_run())?;
        let earlier = extent_of(&self.named.file);
        match self.is_baseline {
            true => earlier.or(Some(report.extent())),
            false => earlier.filter(|it| it.exceeds(report.extent()) && backup.check().is_ok()),
        }
    }
}

/// Copies a profile to the first backup. One there that has more moves on to the next, or stays
/// in the last, so that early returns in a row do not push out a whole run. Gives the names.
fn back_up(mut file: &File, extent: Extent, backups: &[OutputFile]) -> io::Result<String> {
    let (backup, older) = backups.split_first().ok_or(ErrorKind::NotFound)?;
    let mut names = quoted(backup.path());
    if let Some(fuller) = extent_of(backup).filter(|it| it.exceeds(extent)) {
        if older.is_empty() {
            return Ok(names);
        }
        names += ", and a fuller one as ";
        names += &back_up(&File::open(backup.path())?, fuller, older)?;
    }
    backup.write(|out| {
        file.rewind()?;
        io::copy(&mut file, out).map(drop)
    })?;
    Ok(names)
}

fn extent_of(file: &OutputFile) -> Option<Extent> {
    SavedReport::read(file.path()).ok().map(|saved| saved.extent())
}
