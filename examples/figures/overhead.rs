//! What the crate costs, beside what it replaces.
//!
//! `--all-features` gives every section. The first line, a scope that nobody listens to, is meant
//! for the default features.

mod calls;
#[cfg(feature = "cupti")]
mod kernels;
#[cfg(feature = "tracing")]
mod layer;
#[cfg(feature = "profile")]
mod profiler;
#[cfg(feature = "profile")]
mod runs;
#[cfg(feature = "profile")]
mod server;
mod timer;

use crate::common::{AnyResult, Gpu, chosen};

type Section = (&'static str, fn(&Gpu) -> AnyResult);

const SECTIONS: &[Section] = &[
    // First, or it would reuse the memory that the others have freed, and show none.
    #[cfg(feature = "profile")]
    ("memory", profiler::memory),
    ("timer", timer::costs),
    ("readings", timer::readings),
    ("calls", calls::costs),
    #[cfg(feature = "profile")]
    ("profiler", profiler::host),
    #[cfg(feature = "profile")]
    ("loop", profiler::slowdown),
    #[cfg(feature = "profile")]
    ("graphs", profiler::graphs),
    #[cfg(feature = "profile")]
    ("server", server::requests),
    #[cfg(feature = "profile")]
    ("parents", runs::parents),
    #[cfg(feature = "profile")]
    ("periodic", runs::periodic),
    #[cfg(feature = "profile")]
    ("baseline", runs::baseline),
    #[cfg(feature = "tracing")]
    ("layer", layer::cost),
    #[cfg(feature = "cupti")]
    ("kernels", kernels::costs),
    #[cfg(feature = "cupti")]
    ("kernel-memory", kernels::memory),
    #[cfg(feature = "cupti")]
    ("kernel-report", kernels::report),
];

pub fn run(wanted: &[String]) -> AnyResult {
    let sections = chosen(SECTIONS, wanted)?;
    timer::unheard_scope()?;
    let gpu = Gpu::required()?;
    println!("{}", gpu.context.name()?);
    for (name, run) in sections {
        println!("\n{name}");
        run(&gpu)?;
    }
    Ok(())
}
