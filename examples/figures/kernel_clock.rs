//! How true regions inside a kernel are, and what they cost it. This needs a GPU and NVRTC.

mod accuracy;
#[path = "../kernel_clock/nvrtc.rs"]
mod nvrtc;
#[path = "../kernel_clock/product.rs"]
mod product;
mod slowdown;

use std::sync::Arc;

use cudarc::driver::CudaStream;

use crate::common::{AnyResult, Gpu};

type Part = (&'static str, fn(&Arc<CudaStream>) -> AnyResult);

const PARTS: [Part; 3] =
    [("slowdown", slowdown::all), ("loads", slowdown::loads), ("accuracy", accuracy::all)];

pub fn run(parts: &[String]) -> AnyResult {
    let names = PARTS.map(|(name, _)| name);
    if let Some(part) = parts.iter().find(|part| !names.contains(&part.as_str())) {
        return Err(format!("no part {part}; this rig has {}", names.join(", ")).into());
    }
    let stream = Gpu::required()?.context.new_stream()?;
    println!("{}", stream.context().name()?);
    let is_wanted = |(name, _): &Part| parts.is_empty() || parts.iter().any(|part| part == name);
    PARTS.into_iter().filter(is_wanted).try_for_each(|(_, part)| part(&stream))
}
