//! An OpenCL driver's answer.

use std::fmt;

use opencl3::error_codes::{
    CL_INVALID_COMMAND_QUEUE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES,
    CL_PLATFORM_NOT_FOUND_KHR, DLOPEN_FUNCTION_NOT_AVAILABLE, DLOPEN_RUNTIME_LOAD_FAILED,
    error_text,
};

/// An OpenCL error code, as the source of an [`Error`](super::Error). Unlike opencl3's `ClError`,
/// it can be cloned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenClError(pub(crate) i32);

impl OpenClError {
    /// The code, to compare with those in [`opencl3::error_codes`].
    pub fn code(self) -> i32 {
        self.0
    }

    pub(super) fn advice(self) -> &'static str {
        match self.0 {
            DLOPEN_RUNTIME_LOAD_FAILED => {
                "no OpenCL library was found; install a loader, such as ocl-icd"
            }
            DLOPEN_FUNCTION_NOT_AVAILABLE => "install a library for OpenCL 1.2 or later",
            CL_PLATFORM_NOT_FOUND_KHR => "no OpenCL driver is registered; install one",
            CL_OUT_OF_HOST_MEMORY => "free some memory and try again",
            CL_OUT_OF_RESOURCES | CL_INVALID_COMMAND_QUEUE => {
                "check that the queue is valid, and that no kernel on it has faulted"
            }
            _ => "check the context, the queue and the OpenCL calls before this one",
        }
    }
}

impl fmt::Display for OpenClError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", error_text(self.0), self.0)
    }
}

impl std::error::Error for OpenClError {}
