//! The profiler that `GPU_TIMER` installs.

mod as_root;
mod exits;
mod forks;
mod replacing;
mod runs;
mod window;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpu_timer::profile::SavedReport;
use gpu_timer::{EnvGuard, Scope, Timeline, init_from_env, scope};
use serde_json::Value;

use crate::rig::*;

on_both!(the_guard_waits_and_writes_the_report_and_the_trace);
on_stand_in!(values:
    unset_or_empty_costs_nothing_and_leaves_scopes_to_the_log,
    each_word_gives_its_own_output_alone,
    a_bad_value_is_quoted_and_changes_nothing,
    a_path_that_cannot_be_written_fails_at_set_up,
    a_write_that_fails_late_is_told,
    a_panic_writes_what_has_finished_without_waiting,
);

fn init(value: impl AsRef<OsStr>) -> io::Result<EnvGuard> {
    // SAFETY: the test has a process to itself, whose other threads do not read the environment.
    unsafe { std::env::set_var("GPU_TIMER", value) };
    init_from_env()
}

fn work(label: &str) {
    drop(Scope::enter(Timeline::host(), label));
}

/// Waits until the saved report has these words in it.
fn saved_with(path: impl AsRef<std::path::Path>, words: &str) -> String {
    let text = || SavedReport::read(&path).map(|saved| saved.to_string()).ok();
    poll(|| Ok(text().filter(|text| text.contains(words)))).unwrap()
}

/// Runs `child` in a forked process, which ends if it hangs, and gives that process's id.
fn fork(child: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the test harness's thread is waiting, and the child uses no lock of the others.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(20);
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        pid
    }
}

fn wait_for(pid: libc::pid_t) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    status
}

/// An empty working directory, for as long as this lives.
struct Folder(std::path::PathBuf);

