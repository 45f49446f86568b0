//! Times real kernels, or CPU work where there is no GPU: `cargo run --example quickstart`.

mod common;

use common::{AnyResult, Gpu, ms, spin_cpu};
use gpu_timer::{GpuTimer, Tag, Timeline, cuda_available, display, scope};

fn main() -> AnyResult {
    // Scopes log at Debug. An application would set RUST_LOG=gpu_timer=debug instead.
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("gpu_timer=debug"))
        .target(env_logger::Target::Stdout)
        .init();

    if !cuda_available() {
        println!("No CUDA driver or device found: timing CPU work on the host timeline.");
        return tour(&Timeline::host(), |millis| {
            spin_cpu(ms(millis));
            Ok(())
        });
    }
    let gpu = Gpu::open(0)?;
    let stream = gpu.context.new_stream()?;
    println!("Timing kernels on {}.", gpu.context.name()?);
    tour(&Timeline::new(&stream), |millis| Ok(gpu.spin(&stream, ms(millis))?))
}

/// `work(n)` queues `n` milliseconds of work. An `Arc<CudaStream>` would do for `s` just as well.
fn tour(s: &Timeline, work: impl Fn(u64) -> AnyResult) -> AnyResult {
    let clock = if s.is_host() { " (host)" } else { "" };
    work(0)?; // The first launch pays for loading the kernel.

    let t = GpuTimer::start(s);
    work(5)?;
    println!("5 ms of work: {t}{clock}");

    let mut t = GpuTimer::start(s);
    for millis in 1..=3 {
        work(millis)?;
        println!("lap of {millis} ms: {}{clock}", display(t.lap()?));
    }

    let a = Tag::record(s)?;
    work(4)?;
    let b = Tag::record(s)?;
    println!("tags around 4 ms: {}{clock}", display((&b - &a)?));

    {
        scope!(s, "prove");
        for k in [20, 21] {
            scope!(s, "ntt 2^{k}");
            work(k - 19)?;
        }
        scope!(s, "msm");
        work(3)?;
    }

    println!("a new timer: {}", GpuTimer::new());
    Ok(())
}
