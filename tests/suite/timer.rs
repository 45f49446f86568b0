//! `GpuTimer` when nothing goes wrong.

use std::time::{Duration, Instant};

use gpu_timer::{Error, GpuTimer, Scope, Tag, Timeline, display, scope};

use crate::common::thread_cpu_time;
use crate::rig::*;

on_both!(every_kind_of_stream_can_be_timed, the_per_thread_stream_cannot_end_on_another_thread,);
on_stand_in!(borrowed: a_mutable_borrow_stands_for_its_stream);
on_stand_in!(restarted: a_restart_takes_the_new_timelines_way_of_waiting);
on_all!(
    kernels_of_known_length_read_true_and_other_streams_do_not_count,
    elapsed_leaves_the_timer_running_and_take_ends_it,
    laps_add_up_with_no_gap,
    a_stopped_timer_keeps_one_reading,
    only_reads_wait,
    eight_threads_time_their_own_streams_and_read_one_timer,
    a_polled_read_does_not_wait_behind_a_blocking_one,
    a_sleeping_wait_leaves_the_core_idle,
);

fn stopped_around(rig: &impl Backend, length: Duration) -> GpuTimer {
    rig.held(|| {
        let mut timer = GpuTimer::start(rig.timeline());
        rig.spin(length);
        timer.stop();
        timer
    })
}

fn kernels_of_known_length_read_true_and_other_streams_do_not_count(
    rig: &impl Backend,
) -> AnyResult {
    let other = rig.sibling();
    if rig.runs_beside_siblings() {
        other.spin(ms(100));
    }
    for length in [us(100), ms(10), ms(2000)] {
        rig.assert_near(stopped_around(rig, length).elapsed()?, length);
    }
    Ok(())
}

fn elapsed_leaves_the_timer_running_and_take_ends_it(rig: &impl Backend) -> AnyResult {
    let began = exact_stopwatch();
    let mut timer = GpuTimer::try_start(rig.timeline())?;
    rig.spin(ms(2));
    let first = timer.elapsed()?;
    assert_covers(first, ms(2), began.elapsed());
    assert_eq!(timer.try_elapsed(), Err(Error::StillRunning));
    assert_says(Error::StillRunning, "call `stop`");
    rig.spin(ms(3));
    assert_covers(timer.take()?, first + ms(3), began.elapsed());
    assert_eq!(timer.elapsed(), Err(Error::NotStarted));
    Ok(())
}

fn laps_add_up_with_no_gap(rig: &impl Backend) -> AnyResult {
    let began = Instant::now();
    let (start, mut timer) =
        rig.held(|| (Tag::record(rig.timeline()), GpuTimer::start(rig.timeline())));
    let mut sum = Duration::ZERO;
    for length in [ms(3), ms(1), ms(2)] {
        rig.spin(length);
        let lap = timer.lap()?;
        assert_covers(lap, length, began.elapsed() - sum);
        sum += lap;
        std::thread::sleep(ms(1));
    }
    let end = rig.held(|| {
        timer.stop();
        Tag::record(rig.timeline())
    });
    rig.assert_near((&end? - &start?)?, sum + timer.lap()?);
    Ok(())
}

fn a_stopped_timer_keeps_one_reading(rig: &impl Backend) -> AnyResult {
    let mut timer = stopped_around(rig, ms(2));
    rig.spin(ms(5));
    timer.stop();
    let reading = poll(|| timer.try_elapsed())?;
    rig.assert_near(reading, ms(2));
    assert_eq!(format!("{timer:>12.3}"), format!("{:>12.3}", display(reading)));
    assert_eq!(format!("{timer:#}"), humantime::format_duration(reading).to_string());
    assert_eq!([timer.elapsed()?, timer.lap()?, timer.lap()?, timer.take()?], [reading; 4]);
    assert_eq!(timer.try_elapsed(), Err(Error::NotStarted));
    Ok(())
}

fn only_reads_wait(rig: &impl Backend) -> AnyResult {
    rig.held(|| {
        let mut timer = GpuTimer::try_start(rig.timeline())?;
        assert_eq!(format!("{timer:?}"), "GpuTimer(running)");
        timer.restart(rig.timeline());
        timer.stop();
        assert_eq!(timer.try_elapsed()?, None);
        assert_says(format!("{timer:?}"), "stopped");
        Ok(())
    })
}

fn every_kind_of_stream_can_be_timed() -> AnyResult {
    let rig = Rig::new();
    let context = &rig.gpu.context;
    let mut timer = GpuTimer::start(Timeline::host());
    timer.restart(rig.foreign_stream());
    timer.elapsed()?;
    for stream in [context.default_stream(), context.per_thread_stream(), rig.blocking_stream()] {
        let began = exact_stopwatch();
        timer.restart(Some(&stream));
        rig.spin_on(&stream, ms(20));
        assert_covers(timer.elapsed()?, ms(20), began.elapsed());
    }
    Ok(())
}

