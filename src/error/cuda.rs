//! What the CUDA driver's error codes mean for the program, as `cuda.h` describes them.

// These are numbers because cudarc's `CUresult` lacks some of them under older CUDA versions.
const OUT_OF_MEMORY: u32 = 2;
const DEINITIALIZED: u32 = 4;
const INVALID_CONTEXT: u32 = 201;
const ECC_UNCORRECTABLE: u32 = 214;
const NVLINK_UNCORRECTABLE: u32 = 220;
const CONTAINED: u32 = 226;
const ILLEGAL_ADDRESS: u32 = 700;
const LAUNCH_TIMEOUT: u32 = 702;
const CONTEXT_IS_DESTROYED: u32 = 709;
const ASSERT: u32 = 710;
const HARDWARE_STACK_ERROR: u32 = 714;
const ILLEGAL_INSTRUCTION: u32 = 715;
const MISALIGNED_ADDRESS: u32 = 716;
const INVALID_ADDRESS_SPACE: u32 = 717;
const INVALID_PC: u32 = 718;
const LAUNCH_FAILED: u32 = 719;
const TENSOR_MEMORY_LEAK: u32 = 721;
const MPS_CLIENT_TERMINATED: u32 = 810;
const EXTERNAL_DEVICE: u32 = 911;

/// The advice for an error after which the context can do no more work. `None` for any other.
pub(super) fn fatal_advice(code: u32) -> Option<&'static str> {
    Some(match code {
        ILLEGAL_ADDRESS
        | HARDWARE_STACK_ERROR
        | ILLEGAL_INSTRUCTION
        | MISALIGNED_ADDRESS
        | INVALID_ADDRESS_SPACE
        | INVALID_PC
        | LAUNCH_FAILED => {
            "a kernel faulted and the context is lost; \
             restart the process, and find the kernel with compute-sanitizer"
        }
        ASSERT => {
            "a kernel failed an assertion and the context is lost, with all its memory; \
             destroy the context or restart the process"
        }
        LAUNCH_TIMEOUT => {
            "a kernel ran past the device's time limit and the context is lost; \
             restart the process, and shorten the kernel or use a device without that limit"
        }
        TENSOR_MEMORY_LEAK => {
            "a kernel ended with tensor memory still allocated and the context is lost; \
             restart the process, and free that memory in the kernel"
        }
        CONTAINED => {
            "the GPU contained a hardware error or a bad access to a peer's memory, \
             and the context is lost; restart the process"
        }
        ECC_UNCORRECTABLE | NVLINK_UNCORRECTABLE => {
            "the hardware had an error that it could not correct, so treat the context as lost; \
             restart the process, and check the GPU with `nvidia-smi -q`"
        }
        MPS_CLIENT_TERMINATED => {
            "the MPS server ended this client and the context is lost; restart the process"
        }
        EXTERNAL_DEVICE => {
            "a device outside the GPU failed, and if queued work was waiting for it \
             the context is lost; check that device, and restart the process"
        }
        CONTEXT_IS_DESTROYED => {
            "the context is lost because it was destroyed; keep it alive while it is timed"
        }
        DEINITIALIZED => {
            "the driver is shutting down and the context is lost; read timers before `main` returns"
        }
        _ => return None,
    })
}

/// The advice for an error that leaves the context usable.
pub(super) fn advice(code: u32) -> &'static str {
    match code {
        OUT_OF_MEMORY => "free some memory and try again",
        INVALID_CONTEXT => "make a context current first, as `cudaSetDevice` does",
        _ => "check the context, the stream and the CUDA calls before this one",
    }
}

/// The advice for a `CUptiResult`, as `cupti_result.h` numbers them.
#[cfg(feature = "cupti")]
pub(super) fn cupti_advice(code: u32) -> &'static str {
    match code {
        35 => {
            "the driver lets only administrators profile; run as one, or load it with \
             `NVreg_RestrictProfilingToAdminUsers=0`"
        }
        33 | 40 => {
            "this is a virtual GPU that does not allow profiling; \
             have its host enable that, or leave kernel mode off"
        }
        41 => "CUPTI does not work under Confidential Computing; leave kernel mode off there",
        42..=45 => "CUPTI does not support this kind of GPU or set-up; leave kernel mode off here",
        _ => "use a libcupti of the driver's CUDA version, which `nvidia-smi` shows",
    }
}

#[cfg(test)]
mod tests {
    use cudarc::driver::DriverError;
    use cudarc::driver::sys::CUresult::{self, *};

    use super::*;
    use crate::Error;

    fn error(code: CUresult) -> Error {
        Error::Driver { call: "cuEventQuery", source: DriverError(code) }
    }

    #[test]
    fn each_error_that_ends_the_context_says_so_and_gives_its_cause() {
        for (code, cause) in [
            (CUDA_ERROR_ILLEGAL_ADDRESS, "faulted"),
            (CUDA_ERROR_HARDWARE_STACK_ERROR, "faulted"),
            (CUDA_ERROR_ILLEGAL_INSTRUCTION, "faulted"),
            (CUDA_ERROR_MISALIGNED_ADDRESS, "faulted"),
            (CUDA_ERROR_INVALID_ADDRESS_SPACE, "faulted"),
            (CUDA_ERROR_INVALID_PC, "faulted"),
            (CUDA_ERROR_LAUNCH_FAILED, "faulted"),
            (CUDA_ERROR_ASSERT, "assertion"),
            (CUDA_ERROR_LAUNCH_TIMEOUT, "time limit"),
            (CUDA_ERROR_ECC_UNCORRECTABLE, "hardware"),
            (CUDA_ERROR_NVLINK_UNCORRECTABLE, "hardware"),
            (CUDA_ERROR_EXTERNAL_DEVICE, "outside the GPU"),
        ] {
            let text = error(code).to_string();
            assert!(text.contains(cause), "{text}");
            assert!(text.contains("lost") && text.contains("restart the process"), "{text}");
        }
        for code in [CUDA_ERROR_CONTEXT_IS_DESTROYED, CUDA_ERROR_DEINITIALIZED] {
            assert!(error(code).to_string().contains(fatal_advice(code as u32).unwrap()));
        }
    }

    #[test]
    fn so_do_the_codes_that_came_after_the_oldest_cuda() {
        for (code, cause) in [(226, "contained"), (721, "tensor memory"), (810, "MPS")] {
            let advice = fatal_advice(code).unwrap();
            assert!(advice.contains(cause) && advice.contains("restart the process"), "{advice}");
        }
    }

    #[test]
    fn other_errors_leave_the_context_usable() {
        let codes =
            [CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, CUDA_ERROR_UNKNOWN];
        for error in codes.map(error).into_iter().chain([Error::Capturing]) {
            assert!(!error.to_string().contains("lost"), "{error}");
        }
    }
}
