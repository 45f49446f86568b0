//! Profiles a pipeline on two streams, with a captured graph:
//! `cargo run --release --features profile --example profile [TRACE.json]`.
//!
//! With the feature `cupti`, `-- --kernels [TRACE.json]` profiles it in kernel mode.

mod common;

use std::fs::File;

use common::{AnyResult, Gpu, capture, spin_cpu, us};
use gpu_timer::profile::Profiler;
use gpu_timer::{Timeline, cuda_available, scope};

const BATCHES: usize = 6;
const LAYERS: usize = 3;
const FLOATS: usize = 1 << 22;

fn main() -> AnyResult {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let kernels = arguments.extract_if(.., |argument| argument == "--kernels").count() > 0;
    let profiler = if kernels { kernel_mode()? } else { Profiler::new() };
    let path = arguments.pop();
    let trace = path.as_ref().map(File::create).transpose()?;
    let _on = profiler.install();

    if cuda_available() {
        on_gpu(&profiler)?;
    } else {
        println!("No CUDA driver or device found: profiling CPU work on the host timeline.");
        on_host();
    }

    let report = profiler.report()?;
    println!("{report}");
    if let Some((path, file)) = path.zip(trace) {
        report.write_chrome_trace(file)?;
        println!("Open {path} in https://ui.perfetto.dev.");
    }
    Ok(())
}

fn kernel_mode() -> AnyResult<Profiler> {
    #[cfg(feature = "cupti")]
    return Ok(Profiler::builder().kernels().build()?);
    #[cfg(not(feature = "cupti"))]
    Err("`--kernels` needs `--features cupti`".into())
}

/// One stream uploads the next batch while the other runs the model on this one.
fn on_gpu(profiler: &Profiler) -> AnyResult {
    let gpu = Gpu::open(0)?;
    println!("Profiling kernels on {}.", gpu.context.name()?);
    let copy = gpu.context.new_stream()?;
    let compute = gpu.context.new_stream()?;
    profiler.prepare(&compute)?;

    // SAFETY: the memory is filled before it is read.
    let mut batch = unsafe { gpu.context.alloc_pinned::<f32>(FLOATS) }?;
    batch.as_mut_slice()?.fill(1.0);
    let mut staged = copy.alloc_zeros::<f32>(FLOATS)?;
    let mut input = compute.alloc_zeros::<f32>(FLOATS)?;
    let mut state = compute.alloc_zeros::<f32>(FLOATS)?;
    gpu.context.synchronize()?;

    let model = capture(&compute, || {
        for _ in 0..LAYERS {
            scope!(&compute, "layer");
            for (block, kernels) in [("attention", 3), ("mlp", 2)] {
                scope!(&compute, block);
                (0..kernels).try_for_each(|_| gpu.saxpy(&compute, &input, &mut state))?;
            }
        }
        Ok(())
    })?;

    for _ in 0..BATCHES {
        scope!(Timeline::host(), "batch");
        {
            scope!(Timeline::host(), "tokenize");
            spin_cpu(us(150));
        }
        {
            scope!(&copy, "upload");
            copy.memcpy_htod(&batch, &mut staged)?;
        }
        compute.join(&copy)?;
        scope!(&compute, "infer");
        {
            scope!(&compute, "embed");
            compute.memcpy_dtod(&staged, &mut input)?;
        }
        copy.join(&compute)?;
        scope!(&compute, "model");
        model.launch()?;
    }
    Ok(gpu.context.synchronize()?)
}

fn on_host() {
    let host = Timeline::host();
    for _ in 0..BATCHES {
        scope!(&host, "batch");
        for _ in 0..LAYERS {
            scope!(&host, "layer");
            for (block, micros) in [("attention", 300), ("mlp", 200)] {
                scope!(&host, block);
                spin_cpu(us(micros));
            }
        }
    }
}
