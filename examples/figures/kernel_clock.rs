//! How true regions inside a kernel are, and what they cost it. This needs a GPU and NVRTC.

mod accuracy;
#[path = "../kernel_clock/nvrtc.rs"]
mod nvrtc;
#[expect(dead_code, reason = "only the example checks the product")]
#[path = "../kernel_clock/product.rs"]
mod product;
mod slowdown;

use crate::common::{AnyResult, Gpu};

pub fn run(parts: &[String]) -> AnyResult {
    if !parts.is_empty() {
        return Err("the rig kernel_clock has no parts".into());
    }
    let stream = Gpu::required()?.context.new_stream()?;
    println!("{}", stream.context().name()?);
    slowdown::all(&stream)?;
    accuracy::all(&stream)
}
