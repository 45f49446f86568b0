//! Runs the recipes of `docs/recipes.md`: `cargo run --example recipes --features profile`.
//!
//! With `-- serve` it then runs until Ctrl-C, and with `-- merge OUT TRACE...` it merges traces.
//! With the feature `cupti`, `-- window` looks closer at a running loop. Without a GPU the others
//! time the host.

mod awaiting;
#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "profile")]
mod exporting;
#[cfg(feature = "profile")]
mod interrupted;
mod library;
#[cfg(feature = "profile")]
mod merging;
#[cfg(feature = "profile")]
mod recorder;
#[cfg(feature = "cupti")]
mod window;
#[cfg(feature = "profile")]
mod workers;

use std::sync::Arc;
use std::time::Duration;

use common::{AnyResult, Gpu, ms, spin_cpu};
use gpu_timer::cudarc::driver::CudaStream;
use gpu_timer::{GpuTimer, cuda_available, display};

fn main() -> AnyResult {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("gpu_timer=debug"))
        .target(env_logger::Target::Stdout)
        .init();
    let gpu = cuda_available().then(|| Gpu::open(0)).transpose()?;
    let stream = gpu.as_ref().map(|gpu| gpu.context.new_stream()).transpose()?;
    let work = |time| work_on(gpu.as_ref(), &stream, time);
    work(ms(0))?; // The first launch pays for loading the kernel.
    println!("Timing {}.", if gpu.is_some() { "the GPU" } else { "the host: there is no GPU" });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let mut timer = GpuTimer::start(&stream);
    work(ms(20))?;
    timer.stop();
    println!("tokio: 20 ms read as {}", display(runtime.block_on(awaiting::elapsed(&timer))?));

    println!("library: made {} zeros", library::Engine::new()?.zeros(1 << 20)?.len());

    #[cfg(feature = "profile")]
    {
        println!("rayon: four columns of 1 ms\n{}", commit_columns(gpu.as_ref())?);

        let step = || -> AnyResult {
            gpu_timer::scope!(&stream, "step");
            work(ms(2))?;
            Ok(stream.iter().try_for_each(|stream| stream.synchronize())?)
        };
        let metrics = recorder::exported_during(|| (0..20).try_for_each(|_| step()))?;
        println!("metrics: 20 steps of 2 ms gave {metrics:#?}");
        match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
            [word] if word == "serve" => interrupted::serve(|| step().expect("the step failed"))?,
            #[cfg(feature = "cupti")]
            [word] if word == "window" => {
                let always_on = gpu_timer::profile::Profiler::new();
                let _on = always_on.install();
                let request = std::thread::spawn(|| window::look_closer(ms(200)));
                while !request.is_finished() {
                    step()?;
                }
                println!("{}", request.join().expect("the window panicked")?);
            }
            [word, merged, traces @ ..] if word == "merge" => merge_files(traces, merged)?,
            _ => {}
        }
    }
    Ok(())
}

fn work_on(gpu: Option<&Gpu>, stream: &Option<Arc<CudaStream>>, time: Duration) -> AnyResult {
    match gpu.zip(stream.as_ref()) {
        Some((gpu, stream)) => gpu.spin(stream, time)?,
        None => spin_cpu(time),
    }
    Ok(())
}

/// Profiles the workers, with a stream for each column.
#[cfg(feature = "profile")]
fn commit_columns(gpu: Option<&Gpu>) -> AnyResult<gpu_timer::profile::Report> {
    let new_stream = |_| gpu.map(|gpu| gpu.context.new_stream()).transpose();
    let streams = (0..4).map(new_stream).collect::<Result<Vec<_>, _>>()?;
    let columns = Vec::from_iter(streams.iter().map(gpu_timer::Timeline::new));
    let profiler = gpu_timer::profile::Profiler::builder().skip(1).build()?;
    let _on = profiler.install();
    for _ in 0..11 {
        workers::commit(&columns, |index| {
            work_on(gpu, &streams[index], ms(1)).expect("the launch failed")
        });
        streams.iter().flatten().try_for_each(|stream| stream.synchronize())?;
    }
    Ok(profiler.report()?)
}

#[cfg(feature = "profile")]
fn merge_files(traces: &[String], merged: &str) -> AnyResult {
    let read = |path| Ok(serde_json::from_slice(&std::fs::read(path)?)?);
    let traces = traces.iter().map(read).collect::<AnyResult<Vec<_>>>()?;
    let trace = merging::merge(&traces).ok_or("give one or more traces that gpu-timer wrote")?;
    Ok(std::fs::write(merged, trace.to_string())?)
}
