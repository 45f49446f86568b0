//! Launching the kernels of `sums.cu`. It needs NVRTC.
#![allow(dead_code, reason = "each example uses a part")]

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, CudaView, PushKernelArg};
use cudarc::nvrtc::{compile_ptx, sys};

use crate::common::{AnyResult, grid};

/// The sweep that the suite example runs, and that the figures example repeats.
pub const SIZES: [usize; 5] = [16 << 10, 1 << 20, 16 << 20, 128 << 20, 1 << 30];
pub const VARIANTS: [&str; 3] = ["tree", "strided", "vector"];
pub const BLOCKS: [u32; 3] = [32, 256, 1024];

pub fn size_name(bytes: usize) -> String {
    let step = bytes.ilog2() / 10;
    format!("{} {}", bytes >> (10 * step), ["B", "KiB", "MiB", "GiB"][step as usize])
}

pub struct Sums {
    pub stream: Arc<CudaStream>,
    variants: Vec<(&'static str, CudaFunction)>,
    total: CudaSlice<f32>,
    /// How many threads the device holds at once.
    resident: u32,
}

impl Sums {
    /// Compiles the kernels, and checks that each gives the right sum.
    pub fn new(stream: &Arc<CudaStream>) -> AnyResult<Self> {
        // SAFETY: this only opens the library, which cudarc would otherwise panic without.
        if !unsafe { sys::is_culib_present() } {
            return Err("this needs NVRTC: put the folder of libnvrtc on the library path".into());
        }
        let context = stream.context();
        let module = context.load_module(compile_ptx(include_str!("sums.cu"))?)?;
        let load = |name| module.load_function(name).map(|function| (name, function));
        let sms = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let threads = context.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        let mut new = Self {
            stream: stream.clone(),
            variants: VARIANTS.into_iter().map(load).collect::<Result<_, _>>()?,
            total: stream.alloc_zeros(1)?,
            resident: (sms * threads) as u32,
        };
        let ones = stream.clone_htod(&vec![1f32; 1_000_004])?;
        for (variant, block) in VARIANTS.into_iter().zip(BLOCKS) {
            stream.memset_zeros(&mut new.total)?;
            new.sum(variant, block, &ones.as_view())?;
            if stream.clone_dtoh(&new.total)? != [ones.len() as f32] {
                return Err(format!("{variant} gives a wrong sum").into());
            }
        }
        Ok(new)
    }

    pub fn sum(&self, variant: &str, block: u32, x: &CudaView<'_, f32>) -> AnyResult {
        let (_, kernel) = self.variants.iter().find(|(name, _)| *name == variant).ok_or(variant)?;
        let count = x.len() as u64;
        let fours = (x.len() / 4) as u32;
        let threads = if variant == "tree" { fours } else { fours.min(self.resident) };
        let mut launch = self.stream.launch_builder(kernel);
        // SAFETY: the kernel reads at most `count` floats, and writes one.
        unsafe {
            launch.arg(x).arg(&count).arg(&self.total).launch(grid(threads.div_ceil(block), block))
        }?;
        Ok(())
    }
}
