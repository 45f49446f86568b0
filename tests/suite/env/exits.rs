//! `GPU_TIMER` in a program that ends by `std::process::exit`.

use std::process::Command;
use std::time::Duration;

use super::*;

on_both!(
    an_exit_writes_the_work_that_was_queued,
    an_exit_does_not_wait_for_a_kernel_that_never_ends,
    an_exit_on_another_thread_calls_no_driver,
);
on_stand_in!(host:
    an_exit_ends_a_window_and_a_periodic_profile,
    an_exit_after_the_guard_writes_nothing_more,
    an_exit_waits_for_a_guard_that_is_dropping,
    an_exit_gives_up_on_a_guard_that_is_stuck,
    an_exit_gives_up_on_a_pipe_that_nobody_reads,
    a_forked_child_that_exits_writes_only_what_it_timed,
);

const CODE: i32 = 42;

/// Runs this test again as a `program` with this `GPU_TIMER`, and gives its standard error. It must
/// exit with [`CODE`]. A forked child would not do, since it cannot use the driver.
fn run(value: &str, program: impl FnOnce(EnvGuard) -> AnyResult) -> AnyResult<(Folder, String)> {
    const PROGRAM: &str = "GPU_TIMER_TEST_PROGRAM";
    if std::env::var_os(PROGRAM).is_some() {
        program(init_from_env()?)?;
        panic!("the program did not exit");
    }
    let folder = Folder::enter()?;
    let mut again = Command::new(std::env::current_exe()?);
    again.args(std::env::args_os().skip(1)).env(PROGRAM, "1").env("GPU_TIMER", value);
    let output = again.output()?;
    let told = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(CODE), "{}\n{told}", output.status);
    Ok((folder, told))
}

fn exit() -> AnyResult {
    std::process::exit(CODE)
}

/// A rig whose driver shuts down at exit, as one does that starts after `init_from_env`.
fn late_rig() -> Rig {
    extern "C" fn shut_down() {
        stand_in::control(c"fail", 0, cudarc::driver::sys::CUresult::CUDA_ERROR_DEINITIALIZED as _);
    }
    // SAFETY: the handler does not unwind.
    assert!(!stand_in::is_loaded() || unsafe { libc::atexit(shut_down) } == 0);
    Rig::new()
}

fn queue_work_and_exit(_profile: EnvGuard) -> AnyResult {
    let rig = late_rig();
    scope!(Timeline::host(), "main");
    rig.held(|| {
        for _ in 0..2 {
            scope!(&rig.stream, "kernel");
            rig.spin(ms(50));
        }
    });
    exit()
}

fn assert_has_the_queued_work(told: &str) -> AnyResult {
    let saved = SavedReport::read("p.json")?;
    let row = &saved.rows()[0].children()[0];
    assert_eq!((row.label(), row.calls()), ("kernel", 2), "{saved}");
    assert_near(row.busy().unwrap_or(row.total()) / 2, ms(50));
    assert_eq!(told.matches("partial profile: the program called `exit`").count(), 1, "{told}");
    assert!(!told.contains("fault"), "{told}");
    Ok(())
}

fn an_exit_writes_the_work_that_was_queued() -> AnyResult {
    let (_folder, told) = run("report,json=p.json,trace=t.json", queue_work_and_exit)?;
    assert_eq!(slices("t.json", "gpu")?.len(), 2);
    assert_has_the_queued_work(&told)
}

#[cfg(feature = "cupti")]
mod kernels {
    use super::*;

    on_both!(an_exit_writes_the_kernels_that_were_queued);

    fn an_exit_writes_the_kernels_that_were_queued() -> AnyResult {
        stand_in::load_cupti_if_loaded();
        let (_folder, told) = run("kernels,report,json=p.json", queue_work_and_exit)?;
        assert_has_the_queued_work(&told)
    }
}

