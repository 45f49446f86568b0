//! Whether there is a driver, whether it is new enough, and how its answers become errors.

use std::sync::LazyLock;

use cudarc::driver::{CudaContext, sys};

use crate::error::Error;

/// Calls the driver, and names the call in the error. Needs an `unsafe` block around it.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        cudarc::driver::sys::$name($($argument),*)
            .result()
            .map_err($crate::backend::cuda::driver::failed(stringify!($name)))
    };
}
pub(super) use call;

pub(super) fn failed(call: &'static str) -> impl Fn(cudarc::driver::DriverError) -> Error {
    move |source| Error::Driver { call, source }
}

/// Whether there is a CUDA driver and at least one device.
///
/// cudarc panics where the driver's library is missing; this does not. It initializes the driver,
/// but makes no context and waits for no work.
///
/// ```
/// if !gpu_timer::cuda_available() {
///     println!("no GPU: timing the CPU");
/// }
/// ```
pub fn cuda_available() -> bool {
    // Where cudarc loads the driver at run time, its function of this name shadows this one.
    // Where it links the driver, the program would not have started without it.
    #[allow(dead_code)]
    unsafe fn is_culib_present() -> bool {
        true
    }
    // SAFETY: this only opens the driver's library, as any CUDA call would.
    let present = unsafe {
        #[allow(unused_imports)]
        use sys::*;
        is_culib_present()
    };
    present && CudaContext::device_count().is_ok_and(|count| count > 0)
}

/// compute-sanitizer reports each `NOT_READY` from `cuEventElapsedTime` as an error in the program,
/// which would bury the user's real ones. Under it, polls ask `cuEventQuery` first.
pub(super) fn under_sanitizer() -> bool {
    static ATTACHED: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("NV_SANITIZER_INJECTION_PORT_BASE").is_some());
    *ATTACHED
}
