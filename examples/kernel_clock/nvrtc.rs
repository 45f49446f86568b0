//! Compiling a kernel that has regions. The tests use this too.

use std::error::Error;

use cudarc::driver::{CudaFunction, CudaStream};
use cudarc::nvrtc::{CompileError, compile_ptx, sys};
use gpu_timer::kernel_clock::HEADER;

pub fn kernel(
    stream: &CudaStream,
    source: &str,
    name: &str,
) -> Result<CudaFunction, Box<dyn Error>> {
    kernel_with(stream, "", source, name)
}

/// `defines` stands before the header.
pub fn kernel_with(
    stream: &CudaStream,
    defines: &str,
    source: &str,
    name: &str,
) -> Result<CudaFunction, Box<dyn Error>> {
    // SAFETY: this only opens the library, which cudarc would otherwise panic without.
    if !unsafe { sys::is_culib_present() } {
        return Err("this needs NVRTC: put the folder of libnvrtc on the library path".into());
    }
    let ptx = compile_ptx(format!("{defines}\n{HEADER}{source}")).map_err(|error| match error {
        CompileError::CompileError { log, .. } => log.to_string_lossy().into_owned(),
        other => other.to_string(),
    })?;
    Ok(stream.context().load_module(ptx)?.load_function(name)?)
}
