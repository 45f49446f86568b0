//! A file that this process writes for as long as no other does.

use std::fs::{self, File};
use std::io;

use crate::output::file::{Contents, OutputFile, Version, quoted};

#[derive(Debug)]
pub(super) struct Claim {
    pub file: OutputFile,
    /// As this process found it, or last left it.
    seen: Option<Version>,
    is_written: bool,
}

impl Claim {
    pub(super) fn new(file: OutputFile) -> Self {
        Self { seen: Version::at(file.path()), file, is_written: false }
    }

    pub(super) fn is_of_earlier_run(&self) -> bool {
        !self.is_written && self.seen.is_some_and(|seen| !seen.is_empty())
    }

    /// Replaces the file, which `keep` sees first. If another process has written it, the claim
    /// moves to a name of its own, and this gives a remark.
    pub(super) fn write(
        &mut self,
        mut contents: impl Contents,
        keep: impl FnMut(&File) -> io::Result<()>,
    ) -> io::Result<Option<String>> {
        if self.write_unless_taken(&mut contents, keep)? {
            return Ok(None);
        }
        let cause = format!(
            "another process has written {} (put `{{pid}}` in the path to give each its own)",
            quoted(self.file.path())
        );
        let explain = |error: io::Error| io::Error::new(error.kind(), format!("{cause}; {error}"));
        let pid = std::process::id();
        // Containers that share a folder may have the same process id.
        for tag in [pid.to_string()].into_iter().chain((2..).map(|n| format!("{pid}-{n}"))) {
            let mut own = Self { file: tagged(&self.file, &tag), seen: None, is_written: false };
            if own.write_unless_taken(&mut contents, |_| Ok(())).map_err(explain)? {
                *self = own;
                break;
            }
        }
        Ok(Some(format!("{cause}, so this one writes {}", quoted(self.file.path()))))
    }

    fn write_unless_taken(
        &mut self,
        mut contents: impl Contents,
        mut keep: impl FnMut(&File) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut is_taken = false;
        let left = self.file.update(|earlier, out| {
            let Some(earlier) = earlier else { return contents(out) };
            is_taken = Some(Version::of(earlier)?) != self.seen;
            if is_taken {
                return Err(io::ErrorKind::Other.into());
            }
            contents(out)?;
            keep(earlier)
        });
        if !is_taken {
            self.seen = left?;
            self.is_written = true;
        }
        Ok(!is_taken)
    }

    pub(super) fn remove_own(&mut self) {
        if std::mem::take(&mut self.is_written) && Version::at(self.file.path()) == self.seen {
            let _ = fs::remove_file(self.file.path());
        }
    }
}

/// Puts the tag before the name's extension, which other tools go by: `t.tag.json.gz`.
pub(super) fn tagged(file: &OutputFile, tag: &str) -> OutputFile {
    file.beside(|name| {
        let unzipped = name.strip_suffix(".gz").unwrap_or(name);
        let dot = unzipped.rfind('.').filter(|dot| *dot > 0);
        let (stem, extension) = name.split_at(dot.unwrap_or(unzipped.len()));
        format!("{stem}.{tag}{extension}")
    })
}
