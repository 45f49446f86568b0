//! Where a scope's time goes: the driver calls and clock reads that it is made of, one by one.

use std::hint::black_box;
use std::time::Instant;

use cudarc::driver::result::{event, stream};
use cudarc::driver::sys::{CUevent, CUevent_flags::CU_EVENT_DEFAULT};

use crate::common::{AnyResult, Gpu, median, ms, nanos_each};

const ROUNDS: usize = 41;
/// The calls in a round, which fit in the driver's queue.
const CALLS: usize = 400;

pub fn costs(gpu: &Gpu) -> AnyResult {
    let stream = gpu.context.new_stream()?;
    let raw = stream.cu_stream();
    let mut table: Vec<(&str, Vec<f64>)> = Vec::new();
    let mut events: [CUevent; CALLS] = [std::ptr::null_mut(); CALLS];
    let mut streams = Vec::new();
    for _ in 0..ROUNDS {
        let mut row = 0;
        let mut time = |name, call: &mut dyn FnMut(usize) -> AnyResult| -> AnyResult {
            let mut indices = 0..CALLS;
            let nanos = nanos_each(CALLS as u32, || call(indices.next().ok_or("no index")?))?;
            if row == table.len() {
                table.push((name, Vec::new()));
            }
            table[row].1.push(nanos);
            row += 1;
            Ok(())
        };
        time("Instant::now", &mut |_| {
            black_box(Instant::now());
            Ok(())
        })?;
        time("cuEventCreate", &mut |i| {
            Ok(event::create(CU_EVENT_DEFAULT).map(|made| events[i] = made)?)
        })?;
        // SAFETY: the stream is alive, and each event and other stream is destroyed once, after its
        // last use.
        unsafe {
            let record = &mut |i: usize| Ok(event::record(events[i], raw)?);
            time("cuEventRecord, a new event", record)?;
            stream.synchronize()?;
            time("cuEventRecord, a finished event", record)?;
            stream.synchronize()?;
            time("cuStreamIsCapturing", &mut |_| Ok(stream::is_capturing(raw).map(drop)?))?;
            let elapsed = |i: usize| event::elapsed(events[i], events[i ^ 1]);
            time("cuEventElapsedTime, finished", &mut |i| Ok(elapsed(i).map(drop)?))?;
            time("cuEventQuery, finished", &mut |i| Ok(event::query(events[i])?))?;

            gpu.spin(&stream, ms(20))?;
            time("cuEventRecord, behind a kernel", record)?;
            time("cuEventElapsedTime, unfinished", &mut |i| {
                black_box(elapsed(i)).ok();
                Ok(())
            })?;
            stream.synchronize()?;
            time("cuEventDestroy", &mut |i| Ok(event::destroy(events[i])?))?;

            time("cuStreamCreate", &mut |_| {
                Ok(stream::create(stream::StreamKind::NonBlocking)
                    .map(|made| streams.push(made))?)
            })?;
            time("cuStreamDestroy", &mut |_| Ok(stream::destroy(streams.pop().ok_or("none")?)?))?;
        }
    }
    for (name, nanos) in table {
        println!("  {name:32} {:6.0} ns", median(nanos));
    }
    Ok(())
}
