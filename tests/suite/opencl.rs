//! What only OpenCL has. The behaviour that it shares with CUDA is under `on_all!` elsewhere.

mod books;
mod mock;

use std::time::{Duration, Instant};

use gpu_timer::bench::{Bench, RunError};
use gpu_timer::opencl3::command_queue::CL_QUEUE_PROFILING_ENABLE;
use gpu_timer::opencl3::device::CL_DEVICE_TYPE_ALL;
use gpu_timer::opencl3::error_codes::CL_OUT_OF_RESOURCES;
use gpu_timer::opencl3::event::{CL_COMPLETE, Event, set_user_event_status};
use gpu_timer::opencl3::platform::{Platform, get_platforms};
use gpu_timer::{Error, GpuTimer, Stage, Tag, Timeline};

use crate::rig::opencl::{Rig, Spinner};
use crate::rig::*;

on_opencl!(
    no_interval_misses_its_kernel,
    a_timer_does_not_wait_for_another_queue,
    an_event_released_early_gives_no_false_reading,
    a_tag_dropped_early_spoils_no_other,
    a_timeline_dropped_early_spoils_no_tag,
    a_command_may_fail_after_its_timeline_is_dropped,
    a_command_may_fail_while_another_thread_drops_timelines,
    a_queue_without_profiling_is_refused_even_once_released,
    an_event_outlives_its_released_queue_and_context,
    an_event_is_read_without_a_timeline_for_its_queue,
    unknown_queues_subtract_only_where_there_is_one_device,
    a_barriers_event_gives_no_false_reading,
    timelines_and_tags_outlive_their_queue_and_context,
    a_kernels_event_gives_its_four_stamps,
    a_failed_command_is_an_error,
    a_failure_reaches_the_marker_behind_it,
    other_contexts_and_back_ends_are_different_clocks,
    capabilities_and_bench_say_what_is_lacking,
);

const STAGES: [Stage; 4] = [Stage::Queued, Stage::Submitted, Stage::Start, Stage::End];

fn no_interval_misses_its_kernel(rig: &Rig) -> AnyResult {
    for round in 0..1000 {
        assert!(rig.spinner.excess(&rig.queue, us(100))?.is_some(), "round {round}");
    }
    Ok(())
}

fn a_timer_does_not_wait_for_another_queue(rig: &Rig) -> AnyResult {
    let other = rig.sibling();
    other.held(|| {
        other.spin(ms(1));
        let began = Instant::now();
        let timer = GpuTimer::start(rig.timeline());
        rig.spin(ms(2));
        assert_covers(timer.elapsed()?, ms(2), began.elapsed());
        AnyResult::Ok(())
    })
}

/// Times a kernel while one on another queue, whose event goes to `release`, is under way.
fn beside_other_work(rig: &Rig, release: impl Fn(&Rig, Event)) -> Result<(), Error> {
    let other = rig.sibling();
    let began = Instant::now();
    release(&other, other.spinner.spin(&other.queue, ms(20), &[]).unwrap());
    let mut timer = GpuTimer::start(rig.timeline());
    rig.spin(ms(30));
    timer.stop();
    other.sync();
    assert_covers(timer.elapsed()?, ms(30), began.elapsed());
    Ok(())
}

fn an_event_released_early_gives_no_false_reading(rig: &Rig) -> AnyResult {
    match beside_other_work(rig, |_, kernel| drop(kernel)) {
        Err(Error::InvalidStamp { .. }) if !rig.is_cpu() => {}
        read => read?,
    }
    Ok(())
}

fn a_tag_dropped_early_spoils_no_other(rig: &Rig) -> AnyResult {
    beside_other_work(rig, |other, kernel| {
        drop(Tag::record(other.timeline()));
        other.keep(kernel);
    })?;
    Ok(())
}

fn a_timeline_dropped_early_spoils_no_tag(rig: &Rig) -> AnyResult {
    beside_other_work(rig, |other, kernel| {
        drop(Tag::record(Timeline::from_opencl(&other.queue).unwrap()));
        drop(Tag::from_opencl_event(&kernel));
    })?;
    Ok(())
}

/// PoCL aborts if a marker has been released by then.
fn a_command_may_fail_after_its_timeline_is_dropped(rig: &Rig) -> AnyResult {
    let queue = rig.spinner.queue(rig.properties)?;
    let doom = rig.user_event();
    let kernel = rig.spinner.spin(&queue, ms(1), &[doom.get()])?;
    drop(GpuTimer::start(Timeline::from_opencl(&queue)?));
    set_user_event_status(doom.get(), CL_OUT_OF_RESOURCES).unwrap();
    assert!(kernel.wait().is_err());
    Ok(())
}

fn a_command_may_fail_while_another_thread_drops_timelines(rig: &Rig) -> AnyResult {
    let other = rig.spinner.queue(rig.properties)?;
    std::thread::scope(|threads| {
        let failures = threads.spawn(|| {
            (0..500).for_each(|_| a_command_may_fail_after_its_timeline_is_dropped(rig).unwrap());
        });
        while !failures.is_finished() {
            drop(Timeline::from_opencl(&other)?);
        }
        Ok(())
    })
}

