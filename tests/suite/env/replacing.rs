//! No run loses what an earlier one saved.

use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;

on_stand_in!(files:
    one_file_is_the_baseline_and_then_takes_the_new_run,
    a_bad_baseline_fails_at_set_up_and_loses_nothing,
    a_run_that_timed_nothing_writes_nothing_and_says_so,
    a_panic_or_a_fault_saves_beside_the_baseline,
    a_periodic_write_saves_beside_the_baseline_until_the_end,
    a_run_that_is_stuck_in_its_first_scope_saves_beside_an_earlier_file,
    a_partial_profile_keeps_the_last_whole_one,
    early_returns_in_a_row_keep_the_whole_profile,
    no_file_that_is_written_beside_another_is_the_baseline,
    a_saved_result_is_not_replaced_by_another_kind,
    a_trace_is_whole_until_a_new_one_replaces_it,
    processes_that_share_a_path_lose_nothing_and_are_told,
    a_name_in_gz_gets_gzip,
);

/// Runs `body` under this value of `GPU_TIMER`, and gives what was printed.
pub(super) fn run(folder: &Folder, value: &str, body: impl FnOnce()) -> AnyResult<String> {
    standard_error(folder, || {
        let guard = init(value).unwrap();
        let _ = catch_unwind(AssertUnwindSafe(|| {
            let _profile = guard;
            body();
        }));
    })
}

fn work_and_panic(label: &str) {
    work(label);
    std::panic::resume_unwind(Box::new(()));
}

pub(super) fn first_label(path: &str) -> AnyResult<String> {
    Ok(SavedReport::read(path)?.rows()[0].label().into())
}

pub(super) fn files() -> AnyResult<Vec<String>> {
    let names = fs::read_dir(".")?.flatten().flat_map(|entry| entry.file_name().into_string());
    let mut names: Vec<_> = names.filter(|name| name != "stderr").collect();
    names.sort();
    Ok(names)
}

fn one_file_is_the_baseline_and_then_takes_the_new_run() -> AnyResult {
    let folder = Folder::enter()?;
    let value = "json=p.json,baseline=./p.json";
    // As `touch` or `mktemp` leaves it.
    fs::write("p.json", "")?;
    fs::set_permissions("p.json", PermissionsExt::from_mode(0o600))?;
    assert_says(run(&folder, value, || work("first"))?, "no baseline yet");
    assert_eq!(files()?, ["p.json"]);
    let first = fs::read("p.json")?;

    let told = run(&folder, value, || work("second"))?;
    for (row, change) in [("second (host)", "new"), ("first (host)", "gone")] {
        assert!(told.lines().any(|line| line.starts_with(row) && line.contains(change)), "{told}");
    }
    assert_says(told, "p.json.old`");
    assert_eq!(first_label("p.json")?, "second");
    assert_eq!(fs::read("p.json.old")?, first);
    assert_eq!(fs::metadata("p.json.old")?.mode() & 0o777, 0o600);
    Ok(())
}

fn a_bad_baseline_fails_at_set_up_and_loses_nothing() -> AnyResult {
    let _folder = Folder::enter()?;
    fs::write("cut.json", "{\"format_version\": 1,")?;
    fs::write("t.json", "an older trace")?;
    symlink("t.json", "link")?;
    for (value, words) in [
        ("trace=t.json,baseline=absent.json", "absent.json"),
        ("trace=t.json,baseline=absent.json,json=other.json", "absent.json"),
        ("trace=t.json,baseline=cut.json,json=cut.json", "cut.json`: it is empty or cut short"),
        ("trace=t.json,json=missing/p.json", "missing/p.json"),
        ("trace=t.json,json=./t.json", "a file of its own"),
        ("trace=link,baseline=t.json", "a file of its own"),
        ("trace=t.json,reprot", "\"reprot\" is no known word"),
    ] {
        assert_says(init(value).unwrap_err(), words);
    }
    assert_eq!(fs::read_to_string("t.json")?, "an older trace");
    assert_eq!(fs::read("cut.json")?.len(), 21);
    assert_eq!(files()?, ["cut.json", "link", "t.json"]);
    Ok(())
}

