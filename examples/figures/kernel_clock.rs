//! How true regions inside a kernel are, and what they cost it. This needs a GPU and NVRTC.

mod accuracy;
#[path = "../kernel_clock/nvrtc.rs"]
mod nvrtc;
#[path = "../kernel_clock/product.rs"]
mod product;
mod slowdown;

use std::sync::Arc;

use cudarc::driver::CudaStream;

use crate::common::{AnyResult, Gpu, chosen};

type Part = (&'static str, fn(&Arc<CudaStream>) -> AnyResult);

const PARTS: [Part; 4] = [
    ("long", slowdown::long_blocks),
    ("short", slowdown::short_blocks),
    ("loads", slowdown::loads),
    ("accuracy", accuracy::all),
];

pub fn run(parts: &[String]) -> AnyResult {
    let parts = chosen(&PARTS, parts)?;
    let stream = Gpu::required()?.context.new_stream()?;
    println!("{}", stream.context().name()?);
    parts.into_iter().try_for_each(|(_, part)| part(&stream))
}
