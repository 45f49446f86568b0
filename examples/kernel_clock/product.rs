//! The host's side of `tiled.cu`.

use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use gpu_timer::kernel_clock::Recorder;

use crate::common::AnyResult;

pub const TILED: &str = include_str!("tiled.cu");
pub const REGIONS: [&str; 3] = ["load", "compute", "store"];

/// A square matrix, and room for its product with itself.
pub struct Product {
    stream: Arc<CudaStream>,
    side: usize,
    factor: CudaSlice<f32>,
    result: CudaSlice<f32>,
}

impl Product {
    /// `side` is a multiple of the kernel's tile, 64.
    pub fn new(stream: &Arc<CudaStream>, side: usize) -> AnyResult<Self> {
        let factor = stream.clone_htod(&(0..side * side).map(element).collect::<Vec<_>>())?;
        Ok(Self { stream: stream.clone(), side, factor, result: stream.alloc_zeros(side * side)? })
    }

    pub fn config(&self) -> LaunchConfig {
        let tiles = self.side as u32 / 64;
        LaunchConfig { grid_dim: (tiles, tiles, 1), block_dim: (16, 16, 1), shared_mem_bytes: 0 }
    }

    pub fn launch(&self, kernel: &CudaFunction, recorder: &Recorder) -> AnyResult {
        let side = self.side as i32;
        let config = self.config();
        let mut launch = self.stream.launch_builder(kernel);
        launch.arg(&self.factor).arg(&self.factor).arg(&self.result).arg(&side).arg(recorder);
        // SAFETY: the arguments are those of `tiled`, and the grid covers the matrices exactly.
        unsafe { launch.launch(config) }?;
        Ok(())
    }

    /// Compares a sample of the result with the CPU's.
    pub fn check(&self) -> AnyResult {
        let side = self.side;
        let result = self.stream.clone_dtoh(&self.result)?;
        for (index, &found) in result.iter().enumerate().step_by(997) {
            let row = index / side;
            let column = index % side;
            let terms = (0..side).map(|k| element(row * side + k) * element(k * side + column));
            if found != terms.sum::<f32>() {
                return Err(format!("the product is wrong at ({row}, {column})").into());
            }
        }
        Ok(())
    }
}

/// Small whole numbers, whose sums are exact in any order.
fn element(index: usize) -> f32 {
    (index % 7) as f32
}
