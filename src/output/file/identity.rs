//! Telling files apart, whatever they are called.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// As many links in a row as Linux follows.
const MOST_LINKS: usize = 40;

/// Whether both name one regular file, through any symbolic or hard links. It need not exist yet.
pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    if let (Ok(one), Ok(other)) = (one.metadata(), other.metadata())
        && inode(&one).is_some()
    {
        return one.is_file() && inode(&one) == inode(&other);
    }
    let resolve = |path: &Path| {
        let path = follow_links(std::path::absolute(path).ok()?);
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    resolve(one).is_some_and(|one| Some(one) == resolve(other))
}

/// The file that a symbolic link leads to, which need not exist.
pub(super) fn follow_links(mut path: PathBuf) -> PathBuf {
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    path
}

/// It differs once the file has been written or replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Version {
    inode: Option<[u64; 2]>,
    modified: Option<SystemTime>,
    length: u64,
}

impl Version {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(Self::new)
    }

    /// `None` if there is no such file.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::new)
    }

    #[cfg(feature = "profile")]
    pub(crate) fn is_empty(self) -> bool {
        self.length == 0
    }

    fn new(file: Metadata) -> Self {
        Self { inode: inode(&file), modified: file.modified().ok(), length: file.len() }
    }
}

/// The process's standard output or error, if that is this file.
#[cfg(unix)]
pub(super) fn standard_stream(file: &Metadata) -> Option<File> {
    use std::io::{stderr, stdout};
    use std::os::fd::AsFd;
    let copies = [stdout().as_fd().try_clone_to_owned(), stderr().as_fd().try_clone_to_owned()];
    let is_file = |stream: &File| stream.metadata().is_ok_and(|own| inode(&own) == inode(file));
    copies.into_iter().flatten().map(File::from).find(is_file)
}

#[cfg(not(unix))]
pub(super) fn standard_stream(_: &Metadata) -> Option<File> {
    None
}

#[cfg(unix)]
fn inode(file: &Metadata) -> Option<[u64; 2]> {
    use std::os::unix::fs::MetadataExt;
    Some([file.dev(), file.ino()])
}

#[cfg(not(unix))]
fn inode(_: &Metadata) -> Option<[u64; 2]> {
    None
}
