//! `GPU_TIMER` in runs that are compared, killed or forked.

use gpu_timer::Scope;
use gpu_timer::profile::SavedReport;

use super::*;

on_both!(periodic_outputs_go_on_beside_a_kernel_that_does_not_end);
on_stand_in!(files:
    one_file_is_the_baseline_and_then_takes_the_new_run,
    a_bad_baseline_fails_at_set_up_and_loses_nothing,
    the_periodic_thread_exists_only_when_asked_for_and_resets_nothing,
    a_periodic_trace_keeps_its_latest_entries,
    a_kill_at_any_moment_leaves_valid_files,
    a_pipe_gets_each_report_and_one_trace,
    a_redirected_stream_keeps_the_result_and_the_programs_lines,
    a_forked_child_writes_only_files_of_its_own,
    a_forked_child_meets_no_lock_of_the_periodic_thread,
);

fn work(label: &str) {
    drop(Scope::enter(Timeline::host(), label));
}

/// Waits until the saved report has these words in it.
fn saved_with(path: &std::path::Path, words: &str) -> String {
    let text = || SavedReport::read(path).map(|saved| saved.to_string()).ok();
    poll(|| Ok(text().filter(|text| text.contains(words)))).unwrap()
}

fn one_file_is_the_baseline_and_then_takes_the_new_run() -> AnyResult {
    let folder = Folder::enter()?;
    let run = |label| {
        standard_error(&folder, || {
            let before = fs::read("p.json").ok();
            let _profile = init("json=p.json,baseline=./p.json,skip=1").unwrap();
            assert_eq!(fs::read("p.json").ok(), before);
            (0..3).for_each(|_| work(label));
        })
    };
    assert_says(run("first")?, "no baseline yet");
    let second = run("second")?;
    for (row, change) in [("second (host)", "new"), ("first (host)", "gone")] {
        assert!(
            second.lines().any(|line| line.starts_with(row) && line.contains(change)),
            "{second}"
        );
    }
    let idle = standard_error(&folder, || drop(init("json=p.json,baseline=p.json")))?;
    assert_says(idle, "the baseline is left as it was");
    let saved = SavedReport::read("p.json")?;
    assert_eq!((saved.rows()[0].label(), saved.rows()[0].calls()), ("second", 2));
    Ok(())
}

fn a_bad_baseline_fails_at_set_up_and_loses_nothing() -> AnyResult {
    let _folder = Folder::enter()?;
    fs::write("cut.json", "{\"format_version\": 1,")?;
    fs::write("t.json", "an older trace")?;
    for (value, words) in [
        ("trace=t.json,baseline=absent.json", "absent.json"),
        ("trace=t.json,baseline=absent.json,json=other.json", "absent.json"),
        ("trace=t.json,baseline=cut.json,json=cut.json", "cut.json`: it is empty or cut short"),
        ("trace=t.json,json=missing/p.json", "missing/p.json"),
        ("trace=t.json,json=./t.json", "a file of its own"),
        ("trace=t.json,reprot", "nearly `report`"),
    ] {
        assert_says(init(value).unwrap_err(), words);
    }
    assert_eq!(fs::read_to_string("t.json")?, "an older trace");
    assert_eq!((fs::read("cut.json")?.len(), fs::read_dir(".")?.count()), (21, 2));
    Ok(())
}

fn periodic_outputs_go_on_beside_a_kernel_that_does_not_end() -> AnyResult {
    let (folder, rig, guard) = (Folder::enter()?, Rig::new(), init("json=p.json,every=20ms")?);
    std::env::set_current_dir("/")?;
    let path = folder.0.join("p.json");
    std::thread::scope(|threads| {
        rig.held(|| {
            drop(Scope::enter(&rig.stream, "stuck"));
            saved_with(&path, "stuck has not finished after");
            // Also once the program has begun to exit, and waits for that kernel.
            threads.spawn(|| drop(guard));
            for _ in 0..3 {
                fs::remove_file(&path).unwrap();
                saved_with(&path, "stuck has not finished after");
            }
        });
    });
    assert_eq!(SavedReport::read(&path)?.rows()[0].calls(), 1);
    Ok(())
}

fn the_periodic_thread_exists_only_when_asked_for_and_resets_nothing() -> AnyResult {
    let folder = Folder::enter()?;
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    let before = threads();
    let plain = init("json=p.json")?;
    assert_eq!(threads(), before);
    drop(plain);

    let guard = init("json=p.json, every = 5 ms")?;
    assert_eq!(threads(), before + 1);
    work("early");
    saved_with(&folder.0.join("p.json"), "early");
    work("late");
    assert_says(saved_with(&folder.0.join("p.json"), "late"), "early");
    drop(guard);
    poll(|| Ok((threads() == before).then_some(())))?;

    // A long period does not hold up the exit.
    Ok(init("json=p.json,every=1h")?.finish()?)
}

