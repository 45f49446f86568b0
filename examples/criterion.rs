//! Gives criterion corrected GPU times: `cargo run --release --example criterion -- --bench`.

mod common;

use common::{AnyResult, Gpu, spin_cpu, us};
use criterion::Criterion;
use gpu_timer::bench::Bench;
use gpu_timer::{Timeline, cuda_available};

fn feed(c: &mut Criterion, name: &str, on: Timeline, mut work: impl FnMut() -> AnyResult) {
    c.bench_function(name, |b| {
        b.iter_custom(|calls| {
            let m =
                Bench::new(&on).samples(calls.min(10_000)).run(&mut work).expect("the run failed");
            m.mean().expect("too short to tell from the floor").mul_f64(calls as f64)
        })
    });
}

fn main() -> AnyResult {
    let mut criterion = Criterion::default().configure_from_args();
    if cuda_available() {
        let gpu = Gpu::open(0)?;
        let s = gpu.context.new_stream()?;
        feed(&mut criterion, "50 µs kernel", Timeline::new(&s), || Ok(gpu.spin(&s, us(50))?));
    } else {
        feed(&mut criterion, "50 µs on the host", Timeline::host(), || {
            spin_cpu(us(50));
            Ok(())
        });
    }
    criterion.final_summary();
    Ok(())
}
