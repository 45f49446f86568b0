//! Whether tags on each OpenCL device are true, and what they cost beside the bare calls.
//!
//! It exits with an error if an interval misses its kernel.

mod device;

use std::hint::black_box;
use std::time::Duration;

use device::{IN_ORDER, OUT_OF_ORDER, Spinner};
use gpu_timer::opencl3::command_queue::CommandQueue;
use gpu_timer::opencl3::event::Event;
use gpu_timer::{Tag, Timeline, display};

use crate::common::{AnyResult, interleave, median, nanos_each, us};

const ROUNDS: usize = 1000;
const BATCH: u32 = 10;
const KERNEL: Duration = us(100);

pub fn run(parts: &[String]) -> AnyResult {
    if !parts.is_empty() {
        return Err("the rig opencl has no parts".into());
    }
    let mut misses = 0;
    for device in device::required()? {
        let spinner = Spinner::open(&device)?;
        for (order, properties) in [("in order", IN_ORDER), ("out of order", OUT_OF_ORDER)] {
            if device.queue_on_host_properties()? & properties == properties {
                println!("{}, driver {}, {order}", device.name()?, device.driver_version()?);
                let queue = spinner.queue(properties)?;
                match truth(&spinner, &queue)? {
                    0 => costs(&queue, properties == OUT_OF_ORDER)?,
                    missed => misses += missed,
                }
            }
        }
    }
    if misses > 0 {
        return Err(format!("{misses} intervals missed: do not trust tags on those queues").into());
    }
    Ok(())
}

/// Gives the number of intervals that miss their kernel.
fn truth(spinner: &Spinner, queue: &CommandQueue) -> AnyResult<usize> {
    let mut excesses = Vec::new();
    for _ in 0..ROUNDS {
        excesses.extend(spinner.excess(queue, KERNEL)?.map(|excess| excess.as_secs_f64()));
    }
    let misses = ROUNDS - excesses.len();
    println!("  {misses} of {ROUNDS} intervals miss their kernel");
    if !excesses.is_empty() {
        let excess = display(Duration::from_secs_f64(median(excesses)));
        println!("  the median one reads {excess} over the kernel's own start to end");
    }
    Ok(misses)
}

/// The host's time to record a tag. Each is kept until it has ended, as one that is read would be.
fn to_record<T>(queue: &CommandQueue, record: impl Fn() -> AnyResult<T>) -> AnyResult<f64> {
    let mut tags = Vec::with_capacity(BATCH as usize);
    let nanos = nanos_each(BATCH, || record().map(|tag| tags.push(tag)));
    queue.finish()?;
    nanos
}

fn costs(queue: &CommandQueue, barrier: bool) -> AnyResult {
    let timeline = Timeline::from_opencl(queue)?;
    let bare = || -> AnyResult<Event> {
        // SAFETY: the queue and the marker are alive.
        unsafe {
            let marker = queue.enqueue_marker_with_wait_list(&[])?;
            barrier.then(|| queue.enqueue_barrier_with_wait_list(&[marker.get()])).transpose()?;
            Ok(marker)
        }
    };
    // Two at a time, so that each follows the other as often as itself: a CPU device's threads
    // are asleep or awake by what came before.
    let mut record = || to_record(queue, || Ok(Tag::record(&timeline)?));
    let [tag, bare_tag] = interleave(2000, [&mut record, &mut || to_record(queue, bare)])?;

    let read = || {
        let begin = Tag::record(&timeline)?;
        let end = Tag::record(&timeline)?;
        black_box((&end - &begin)?);
        Ok(())
    };
    let bare_read = || {
        let begin = bare()?;
        let end = bare()?;
        end.wait()?;
        black_box(end.profiling_command_end()? - begin.profiling_command_end()?);
        Ok(())
    };
    let [reading, bare_reading] =
        interleave(2000, [&mut || nanos_each(BATCH, read), &mut || nanos_each(BATCH, bare_read)])?;

    for (what, ours, bare) in [("a tag", tag, bare_tag), ("two, read", reading, bare_reading)] {
        let ratio = ours / bare;
        let ours = ours / 1e3;
        let bare = bare / 1e3;
        println!("  {what:9} {ours:6.2} µs   the bare calls {bare:6.2} µs   {ratio:.3}x");
    }
    Ok(())
}
