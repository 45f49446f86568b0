//! Other users' files, bind mounts and programs that give up their privileges.

use std::ffi::CStr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use super::replacing::{files, first_label, run};
use super::*;

const NOBODY: u32 = 65_534;

#[test]
#[ignore = "needs root"]
fn a_file_keeps_its_owner() {
    process::in_child(module_path!(), "a_file_keeps_its_owner", false, || {
        let folder = Folder::enter()?;
        let owner = |path| fs::metadata(path).map(|file| [file.uid(), file.gid()]);
        run(&folder, "json=p.json", || work("first"))?;
        chown("p.json", Some(NOBODY), Some(NOBODY))?;
        run(&folder, "json=p.json,baseline=p.json", || work("by root"))?;
        assert_eq!([owner("p.json")?, owner("p.json.old")?], [[NOBODY; 2]; 2]);

        // Another user may write root's file, but can make none in its folder.
        chown("p.json", Some(0), Some(0))?;
        fs::set_permissions("p.json", PermissionsExt::from_mode(0o666))?;
        fs::remove_file("p.json.old")?;
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::seteuid(NOBODY) }, 0);
        let refused = init("json=p.json,baseline=p.json").map(drop);
        let written = init("json=p.json").map(|_profile| work("by nobody"));
        // SAFETY: as above.
        unsafe { libc::seteuid(0) };
        written?;
        assert_says(refused.unwrap_err(), "p.json.old`: Permission denied");
        assert_eq!(first_label("p.json")?, "by nobody");
        assert_eq!(owner("p.json")?, [0; 2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs root"]
fn a_bind_mounted_file_is_written_and_outlasts_a_full_disk() {
    let name = "a_bind_mounted_file_is_written_and_outlasts_a_full_disk";
    process::in_child(module_path!(), name, false, || {
        let _folder = Folder::enter()?;
        fs::create_dir("disk")?;
        fs::write("p.json.gz", "")?;
        let container = fork(|| {
            let mount = |from: &CStr, to: &CStr, flags| {
                let kind = c"tmpfs".as_ptr();
                let size = c"size=128k".as_ptr().cast();
                // SAFETY: every string ends in a zero.
                let code = unsafe { libc::mount(from.as_ptr(), to.as_ptr(), kind, flags, size) };
                assert_eq!(code, 0);
            };
            // SAFETY: it takes no pointer. The mounts below are then this process's alone.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
            mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE);
            mount(c"none", c"disk", 0);
            fs::write("disk/outside", "x".repeat(50_000)).unwrap();
            mount(c"disk/outside", c"p.json.gz", libc::MS_BIND);

            let save = |rows| {
                let guard = init("json=p.json.gz").unwrap();
                let mut random = fastrand::Rng::with_seed(0);
                (0..rows).for_each(|_| work(&random.u128(..).to_string()));
                guard.finish()
            };
            save(1).unwrap();
            fs::write("disk/filler", [0; 200_000]).unwrap_err();
            assert_eq!(save(3_000).unwrap_err().kind(), ErrorKind::StorageFull);
            assert_eq!(SavedReport::read("disk/outside").unwrap().rows().len(), 1);
        });
        assert_eq!(wait_for(container), 0);
        assert_eq!(files()?, ["disk", "p.json.gz"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_that_gives_up_root_writes_its_trace() {
    process::in_child(
        module_path!(),
        "a_server_that_gives_up_root_writes_its_trace",
        false,
        || {
            let _folder = Folder::enter()?;
            fs::create_dir("jail")?;
            // The first run finds no file, and the others replace one.
            for label in ["first", "second", "jailed"] {
                let server = fork(|| {
                    let guard = init("trace=t.json").unwrap();
                    if label == "jailed" {
                        std::os::unix::fs::chroot("jail").unwrap();
                    }
                    // SAFETY: it takes no pointer.
                    assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
                    work(label);
                    guard.finish().unwrap();
                });
                assert_eq!(wait_for(server), 0);
                assert_eq!(slices("t.json", "host")?[0].0, label);
            }

            // A file that has lost its name is no place for a trace.
            let guard = init("trace=jail/t.json")?;
            work("lost");
            fs::remove_dir_all("jail")?;
            assert_eq!(guard.finish().unwrap_err().kind(), ErrorKind::NotFound);
            Ok(())
        },
    );
}
