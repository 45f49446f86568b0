//! Checks every clock on this machine: `cargo run --release --features hip,opencl --example doctor`.
//!
//! It prints one table to paste into a bug report, and exits with an error unless all pass.

use std::env::consts::{ARCH, OS};
use std::error::Error;
use std::process::ExitCode;

use gpu_timer::Timeline;
use gpu_timer::check::Survey;
use gpu_timer::cudarc::driver::{CudaContext, sys};

type AnyResult = Result<(), Box<dyn Error>>;

pub(crate) fn main() -> ExitCode {
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let version = env!("CARGO_PKG_VERSION");
    let cuda = cuda_version(sys::CUDA_VERSION);
    println!("gpu-timer {version}, {build} build for {cuda}, {OS} on {ARCH}\n");
    let survey = survey();
    println!("{survey}");
    if survey.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub(crate) fn survey() -> Survey {
    let mut survey = Survey::new();
    survey.check("host", Timeline::host());
    or_absent(&mut survey, "CUDA", cuda);
    or_absent(&mut survey, "HIP", hip);
    or_absent(&mut survey, "OpenCL", opencl);
    survey
}

/// What cannot be opened gets a row that says why, and does not hide what comes after it.
fn or_absent(survey: &mut Survey, name: &str, check: impl FnOnce(&mut Survey) -> AnyResult) {
    if let Err(reason) = check(survey) {
        survey.absent(name, reason.to_string());
    }
}

fn cuda(survey: &mut Survey) -> AnyResult {
    // SAFETY: this only opens the driver's library, without which any other call would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err("the driver's library was not found".into());
    }
    let count = CudaContext::device_count()?;
    if count == 0 {
        return Err("the driver has no device".into());
    }
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    for ordinal in 0..count as usize {
        let name = format!("{} device {ordinal}", cuda_version(version as u32));
        or_absent(survey, &name, |survey| {
            let context = CudaContext::new(ordinal)?;
            survey.check(format!("{name}: {}", context.name()?), context.new_stream()?);
            Ok(())
        });
    }
    Ok(())
}

fn cuda_version(version: u32) -> String {
    format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
}

#[cfg(not(feature = "hip"))]
fn hip(_: &mut Survey) -> AnyResult {
    Err("not in this build; add `--features hip`".into())
}

/// Checks each device's null stream.
#[cfg(feature = "hip")]
fn hip(survey: &mut Survey) -> AnyResult {
    // SAFETY: the null stream is always valid.
    let null_stream = || unsafe { Timeline::from_hip_stream(std::ptr::null_mut()) };
    // If there is no library or no device, this says which.
    null_stream()?;
    let names = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];
    // SAFETY: the library is loaded already, and the types are those of `hip_runtime_api.h`.
    unsafe {
        let hip = names.into_iter().find_map(|name| libloading::Library::new(name).ok());
        let hip = hip.ok_or("no library was found")?;
        let get_version =
            hip.get::<unsafe extern "C" fn(&mut i32) -> u32>("hipRuntimeGetVersion")?;
        let set_device = hip.get::<unsafe extern "C" fn(i32) -> u32>("hipSetDevice")?;
        let get_name =
            hip.get::<unsafe extern "C" fn(&mut [u8; 256], i32, i32) -> u32>("hipDeviceGetName")?;
        let mut version = 0;
        get_version(&mut version);
        let api = format!("HIP {}.{}", version / 10_000_000, version / 100_000 % 100);
        for ordinal in (0..).take_while(|ordinal| set_device(*ordinal) == 0) {
            let mut name = [0; 256];
            get_name(&mut name, 256, ordinal);
            let name = std::ffi::CStr::from_bytes_until_nul(&name)?.to_string_lossy();
            survey.check(format!("{api} device {ordinal}: {name}"), null_stream()?);
        }
    }
    Ok(())
}

#[cfg(not(feature = "opencl"))]
fn opencl(_: &mut Survey) -> AnyResult {
    Err("not in this build; add `--features opencl`".into())
}

#[cfg(feature = "opencl")]
fn opencl(survey: &mut Survey) -> AnyResult {
    use gpu_timer::opencl3::device::CL_DEVICE_TYPE_ALL;
    use gpu_timer::opencl3::error_codes::{
        CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED,
    };

    let platforms = match gpu_timer::opencl3::platform::get_platforms() {
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => return Err("no library was found".into()),
        Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => Vec::new(),
        other => other?,
    };
    if platforms.is_empty() {
        return Err("the library has no platform; install or register a driver".into());
    }
    for platform in platforms {
        let name = format!("OpenCL: {}", platform.name()?);
        or_absent(survey, &name, |survey| {
            let devices = platform.get_devices(CL_DEVICE_TYPE_ALL)?;
            for id in &devices {
                or_absent(survey, &name, |survey| opencl_device(survey, (*id).into()));
            }
            if devices.is_empty() { Err("the platform has no device".into()) } else { Ok(()) }
        });
    }
    Ok(())
}

/// Checks an in-order queue, and an out-of-order one if the device has those.
#[cfg(feature = "opencl")]
fn opencl_device(survey: &mut Survey, device: gpu_timer::opencl3::device::Device) -> AnyResult {
    use gpu_timer::opencl3::command_queue::{
        CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE as OUT_OF_ORDER, CL_QUEUE_PROFILING_ENABLE,
        CommandQueue,
    };

    let name = format!("OpenCL: {}, driver {}", device.name()?, device.driver_version()?);
    let context = gpu_timer::opencl3::context::Context::from_device(&device)?;
    for (order, flag) in [("in order", 0), ("out of order", OUT_OF_ORDER)] {
        if device.queue_on_host_properties()? & flag == flag {
            let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE | flag)?;
            survey.check(format!("{name}, {order}"), Timeline::from_opencl(&queue)?);
        }
    }
    Ok(())
}
