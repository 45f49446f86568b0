//! Compiling a kernel that has regions. The tests use this too.

use std::error::Error;
use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaModule, CudaStream};
use cudarc::nvrtc::{CompileError, compile_ptx, sys};
use gpu_timer::kernel_clock::HEADER;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The kernel of this name, with the header before its source.
pub fn kernel(stream: &CudaStream, source: &str, name: &str) -> Result<CudaFunction> {
    Ok(module(stream, &format!("{HEADER}{source}"))?.load_function(name)?)
}

/// The kernel with its regions, and with them compiled away.
pub fn timed_and_plain(stream: &CudaStream, source: &str, name: &str) -> Result<[CudaFunction; 2]> {
    let plain = module(stream, &format!("#define GPU_TIMER_OFF\n{HEADER}{source}"))?;
    Ok([kernel(stream, source, name)?, plain.load_function(name)?])
}

pub fn module(stream: &CudaStream, source: &str) -> Result<Arc<CudaModule>> {
    // SAFETY: this only opens the library, which cudarc would otherwise panic without.
    if !unsafe { sys::is_culib_present() } {
        return Err("this needs NVRTC: put the folder of libnvrtc on the library path".into());
    }
    let ptx = compile_ptx(source).map_err(|error| match error {
        CompileError::CompileError { log, .. } => log.to_string_lossy().into_owned(),
        other => other.to_string(),
    })?;
    Ok(stream.context().load_module(ptx)?)
}
