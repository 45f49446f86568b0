use std::fs;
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
fn updates_at_the_same_time_lose_nothing() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("count");
    let add_one = |old: Option<&File>, out: &mut dyn Write| {
        let count = old.map(io::read_to_string).transpose()?.map_or(Ok(0), |text| text.parse());
        write!(out, "{}", count.unwrap() + 1)
    };
    let start = std::sync::Barrier::new(4);
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let file = OutputFile::new(&path).unwrap();
                start.wait();
                (0..10).for_each(|_| _ = file.update(add_one).unwrap());
            });
        }
    });
    assert_eq!(fs::read_to_string(&path)?, "40");
    assert_eq!(folder.path().read_dir()?.count(), 1);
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
fn a_file_that_is_overwritten_grows_and_shrinks() -> io::Result<()> {
    let old = NamedTempFile::new()?;
    let file = OutputFile::new(old.path())?;
    for text in ["first", "a longer one", "short"] {
        file.overwrite(old.as_file(), |out| out.write_all(text.as_bytes()))?;
        // `reopen` fails if another file has taken the name.
        assert_eq!(io::read_to_string(old.reopen()?)?, text);
    }
    Ok(())
}

#[test]
fn one_file_is_known_under_any_name_even_before_it_exists() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let at = |name| folder.path().join(name);
    symlink("a", at("link"))?;
    symlink(".", at("here"))?;
    for exists in [false, true] {
        for name in ["a", "./a", "link", "here/link"] {
            assert!(is_same_file(&at("a"), &at(name)), "{name}, {exists}");
        }
        assert!(!is_same_file(&at("a"), &at("b")));
        fs::write(at("a"), "")?;
        fs::write(at("b"), "")?;
    }
    fs::hard_link(at("a"), at("hard"))?;
    assert!(is_same_file(&at("link"), &at("hard")));
    assert!(!is_same_file("/dev/null".as_ref(), "/dev/null".as_ref()));
    Ok(())
}

#[test]
fn pipes_and_open_descriptors_are_written_in_place() -> io::Result<()> {
    let name = |file: &dyn AsRawFd| PathBuf::from(format!("/dev/fd/{}", file.as_raw_fd()));
    let (reader, writer) = io::pipe()?;
    write(&name(&writer), "piped")?;
    drop(writer);
    assert_eq!(io::read_to_string(reader)?, "piped");

    let mut redirected = tempfile::NamedTempFile::new()?;
    redirected.write_all(b"table, ")?;
    write(&name(&redirected), "json")?;
    write(format!("/proc/self/fd/{}", redirected.as_raw_fd()).as_ref(), ", more")?;
    assert_eq!(fs::read_to_string(&redirected)?, "table, json, more");
    Ok(())
}

#[test]
fn a_path_that_cannot_be_written_is_named_at_once() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    symlink("loop", folder.path().join("loop"))?;
    for name in ["", ".", "new/", "missing/a.json", "loop"] {
        let error = OutputFile::new(&folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(folder.path().to_str().unwrap()) && error.contains(name), "{error}");
    }
    Ok(())
}
