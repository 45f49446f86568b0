//! `scope!` in a library whose users may have no GPU.

use std::sync::Arc;

use gpu_timer::cudarc::driver::{CudaContext, CudaStream, DriverError};
use gpu_timer::{cuda_available, scope};

pub struct Engine {
    stream: Option<Arc<CudaStream>>,
}

impl Engine {
    pub fn new() -> Result<Self, DriverError> {
        let context = cuda_available().then(|| CudaContext::new(0)).transpose()?;
        Ok(Self { stream: context.map(|context| context.default_stream()) })
    }

    pub fn zeros(&self, count: usize) -> Result<Vec<u8>, DriverError> {
        scope!(&self.stream, "zeros");
        match &self.stream {
            Some(stream) => stream.clone_dtoh(&stream.alloc_zeros(count)?),
            None => Ok(vec![0; count]),
        }
    }
}
