//! The driver calls whose symbols depend on the CUDA version.
//!
//! cudarc binds the symbols of the version that it was built for, and panics on a driver that lacks
//! one. With no nvcc that is the latest version, so these are looked up for the driver at hand.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute_copy;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUcontext, CUevent, CUresult, CUstream};
#[cfg(feature = "profile")]
use cudarc::driver::sys::{CUgraph, CUgraphNode, CUstreamCaptureStatus};

use super::driver::{call, failed};
use crate::error::{Error, OLDEST_CUDA, Result};

/// Each has the signature of CUDA 11.3, which every later driver keeps.
pub(super) struct Calls {
    pub elapsed_time: unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult,
    #[cfg(feature = "profile")]
    pub capture_info: unsafe extern "C" fn(
        CUstream,
        *mut CUstreamCaptureStatus,
        *mut u64,
        *mut CUgraph,
        *mut *const CUgraphNode,
        *mut usize,
    ) -> CUresult,
    #[cfg(feature = "profile")]
    pub update_dependencies:
        unsafe extern "C" fn(CUstream, *const CUgraphNode, usize, u32) -> CUresult,
    #[cfg(feature = "profile")]
    pub update_graph:
        unsafe extern "C" fn(sys::CUgraphExec, CUgraph, *mut CUgraphNode, *mut u32) -> CUresult,
}

/// Fails on a driver that is older than any that cudarc supports.
#[inline]
pub(super) fn calls() -> Result<&'static Calls> {
    static CALLS: OnceLock<Calls> = OnceLock::new();
    match CALLS.get() {
        Some(calls) => Ok(calls),
        None => look_up().map(|calls| CALLS.get_or_init(|| calls)),
    }
}

#[cold]
fn look_up() -> Result<Calls> {
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    if (version as u32) < OLDEST_CUDA {
        return Err(Error::DriverTooOld { driver: version as u32 });
    }
    // SAFETY: each field's type is that of its symbol in `cuda.h`.
    unsafe {
        Ok(Calls {
            elapsed_time: match version {
                12080.. => find(c"cuEventElapsedTime_v2", c"cuEventElapsedTime", 12080),
                _ => first_form(c"cuEventElapsedTime"),
            }?,
            #[cfg(feature = "profile")]
            capture_info: find(c"cuStreamGetCaptureInfo_v2", c"cuStreamGetCaptureInfo", 11030)?,
            #[cfg(feature = "profile")]
            update_dependencies: first_form(c"cuStreamUpdateCaptureDependencies")?,
            #[cfg(feature = "profile")]
            update_graph: first_form(c"cuGraphExecUpdate")?,
        })
    }
}

/// The context of a green context's stream, which `cuStreamGetCtx` refuses to give in CUDA 12.
///
/// # Safety
/// The stream is alive.
pub(super) unsafe fn green_context(stream: CUstream) -> Result<CUcontext> {
    type OfStream = unsafe extern "C" fn(CUstream, *mut *mut c_void) -> CUresult;
    type Convert = unsafe extern "C" fn(*mut CUcontext, *mut c_void) -> CUresult;
    let mut green = null_mut();
    let mut context = null_mut();
    // SAFETY: the types are those of `cuda.h`, and the pointers are to locals.
    unsafe {
        let of_stream: OfStream = find(c"cuStreamGetGreenCtx", c"cuStreamGetGreenCtx", 12040)?;
        let convert: Convert = find(c"cuCtxFromGreenCtx", c"cuCtxFromGreenCtx", 12040)?;
        of_stream(stream, &mut green).result().map_err(failed("cuStreamGetGreenCtx"))?;
        convert(&mut context, green).result().map_err(failed("cuCtxFromGreenCtx"))?;
    }
    Ok(context)
}

/// [`find`], for a symbol with no `_v2`.
///
/// # Safety
/// As for [`find`].
unsafe fn first_form<F: Copy>(name: &CStr) -> Result<F> {
    // SAFETY: the caller's promise.
    unsafe { find(name, name, 11030) }
}

/// The function that the library exports as `symbol`, and the driver knows as `name` at `version`.
///
/// Where cudarc loads the library, it is asked for the symbol. Where cudarc links it, the driver is
/// asked for the name. The glob import picks the way: its `culib` shadows the one here.
///
/// # Safety
/// `F` is the function's pointer type.
#[allow(dead_code, unused_imports)]
unsafe fn find<F: Copy>(symbol: &CStr, name: &CStr, version: c_int) -> Result<F> {
    struct Linked;
    impl Linked {
        unsafe fn get<F>(&self, _: &[u8]) -> Result<&F, ()> {
            Err(())
        }
    }
    unsafe fn culib() -> Linked {
        Linked
    }
    // SAFETY: the caller's promise. cudarc never unloads the library.
    unsafe {
        use sys::*;
        if let Ok(function) = culib().get::<F>(symbol.to_bytes_with_nul()) {
            return Ok(*function);
        }
        proc_address(name, version).map(|address| transmute_copy(&address))
    }
}

/// cudarc binds `cuGetProcAddress` for CUDA 11, and its `_v2` from 12 on. The glob imports shadow
/// whichever stand-by here it has the real function for.
#[allow(non_snake_case, dead_code, unused_imports)]
fn proc_address(name: &CStr, version: c_int) -> Result<*mut c_void> {
    type Name = *const std::ffi::c_char;
    unsafe fn cuGetProcAddress(
        name: Name,
        out: *mut *mut c_void,
        at: c_int,
        flags: u64,
    ) -> CUresult {
        unsafe fn cuGetProcAddress_v2(
            _: Name,
            _: *mut *mut c_void,
            _: c_int,
            _: u64,
            _: *mut (),
        ) -> CUresult {
            CUresult::CUDA_ERROR_NOT_SUPPORTED
        }
        // SAFETY: the caller's pointers carry over, and the status may be left out.
        unsafe {
            use sys::*;
            cuGetProcAddress_v2(name, out, at, flags, null_mut())
        }
    }
    let mut address = null_mut();
    // SAFETY: the name ends in a NUL, and the other pointer is to a local.
    let answer = match unsafe {
        use sys::*;
        cuGetProcAddress(name.as_ptr(), &mut address, version, 0)
    } {
        CUresult::CUDA_SUCCESS if address.is_null() => CUresult::CUDA_ERROR_NOT_FOUND,
        answer => answer,
    };
    answer.result().map(|()| address).map_err(failed("cuGetProcAddress"))
}