impl Folder {
    fn enter() -> io::Result<Self> {
        let path = std::env::temp_dir().join(format!("gpu-timer-env-{}", std::process::id()));
        fs::create_dir(&path)?;
        std::env::set_current_dir(&path).map(|()| Self(path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// What `work` writes to standard error.
fn standard_error(folder: &Folder, work: impl FnOnce()) -> AnyResult<String> {
    process::standard_error(&folder.0.join("stderr"), work)
}

/// The name and the microseconds of each slice of one category.
fn slices(path: impl AsRef<std::path::Path>, category: &str) -> AnyResult<Vec<(String, u64)>> {
    let trace: Value = serde_json::from_slice(&fs::read(path)?)?;
    let events = trace["traceEvents"].as_array().ok_or("no events")?;
    let slice = |e: &Value| Some((e["name"].as_str()?.to_owned(), e["dur"].as_f64()? as u64));
    Ok(events.iter().filter(|event| event["cat"] == category).filter_map(slice).collect())
}

fn the_guard_waits_and_writes_the_report_and_the_trace() -> AnyResult {
    let folder = Folder::enter()?;
    let guard = init(r#"report,trace="a,b={pid}.json""#)?;
    std::env::set_current_dir("/")?;
    // As in a `main`, the stream and the context go before the guard.
    let rig = Rig::new();
    rig.held(|| {
        scope!(&rig.stream, "kernel");
        rig.spin(ms(50));
    });
    drop(rig);
    assert_says(standard_error(&folder, || drop(guard))?, "\nkernel ");
    let slices = slices(folder.0.join(format!("a,b={}.json", std::process::id())), "gpu")?;
    assert_eq!((slices.len(), &*slices[0].0), (1, "kernel"));
    assert_near(us(slices[0].1), ms(50));
    Ok(())
}

fn unset_or_empty_costs_nothing_and_leaves_scopes_to_the_log() -> AnyResult {
    log::listen();
    let empty = init("")?;
    // SAFETY: as in `init`.
    unsafe { std::env::remove_var("GPU_TIMER") };
    assert_eq!(process::allocations(|| drop(init_from_env())), (0, 0));
    assert_eq!(stand_in::calls(|| drop(init_from_env())), [""; 0]);
    for guard in [empty, init_from_env()?, init("0 ")?, init(" OFF ")?] {
        assert!(guard.profiler().is_none());
        scope!(Timeline::host(), "logged");
    }
    assert_eq!(log::take_labels(), ["logged"; 4]);
    Ok(())
}

fn each_word_gives_its_own_output_alone() -> AnyResult {
    let folder = Folder::enter()?;
    let run = |value| {
        standard_error(&folder, || {
            let _profile = init(value).unwrap();
            scope!(Timeline::host(), "work");
        })
    };
    let report = run("report")?;
    assert_says(&report, "\nwork (host) ");
    assert_eq!((report.lines().count(), fs::read_dir(".")?.count()), (2, 1), "{report}");

    fs::write("old.json", "x".repeat(100_000))?;
    assert_eq!(run("trace=old.json")?, "");
    assert_eq!(slices("old.json", "host")?[0].0, "work");

    for both in ["trace=both.json,report", "Report, trace=both.json", "trace=both.json , report\n"]
    {
        assert_says(run(both)?, "\nwork (host) ");
        fs::remove_file("both.json")?;
    }

    let guard = init("trace=fault.json")?;
    let rig = Rig::new();
    {
        scope!(&rig.stream, "doomed");
        rig.trap_after(ms(1));
    }
    assert_says(standard_error(&folder, || drop(guard))?, "a kernel faulted");
    Ok(())
}

fn a_bad_value_is_quoted_and_changes_nothing() -> AnyResult {
    let _folder = Folder::enter()?;
    log::listen();
    let texts = ["2", "report,", "re\nport", "trace", "trace=", "trace=,report"];
    let typos =
        ["json=a.json kernels", "json=a.json;report", "json=a.json,verbose", "json=a.json,"];
    let values = texts.into_iter().chain(typos).map(OsStr::new);
    for value in values.chain([OsStr::from_bytes(b"trace=\xff")]) {
        let error = init(value).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(
            &error,
            &format!("`GPU_TIMER={}`", value.to_string_lossy().replace('\n', "\\n")),
        );
        assert_says(&error, "`report`, `trace=PATH`");
    }
    drop(Scope::enter(Timeline::host(), "logged"));
    assert_eq!((log::take_labels(), fs::read_dir(".")?.count()), (vec!["logged".into()], 0));
    Ok(())
}

fn a_path_that_cannot_be_written_fails_at_set_up() -> AnyResult {
    let _folder = Folder::enter()?;
    for (path, kind) in [("missing/t.json", ErrorKind::NotFound), (".", ErrorKind::IsADirectory)] {
        let error = init(format!("trace={path}")).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_says(
            error,
            &format!("GPU_TIMER: cannot write `{}`", std::path::absolute(path)?.display()),
        );
    }
    assert_says(init("trace=~/t.json").unwrap_err(), "`$HOME`");
    Ok(())
}

fn a_write_that_fails_late_is_told() -> AnyResult {
    let folder = Folder::enter()?;
    assert_eq!(init("trace=/dev/full")?.finish().unwrap_err().kind(), ErrorKind::StorageFull);
    let guard = init("report,trace=/dev/full")?;
    let told = standard_error(&folder, || drop(guard))?;
    assert_says(told, "no scope was timed\nGPU_TIMER: cannot write `/dev/full`");
    Ok(())
}

fn a_panic_writes_what_has_finished_without_waiting() -> AnyResult {
    let folder = Folder::enter()?;
    let rig = Rig::new();
    let guard = init("report")?;
    guard.profiler().unwrap().prepare(&rig.stream)?;
    drop(Scope::enter(&rig.stream, "finished"));
    rig.sync();
    let doomed = AssertUnwindSafe(|| {
        let _profile = guard;
        scope!(&rig.stream, "stuck");
        std::panic::resume_unwind(Box::new(()));
    });
    let report = standard_error(&folder, || drop(rig.held(|| catch_unwind(doomed))))?;
    assert_says(&report, "\nfinished ");
    assert_says(&report, "not finished yet: 1");
    Ok(())
}

#[test]
fn guards_and_profilers_may_cross_a_catch_unwind() {
    fn may_cross<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    may_cross::<(EnvGuard, Scope, gpu_timer::profile::Profiler)>();
    may_cross::<(gpu_timer::Parent, gpu_timer::ParentGuard)>();
}
