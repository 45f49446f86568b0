//! Sweeps a kernel over sizes, and compares two ways to do one job:
//! `cargo run --release --example bench`.

mod common;

use std::convert::Infallible;

use common::{AnyResult, Gpu};
use gpu_timer::bench::{Bench, Case, Measurement};
use gpu_timer::{Timeline, cuda_available, display};

/// saxpy reads two floats and writes one.
const BYTES_EACH: u64 = 12;

fn main() -> AnyResult {
    if !cuda_available() {
        println!("No CUDA driver or device found: measuring saxpy on the CPU.");
        return on_host();
    }
    let gpu = Gpu::open(0)?;
    let s = gpu.context.new_stream()?;
    println!("saxpy on {}", gpu.context.name()?);
    heading();
    for power in (14..=26).step_by(2) {
        let x = s.alloc_zeros(1 << power)?;
        let mut y = s.alloc_zeros(1 << power)?;
        let cold = Bench::new(&s).bytes(BYTES_EACH << power);
        for (cache, bench) in [("cold", cold.clone()), ("warm", cold.warm())] {
            row(power, cache, &bench.run(|| gpu.saxpy(&s, &x, &mut y))?);
        }
    }

    println!("\nClearing 16 MiB");
    let floats = || s.alloc_zeros::<f32>(1 << 22);
    let zeros = floats()?;
    let mut a = floats()?;
    let mut b = floats()?;
    let cases = [
        Case::new("copy zeros", || s.memcpy_dtod(&zeros, &mut a)),
        Case::new("memset", || s.memset_zeros(&mut b)),
    ];
    println!("{}", Bench::new(&s).compare(cases)?);
    Ok(())
}

fn on_host() -> AnyResult {
    heading();
    for power in (10..=18).step_by(4) {
        let x = vec![1f32; 1 << power];
        let mut y = vec![0f32; 1 << power];
        let measured = Bench::new(Timeline::host()).bytes(BYTES_EACH << power).run(|| {
            y.iter_mut().zip(&x).for_each(|(y, x)| *y += 2.0 * x);
            Ok::<_, Infallible>(())
        })?;
        row(power, "host", &measured);
    }
    Ok(())
}

fn heading() {
    println!("floats  cache     median        raw    GB/s  samples");
}

fn row(power: u32, cache: &str, m: &Measurement) {
    let median = m.median().map_or("too short".into(), |time| display(time).to_string());
    let rate = m.bytes_per_second().map_or("-".into(), |rate| format!("{:.0}", rate / 1e9));
    let raw = display(m.raw());
    let samples = m.raw_samples().len();
    println!("  2^{power}  {cache:5}  {median:>9}  {raw:>9}  {rate:>6}  {samples:>7}");
    m.warnings().iter().for_each(|warning| println!("        {warning}"));
}
