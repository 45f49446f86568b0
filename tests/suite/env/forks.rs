//! `GPU_TIMER` in a child made by `fork`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;

use gpu_timer::{Parent, Scope, Timeline};

use super::*;

on_stand_in!(children:
    a_child_writes_only_files_of_its_own,
    a_child_meets_no_lock_of_the_periodic_thread,
    a_child_starts_empty_beside_threads_that_open_scopes,
    a_child_prints_though_another_thread_held_standard_error,
    the_periodic_thread_does_not_lock_standard_error,
);

fn a_child_writes_only_files_of_its_own() -> AnyResult {
    let folder = Folder::enter()?;
    for every in [",every=1h", ""] {
        let mut guard = Some(init(format!("trace=t.json,json=p{{pid}}.json{every}"))?);
        let before = fs::read("t.json").ok();
        let mut child = 0;
        let told = standard_error(&folder, || {
            child = fork(|| {
                // As a daemon does.
                fs::create_dir_all("elsewhere").unwrap();
                std::env::set_current_dir("elsewhere").unwrap();
                work("child");
                guard.take().unwrap().finish().unwrap();
            });
            assert_eq!(wait_for(child), 0);
        })?;
        assert_says(told, "a forked child writes only to a path that has `{pid}` in it");
        assert_eq!(fs::read("t.json").ok(), before);
        assert_eq!(SavedReport::read(format!("p{child}.json"))?.rows()[0].label(), "child");
        work("parent");
        drop(guard);
        let labels = slices("t.json", "host")?.into_iter().map(|(label, _)| label);
        assert_eq!(Vec::from_iter(labels), ["parent"]);
    }
    Ok(())
}

fn a_child_meets_no_lock_of_the_periodic_thread() -> AnyResult {
    let _folder = Folder::enter()?;
    let mut guard = Some(init("json=p{pid}.json,every=1ms")?);
    (0..100).for_each(|row| work(&row.to_string()));
    for _ in 0..50 {
        let child = fork(|| {
            work("child");
            guard.take().unwrap().finish().unwrap();
        });
        assert_eq!(wait_for(child), 0);
        assert_says(SavedReport::read(format!("p{child}.json"))?, "child");
    }
    Ok(())
}

fn a_child_starts_empty_beside_threads_that_open_scopes() -> AnyResult {
    let _folder = Folder::enter()?;
    let mut guard = Some(init("json=p{pid}.json")?);
    let is_done = AtomicBool::new(false);
    let open_scopes = || {
        for label in (0..).take_while(|_| !is_done.load(SeqCst)) {
            drop(Scope::enter(Timeline::host(), label % 10_000));
        }
    };
    let children = std::thread::scope(|threads| {
        threads.spawn(open_scopes);
        threads.spawn(open_scopes);
        let children = [(); 20].map(|()| {
            let mut open =
                Some((Scope::enter(Timeline::host(), "parent"), Parent::current().enter()));
            let child = fork(|| {
                work("child");
                drop(open.take());
                guard.take().unwrap().finish().unwrap();
            });
            (child, wait_for(child))
        });
        is_done.store(true, SeqCst);
        children
    });
    for (child, status) in children {
        assert_eq!(status, 0);
        let saved = SavedReport::read(format!("p{child}.json"))?;
        assert_eq!(crate::profile::outline(saved.rows()), "child 1");
    }
    Ok(())
}

/// Runs `work` while another thread is in the middle of an `eprintln!`.
fn with_standard_error_locked(work: impl FnOnce()) {
    let (locked, is_locked) = mpsc::channel();
    let (_working, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        let _lock = io::stderr().lock();
        locked.send(()).unwrap();
        let _ = ended.recv();
    });
    is_locked.recv().unwrap();
    work();
}

fn a_child_prints_though_another_thread_held_standard_error() -> AnyResult {
    let folder = Folder::enter()?;
    let mut guard = Some(init("report,trace=t.json")?);
    let mut status = None;
    let told = standard_error(&folder, || {
        with_standard_error_locked(|| {
            status = Some(wait_for(fork(|| {
                work("child");
                drop(guard.take());
            })));
        });
    })?;
    assert_eq!(status, Some(0));
    assert_says(told, "\nchild (host) ");
    Ok(())
}

/// If it did, a child forked at that moment would hang in the program's own `eprintln!`.
fn the_periodic_thread_does_not_lock_standard_error() -> AnyResult {
    let folder = Folder::enter()?;
    standard_error(&folder, || {
        with_standard_error_locked(|| {
            let _profile = init("every=1ms").unwrap();
            work("printed");
            let told = || fs::read_to_string("stderr").unwrap();
            poll(|| Ok(told().contains("printed").then_some(()))).unwrap();
        });
    })?;
    Ok(())
}
