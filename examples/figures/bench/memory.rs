//! Work that memory limits, on buffers that can rotate through far more than L2.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, CudaView, DevicePtr, PushKernelArg};
use cudarc::nvrtc::compile_ptx;

use super::product::Products;
use super::sums::Sums;
use crate::common::{AnyResult, grid};

/// The balanced flush's constants were chosen on the first four, and the others check them.
pub const WORKS: [&str; 8] =
    ["sum", "copy", "fill", "in place", "saxpy", "softmax", "transpose", "product"];

const ROTATION_MIB: usize = 1024;
const FLOATS_IN_MIB: usize = 1 << 18;
const FLOATS_IN_ROW: usize = 1024;

pub struct Memory {
    sums: Sums,
    products: Products,
    kernels: BTreeMap<&'static str, CudaFunction>,
    x: CudaSlice<f32>,
    y: CudaSlice<f32>,
}

impl Memory {
    pub fn new(s: &Arc<CudaStream>) -> AnyResult<Self> {
        let sums = Sums::new(s)?;
        let module = s.context().load_module(compile_ptx(include_str!("memory.cu"))?)?;
        let names = ["copy", "fill", "saxpy", "step", "fused", "softmax", "transpose"];
        let kernels = names.map(|name| module.load_function(name).map(|kernel| (name, kernel)));
        Ok(Self {
            sums,
            products: Products::new(s)?,
            kernels: kernels.into_iter().collect::<Result<_, _>>()?,
            x: s.alloc_zeros(ROTATION_MIB * FLOATS_IN_MIB)?,
            y: s.alloc_zeros(ROTATION_MIB * FLOATS_IN_MIB)?,
        })
    }

    /// Work on the same buffers at each call.
    pub fn fixed(&self, work: &str, mib: usize) -> impl FnMut() -> AnyResult {
        move || self.queue(work, mib, 0)
    }

    /// Work on the next buffers at each call, as in a program whose data comes from memory.
    pub fn rotating(&self, work: &str, mib: usize) -> impl FnMut() -> AnyResult {
        let mut turn = 0;
        move || {
            turn = (turn + 1) % (ROTATION_MIB / mib);
            self.queue(work, mib, turn)
        }
    }

    /// One call, on the buffers of this turn.
    pub fn queue(&self, work: &str, mib: usize, turn: usize) -> AnyResult {
        let floats = mib * FLOATS_IN_MIB;
        let [x, y] = [&self.x, &self.y].map(|all| all.slice(turn * floats..(turn + 1) * floats));
        match work {
            "sum" => self.sums.sum("vector", 256, &x),
            "in place" => self.launch("step", &y, &y),
            "three steps" => [&x, &y, &y].iter().try_for_each(|from| self.launch("step", from, &y)),
            "product" => {
                let [from, to] = [&x, &y].map(|view| view.device_ptr(&self.sums.stream).0);
                // SAFETY: both have this many columns of 256 bf16 values.
                unsafe { self.products.transform(256, (floats / 128) as i32, 0, [from, to]) }
            }
            kernel => self.launch(kernel, &x, &y),
        }
    }

    fn launch(&self, name: &str, x: &CudaView<'_, f32>, y: &CudaView<'_, f32>) -> AnyResult {
        let mut launch = self.sums.stream.launch_builder(self.kernels.get(name).ok_or(name)?);
        // SAFETY: the views are of one length, and each block stays within 1,024 floats of it.
        unsafe { launch.arg(x).arg(y).launch(grid((x.len() / FLOATS_IN_ROW) as u32, 256)) }?;
        Ok(())
    }
}
