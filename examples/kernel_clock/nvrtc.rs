//! Compiling a kernel that has regions. The tests use this too.

use std::error::Error;
use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaModule, CudaStream};
use cudarc::nvrtc::{CompileError, compile_ptx, sys};
use gpu_timer::kernel_clock::HEADER;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The kernel of this name, with the header before its source. `macros` has names to define before
/// the header, with spaces between them.
pub fn kernel(stream: &CudaStream, macros: &str, source: &str, name: &str) -> Result<CudaFunction> {
    let lines: String = macros.split_whitespace().map(|m| format!("#define {m}\n")).collect();
    Ok(module(stream, &format!("{lines}{HEADER}{source}"))?.load_function(name)?)
}

/// The kernel with its regions, and with them compiled away.
pub fn timed_and_plain(
    stream: &CudaStream,
    macros: &str,
    source: &str,
    name: &str,
) -> Result<[CudaFunction; 2]> {
    Ok([kernel(stream, macros, source, name)?, kernel(stream, "GPU_TIMER_OFF", source, name)?])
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
