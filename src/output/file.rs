//! Writing a file whole or not at all. `docs/saved-results.md` states the rule.

mod draft;
mod identity;

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

pub(crate) use identity::{Version, is_same_file};

use super::text::OneLine;

/// How long a write waits for another process's.
const PATIENCE: Duration = Duration::from_secs(60);

/// Writes a file's contents.
pub(crate) trait Contents: FnMut(&mut dyn Write) -> io::Result<()> {}
impl<F: FnMut(&mut dyn Write) -> io::Result<()>> Contents for F {}

/// Somewhere to write a result, any number of times. A name that ends in `.gz` gets gzip. Every
/// error names the path.
#[derive(Debug)]
pub(crate) struct OutputFile {
    /// As it was named, but absolute.
    path: PathBuf,
    /// Where its symbolic links lead.
    target: PathBuf,
    /// A pipe, a device or the process's own output, which is added to and not replaced.
    stream: Option<File>,
    /// The file whose owner and permissions it gets if it is new.
    model: Option<Metadata>,
}

impl OutputFile {
    /// Fails now if a write would, and leaves the file as it is. A later change of the working
    /// directory does not matter.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        Self::open(path).map_err(|error| {
            let fix = match path.starts_with("~") {
                true => "the shell did not expand `~`, so write `$HOME`",
                false => "name a file that can be written, in a folder that exists",
            };
            cannot_write(path, &io::Error::new(error.kind(), format!("{error}; {fix}")))
        })
    }

    fn open(named: &Path) -> io::Result<Self> {
        if named.to_string_lossy().ends_with(std::path::is_separator) {
            return Err(ErrorKind::IsADirectory.into());
        }
        let path = std::path::absolute(named)?;
        let target = identity::follow_links(path.clone());
        let stream = open_stream(&path, &target)?;
        let file = Self { path, target, stream, model: None };
        if file.is_replaced() {
            file.try_out()?;
            draft::remove_abandoned_beside(&file.target);
        }
        Ok(file)
    }

    fn try_out(&self) -> io::Result<()> {
        let old = self.open_old()?;
        match draft::beside(&self.target) {
            // A file may be writable in a folder that is not.
            Err(error) if old.is_some() && is_refusal(&error) => Ok(()),
            draft => draft.map(drop),
        }
    }

    /// Whether a write takes the place of the last one, and does not follow it.
    pub(crate) fn is_replaced(&self) -> bool {
        self.stream.is_none()
    }

    /// Replaces the file with what `contents` writes. If anything fails, the old file stays.
    pub(crate) fn write(&self, mut contents: impl Contents) -> io::Result<()> {
        self.update(|_, out| contents(out)).map(drop)
    }

    /// As [`write`](Self::write), for contents that depend on the old file, which is `None` if it
    /// is missing or empty. Other processes' writes **wait** meanwhile, so that no update is lost.
    /// `contents` is called again if the first way to write the file fails.
    ///
    /// Gives the version that it left, or `None` for a stream.
    pub(crate) fn update(
        &self,
        mut contents: impl FnMut(Option<&File>, &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Option<Version>> {
        let written = match &self.stream {
            Some(stream) => self.fill(stream, |out| contents(None, out)).map(|()| None),
            None => match self.replace(&mut contents) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.replace(contents),
                first_try => first_try,
            }
            .map(Some),
        };
        written.map_err(|error| cannot_write(&self.path, &error))
    }

    fn replace(
        &self,
        mut contents: impl FnMut(Option<&File>, &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Version> {
        let Some(old) = self.lock_old()? else { return self.create(|out| contents(None, out)) };
        let new = self.replace_locked(&old, |out| {
            (&old).rewind()?;
            contents((old.metadata()?.len() > 0).then_some(&old), out)
        });
        // Closing it would not do, if a child that was forked meanwhile has a copy.
        let _ = old.unlock();
        new
    }

    /// [`ErrorKind::AlreadyExists`] if another process has made the file meanwhile.
    fn create(&self, contents: impl Contents) -> io::Result<Version> {
        let draft = draft::beside(&self.target)?;
        // Only root can give a file away, and a new one has no owner to lose.
        let _ = self.model.as_ref().map(|model| draft::imitate(draft.as_file(), model));
        match self.finish(draft, contents)?.persist_noclobber(&self.target) {
            Ok(new) => Version::of(&new),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(failed.error),
            // Some file systems have only the plain rename.
            Err(failed) => Version::of(&failed.file.persist(&self.target)?),
        }
    }

    /// By a rename, unless that would change the owner or is refused, as for a bind-mounted file.
    fn replace_locked(&self, old: &File, mut contents: impl Contents) -> io::Result<Version> {
        let renamed = draft::beside(&self.target).and_then(|draft| {
            draft::imitate(draft.as_file(), &old.metadata()?)
                .or(Err(ErrorKind::PermissionDenied))?;
            Version::of(&self.finish(draft, &mut contents)?.persist(&self.target)?)
        });
        match renamed {
            Err(error) if is_refusal(&error) => self.overwrite(old, contents),
            renamed => renamed,
        }
    }

    /// Writes into the file itself, with as little as possible left to fail or be killed in.
    pub(crate) fn overwrite(&self, mut old: &File, contents: impl Contents) -> io::Result<Version> {
        let mut new = Vec::new();
        self.fill(&mut new, contents)?;
        let length = new.len();
        let old_length = old.seek(io::SeekFrom::End(0))?;
        // It grows first, so that a full disk stops this before the old contents are touched.
        let growth = vec![b' '; length.saturating_sub(old_length as usize)];
        old.write_all(&growth).inspect_err(|_| _ = old.set_len(old_length))?;
        // Spaces cover the old text's end until it is cut off.
        new.resize(length.max(old_length as usize), b' ');
        old.rewind()?;
        old.write_all(&new)?;
        old.set_len(length as u64)?;
        old.sync_all()?;
        Version::of(old)
    }

    fn open_old(&self) -> io::Result<Option<File>> {
        match File::options().read(true).write(true).open(&self.target) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            old => old.map(Some),
        }
    }

    fn lock_old(&self) -> io::Result<Option<File>> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let Some(old) = self.open_old()? else { return Ok(None) };
            // A file system that has no locks is written all the same.
            let is_free = !matches!(old.try_lock(), Err(TryLockError::WouldBlock));
            // The lock's last holder may have put another file in its place.
            if is_free && Version::at(&self.target) == Some(Version::of(&old)?) {
                return Ok(Some(old));
            }
            drop(old);
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(io::Error::new(ErrorKind::TimedOut, "another process keeps it locked"))
    }

    fn finish(&self, draft: NamedTempFile, contents: impl Contents) -> io::Result<NamedTempFile> {
        self.fill(draft.as_file(), contents)?;
        // A child that was forked meanwhile would keep the file locked under its new name.
        let _ = draft.as_file().unlock();
        draft.as_file().sync_all().map(|()| draft)
    }

    fn fill(&self, file: impl Write, contents: impl Contents) -> io::Result<()> {
        if !self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            return buffered(file, contents);
        }
        let mut gzip = GzEncoder::new(file, Compression::fast());
        buffered(&mut gzip, contents)?;
        gzip.try_finish()
    }
}

