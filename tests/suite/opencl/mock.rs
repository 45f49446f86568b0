//! Drivers that misbehave, and no driver at all. These need nothing installed.

use std::mem::ManuallyDrop;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use gpu_timer::opencl3::command_queue::enqueue_marker_with_wait_list;
use gpu_timer::opencl3::error_codes::{CL_OUT_OF_HOST_MEMORY, DLOPEN_RUNTIME_LOAD_FAILED};
use gpu_timer::opencl3::event::Event;
use gpu_timer::{Error, GpuTimer, OpenClError, Stage, Tag, Timeline, check, display};
use libloading::Library;

use super::books::Books;
use crate::rig::opencl::{IN_ORDER, OUT_OF_ORDER};
use crate::rig::*;

on_stand_in!(
    a_poll_flushes_and_a_barrier_follows_only_out_of_order,
    a_read_waits_in_the_driver_only_in_order,
    only_the_stamps_that_are_bad_are_errors,
    a_users_event_uses_its_queue_only_through_a_timeline,
    the_check_finds_markers_on_the_wrong_side_of_work,
    the_check_counts_and_reports_a_coarse_step,
    a_dropped_tag_is_released_only_once_it_has_ended,
    a_dropped_tag_outlives_its_timeline_and_holds_up_no_other,
    a_failed_command_is_released_only_a_second_later,
    any_call_may_fail_and_nothing_leaks,
    no_library_is_an_error_that_says_so,
);

const NVIDIA: u32 = 0x10de;

struct Mock(Library);

impl Mock {
    /// opencl3 opens the library that `OPENCL_DYLIB_PATH` names, at its first call.
    fn load(test: &str) -> AnyResult<Self> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/opencl/library.rs");
        let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("opencl-{test}.so"));
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(["--edition=2024", "--crate-type=cdylib"]).arg(source).arg("-o").arg(&built);
        assert!(rustc.status()?.success());
        // SAFETY: this test has its process to itself, and the library runs no code as it loads.
        unsafe {
            std::env::set_var("OPENCL_DYLIB_PATH", &built);
            Ok(Self(Library::new(&built)?))
        }
    }

    fn books<T>(&self, work: impl FnOnce(&mut Books) -> T) -> T {
        // SAFETY: this is the type in `library.rs`.
        let swap = unsafe { self.0.get::<extern "C" fn(&mut Books)>("swap_books") }.unwrap();
        let mut books = Books::default();
        swap(&mut books);
        let result = work(&mut books);
        swap(&mut books);
        result
    }

    fn timeline(&self, properties: u64) -> Result<Timeline, Error> {
        // SAFETY: this library takes any number for a queue.
        unsafe { Timeline::from_raw_opencl(std::ptr::without_provenance_mut(properties as usize)) }
    }

    /// The event of a command that the program has enqueued. Its release would fail and panic.
    fn unflushed_event(&self) -> ManuallyDrop<Event> {
        let queue = std::ptr::without_provenance_mut(IN_ORDER as usize);
        // SAFETY: this library takes any number for a queue, and the wait list is empty.
        let marker = unsafe { enqueue_marker_with_wait_list(queue, 0, std::ptr::null()) };
        ManuallyDrop::new(marker.unwrap().into())
    }

    /// The references that are left once every command has ended, and a later call has seen that.
    fn leaks(&self) -> AnyResult<i32> {
        self.books(|books| (books.ended, books.fuse) = (books.enqueued, 0));
        drop(self.timeline(IN_ORDER)?);
        Ok(self.books(|books| books.references))
    }
}

fn code(error: &Error) -> Option<i32> {
    std::error::Error::source(error)?.downcast_ref::<OpenClError>().map(|source| source.code())
}

fn a_poll_flushes_and_a_barrier_follows_only_out_of_order() -> AnyResult {
    let mock = Mock::load("poll")?;
    // The reading counts the commands from one marker to the next.
    for (properties, reading) in [(IN_ORDER, us(1)), (OUT_OF_ORDER, us(2))] {
        let timeline = mock.timeline(properties)?;
        assert_eq!(timeline.capabilities().resolution(), None);
        let mut timer = GpuTimer::start(&timeline);
        timer.stop();
        assert_eq!([timer.try_elapsed()?, timer.try_elapsed()?], [None, Some(reading)]);
        assert_eq!(GpuTimer::start(timeline.sleeping()).elapsed()?, reading);
    }
    Ok(())
}

