//! What HIP's error codes mean for the program, as `hip_runtime_api.h` describes them.

const OUT_OF_MEMORY: u32 = 2;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const ILLEGAL_ADDRESS: u32 = 700;
const LAUNCH_FAILURE: u32 = 719;

pub(super) fn advice(code: u32) -> &'static str {
    match code {
        OUT_OF_MEMORY => "free some memory and try again",
        NO_DEVICE | INVALID_DEVICE => {
            "HIP finds no device; check the amdgpu driver, your access to `/dev/kfd`, \
             and `HIP_VISIBLE_DEVICES`"
        }
        ILLEGAL_ADDRESS | LAUNCH_FAILURE => "a kernel faulted; restart the process",
        _ => "check the stream and the HIP calls before this one",
    }
}
