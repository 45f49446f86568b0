//! Work whose median would mislead, and what the benchmark says of it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use cudarc::driver::{CudaStream, DevicePtr, sys};
use gpu_timer::bench::{Bench, Case};

use super::sums::Sums;
use super::{again, micros};
use crate::common::{AnyResult, Gpu, ms, us};

pub fn provoke(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let sums = Sums::new(s)?;
    let x = s.alloc_zeros::<f32>(1 << 22)?;
    let bench = Bench::new(s).budget(ms(200));
    let sum = || sums.sum("vector", 256, &x.as_view());
    println!("a sum of 16 MiB: {}", bench.run(sum)?);

    let mut small = s.alloc_zeros::<u8>(4096)?;
    println!("\na memset of 4 KiB: {}", bench.run(|| s.memset_zeros(&mut small))?);
    let other = gpu.context.new_stream()?;
    println!("\non another stream: {}", bench.run(|| gpu.spin(&other, us(5)))?);
    again("as-blocking")?.env("CUDA_LAUNCH_BLOCKING", "1").status()?;

    let mut calls = 0;
    let uneven = Case::new("every seventh call slow", || {
        calls += 1;
        gpu.spin(s, us(if calls % 7 == 0 { 1350 } else { 90 }))
    });
    println!("\n{}", bench.compare([Case::new("steady", || gpu.spin(s, us(100))), uneven])?);
    many_launches(gpu, s)?;

    println!("\nbeside a busy thread: {}", beside_a_thread(gpu, || Ok(bench.run(sum)?))?);
    let mut neighbour = again("as-neighbour")?.stdout(Stdio::piped()).spawn()?;
    BufReader::new(neighbour.stdout.take().ok_or("no pipe")?).read_line(&mut String::new())?;
    println!("\nbeside a busy process: {}", bench.run(sum)?);
    neighbour.wait()?;

    let window = |bytes| persist(s, x.device_ptr(s).0, bytes);
    window(x.num_bytes())?;
    println!("\nunder a persisting window: {}", bench.run(sum)?);
    window(0)?;
    println!("\nafter the window's end: {}", bench.run(sum)?);
    gpu.context.set_limit(sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0)?;
    // SAFETY: the context is current.
    unsafe { sys::cuCtxResetPersistingL2Cache().result() }?;
    println!("\nafter a reset: {}", bench.run(sum)?);
    Ok(())
}

/// Many short launches beat a few long ones on the device, and lose in a program.
fn many_launches(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let few = || (0..10).try_for_each(|_| gpu.spin(s, us(150)));
    let many = || (0..585).try_for_each(|_| gpu.empty(s));
    println!(
        "\n{}",
        Bench::new(s).compare([Case::new("10 launches", few), Case::new("585", many)])?
    );
    let in_a_loop = |step: &dyn Fn() -> Result<(), _>| -> AnyResult<f64> {
        let began = Instant::now();
        (0..100).try_for_each(|_| step().and_then(|()| s.synchronize()))?;
        Ok(micros(began.elapsed()) / 100.0)
    };
    println!("in a program's loop: {:.0} and {:.0} µs", in_a_loop(&few)?, in_a_loop(&many)?);
    Ok(())
}

/// Keeps the device full of large sums while `go_on` says so.
fn fill(s: &Arc<CudaStream>, mut go_on: impl FnMut() -> bool) -> AnyResult {
    let sums = Sums::new(s)?;
    let x = s.alloc_zeros::<f32>(1 << 28)?;
    while go_on() {
        (0..16).try_for_each(|_| sums.sum("vector", 256, &x.as_view()))?;
        s.synchronize()?;
    }
    Ok(())
}

fn beside_a_thread<T>(gpu: &Gpu, work: impl FnOnce() -> AnyResult<T>) -> AnyResult<T> {
    let other = gpu.context.new_stream()?;
    let done = &AtomicBool::new(false);
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::scope(|threads| {
        let go_on = move || started.send(()).is_ok() && !done.load(Relaxed);
        threads.spawn(move || fill(&other, go_on).expect("the other thread's work failed"));
        let result = has_started.recv().map_err(Into::into).and_then(|()| work());
        done.store(true, Relaxed);
        result
    })
}

/// Prints a line, and then keeps the device full for long enough to outlast the balancing.
pub fn neighbour(s: &Arc<CudaStream>) -> AnyResult {
    let mut began = None;
    let start = || {
        println!();
        Instant::now()
    };
    fill(s, || began.get_or_insert_with(start).elapsed() < ms(4000))?;
    Ok(())
}

pub fn blocking(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let measured = Bench::new(s).budget(ms(200)).run(|| gpu.spin(s, us(5)))?;
    println!("\nwith CUDA_LAUNCH_BLOCKING=1: {measured}");
    Ok(())
}

/// Sets the stream's persisting window, and sets aside room for it in L2.
fn persist(s: &CudaStream, address: u64, bytes: usize) -> AnyResult {
    use sys::CUaccessProperty::{CU_ACCESS_PROPERTY_PERSISTING, CU_ACCESS_PROPERTY_STREAMING};
    if bytes > 0 {
        s.context().set_limit(sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, bytes)?;
    }
    let value = sys::CUstreamAttrValue {
        accessPolicyWindow: sys::CUaccessPolicyWindow {
            base_ptr: address as _,
            num_bytes: bytes,
            hitRatio: 1.0,
            hitProp: CU_ACCESS_PROPERTY_PERSISTING,
            missProp: CU_ACCESS_PROPERTY_STREAMING,
        },
    };
    let id = sys::CUstreamAttrID::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
    // SAFETY: the stream is alive, and the value is the one that the attribute names.
    Ok(unsafe { sys::cuStreamSetAttribute(s.cu_stream(), id, &value) }.result()?)
}