fn a_run_that_timed_nothing_writes_nothing_and_says_so() -> AnyResult {
    let folder = Folder::enter()?;
    assert_says(run(&folder, "json=p.json,trace=t.json", || ())?, "nothing has been timed");
    assert_eq!(files()?, [""; 0]);

    run(&folder, "json=p.json,trace=t.json", || work("earlier"))?;
    let earlier = [fs::read("p.json")?, fs::read("t.json")?];
    let wait_for_a_period = || {
        poll(|| Ok(fs::metadata("stderr").ok().filter(|told| told.len() > 0))).unwrap();
    };
    let idle_runs: [(&str, &dyn Fn()); 5] = [
        ("", &|| ()),
        (",baseline=p.json", &|| ()),
        (",skip=1", &|| work("skipped")),
        ("", &|| std::panic::resume_unwind(Box::new(()))),
        (",every=1ms", &wait_for_a_period),
    ];
    for (more, body) in idle_runs {
        let told = run(&folder, &format!("json=p.json,trace=t.json{more}"), body)?;
        assert_eq!(told.matches("p.json` is not written").count(), 1, "{more}: {told}");
        assert_eq!([fs::read("p.json")?, fs::read("t.json")?], earlier, "{more}");
        assert_eq!(files()?, ["p.json", "t.json"]);
    }
    Ok(())
}

fn a_panic_or_a_fault_saves_beside_the_baseline() -> AnyResult {
    let folder = Folder::enter()?;
    run(&folder, "json=p.json", || work("baseline"))?;
    symlink("p.json", "link")?;
    let baseline = fs::read("p.json")?;
    let rig = Rig::new();
    let fault = || {
        work("before the fault");
        scope!(&rig.stream, "doomed");
        rig.trap_after(us(1));
    };
    let bad_runs: [(&str, &dyn Fn()); 2] =
        [("the program panicked", &|| work_and_panic("before the panic")), ("fault", &fault)];
    for (cause, body) in bad_runs {
        assert_says(run(&folder, "json=p.json,baseline=link", body)?, "p.partial.json`");
        assert_eq!(fs::read("p.json")?, baseline);
        let partial = SavedReport::read("p.partial.json")?;
        let note = partial.notes().iter().find(|note| note.starts_with("partial profile: "));
        assert_says(note.ok_or("no note")?, cause);
    }
    let told = run(&folder, "baseline=p.partial.json", || work("later"))?;
    assert_says(told, "the baseline ended early");
    Ok(())
}

fn a_periodic_write_saves_beside_the_baseline_until_the_end() -> AnyResult {
    let folder = Folder::enter()?;
    run(&folder, "json=p.json", || work("baseline"))?;
    let mut meanwhile = None;
    run(&folder, "json=p.json,baseline=p.json,every=1ms", || {
        work("new");
        let partial = saved_with("p.partial.json", "new");
        meanwhile = Some((partial, first_label("p.json").unwrap()));
    })?;
    let (partial, baseline) = meanwhile.ok_or("no periodic write")?;
    assert_says(partial, "partial profile: the program was still running");
    assert_eq!(baseline, "baseline");
    assert_eq!(files()?, ["p.json", "p.json.old"]);
    assert_eq!([first_label("p.json")?, first_label("p.json.old")?], ["new", "baseline"]);
    assert_eq!(SavedReport::read("p.json")?.notes(), [""; 0]);
    Ok(())
}

fn a_run_that_is_stuck_in_its_first_scope_saves_beside_an_earlier_file() -> AnyResult {
    let folder = Folder::enter()?;
    run(&folder, "json=p.json", || work("earlier"))?;
    let rig = Rig::new();
    let guard = init("json=p.json,every=1ms")?;
    rig.held(|| {
        drop(Scope::enter(&rig.stream, "stuck"));
        saved_with("p.partial.json", "stuck has not finished after");
        assert_eq!(first_label("p.json").unwrap(), "earlier");
    });
    guard.finish()?;
    assert_eq!(first_label("p.json")?, "stuck");
    assert!(!fs::exists("p.partial.json")?);
    Ok(())
}

fn a_partial_profile_keeps_the_last_whole_one() -> AnyResult {
    let folder = Folder::enter()?;
    for label in ["replaced", "whole"] {
        run(&folder, "json=p.json", || work(label))?;
        assert_eq!(files()?, ["p.json"]);
    }
    for label in ["first panic", "second panic"] {
        run(&folder, "json=p.json", || work_and_panic(label))?;
        assert_eq!([first_label("p.json")?, first_label("p.json.old")?], [label, "whole"]);
    }
    Ok(())
}