fn a_queue_without_profiling_is_refused_even_once_released(rig: &Rig) -> AnyResult {
    let queue = rig.spinner.queue(rig.properties & !CL_QUEUE_PROFILING_ENABLE)?;
    let error = Timeline::from_opencl(&queue).unwrap_err();
    assert_says(&error, "CL_QUEUE_PROFILING_ENABLE");
    let kernel = rig.spinner.spin(&queue, ms(20), &[])?;
    // Until the command has ended, its event does not tell.
    let read = Tag::from_opencl_event(&kernel).and_then(|tag| tag.profiling_info(Stage::End));
    assert_eq!(read, Err(Error::TimingDisabled));
    let refused = || assert_eq!(Tag::from_opencl_event(&kernel).unwrap_err(), error);
    kernel.wait()?;
    refused();
    drop(queue);
    refused();
    assert_eq!(error, Error::TimingDisabled);
    Ok(())
}

fn own_stamps(event: &Event) -> AnyResult<[Duration; 4]> {
    let nanos = [
        event.profiling_command_queued()?,
        event.profiling_command_submit()?,
        event.profiling_command_start()?,
        event.profiling_command_end()?,
    ];
    Ok(nanos.map(Duration::from_nanos))
}

fn stamps(tag: &Tag) -> [Duration; 4] {
    STAGES.map(|stage| tag.profiling_info(stage).unwrap())
}

/// Asking about a released queue crashes Oclgrind, and is an error on Intel's CPU runtime.
fn an_event_outlives_its_released_queue_and_context(rig: &Rig) -> AnyResult {
    let spinner = Spinner::open(&rig.device)?;
    let queue = spinner.queue(rig.properties)?;
    let first = spinner.spin(&queue, us(100), &[])?;
    let second = spinner.spin(&queue, us(100), &[first.get()])?;
    queue.finish()?;
    let expected = [own_stamps(&first)?, own_stamps(&second)?];
    let check = || -> AnyResult {
        let tags = [Tag::from_opencl_event(&first)?, Tag::from_opencl_event(&second)?];
        assert_eq!(tags.each_ref().map(stamps), expected);
        assert_eq!((&tags[1] - &tags[0])?, expected[1][3] - expected[0][3]);
        Ok(())
    };
    drop(queue);
    check()?;
    drop(spinner);
    check()
}

fn an_event_is_read_without_a_timeline_for_its_queue(rig: &Rig) -> AnyResult {
    let begin = Tag::record(rig.timeline().sleeping())?;
    let origin = begin.profiling_info(Stage::End)?;
    let queue = rig.spinner.queue(rig.properties)?;
    let kernel = rig.spinner.spin(&queue, ms(1), &[])?;
    // Nothing has flushed the queue, so the read must not just poll and sleep.
    let reading = (&Tag::from_opencl_event(&kernel)? - &begin)?;
    assert_eq!(reading, own_stamps(&kernel)?[3] - origin);

    let foreign = Tag::record(Rig::new(rig.properties).timeline())?;
    assert_eq!(&Tag::from_opencl_event(&kernel)? - &foreign, Err(Error::DifferentClocks));
    Ok(())
}

/// PoCL has two devices under `POCL_DEVICES="pthread pthread"`.
fn unknown_queues_subtract_only_where_there_is_one_device(rig: &Rig) -> AnyResult {
    let queues = [rig.spinner.queue(rig.properties)?, rig.spinner.queue(rig.properties)?];
    let first = rig.spinner.spin(&queues[0], us(100), &[])?;
    queues[0].finish()?;
    let second = rig.spinner.spin(&queues[1], us(100), &[])?;
    queues[1].finish()?;
    let difference = || &Tag::from_opencl_event(&second)? - &Tag::from_opencl_event(&first)?;
    let expected = Ok(own_stamps(&second)?[3] - own_stamps(&first)?[3]);
    let devices = |it: &Platform| it.get_devices(CL_DEVICE_TYPE_ALL).unwrap().len();
    match get_platforms()?.iter().map(devices).max() {
        Some(1) => assert_eq!(difference(), expected),
        _ => assert_says(difference().unwrap_err(), "keep a `Timeline` for each queue"),
    }
    let _timeline = Timeline::from_opencl(&queues[0])?;
    assert_eq!(difference(), expected);
    Ok(())
}

fn a_barriers_event_gives_no_false_reading(rig: &Rig) -> AnyResult {
    for queue in [&rig.queue, &rig.spinner.queue(rig.properties)?] {
        let kernel = rig.spinner.spin(queue, ms(1), &[])?;
        // SAFETY: the wait list is empty.
        let barrier = unsafe { queue.enqueue_barrier_with_wait_list(&[]) }?;
        queue.finish()?;
        match Tag::from_opencl_event(&barrier)?.profiling_info(Stage::End) {
            Err(Error::InvalidStamp { .. }) => {}
            end => assert!(end? >= own_stamps(&kernel)?[3]),
        }
    }
    Ok(())
}