fn an_exit_does_not_wait_for_a_kernel_that_never_ends() -> AnyResult {
    let (_folder, told) = run("report", |_profile| {
        let rig = late_rig();
        drop(Scope::enter(&rig.stream, "finished"));
        rig.sync();
        rig.held(|| {
            drop(Scope::enter(&rig.stream, "stuck"));
            exit()
        })
    })?;
    assert_says(&told, "\nfinished ");
    assert_says(&told, "stuck has not finished after");
    Ok(())
}

fn an_exit_on_another_thread_calls_no_driver() -> AnyResult {
    let (_folder, told) = run("report", |profile| {
        let rig = late_rig();
        drop(Scope::enter(&rig.stream, "collected"));
        profile.profiler().unwrap().report()?;
        rig.held(|| drop(Scope::enter(&rig.stream, "last")));
        _ = std::thread::spawn(|| drop(exit())).join();
        Ok(())
    })?;
    assert_says(&told, "\ncollected ");
    assert_says(&told, "not finished yet: 1");
    assert!(!told.contains("fault"), "{told}");
    Ok(())
}

fn an_exit_ends_a_window_and_a_periodic_profile() -> AnyResult {
    for words in ["for=1h", "every=1h", "for=1h,every=1ms"] {
        let _ran = run(&format!("json=p.json,{words}"), |_profile| {
            work("timed");
            exit()
        })?;
        assert_says(SavedReport::read("p.json")?, "\ntimed (host) ");
    }
    Ok(())
}

fn an_exit_after_the_guard_writes_nothing_more() -> AnyResult {
    let (_folder, told) = run("report", |profile| {
        work("timed");
        profile.finish()?;
        exit()
    })?;
    assert_eq!(told.lines().count(), 2, "{told}");
    Ok(())
}

/// Another thread exits while the guard waits for a kernel of this length.
fn exit_beside_the_guard(length: Duration) -> AnyResult<String> {
    let (_folder, told) = run("report", |profile| {
        let rig = Rig::new();
        {
            scope!(&rig.stream, "kernel");
            rig.spin(length);
        }
        let exiting = std::thread::spawn(|| {
            std::thread::sleep(ms(200));
            drop(exit());
        });
        drop(profile);
        exiting.join().map_err(|_| "it panicked".into())
    })?;
    Ok(told)
}

fn an_exit_waits_for_a_guard_that_is_dropping() -> AnyResult {
    assert_says(exit_beside_the_guard(ms(700))?, "\nkernel ");
    Ok(())
}

fn an_exit_gives_up_on_a_guard_that_is_stuck() -> AnyResult {
    assert_says(exit_beside_the_guard(ms(1_000_000))?, "the exit does not wait for the profile");
    Ok(())
}

fn an_exit_gives_up_on_a_pipe_that_nobody_reads() -> AnyResult {
    let (_folder, told) = run("", |_| {
        let (_unread, pipe) = io::pipe()?;
        let _profile = init(format!("trace=/dev/fd/{}", pipe.as_raw_fd()))?;
        (0..10_000).for_each(|_| work("timed"));
        stand_in::hurry();
        exit()
    })?;
    assert_says(told, "the exit does not wait for the profile to be written");
    Ok(())
}

fn a_forked_child_that_exits_writes_only_what_it_timed() -> AnyResult {
    let folder = Folder::enter()?;
    let _profile = init("report,json=p{pid}.json,every=1h")?;
    work("parent");
    let told = standard_error(&folder, || _ = wait_for(fork(|| drop(exit()))))?;
    assert_eq!(told, "");
    let child = fork(|| {
        work("child");
        drop(exit());
    });
    assert_eq!(libc::WEXITSTATUS(wait_for(child)), CODE);
    let saved = SavedReport::read(format!("p{child}.json"))?;
    assert_eq!(crate::profile::outline(saved.rows()), "child 1");
    assert_eq!(fs::read_dir(".")?.count(), 2);
    Ok(())
}
