//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::text::OneLine;

/// Paths that stand for a file which the process has open, such as a redirected stdout.
const OPEN_ALREADY: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
/// How the name of a file that is still being written begins and ends.
const TEMPORARY: [&str; 2] = [".gpu-timer-", ".tmp"];
/// A younger temporary file may be another machine's, whose lock this one cannot see.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// Somewhere to write a result, any number of times. Every error names the path.
#[derive(Debug)]
pub(crate) struct OutputFile {
    path: PathBuf,
    /// A pipe or a device, which cannot be replaced, and so is written to in place.
    stream: Option<File>,
}

impl OutputFile {
    /// Fails now if a write would, and leaves the file as it is. A later change of the working
    /// directory does not matter.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        // Absolute in the message too, since cargo runs a benchmark in a folder of its choosing.
        let shown = std::path::absolute(path).ok().filter(|_| !path.starts_with("~"));
        Self::open(path).map_err(|error| cannot_write(shown.as_deref().unwrap_or(path), &error))
    }

    /// Creates or empties the file now, and keeps it open, so that neither the working directory nor
    /// the permissions matter later. It is written in place, and so only once.
    #[cfg(feature = "profile")]
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path).map_err(|error| cannot_write(path, &error))?;
        Ok(Self { path: path.into(), stream: Some(file) })
    }

    /// Whether a write takes the place of the last one, and does not follow it.
    #[cfg(feature = "profile")]
    pub(crate) fn is_replaced(&self) -> bool {
        self.stream.is_none()
    }

    fn open(path: &Path) -> io::Result<Self> {
        let absolute = std::path::absolute(path)?;
        #[cfg(unix)]
        if let Some(stream) = standard_stream(&absolute) {
            return Ok(Self { path: absolute, stream: Some(stream?) });
        }
        match File::options().append(true).open(&absolute) {
            Ok(file) => {
                let is_open = OPEN_ALREADY.iter().any(|name| absolute.starts_with(name));
                if is_open || !file.metadata()?.is_file() {
                    return Ok(Self { path: absolute, stream: Some(file) });
                }
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if path.to_string_lossy().ends_with(std::path::is_separator) => {
                return Err(ErrorKind::IsADirectory.into());
            }
            Err(_) => {}
        }
        let path = follow_links(absolute);
        temporary_beside(&path)?;
        remove_abandoned_beside(&path);
        Ok(Self { path, stream: None })
    }

    /// Replaces the file with what `contents` writes. If anything fails, the old file stays.
    pub(crate) fn write(
        &self,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::new(file);
            contents(&mut out).and_then(|()| out.flush())
        };
        match &self.stream {
            Some(stream) => fill(stream),
            None => self.replace(fill),
        }
        .map_err(|error| cannot_write(&self.path, &error))
    }

    fn replace(&self, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let new = temporary_beside(&self.path)?;
        // This tells other processes that it is in use, where the file system has locks.
        let _ = new.as_file().try_lock();
        if let Ok(old) = fs::metadata(&self.path) {
            new.as_file().set_permissions(old.permissions())?;
        }
        fill(new.as_file())?;
        new.as_file().sync_all()?;
        new.persist(&self.path)?;
        Ok(())
    }
}

/// Opened anew, a redirected stream would have an offset of its own, and the program's later lines
/// would overwrite the result.
#[cfg(unix)]
fn standard_stream(path: &Path) -> Option<io::Result<File>> {
    use std::os::fd::AsFd;
    let copy = match path.to_str()? {
        "/dev/stdout" => io::stdout().as_fd().try_clone_to_owned(),
        "/dev/stderr" => io::stderr().as_fd().try_clone_to_owned(),
        _ => return None,
    };
    Some(copy.map(File::from))
}

/// The file that a symbolic link leads to, which need not exist. A loop has failed to open by now.
fn follow_links(mut path: PathBuf) -> PathBuf {
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    path
}

/// In the same folder, because a rename cannot cross file systems.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    // tempfile's own files are private to their owner. This one gets the usual permissions.
    let [prefix, suffix] = TEMPORARY;
    tempfile::Builder::new()
        .prefix(prefix)
        .suffix(suffix)
        .make_in(folder, |path| File::create_new(path))
}

