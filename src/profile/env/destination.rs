//! What may replace a file that `json=` or `trace=` names. `docs/real-runs.md` has the rule as a table.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;

use crate::output::file::{OutputFile, Version, is_same_file, quoted};
use crate::profile::report::{Report, SavedReport};

type Format = fn(&Report, &mut dyn Write) -> io::Result<()>;

/// The named file, and those beside it that take what must not replace it.
#[derive(Debug)]
pub(super) struct Destination {
    format: Format,
    named: Claim,
    /// As in `a.partial.json`.
    partial: Claim,
    /// As in `a.json.old`. A trace has none.
    old: Option<OutputFile>,
    is_baseline: bool,
}

impl Destination {
    pub(super) fn for_trace(path: &Path) -> io::Result<Self> {
        Self::new(path, |report, out| report.write_chrome_trace(out))
    }

    pub(super) fn for_json(path: &Path, baseline: Option<&Path>) -> io::Result<Self> {
        let new = Self::new(path, |report, out| report.write_json(out))?;
        let names_baseline =
            |path: &Path| baseline.is_some_and(|baseline| is_same_file(path, baseline));
        let old = new.named.file.beside(|name| format!("{name}.old"));
        let is_baseline = names_baseline(path);
        if is_baseline {
            old.check()?;
            new.partial.file.check()?;
        }
        let old =
            Some(old).filter(|old| !names_baseline(old.path()) && !is_same_file(old.path(), path));
        Ok(Self { old, is_baseline, ..new })
    }

    fn new(path: &Path, format: Format) -> io::Result<Self> {
        let file = OutputFile::new(path)?;
        let partial = Claim::new(file.beside(|name| tagged(name, "partial")));
        Ok(Self { format, named: Claim::new(file), partial, old: None, is_baseline: false })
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
            return Ok(self.partial.write(contents, None)?.or(Some(remark)));
        }
        let old = self.old.as_ref().filter(|old| self.keeps_earlier_run(report, old));
        let remark = self.named.write(contents, old)?;
        self.partial.remove_own();
        Ok(remark)
    }

    /// A program that returns early cannot be told from one that succeeds, so a baseline is always
    /// kept. Any other profile is kept if it is whole and the new one is not.
    fn keeps_earlier_run(&self, report: &Report, old: &OutputFile) -> bool {
        let is_whole = |path| SavedReport::read(path).is_ok_and(|saved| !saved.is_partial());
        let would_lose_whole =
            || report.is_partial() && is_whole(self.named.file.path()) && old.check().is_ok();
        self.named.is_of_earlier_run() && (self.is_baseline || would_lose_whole())
    }
}

/// A file that this process writes for as long as no other does.
#[derive(Debug)]
struct Claim {
    file: OutputFile,
    /// As this process found it, or last left it.
    seen: Option<Version>,
    is_written: bool,
}

impl Claim {
    fn new(file: OutputFile) -> Self {
        Self { seen: Version::at(file.path()), file, is_written: false }
    }

    fn is_of_earlier_run(&self) -> bool {
        !self.is_written && self.seen.is_some_and(|seen| !seen.is_empty())
    }

    /// Replaces the file, after copying it to `old`. If another process has written it, this one's
    /// result gets a name of its own instead. Gives a remark in either case.
    fn write(
        &mut self,
        contents: impl Fn(&mut dyn Write) -> io::Result<()>,
        old: Option<&OutputFile>,
    ) -> io::Result<Option<String>> {
        let mut is_taken = false;
        let mut remark = None;
        let left = self.file.update(|earlier, out| {
            let Some(earlier) = earlier else { return contents(out) };
            is_taken = Some(Version::of(earlier)?) != self.seen;
            if is_taken {
                return Err(io::ErrorKind::Other.into());
            }
            contents(out)?;
            if let Some(old) = old {
                old.write(|out| copy(earlier, out))?;
                remark = Some(format!("the earlier profile is kept as {}", quoted(old.path())));
            }
            Ok(())
        });
        if is_taken {
            return self.write_apart(contents).map(Some);
        }
        self.seen = left?;
        self.is_written = true;
        Ok(remark)
    }

    fn write_apart(
        &self,
        contents: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<String> {
        let own = self.file.beside(|name| tagged(name, &std::process::id().to_string()));
        let cause = format!(
            "another process has written {} (put `{{pid}}` in the path to give each its own)",
            quoted(self.file.path())
        );
        match own.write(contents) {
            Ok(()) => Ok(format!("{cause}, so this one writes {}", quoted(own.path()))),
            Err(error) => Err(io::Error::new(error.kind(), format!("{cause}; {error}"))),
        }
    }

    fn remove_own(&mut self) {
        if std::mem::take(&mut self.is_written) && Version::at(self.file.path()) == self.seen {
            let _ = fs::remove_file(self.file.path());
        }
    }
}

fn copy(mut file: &File, out: &mut dyn Write) -> io::Result<()> {
    file.rewind()?;
    io::copy(&mut file, out).map(drop)
}

/// Puts the tag before the name's extension, which other tools go by: `t.tag.json.gz`.
fn tagged(name: &str, tag: &str) -> String {
    let unzipped = name.strip_suffix(".gz").unwrap_or(name);
    let dot = unzipped.rfind('.').filter(|dot| *dot > 0);
    let (stem, extension) = name.split_at(dot.unwrap_or(unzipped.len()));
    format!("{stem}.{tag}{extension}")
}