/// Out of order, threads can deadlock in the wait of Intel's CPU runtime.
fn a_read_waits_in_the_driver_only_in_order() -> AnyResult {
    let mock = Mock::load("waits")?;
    for (properties, waits) in [(OUT_OF_ORDER, 0), (IN_ORDER, 1)] {
        GpuTimer::start(mock.timeline(properties)?).elapsed()?;
        assert_eq!(mock.books(|books| books.waits), waits);
    }
    Ok(())
}

fn only_the_stamps_that_are_bad_are_errors() -> AnyResult {
    let mock = Mock::load("stamps")?;
    let stages = [Stage::Queued, Stage::Submitted, Stage::Start, Stage::End];
    for (vendor, stamps, bad) in [
        // Intel's CPU runtime, in order and out of order.
        (0, [0, 4, 5, 6], "QUEUED"),
        (0, [0, 0, 5, 6], "QUEUED SUBMIT"),
        (0, [2, 1, 5, 6], "SUBMIT"),
        (0, [1, 2, 0, 6], "START"),
        (0, [1, 2, 6, 5], "END"),
        (0, [1, 2, 3, 0], "END"),
        (0, [7, 8, 5, 6], "START END"),
        // Rusticl.
        (0, [0, 1, 2, 3], "QUEUED SUBMIT START END"),
        (NVIDIA, [0, 0, 5, 6], "QUEUED SUBMIT START END"),
        (NVIDIA, [1, 4, 3, 6], "START END"),
        (NVIDIA, [1, 2, 3, 90_000], "START END"),
        (NVIDIA, [1, 2, 3, 1_500], ""),
        (0, [1, 2, 3, 90_000], ""),
    ] {
        mock.books(|books| (books.vendor, books.stamps) = (vendor, stamps));
        let timeline = mock.timeline(IN_ORDER)?;
        let a = Tag::record(&timeline)?;
        let b = Tag::record(&timeline)?;
        let assert_is = |read: Result<Duration, Error>, name, nanos| match read {
            Err(error) if bad.contains(name) => assert_says(error, &format!("COMMAND_{name} is")),
            Ok(read) if !bad.contains(name) => assert_eq!(read, Duration::from_nanos(nanos)),
            _ => panic!("{name} of {stamps:?} gave {read:?}"),
        };
        for (index, name) in ["QUEUED", "SUBMIT", "START", "END"].into_iter().enumerate() {
            assert_is(b.profiling_info(stages[index]), name, stamps[index]);
        }
        assert_is(&b - &a, "END", 0);
        assert_is(poll(|| b.try_duration_since(&a)), "END", 0);
        if bad.contains("END") {
            let checked = check::clock(&timeline);
            assert!(matches!(checked, Err(check::Failure::Timer(Error::InvalidStamp { .. }))));
        }
    }
    Ok(())
}

fn a_users_event_uses_its_queue_only_through_a_timeline() -> AnyResult {
    let mock = Mock::load("adopted")?;
    let other = Tag::record(mock.timeline(OUT_OF_ORDER)?)?;
    other.profiling_info(Stage::End)?;
    // The library's events are all on the in-order queue. This one is not yet flushed.
    let tag = Tag::from_opencl_event(&mock.unflushed_event())?;
    assert_eq!([tag.try_duration_since(&tag)?, tag.try_duration_since(&tag)?], [None, None]);
    assert_eq!(mock.books(|books| books.in_order_queue_calls), 0);
    // The queues are on two devices of one context, which only a timeline can tell.
    assert_says(tag.try_duration_since(&other).unwrap_err(), "keep a `Timeline` for each queue");
    assert_says((&other - &tag).unwrap_err(), "keep a `Timeline` for each queue");
    mock.books(|books| books.has_one_device = true);
    assert_eq!(tag.try_duration_since(&other), Ok(None));
    let _timeline = mock.timeline(IN_ORDER)?;
    assert_eq!(tag.try_duration_since(&other), Err(Error::DifferentClocks));
    assert_eq!(poll(|| tag.try_duration_since(&tag))?, Duration::ZERO);
    Ok(())
}

fn the_check_finds_markers_on_the_wrong_side_of_work() -> AnyResult {
    let mock = Mock::load("check")?;
    // The earlier work ends late; the later work starts early; it also ends early.
    for (skew, by) in [([0, 0, 0, 1700], 700), ([-1400, -1400, -1400, 0], 400), ([-1200; 4], 200)] {
        mock.books(|books| books.skew = skew);
        let failure = check::clock(mock.timeline(IN_ORDER)?).unwrap_err();
        assert_says(failure, &format!("{} out of order", display(Duration::from_nanos(by))));
    }
    assert_eq!(mock.leaks()?, 0);
    Ok(())
}

