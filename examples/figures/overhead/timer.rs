//! The timer and the logged scope.

use std::hint::black_box;

use cudarc::driver::DriverError;
use cudarc::driver::result::event;
use cudarc::driver::sys::{CUevent, CUevent_flags::CU_EVENT_DEFAULT, CUresult, CUstream};
use gpu_timer::{GpuTimer, Timeline, display, scope};

use crate::common::{AnyResult, Gpu, interleave, median, ms, nanos_each, resident_mib, us};

pub fn unheard_scope() -> AnyResult {
    let host = Timeline::host();
    let empty = || {
        black_box(());
        Ok(())
    };
    let scoped = || {
        scope!(&host, "ntt 2^{}", black_box(20));
        empty()
    };
    let [empty, scoped] =
        interleave(101, [&mut || nanos_each(100_000, empty), &mut || nanos_each(100_000, scoped)])?;
    println!("a scope that nobody listens to: {:+.2} ns over an empty block", scoped - empty);
    Ok(())
}

/// Start to reading, on an idle stream.
pub fn costs(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let raw = stream.cu_stream();
    let timed = Some(CU_EVENT_DEFAULT);
    let events = [gpu.context.new_event(timed)?, gpu.context.new_event(timed)?];
    let pair = events.each_ref().map(|event| event.cu_event());
    let mut timer = GpuTimer::new();

    let [floor, kept, made, cudarc, restarted, fresh] = interleave(
        600,
        [
            &mut || nanos_each(50, || by_hand(pair, raw, false)),
            &mut || nanos_each(50, || by_hand(pair, raw, true)),
            &mut || {
                nanos_each(50, || {
                    let pair = [event::create(CU_EVENT_DEFAULT)?, event::create(CU_EVENT_DEFAULT)?];
                    by_hand(pair, raw, true)?;
                    // SAFETY: the events were made just above.
                    Ok(pair.into_iter().try_for_each(|made| unsafe { event::destroy(made) })?)
                })
            },
            &mut || {
                nanos_each(50, || {
                    black_box(
                        stream.record_event(timed)?.elapsed_ms(&stream.record_event(timed)?)?,
                    );
                    Ok(())
                })
            },
            &mut || {
                nanos_each(50, || {
                    timer.restart(&stream);
                    Ok(timer.elapsed().map(drop)?)
                })
            },
            &mut || nanos_each(50, || Ok(GpuTimer::start(&stream).elapsed().map(drop)?)),
        ],
    )?;
    for (ours, time, peer, peer_time) in [
        ("restarted", restarted, "the floor: record, record, poll", floor),
        ("restarted", restarted, "sppark's sequence on kept events", kept),
        ("fresh", fresh, "the same, events made and destroyed", made),
        ("fresh", fresh, "cudarc's record_event and elapsed_ms", cudarc),
    ] {
        let ratio = time / peer_time;
        let time = time / 1e3;
        let peer_time = peer_time / 1e3;
        println!("  {ours:9} {time:6.2} µs   {peer:37} {peer_time:6.2} µs   {ratio:.3}x");
    }
    Ok(())
}

/// The bare driver calls, with a real wait or with a poll.
fn by_hand([begin, end]: [CUevent; 2], stream: CUstream, synchronize: bool) -> AnyResult {
    // SAFETY: the caller keeps the events and the stream alive.
    unsafe {
        event::record(begin, stream)?;
        event::record(end, stream)?;
        if synchronize {
            event::synchronize(end)?;
        }
        loop {
            match event::elapsed(begin, end) {
                Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => {}
                answer => return Ok(answer.map(drop)?),
            }
        }
    }
}

/// What kernels of known length read as, and what long waits and many timers cost.
pub fn readings(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    for (length, rounds) in [(us(100), 201), (ms(10), 21), (ms(2000), 1)] {
        let read = |_| -> AnyResult<f64> {
            let timer = GpuTimer::start(&stream);
            gpu.spin(&stream, length)?;
            Ok((timer.elapsed()?.as_secs_f64() - length.as_secs_f64()) * 1e6)
        };
        let error = median((0..rounds).map(read).collect::<AnyResult<_>>()?);
        println!("  a kernel of {} reads {error:+.2} µs off", display(length));
    }

    #[cfg(unix)]
    {
        let before = crate::common::thread_cpu_time();
        let timer = GpuTimer::start(Timeline::new(&stream).sleeping());
        gpu.spin(&stream, ms(1000))?;
        let waited = timer.elapsed()?;
        let share = (crate::common::thread_cpu_time() - before).div_duration_f64(waited);
        println!("  a sleeping wait of {} uses {:.1}% of a core", display(waited), share * 100.0);
    }

    let timers = |count| nanos_each(count, || Ok(GpuTimer::start(&stream).elapsed().map(drop)?));
    timers(10_000)?;
    let before = resident_mib()?;
    timers(1_000_000)?;
    println!("  a million timers add {:.2} MiB of resident memory", resident_mib()? - before);
    Ok(())
}