/// A process that is killed while it writes leaves its temporary file, which can be as large as a trace.
fn remove_abandoned_beside(path: &Path) {
    let is_abandoned = |entry: &fs::DirEntry| {
        let (name, [prefix, suffix]) = (entry.file_name().into_string().ok()?, TEMPORARY);
        name.strip_prefix(prefix)?.strip_suffix(suffix)?;
        let age =
            entry.metadata().ok().filter(fs::Metadata::is_file)?.modified().ok()?.elapsed().ok()?;
        Some(age >= ABANDONED_AFTER && File::open(entry.path()).ok()?.try_lock_shared().is_ok())
    };
    let entries = path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    for entry in entries.filter(|entry| is_abandoned(entry) == Some(true)) {
        let _ = fs::remove_file(entry.path());
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    let fix = match path.starts_with("~") {
        true => "the shell did not expand `~`, so write `$HOME`",
        false => "name a file that can be written, in a folder that exists",
    };
    io::Error::new(
        error.kind(),
        format!("cannot write `{}`: {error}; {fix}", OneLine(&path.to_string_lossy())),
    )
}

/// The same error, with the file named.
pub(crate) fn cannot_read(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", quoted(path)))
}

/// A path for a message. It is absolute, since cargo runs a benchmark in a folder of its choosing.
fn quoted(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    format!("`{}`", OneLine(&path.to_string_lossy()))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn write(path: &Path, text: &str) -> io::Result<()> {
        OutputFile::new(path)?.write(|out| out.write_all(text.as_bytes()))
    }

    #[test]
    fn a_write_that_fails_leaves_the_old_file_and_no_other() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("a.json");
        let file = OutputFile::new(&path)?;
        assert_eq!(folder.path().read_dir()?.count(), 0);
        write(&path, "old")?;
        let half =
            |out: &mut dyn Write| out.write_all(&[0; 100_000]).and(Err(io::Error::other("full")));
        assert!(file.write(half).unwrap_err().to_string().contains("a.json`: full"));
        assert_eq!(fs::read_to_string(&path)?, "old");
        assert_eq!(folder.path().read_dir()?.count(), 1);
        Ok(())
    }

    #[test]
    fn only_the_temporary_files_of_killed_runs_are_removed() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let (path, long_ago) = (folder.path().join("a.json"), std::time::UNIX_EPOCH);
        let (killed, young) = (temporary_beside(&path)?, temporary_beside(&path)?);
        let foreign = NamedTempFile::new_in(&folder)?;
        [&killed, &foreign].iter().try_for_each(|old| old.as_file().set_modified(long_ago))?;
        OutputFile::new(&path)?.replace(|stalled| {
            stalled.set_modified(long_ago)?;
            OutputFile::new(&path).map(drop)
        })?;
        assert_eq!([killed, young, foreign].map(|file| file.path().exists()), [false, true, true]);
        Ok(())
    }

    #[test]
    fn links_and_permissions_stay() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let [link, real, plain] = ["link", "real", "plain"].map(|name| folder.path().join(name));
        let mode = |path| fs::metadata(path).map(|file| file.permissions().mode() & 0o777);
        symlink("real", &link)?;
        write(&link, "first")?;
        fs::write(&plain, "")?;
        assert_eq!(mode(&real)?, mode(&plain)?);
        fs::set_permissions(&real, PermissionsExt::from_mode(0o640))?;
        write(&link, "second")?;
        assert!(link.is_symlink());
        assert_eq!((fs::read_to_string(&real)?, mode(&real)?), ("second".into(), 0o640));
        Ok(())
    }

    #[test]
    fn pipes_and_open_files_are_written_in_place() -> io::Result<()> {
        let name = |file: &dyn AsRawFd| PathBuf::from(format!("/dev/fd/{}", file.as_raw_fd()));
        let (reader, writer) = io::pipe()?;
        write(&name(&writer), "piped")?;
        drop(writer);
        assert_eq!(io::read_to_string(reader)?, "piped");

        let mut redirected = NamedTempFile::new()?;
        redirected.write_all(b"table, ")?;
        write(&name(&redirected), "json")?;
        assert_eq!(fs::read_to_string(&redirected)?, "table, json");
        Ok(())
    }

    #[test]
    fn a_path_that_cannot_be_written_is_named_at_once() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        symlink("loop", folder.path().join("loop"))?;
        for name in ["", "new/", "missing/a.json", "loop"] {
            let path = folder.path().join(name);
            let error = OutputFile::new(&path).unwrap_err().to_string();
            assert!(error.contains(path.to_str().unwrap()), "{error}");
        }
        Ok(())
    }
}
