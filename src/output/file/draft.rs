//! A file's new contents, which are whole before they take its place.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

const PREFIX: &str = ".gpu-timer-";
const SUFFIX: &str = ".tmp";
/// A younger draft may be another machine's, whose lock this one cannot see.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// A temporary file in the same folder, because a rename cannot cross file systems.
pub(super) fn beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    // tempfile's own files are private to their owner. This one gets the usual permissions.
    let create = |path: &Path| File::create_new(path);
    let draft = tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, create)?;
    // This tells other processes that it is in use, where the file system has locks.
    let _ = draft.as_file().try_lock();
    Ok(draft)
}

/// Gives the draft the permissions and the owner of `model`.
pub(super) fn imitate(draft: &File, model: &Metadata) -> io::Result<()> {
    draft.set_permissions(model.permissions())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let own = draft.metadata()?;
        if (own.uid(), own.gid()) != (model.uid(), model.gid()) {
            fchown(draft, Some(model.uid()), Some(model.gid()))?;
        }
    }
    Ok(())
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
        let draft = || beside(&path);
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
}