#[cfg(feature = "profile")]
impl OutputFile {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A file in the same folder, which is as private as this one and has its owner. It is not
    /// [checked](Self::check).
    pub(crate) fn beside(&self, name: impl FnOnce(&str) -> String) -> Self {
        let name = name(&self.path.file_name().unwrap_or_default().to_string_lossy());
        let path = self.path.with_file_name(name);
        let target = identity::follow_links(path.clone());
        Self { path, target, stream: None, model: self.target.metadata().ok() }
    }

    /// Fails if a write would, and leaves the file as it is.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.try_out().map_err(|error| cannot_write(&self.path, &error))
    }
}

/// `None` for a regular file that can be replaced by its name, or for no file.
fn open_stream(path: &Path, target: &Path) -> io::Result<Option<File>> {
    let file = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    // Opened anew, a redirected stream would have an offset of its own, and the program's later
    // lines would overwrite the result.
    if let Some(stream) = identity::standard_stream(&file) {
        return Ok(Some(stream));
    }
    // A descriptor's owner would never see a file that took its name, and may be appending.
    let is_descriptor = path.starts_with("/dev/fd") || path.starts_with("/proc");
    if file.is_file() && target.exists() && !is_descriptor {
        return Ok(None);
    }
    File::options().append(true).open(path).map(Some)
}

fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy | CrossesDevices)
}

fn buffered(out: impl Write, mut contents: impl Contents) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    contents(&mut out)?;
    out.flush()
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", quoted(path)))
}

/// The same error, with the file named.
pub(crate) fn cannot_read(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", quoted(path)))
}

/// A path for a message. It is absolute, since cargo runs a benchmark in a folder of its choosing.
pub(crate) fn quoted(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    format!("`{}`", OneLine(&path.to_string_lossy()))
}

#[cfg(all(test, target_os = "linux"))]
mod tests;
