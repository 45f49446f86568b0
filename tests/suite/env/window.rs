//! `after=`, `for=` and `sample=`.

use std::path::Path;

use super::*;
use crate::profile::{outline, strays};

on_stand_in!(
    sampling_times_one_call_in_so_many,
    only_the_window_is_profiled_and_then_all_is_let_go,
    a_program_that_ends_before_the_window_writes_nothing,
    one_that_ends_inside_it_leaves_the_baseline,
    periodic_outputs_come_only_inside_the_window,
    a_full_trace_keeps_the_latest_part_and_says_so,
    a_write_that_fails_is_told_once_and_at_once,
    a_forked_child_is_not_profiled,
    a_forked_child_can_open_a_window_that_its_parent_built,
    a_panic_does_not_hang_on_a_window_that_waits_for_the_device,
);

/// Whether a scope has a listener.
fn is_heard() -> bool {
    format!("{:?}", Scope::enter(Timeline::host(), "probe")).contains("true")
}

fn until(holds: impl Fn() -> bool) {
    poll(|| Ok(holds().then_some(()))).unwrap();
}

fn has_no_thread() -> bool {
    let name =
        |task: io::Result<fs::DirEntry>| fs::read_to_string(task.ok()?.path().join("comm")).ok();
    fs::read_dir("/proc/self/task").unwrap().filter_map(name).all(|name| name != "gpu-timer\n")
}

fn sampling_times_one_call_in_so_many() -> AnyResult {
    let _folder = Folder::enter()?;
    let guard = init("json=p.json,sample=16,skip=1")?;
    (0..161).for_each(|_| work("step"));
    guard.finish()?;
    assert_eq!(outline(SavedReport::read("p.json")?.rows()), "step 10");
    saved_with("p.json", "sampled 1 in 16");
    Ok(())
}

fn only_the_window_is_profiled_and_then_all_is_let_go() -> AnyResult {
    let folder = Folder::enter()?;
    let rig = Rig::new();
    let held = || [c"events", c"modules", c"streams"].map(stand_in::live);
    let before = held();
    let is_free = || stand_in::calls(|| drop(Scope::enter(&rig.stream, "outside"))).is_empty();
    let guard = init("after=1s,for=1s,json=p.json,trace=t.json")?;
    let profiler = guard.profiler().ok_or("the layer would be left out")?;
    assert!(is_free());
    profiler.prepare(&rig.stream)?;
    {
        scope!(&rig.stream, "step");
        until(is_heard);
        work("rest");
    }
    drop(Scope::enter(&rig.stream, "step"));
    assert_says(profiler.report()?, "\nstep ");
    let step = Scope::enter(&rig.stream, "step");
    work("first");
    let cut = Scope::enter(Timeline::host(), "cut");
    // The device is busy, so both end before the report is made and the profiler is dropped.
    rig.held(|| {
        drop(Scope::enter(&rig.stream, "queued"));
        until(|| !is_heard());
        drop((cut, step));
    });
    until(has_no_thread);
    let saved = SavedReport::read("p.json")?;
    assert_says(outline(saved.rows()), "probe 1, rest 1, step 1 [first 1, cut 0 [queued 1");
    assert_eq!(strays::named(&saved), "probe, rest");
    // A thread can wake late, but not early.
    let length = saved.notes().iter().find_map(|note| note.strip_prefix("window: "));
    assert_says(length.ok_or("no note")?, " s of the run, from ");
    assert!(!saved.to_string().contains("partial"), "{saved}");
    assert_says(fs::read_to_string("t.json")?, "the trace covers the whole window");
    assert_eq!((held(), is_free(), profiler.report()?.rows().len()), (before, true, 0));

    log::listen();
    work("logged");
    assert_eq!(log::take_labels(), ["logged"]);
    fs::remove_file("p.json")?;
    assert_eq!(standard_error(&folder, || drop(guard))?, "");
    assert!(!Path::new("p.json").exists());
    Ok(())
}

fn a_program_that_ends_before_the_window_writes_nothing() -> AnyResult {
    let folder = Folder::enter()?;
    log::listen();
    let told = standard_error(&folder, || {
        let _profile =
            init("after=500000000000y,for=1s,every=1ms,json=p.json,trace=t.json").unwrap();
        work("logged");
    })?;
    assert_says(&told, "before the window began");
    assert_says(&told, "p.json` is not written");
    assert_eq!((log::take_labels().len(), fs::read_dir(".")?.count()), (1, 1));
    assert_eq!(init("after=1h,baseline=missing.json").unwrap_err().kind(), ErrorKind::NotFound);
    Ok(())
}

fn one_that_ends_inside_it_leaves_the_baseline() -> AnyResult {
    let folder = Folder::enter()?;
    let run = |window: &str, label| {
        standard_error(&folder, || {
            let _profile = init(format!("json=p.json,baseline=p.json,{window}")).unwrap();
            work(label);
        })
    };
    assert!(!run("after=0s", "whole")?.contains("partial"));
    assert_says(run("for=1h", "early")?, "the program ended before the window did");
    assert_eq!(outline(SavedReport::read("p.json")?.rows()), "whole 1");
    saved_with("p.partial.json", "partial profile");
    Ok(())
}

fn periodic_outputs_come_only_inside_the_window() -> AnyResult {
    let folder = Folder::enter()?;
    let mut guard = None;
    let told = standard_error(&folder, || {
        guard = Some(init("after=50ms,for=1s,every=5ms,json=p.json").unwrap());
        until(is_heard);
        saved_with("p.json", "still running");
        until(has_no_thread);
    })?;
    assert!(told.lines().count() <= 1, "{told}");
    assert!(!saved_with("p.json", "window: ").contains("partial"));
    Ok(())
}

