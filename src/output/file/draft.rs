//! A file's new contents, which are whole before they take its place.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::identity::Version;

const PREFIX: &str = ".gpu-timer-";
const SUFFIX: &str = ".tmp";
/// A younger draft may be another machine's, whose lock this one cannot see.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// A temporary file, which is removed unless it is put in place.
pub(super) struct Draft {
    file: NamedTempFile,
    /// Whether it has the owner and the permissions that the file must keep.
    can_stand_in: bool,
}

impl Draft {
    /// For the file at `path`, with the owner and the permissions of `model`.
    pub(super) fn new(path: &Path, model: Option<&Metadata>) -> io::Result<Self> {
        let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).suffix(SUFFIX);
        // tempfile's own files are private to their owner. This one gets the usual permissions.
        let create = |path: &Path| File::create_new(path);
        let file = match builder.make_in(folder, create) {
            // A file may be writable in a folder that is not.
            Err(error) if is_refusal(&error) && path.exists() => {
                return Ok(Self { file: builder.tempfile()?, can_stand_in: false });
            }
            file => file?,
        };
        // This tells other processes that it is in use, where the file system has locks.
        let _ = file.as_file().try_lock();
        let can_stand_in = model.is_none_or(|model| imitate(file.as_file(), model).is_ok());
        Ok(Self { file, can_stand_in })
    }

    pub(super) fn file(&self) -> &File {
        self.file.as_file()
    }

    pub(super) fn finish(&self) -> io::Result<()> {
        // A child that was forked meanwhile would keep the file locked under its new name.
        let _ = self.file().unlock();
        self.file().sync_all()
    }

    /// Puts it where there was no file. [`ErrorKind::AlreadyExists`] if one has come since.
    pub(super) fn create(self, path: &Path) -> io::Result<Version> {
        match self.file.persist_noclobber(path) {
            Ok(new) => Version::of(&new),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(failed.error),
            // Some file systems have only the plain rename.
            Err(failed) => Version::of(&failed.file.persist(path)?),
        }
    }

    /// Renames it over `old`. Where that would change the owner, or is refused, as it is for a
    /// bind-mounted file, it is copied into `old`.
    pub(super) fn replace(self, old: &File, path: &Path) -> io::Result<Version> {
        if !self.can_stand_in {
            return copy_over(self.file(), old);
        }
        match self.file.persist(path) {
            Ok(new) => Version::of(&new),
            Err(failed) if is_refusal(&failed.error) => copy_over(failed.file.as_file(), old),
            Err(failed) => Err(failed.error),
        }
    }
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy | CrossesDevices)
}

fn imitate(file: &File, model: &Metadata) -> io::Result<()> {
    file.set_permissions(model.permissions())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let own = file.metadata()?;
        if (own.uid(), own.gid()) != (model.uid(), model.gid()) {
            fchown(file, Some(model.uid()), Some(model.gid()))?;
        }
    }
    Ok(())
}

fn copy_over(mut new: &File, mut old: &File) -> io::Result<Version> {
    let length = new.metadata()?.len();
    // It grows first, by spaces, so that a full disk stops this while the old contents still read.
    let growth = length.saturating_sub(old.seek(SeekFrom::End(0))?);
    io::copy(&mut io::repeat(b' ').take(growth), &mut old)?;
    new.rewind()?;
    old.rewind()?;
    io::copy(&mut new, &mut old)?;
    old.set_len(length)?;
    old.sync_all()?;
    Version::of(old)
}

/// A process that is killed while it writes leaves its draft, which can be as large as a trace.
pub(super) fn remove_abandoned_beside(path: &Path) {
    let is_abandoned = |entry: &fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?;
        let file = entry.metadata().ok().filter(Metadata::is_file)?;
        let age = file.modified().ok()?.elapsed().ok()?;
        Some(age >= ABANDONED_AFTER && File::open(entry.path()).ok()?.try_lock_shared().is_ok())
    };
    let entries = path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    for entry in entries.filter(|entry| is_abandoned(entry) == Some(true)) {
        let _ = fs::remove_file(entry.path());
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_the_drafts_of_killed_runs_are_removed() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("a.json");
        let draft = || Draft::new(&path, None).map(|draft| draft.file);
        let killed = draft()?;
        let young = draft()?;
        let stalled = draft()?;
        let foreign = NamedTempFile::new_in(&folder)?;
        for unused in [&killed, &young] {
            unused.as_file().unlock()?;
        }
        for old in [&killed, &stalled, &foreign] {
            old.as_file().set_modified(std::time::UNIX_EPOCH)?;
        }
        remove_abandoned_beside(&path);
        let exist = [killed, young, stalled, foreign].map(|file| file.path().exists());
        assert_eq!(exist, [false, true, true, true]);
        Ok(())
    }

    #[test]
    fn a_draft_that_cannot_stand_in_is_copied_into_the_file() -> io::Result<()> {
        let old = NamedTempFile::new()?;
        for text in ["first", "a longer one", "short"] {
            let draft = Draft { can_stand_in: false, ..Draft::new(old.path(), None)? };
            io::Write::write_all(&mut draft.file(), text.as_bytes())?;
            draft.replace(old.as_file(), old.path())?;
            // `reopen` fails if another file has taken the name.
            assert_eq!(io::read_to_string(old.reopen()?)?, text);
        }
        Ok(())
    }
}