fn a_mutable_borrow_stands_for_its_stream() -> AnyResult {
    let rig = Rig::new();
    log::listen();
    let s = &mut rig.stream.clone();
    let timeline = &mut Timeline::from(&mut *s);
    let began = exact_stopwatch();
    let tag = Tag::record(&mut *s)?;
    let timer = GpuTimer::start(Some(&mut *s));
    {
        scope!(s, "macro");
        let _guard = Scope::enter(timeline, "guard");
        rig.spin_on(s, ms(2));
    }
    assert_covers(timer.elapsed()?, ms(2), began.elapsed());
    assert_covers((&Tag::record(s)? - &tag)?, ms(2), began.elapsed());
    let lines = log::take();
    assert!(lines.len() == 2 && lines.iter().all(|line| !line.text.contains("host")));
    Ok(())
}

fn the_per_thread_stream_cannot_end_on_another_thread() -> AnyResult {
    let rig = Rig::new();
    let stream = rig.gpu.context.per_thread_stream();
    let began = exact_stopwatch();
    let mut timer = GpuTimer::start(&stream);
    rig.spin_on(&stream, ms(2));
    assert_eq!(on_new_thread(|| timer.take()), Err(Error::WrongThread));
    assert_says(on_new_thread(|| timer.to_string()), "on the thread that started it");
    timer.stop();
    assert_covers(on_new_thread(|| timer.elapsed())?, ms(2), began.elapsed());

    timer.restart(&stream);
    on_new_thread(|| {
        timer.restart(&stream);
        timer.elapsed()
    })?;
    timer.restart(&stream);
    on_new_thread(|| timer.stop());
    assert_eq!(timer.elapsed(), Err(Error::WrongThread));
    Ok(())
}

fn eight_threads_time_their_own_streams_and_read_one_timer(rig: &impl Backend) -> AnyResult {
    let streams = [(); 8].map(|()| rig.sibling());
    let shared = GpuTimer::start(rig.timeline());
    std::thread::scope(|threads| {
        for (index, stream) in (1..).zip(&streams) {
            let shared = &shared;
            threads.spawn(move || {
                let mut last = Duration::ZERO;
                for _ in 0..20 {
                    let began = Instant::now();
                    let own = GpuTimer::start(stream.timeline());
                    stream.spin(us(100 * index));
                    assert_covers(own.elapsed().unwrap(), us(100 * index), began.elapsed());
                    rig.spin(us(100));
                    let reading = shared.elapsed().unwrap();
                    assert!(reading >= last + us(100), "{reading:?} after {last:?}");
                    last = reading;
                }
            });
        }
    });
    Ok(())
}

fn a_polled_read_does_not_wait_behind_a_blocking_one(rig: &impl Backend) -> AnyResult {
    let timer = std::sync::OnceLock::new();
    let waited = std::thread::scope(|threads| {
        let reader = rig.held(|| {
            let mut started = GpuTimer::start(rig.timeline());
            started.stop();
            let timer = timer.get_or_init(|| started);
            let reader = threads.spawn(|| timer.elapsed());
            std::thread::sleep(ms(50));
            assert_eq!(timer.try_elapsed(), Ok(None));
            reader
        });
        reader.join().unwrap()
    });
    assert_eq!(timer.get().unwrap().try_elapsed()?, Some(waited?));
    Ok(())
}

fn a_sleeping_wait_leaves_the_core_idle(rig: &impl Backend) -> AnyResult {
    let began = Instant::now();
    assert_sleeps(rig, GpuTimer::start(rig.timeline().sleeping()), began)
}

fn a_restart_takes_the_new_timelines_way_of_waiting() -> AnyResult {
    let rig = Rig::new();
    let mut timer = GpuTimer::start(rig.timeline());
    let began = Instant::now();
    timer.restart(rig.timeline().sleeping());
    assert_sleeps(&rig, timer, began)
}

fn assert_sleeps(rig: &impl Backend, timer: GpuTimer, began: Instant) -> AnyResult {
    rig.spin(ms(1000));
    let before = thread_cpu_time();
    assert_covers(timer.elapsed()?, ms(1000), began.elapsed());
    // This tells sleeping from spinning; `examples/figures` has the figure.
    assert!(thread_cpu_time() - before < ms(250));
    Ok(())
}

#[test]
fn a_timer_that_is_not_started_says_so() {
    let mut timer = GpuTimer::default();
    timer.stop();
    assert_eq!([timer.elapsed(), timer.lap(), timer.take()], [const { Err(Error::NotStarted) }; 3]);
    assert_eq!(format!("{timer}|{timer:#.2}"), "timer not started|timer not started");
    assert_eq!(format!("{timer:->19.2}"), "--timer not started");
}

#[test]
fn no_stream_means_the_host() -> AnyResult {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let outer = Instant::now();
    let none = None::<Timeline>;
    let tag = shared(Tag::record(&none)?);
    let timer = shared(GpuTimer::start(&none));
    std::thread::sleep(ms(3));
    let reading = timer.elapsed()?;
    let around = (&Tag::record(&none)? - &tag)?;
    assert!([ms(3), reading, around, outer.elapsed()].is_sorted());
    Ok(())
}
