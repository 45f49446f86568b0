//! A file that is opened at set-up, for a program that then gives up root or enters a `chroot`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::output::file::Version;

#[derive(Debug)]
pub(super) struct Held {
    file: File,
    at_set_up: Version,
    /// Its path, if it was made here. It is removed again unless something is written.
    made: Option<PathBuf>,
}

impl Held {
    /// Only root makes a file that is missing, since others have no privileges to give up.
    pub(super) fn new(path: &Path) -> Option<Self> {
        let (file, made) = match File::create_new(path) {
            Ok(file) => (file, Some(path.into())),
            Err(_) => (File::options().write(true).open(path).ok()?, None),
        };
        let held = Self { at_set_up: Version::of(&file).ok()?, file, made };
        let (owner, _) = held.owner_and_links()?;
        (held.made.is_none() || owner == 0).then_some(held)
    }

    /// The file, if a write failed for want of a way to it, and nobody has written or removed it.
    pub(super) fn after(&self, error: &io::Error) -> Option<&File> {
        let is_cut_off = matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound);
        (is_cut_off && self.lock_if_untouched()).then_some(&self.file)
    }

    fn lock_if_untouched(&self) -> bool {
        !matches!(self.file.try_lock(), Err(fs::TryLockError::WouldBlock))
            && Version::of(&self.file).is_ok_and(|now| now == self.at_set_up)
            && self.owner_and_links().is_none_or(|(_, links)| links > 0)
    }

    #[cfg(unix)]
    fn owner_and_links(&self) -> Option<(u32, u64)> {
        use std::os::unix::fs::MetadataExt;
        self.file.metadata().ok().map(|file| (file.uid(), file.nlink()))
    }

    #[cfg(not(unix))]
    fn owner_and_links(&self) -> Option<(u32, u64)> {
        None
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(path) = &self.made
            && self.lock_if_untouched()
            && Version::at(path) == Some(self.at_set_up)
        {
            let _ = fs::remove_file(path);
        }
        // Closing it would not do, if a forked child has a copy.
        let _ = self.file.unlock();
    }
}
