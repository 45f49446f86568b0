//! `GPU_TIMER` in runs that are stuck, killed or piped.

use super::*;

on_both!(periodic_outputs_go_on_beside_a_kernel_that_does_not_end);
on_stand_in!(files:
    the_periodic_thread_exists_only_when_asked_for_and_resets_nothing,
    a_periodic_trace_keeps_its_latest_entries,
    a_kill_at_any_moment_leaves_valid_files,
    a_pipe_gets_each_report_and_one_trace,
    a_redirected_stream_keeps_the_result_and_the_programs_lines,
);

fn periodic_outputs_go_on_beside_a_kernel_that_does_not_end() -> AnyResult {
    let folder = Folder::enter()?;
    let rig = Rig::new();
    let guard = init("json=p.json,every=20ms")?;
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
    let _folder = Folder::enter()?;
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    let before = threads();
    let plain = init("json=p.json")?;
    assert_eq!(threads(), before);
    drop(plain);

    let guard = init("json=p.json, every = 5 ms")?;
    assert_eq!(threads(), before + 1);
    work("early");
    saved_with("p.json", "early");
    work("late");
    assert_says(saved_with("p.json", "late"), "early");
    drop(guard);
    poll(|| Ok((threads() == before).then_some(())))?;

    // A long period does not hold up the exit.
    Ok(init("json=p.json,every=1h")?.finish()?)
}

fn a_periodic_trace_keeps_its_latest_entries() -> AnyResult {
    let _folder = Folder::enter()?;
    let guard = init("trace=t.json,every=1h")?;
    (0..3_000).for_each(|_| work("old"));
    (0..199_999).for_each(|_| work("new"));
    guard.finish()?;
    let trace = fs::read_to_string("t.json")?;
    assert_eq!(["\"old\"", "\"new\""].map(|name| trace.matches(name).count()), [1, 199_999]);
    assert_says(&trace, "baseTimeNanoseconds");
    assert_says(trace, "left out of the trace: 2999");
    Ok(())
}

fn a_kill_at_any_moment_leaves_valid_files() -> AnyResult {
    let _folder = Folder::enter()?;
    for round in 0..8 {
        let label = format!("round {round}");
        let server = fork(|| {
            let _profile = init("trace=t.json,json=p.json,every=1ms").unwrap();
            loop {
                work(&label);
                std::thread::sleep(us(100));
            }
        });
        saved_with("p.json", &label);
        let trace = || fs::read_to_string("t.json").ok();
        poll(|| Ok(trace().filter(|trace| trace.contains(&label))))?;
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
    let (reports, json) = io::pipe()?;
    let (traces, trace) = io::pipe()?;
    let [to_json, to_trace] = [&json, &trace].map(AsRawFd::as_raw_fd);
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