fn the_check_counts_and_reports_a_coarse_step() -> AnyResult {
    let mock = Mock::load("coarse")?;
    mock.books(|books| books.step = 1_000_000);
    let timeline = mock.timeline(IN_ORDER)?;
    // The clock's rate is right, so any drift is error. The interval is under a second.
    let health = check::clock(&timeline)?;
    assert!(health.uncertainty() >= health.drift().abs().max(0.001), "{health}");
    assert_says(health, "a tag, but the clock steps by ");

    for (step, verdict, passed) in [
        (1_000_000, "  ok, but the clock steps by ", true),
        (50_000_000, "  inconclusive: ", false),
    ] {
        mock.books(|books| books.step = step);
        let mut survey = check::Survey::new();
        survey.check("coarse", &timeline);
        assert_says(&survey, verdict);
        assert_eq!(survey.passed(), passed);
    }
    Ok(())
}

fn a_dropped_tag_is_released_only_once_it_has_ended() -> AnyResult {
    let mock = Mock::load("dropped")?;
    let timeline = mock.timeline(IN_ORDER)?;
    let events = || mock.books(|books| books.references - 1);
    let mut timer = GpuTimer::new();
    (0..10).for_each(|_| timer.restart(&timeline));
    assert_eq!(events(), 10);
    timer.take()?;
    drop((timer, Tag::record(&timeline)?));
    assert_eq!(events(), 1);
    Ok(())
}

fn a_dropped_tag_outlives_its_timeline_and_holds_up_no_other() -> AnyResult {
    let mock = Mock::load("outlives")?;
    for _ in 0..100 {
        drop(Tag::record(mock.timeline(IN_ORDER)?)?);
    }
    assert_eq!(mock.books(|books| books.references), 100);
    // Sweeps have shuffled the list, so the ended ones lie among the others.
    mock.books(|books| books.ended = 90);
    for _ in 0..10 {
        drop(mock.timeline(IN_ORDER)?);
    }
    assert_eq!(mock.books(|books| books.references), 10);
    assert_eq!(mock.leaks()?, 0);
    Ok(())
}

fn a_failed_command_is_released_only_a_second_later() -> AnyResult {
    let mock = Mock::load("failed")?;
    mock.books(|books| books.outcome = CL_OUT_OF_HOST_MEMORY);
    let began = Instant::now();
    let read = GpuTimer::start(mock.timeline(IN_ORDER)?).take();
    assert!(matches!(read, Err(Error::CommandFailed { .. })), "{read:?}");
    while mock.leaks()? > 0 {
        assert!(began.elapsed() < ms(30_000), "the events were never released");
        std::thread::sleep(ms(10));
    }
    assert!(began.elapsed() >= ms(1000));
    Ok(())
}

fn any_call_may_fail_and_nothing_leaks() -> AnyResult {
    let mock = Mock::load("failures")?;
    let laps = || {
        let mut timer = GpuTimer::start(mock.timeline(OUT_OF_ORDER)?);
        timer.lap()?;
        timer.restart(mock.timeline(IN_ORDER)?);
        timer.take()
    };
    let mut failures = 0;
    for fuse in 1.. {
        mock.books(|books| books.fuse = fuse);
        let result = laps();
        let books = mock.books(|books| *books);
        assert_eq!(mock.leaks()?, 0, "call {fuse}");
        match result {
            Ok(reading) => assert_eq!(reading, us(1)),
            Err(error) => {
                assert_eq!(code(&error), Some(CL_OUT_OF_HOST_MEMORY));
                assert_says(error, "failed with CL_OUT_OF_HOST_MEMORY (-6): free some memory");
                failures += 1;
            }
        }
        if books.fuse > 0 {
            break;
        }
    }
    assert!(failures > 30, "{failures}");
    Ok(())
}

fn no_library_is_an_error_that_says_so() -> AnyResult {
    // An empty file hides an installed library, but only from a process that starts after it.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-opencl");
    if std::env::var_os("LD_LIBRARY_PATH").is_none_or(|path| path != folder) {
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("libOpenCL.so.1"), "")?;
        let mut again = Command::new(std::env::current_exe()?);
        again.args(std::env::args_os().skip(1)).env_remove("OPENCL_DYLIB_PATH");
        return Err(again.env("LD_LIBRARY_PATH", folder).exec().into());
    }
    // SAFETY: the queue is null.
    let error = unsafe { Timeline::from_raw_opencl(std::ptr::null_mut()) }.unwrap_err();
    assert_eq!(code(&error), Some(DLOPEN_RUNTIME_LOAD_FAILED));
    assert_says(error, "no OpenCL library was found");
    assert_says(crate::check::doctor::survey(), "absent: no library was found");
    Ok(())
}