fn a_full_trace_keeps_the_latest_part_and_says_so() -> AnyResult {
    use gpu_timer::profile::{Limit, Profiler};
    let _folder = Folder::enter()?;
    let guard = init("trace=t.json,for=1h")?;
    (0..200_000).for_each(|_| work("old"));
    work("new");
    guard.finish()?;
    let trace = fs::read_to_string("t.json")?;
    assert!(trace.contains("\"new\"") && trace.contains("the trace covers only the latest "));

    stand_in::freeze(0);
    let builder = || Profiler::builder().limit(Limit::TraceEvents, 3);
    for (builder, part) in [(builder(), "first 5.00 ms"), (builder().window(), "latest 9.00 ms")] {
        let profiler = builder.build()?;
        let _on = profiler.install();
        for length in 1..=5 {
            scope!(Timeline::host(), "step");
            stand_in::skip(ms(length));
        }
        assert_says(profiler.report()?, &format!("the trace covers only the {part}"));
    }
    Ok(())
}

fn a_write_that_fails_is_told_once_and_at_once() -> AnyResult {
    let folder = Folder::enter()?;
    let mut guards = Vec::new();
    standard_error(&folder, || {
        guards.extend([(); 2].map(|()| init("trace=/dev/full,for=1ms").unwrap()));
        until(|| fs::read_to_string("stderr").unwrap().matches("cannot write").count() == 2);
    })?;
    assert_eq!(guards.remove(0).finish().unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(standard_error(&folder, || drop(guards))?, "");
    Ok(())
}

/// No thread would end its window.
fn a_forked_child_is_not_profiled() -> AnyResult {
    let folder = Folder::enter()?;
    for (window, is_open) in [("after=1h", false), ("for=1h", true)] {
        let mut guard = Some(init(format!("json=p{{pid}}.json,{window}"))?);
        assert_eq!(is_heard(), is_open);
        let mut status = None;
        let told = standard_error(&folder, || {
            status = Some(wait_for(fork(|| {
                assert!(!is_heard());
                drop(guard.take());
            })));
        })?;
        assert_eq!((status, fs::read_dir(".")?.count()), (Some(0), 1));
        assert_says(told, "a forked child has no window");
    }
    Ok(())
}

fn a_forked_child_can_open_a_window_that_its_parent_built() -> AnyResult {
    let profiler = gpu_timer::profile::Profiler::builder().window().build()?;
    let child = fork(|| {
        let _on = profiler.install();
        work("step");
        assert_eq!(outline(profiler.report().unwrap().rows()), "step 1");
    });
    assert_eq!(wait_for(child), 0);
    Ok(())
}

fn a_panic_does_not_hang_on_a_window_that_waits_for_the_device() -> AnyResult {
    let folder = Folder::enter()?;
    let rig = Rig::new();
    let doomed = AssertUnwindSafe(|| {
        let _profile = init("for=1s");
        drop(Scope::enter(&rig.stream, "stuck"));
        until(|| !is_heard());
        std::panic::resume_unwind(Box::new(()));
    });
    let told = rig.held(|| standard_error(&folder, || drop(catch_unwind(doomed))))?;
    assert_says(told, "does not wait");
    until(has_no_thread);
    Ok(())
}

#[cfg(feature = "cupti")]
mod kernel_mode {
    use gpu_timer::profile::Profiler;

    use super::*;

    on_both!(cupti_is_there_only_for_the_window);
    on_stand_in!(errors: what_set_up_cannot_know_is_told_as_the_window_opens);

    fn cupti_is_there_only_for_the_window() -> AnyResult {
        let _folder = Folder::enter()?;
        let rig = crate::kernels::rig();
        let is_attached =
            || stand_in::is_loaded() && stand_in::control(c"cupti is attached", 0, 0) == 1;
        let guard = init("kernels,after=1s,for=1s,json=p.json")?;
        let is_empty = || {
            guard.profiler().unwrap().report().unwrap().to_string()
                == Profiler::new().report().unwrap().to_string()
        };
        rig.spin(us(10));
        assert!(!is_attached() && is_empty());
        until(is_heard);
        assert_eq!(is_attached(), stand_in::is_loaded());
        while !Path::new("p.json").exists() {
            scope!(&rig.stream, "step");
            for _ in 0..10 {
                rig.spin(us(100));
                rig.sync();
            }
        }
        until(|| !is_attached() && is_empty());
        let saved = SavedReport::read("p.json")?;
        let step = saved.rows().iter().find(|row| row.label() == "step").ok_or("no step")?;
        assert!(step.calls() > 0 && step.launches() == Some(10 * step.calls()), "{saved}");
        Ok(())
    }

    fn what_set_up_cannot_know_is_told_as_the_window_opens() -> AnyResult {
        let folder = Folder::enter()?;
        let has_toolkit = || fs::read_to_string("/proc/self/maps").unwrap().contains("cuda/");
        match init("kernels,after=1h") {
            Err(error) => assert_says(error, "found no libcupti"),
            Ok(_) => assert!(has_toolkit()),
        }
        let in_use = "int cuptiGetVersion(int *version) { *version = 130001; return 0; }
            int cuptiSubscribe() { return 39; }";
        stand_in::load_cupti_with("libcupti.so.13", in_use);
        let mut guard = None;
        standard_error(&folder, || {
            guard = Some(init("kernels,after=1ms,json=p.json").unwrap());
            until(|| fs::read_to_string("stderr").unwrap().contains("the window did not open"));
        })?;
        assert!(!is_heard());
        assert_says(guard.unwrap().finish().unwrap_err(), "nsys");
        assert!(!Path::new("p.json").exists());
        Ok(())
    }
}