fn a_periodic_trace_keeps_its_latest_entries() -> AnyResult {
    let (_folder, guard) = (Folder::enter()?, init("trace=t.json,every=1h")?);
    assert_eq!(slices("t.json", "host")?, []);
    assert_says(fs::read_to_string("t.json")?, "baseTimeNanoseconds");
    (0..3_000).for_each(|_| work("old"));
    (0..199_999).for_each(|_| work("new"));
    guard.finish()?;
    let trace = fs::read_to_string("t.json")?;
    assert_eq!(["\"old\"", "\"new\""].map(|name| trace.matches(name).count()), [1, 199_999]);
    assert_says(trace, "left out of the trace: 2999");
    Ok(())
}

/// Runs `child` in a forked process, and gives that process's id.
fn fork(child: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the test harness's thread is waiting, and a fork waits for the periodic one's locks.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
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

fn a_kill_at_any_moment_leaves_valid_files() -> AnyResult {
    let folder = Folder::enter()?;
    for round in 0..8 {
        let label = format!("round {round}");
        let server = fork(|| {
            let _profile = init("trace=t.json,json=p.json,every=1ms").unwrap();
            loop {
                work(&label);
                std::thread::sleep(us(100));
            }
        });
        saved_with(&folder.0.join("p.json"), &label);
        std::thread::sleep(us(fastrand::Rng::with_seed(round).u64(..20_000)));
        // SAFETY: the process is this test's own child.
        unsafe { libc::kill(server, libc::SIGKILL) };
        assert_eq!(wait_for(server), libc::SIGKILL);
        assert_eq!(SavedReport::read("p.json")?.rows()[0].label(), label);
        assert!(slices("t.json", "host")?.iter().all(|(name, _)| *name == label));
    }
    Ok(())
}

fn a_pipe_gets_each_report_and_one_trace() -> AnyResult {
    let [(reports, json), (traces, trace)] = [io::pipe()?, io::pipe()?];
    let [to_json, to_trace] = [json.as_raw_fd(), trace.as_raw_fd()];
    let guard = init(format!("json=/dev/fd/{to_json},trace=/dev/fd/{to_trace},every=5ms"))?;
    drop((json, trace));
    work("piped");
    let mut reports = serde_json::Deserializer::from_reader(reports).into_iter::<Value>();
    assert_eq!(reports.by_ref().take(2).filter(Result::is_ok).count(), 2);
    let last = std::thread::spawn(|| reports.last());
    guard.finish()?;
    assert_eq!(last.join().unwrap().unwrap()?["result"]["rows"][0]["label"], "piped");
    assert_says(serde_json::from_reader::<_, Value>(traces)?, "piped");
    Ok(())
}

fn a_redirected_stream_keeps_the_result_and_the_programs_lines() -> AnyResult {
    let text = standard_error(&Folder::enter()?, || {
        drop(init("json=/dev/stderr"));
        io::Write::write_all(&mut io::stderr(), b"done").unwrap();
    })?;
    serde_json::from_str::<Value>(text.strip_suffix("done").ok_or(&*text)?)?;
    Ok(())
}

fn a_forked_child_writes_only_files_of_its_own() -> AnyResult {
    let folder = Folder::enter()?;
    let mut guard = Some(init("trace=t.json")?);
    let told = standard_error(&folder, || _ = wait_for(fork(|| drop(guard.take()))))?;
    assert_says(told, "a forked child writes only to a path that has `{pid}` in it");
    drop(guard);
    fs::remove_file("stderr")?;
    for (every, files) in [(",every=1h", 3), ("", 4)] {
        let mut guard = Some(init(format!("trace=t.json,json=p{{pid}}.json{every}"))?);
        let before = fs::read("t.json").ok();
        let child = fork(|| {
            work("child");
            guard.take().unwrap().finish().unwrap();
        });
        assert_eq!((wait_for(child), fs::read("t.json").ok()), (0, before));
        work("parent");
        drop(guard);
        assert_eq!(
            slices("t.json", "host")?.iter().map(|slice| &slice.0).collect::<Vec<_>>(),
            ["parent"]
        );
        assert_eq!(fs::read_dir(".")?.count(), files);
        assert_eq!(SavedReport::read(format!("p{child}.json"))?.rows()[0].label(), "child");
    }
    Ok(())
}

fn a_forked_child_meets_no_lock_of_the_periodic_thread() -> AnyResult {
    let (_folder, guard) = (Folder::enter()?, init("json=p.json,every=1ms")?);
    (0..100).for_each(|row| work(&row.to_string()));
    for _ in 0..50 {
        let child = fork(|| {
            // SAFETY: it takes no pointer, and only ends a child that hangs.
            unsafe { libc::alarm(20) };
            work("child");
            guard.profiler().unwrap().try_report().unwrap();
        });
        assert_eq!(wait_for(child), 0);
    }
    Ok(())
}