fn timelines_and_tags_outlive_their_queue_and_context(rig: &Rig) -> AnyResult {
    let own = Rig::new(rig.properties);
    // SAFETY: the queue is alive.
    let timeline = unsafe { Timeline::from_raw_opencl(own.queue.get()) }?;
    let began = Instant::now();
    let begin = Tag::record(&timeline)?;
    let kernel = own.spinner.spin(&own.queue, ms(20), &[])?;
    drop(own);
    let end = Tag::record(timeline)?;
    let reading = (&end - &begin)?;
    assert_covers(reading, ms(20), began.elapsed());
    let origin = begin.profiling_info(Stage::End)?;
    drop((begin, end));

    // By now the event is all that is left.
    let tag = Tag::from_opencl_event(&kernel)?;
    drop(kernel);
    assert!((ms(20)..=reading).contains(&(tag.profiling_info(Stage::End)? - origin)));
    Ok(())
}

fn a_kernels_event_gives_its_four_stamps(rig: &Rig) -> AnyResult {
    let (begin, event, kernel) = rig.held(|| -> AnyResult<_> {
        let begin = Tag::record(rig.timeline())?;
        let event = rig.spinner.spin(&rig.queue, ms(5), &[])?;
        let kernel = Tag::from_opencl_event(&event)?;
        assert_eq!(kernel.try_duration_since(&begin)?, None);
        Ok((begin, event, kernel))
    })?;
    let stamps = stamps(&kernel);
    assert_eq!(stamps, own_stamps(&event)?);
    rig.assert_near(stamps[3] - stamps[2], ms(5));
    assert_eq!((&kernel - &begin)?, stamps[3] - begin.profiling_info(Stage::End)?);

    let user = rig.user_event();
    assert_says(Tag::from_opencl_event(&user).unwrap_err(), "a user event has no time");
    // NVIDIA's driver cannot release a context in which one is left unset.
    set_user_event_status(user.get(), CL_COMPLETE).unwrap();
    Ok(())
}

fn a_failed_command_is_an_error(rig: &Rig) -> AnyResult {
    let begin = Tag::record(rig.timeline())?;
    rig.sync();
    let doom = rig.user_event();
    let kernel = Tag::from_opencl_event(&rig.spinner.spin(&rig.queue, ms(1), &[doom.get()])?)?;
    set_user_event_status(doom.get(), CL_OUT_OF_RESOURCES).unwrap();

    let polled = poll(|| kernel.try_duration_since(&begin));
    for read in [polled, &kernel - &begin, kernel.profiling_info(Stage::End)] {
        assert!(matches!(read, Err(Error::CommandFailed { .. })), "{read:?}");
    }
    Ok(())
}

fn a_failure_reaches_the_marker_behind_it(rig: &Rig) -> AnyResult {
    let mut timer = GpuTimer::start(rig.timeline().sleeping());
    rig.sync();
    let doom = rig.user_event();
    let _kernel = rig.spinner.spin(&rig.queue, ms(1), &[doom.get()])?;
    timer.stop();
    drop(Tag::record(rig.timeline())?);
    set_user_event_status(doom.get(), CL_OUT_OF_RESOURCES).unwrap();
    assert!(matches!(timer.elapsed(), Err(Error::CommandFailed { .. })), "{timer}");
    assert_says(timer, "an OpenCL command failed");
    Ok(())
}

fn other_contexts_and_back_ends_are_different_clocks(rig: &Rig) -> AnyResult {
    if !gpu_timer::cuda_available() {
        stand_in::load();
    }
    let cuda = crate::rig::Rig::new();
    let tag = Tag::record(rig.timeline())?;
    let mut timer = GpuTimer::new();
    for other in [cuda.timeline(), Timeline::host(), Rig::new(rig.properties).timeline()] {
        let foreign = Tag::record(&other)?;
        assert_eq!(&tag - &foreign, Err(Error::DifferentClocks));
        assert_eq!(foreign.try_duration_since(&tag), Err(Error::DifferentClocks));
        // One timer can go from any to any.
        for timeline in [rig.timeline(), other] {
            timer.restart(timeline);
            timer.elapsed()?;
        }
    }
    Ok(())
}

fn capabilities_and_bench_say_what_is_lacking(rig: &Rig) -> AnyResult {
    let timeline = rig.timeline();
    let claims = timeline.capabilities();
    let step = rig.device.profiling_timer_resolution()?;
    assert!(!claims.is_native() && !timeline.is_host());
    assert_eq!(claims.resolution().map(|step| step.as_nanos()), Some(step as u128));
    let refused = Bench::new(&timeline).run(|| Err::<(), _>("the closure ran"));
    assert!(matches!(refused, Err(RunError::Timer(Error::Unsupported { .. }))), "{refused:?}");
    Ok(())
}

/// The feature's raw handles must not take an auto trait from a type that has it without them.
#[test]
fn public_types_keep_their_auto_traits() {
    use std::panic::{RefUnwindSafe, UnwindSafe};
    fn has_all<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    has_all::<(Timeline, Tag, GpuTimer, Error)>();
}
