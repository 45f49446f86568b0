//! Kernels whose true time is known.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_timer::bench::{Bench, Case};
use gpu_timer::{GpuTimer, display};

use super::{corrected, micros};
use crate::common::{AnyResult, Gpu, median, ms, us};

pub fn lengths(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    spins(gpu, s)?;
    saxpy(gpu, s)?;
    tracking(gpu, s)
}

fn spins(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let bench = Bench::new(s);
    println!("the first run: {}", bench.run(|| gpu.spin(s, us(5)))?);
    println!("\nkernel µs  plain pair      Bench  wall time  after a 1 ms sleep");
    for length in [1, 2, 5, 10, 100, 1000] {
        let launch = || gpu.spin(s, us(length));
        let pair = |_| -> AnyResult<f64> {
            let timer = GpuTimer::start(s);
            launch()?;
            Ok(micros(timer.elapsed()?))
        };
        let plain = median((0..201).map(pair).collect::<AnyResult<_>>()?);
        let began = Instant::now();
        let prompt = corrected(&bench.run(launch)?)?;
        let wall = display(began.elapsed());
        let late = corrected(&bench.run(|| {
            std::thread::sleep(ms(1));
            launch()
        })?)?;
        println!("{length:9}  {plain:10.2}  {prompt:9.2}  {wall:>9}  {late:18.2}");
    }
    Ok(())
}

/// The truth is from the very launches that are measured, each of which has stamps of its own.
fn saxpy(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    const SAMPLES: usize = 101;
    let module = gpu.context.load_module(Ptx::from_src(include_str!("stamped_saxpy.ptx")))?;
    let kernel = module.load_function("stamped_saxpy")?;
    println!("\nsaxpy MiB  cache  first start to last end      Bench");
    for mib in [1, 8, 256] {
        // Half of the bytes are x, and half y.
        let floats = (mib << 20) / 8;
        let config = LaunchConfig::for_num_elems(floats as u32);
        let words = 2 * config.grid_dim.0 as usize;
        let x = s.alloc_zeros::<f32>(floats)?;
        let y = s.alloc_zeros::<f32>(floats)?;
        let stamps = s.alloc_zeros::<u64>(words * SAMPLES)?;
        for (cache, bench) in [("warm", Bench::new(s).warm()), ("cold", Bench::new(s))] {
            let mut turns = (0..SAMPLES).cycle();
            let measured = bench.samples(SAMPLES as u64).run(|| {
                let own = stamps.slice(turns.next().unwrap_or(0) * words..);
                // SAFETY: each thread has an element, and each block two stamps.
                unsafe { s.launch_builder(&kernel).arg(&x).arg(&y).arg(&own).launch(config) }
            })?;
            let span = |launch: &[u64]| Some((launch.iter().max()? - launch.iter().min()?) as f64);
            let truth =
                median(s.clone_dtoh(&stamps)?.chunks(words).filter_map(span).collect()) / 1e3;
            println!("{mib:9}  {cache:5}  {truth:23.2}  {:9.2}", corrected(&measured)?);
        }
    }
    Ok(())
}

/// What cudarc's own events around a launch add to a reading.
fn tracking(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let saxpy = || {
        let x = s.alloc_zeros(1 << 20)?;
        let mut y = s.alloc_zeros(1 << 20)?;
        corrected(&Bench::new(s).run(|| gpu.saxpy(s, &x, &mut y))?)
    };
    let untracked = saxpy()?;
    // SAFETY: no buffer here is used on two streams.
    unsafe { gpu.context.enable_event_tracking() };
    let tracked = saxpy()?;
    // SAFETY: as above.
    unsafe { gpu.context.disable_event_tracking() };
    println!("\nsaxpy over 8 MiB: {untracked:.2} µs, and {tracked:.2} µs with event tracking");
    Ok(())
}

pub fn verdicts(gpu: &Gpu, s: &Arc<CudaStream>) -> AnyResult {
    let count = |name: &str, a: &dyn Fn() -> AnyResult, b: &dyn Fn() -> AnyResult| -> AnyResult {
        let mut claimed = 0;
        for _ in 0..100 {
            let compared = Bench::new(s).compare([Case::new("a", a), Case::new("b", b)])?;
            claimed += u32::from(compared.ratio(1).ok_or("too short")?.is_different());
        }
        println!("{name}: a difference was claimed {claimed} times of 100");
        Ok(())
    };
    let spin = |nanos| move || Ok(gpu.spin(s, Duration::from_nanos(nanos))?);
    count("5 µs against itself", &spin(5_000), &spin(5_000))?;
    count("50 µs against itself", &spin(50_000), &spin(50_000))?;
    let x = s.alloc_zeros(1 << 20)?;
    let y = std::cell::RefCell::new(s.alloc_zeros(1 << 20)?);
    let saxpy = || Ok(gpu.saxpy(s, &x, &mut y.borrow_mut())?);
    count("saxpy over 8 MiB against itself", &saxpy, &saxpy)?;
    count("50 µs against 51.5 µs", &spin(50_000), &spin(51_500))
}