fn early_returns_in_a_row_keep_the_whole_profile() -> AnyResult {
    let folder = Folder::enter()?;
    let rows = |path: &String| SavedReport::read(path).unwrap().rows().len();
    for (value, kept) in
        [("json=p.json", &[1, 3, 6][..]), ("json=p.json,baseline=p.json", &[1, 1, 3, 6])]
    {
        for stages in [6, 3, 3, 1, 1, 1] {
            run(&folder, value, || (0..stages).for_each(|stage| work(&stage.to_string())))?;
        }
        assert_eq!(Vec::from_iter(files()?.iter().map(rows)), kept, "{value}");
        files()?.iter().try_for_each(fs::remove_file)?;
    }
    // There are only so many backups, and the fullest is never the one to go.
    for stages in (1..10).rev() {
        run(&folder, "json=p.json", || (0..stages).for_each(|stage| work(&stage.to_string())))?;
    }
    assert_eq!(Vec::from_iter(files()?.iter().map(rows)), [1, 2, 3, 4, 5, 9]);
    Ok(())
}

fn no_file_that_is_written_beside_another_is_the_baseline() -> AnyResult {
    let folder = Folder::enter()?;
    let rig = Rig::new();
    for baseline in ["p.json.old", "p.partial.json"] {
        run(&folder, "json=p.json", || work("whole"))?;
        run(&folder, &format!("json={baseline}"), || work("baseline"))?;
        let guard = init(format!("json=p.json,baseline={baseline}"))?;
        let doomed = AssertUnwindSafe(|| {
            let _profile = guard;
            drop(Scope::enter(&rig.stream, "stuck"));
            match baseline {
                "p.json.old" => work_and_panic("finished"),
                _ => std::panic::resume_unwind(Box::new(())),
            }
        });
        rig.held(|| drop(catch_unwind(doomed)));
        assert_eq!(first_label(baseline)?, "baseline");
    }
    Ok(())
}

fn a_saved_result_is_not_replaced_by_another_kind() -> AnyResult {
    let folder = Folder::enter()?;
    fs::write("suite.json", include_str!("../bench/suite/format-1.json"))?;
    run(&folder, "json=p.json.gz", || work("baseline"))?;
    for (value, kind) in [
        ("json=suite.json", "suite"),
        ("trace=suite.json", "suite"),
        ("trace=p.json.gz", "profile"),
    ] {
        assert_says(init(value).unwrap_err(), &format!("is a saved {kind}"));
    }
    for _ in 0..2 {
        run(&folder, "trace=t.json", || work(r#""kind": "profile""#))?;
    }
    assert_says(init("json=t.json").unwrap_err(), "is a saved trace");
    fs::write("merged.json", r#"{"traceEvents": [{"ph": "X", "ts": 0, "dur": 1}]}"#)?;
    assert_says(init("json=merged.json").unwrap_err(), "is a saved trace");
    Ok(())
}

fn a_trace_is_whole_until_a_new_one_replaces_it() -> AnyResult {
    let folder = Folder::enter()?;
    run(&folder, "trace=t.json", || work("earlier"))?;
    for value in ["trace=t.json", "trace=t.json,every=1h"] {
        let dies = fork(|| {
            std::mem::forget(init(value).unwrap());
            work("lost");
        });
        assert_eq!(wait_for(dies), 0);
        assert_eq!(slices("t.json", "host")?[0].0, "earlier");
    }
    Ok(())
}

fn processes_that_share_a_path_lose_nothing_and_are_told() -> AnyResult {
    let folder = Folder::enter()?;
    let value = "json=p.json,trace=t.json";
    // First the files are new. Then this process's id is taken too, as in another container.
    for (label, more) in [("one", ""), ("two", "-2")] {
        let own = |name| format!("{name}.{}{more}.json", std::process::id());
        let told = run(&folder, value, || {
            work(label);
            wait_for(fork(|| {
                let _profile = init(value).unwrap();
                work("other");
            }));
        })?;
        assert_eq!(told.matches("`{pid}`").count(), 2, "{told}");
        assert_eq!([first_label("p.json")?, first_label(&own("p"))?], ["other", label]);
        assert_eq!(slices("t.json", "host")?[0].0, "other");
        assert_eq!(slices(own("t"), "host")?[0].0, label);
    }
    Ok(())
}

fn a_name_in_gz_gets_gzip() -> AnyResult {
    let folder = Folder::enter()?;
    let value = "trace=t.json.gz,json=p.json.gz,baseline=p.json.gz";
    run(&folder, value, || work("first"))?;
    run(&folder, value, || work("second"))?;
    run(&folder, value, || work_and_panic("third"))?;
    for (path, label) in [
        ("p.json.gz.old", "first"),
        ("p.json.gz", "second"),
        ("p.partial.json.gz", "third"),
        ("t.json.gz", "third"),
    ] {
        let mut text = String::new();
        flate2::read::GzDecoder::new(File::open(path)?).read_to_string(&mut text)?;
        assert_says(serde_json::from_str::<Value>(&text)?, label);
    }
    Ok(())
}
