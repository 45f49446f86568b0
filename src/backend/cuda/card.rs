//! What a device says of itself. Nothing here makes a context or waits.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::{self, *};

use super::driver::call;
use crate::error::Result;
use crate::output::card::Card;

/// There must be a driver.
#[cfg(feature = "cupti")]
pub(crate) fn of_ordinal(ordinal: usize) -> Result<Card> {
    let mut device = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }?;
    describe(device)
}

pub(crate) fn describe(device: CUdevice) -> Result<Card> {
    let mut name = [0u8; 256];
    let mut cuda = 0;
    // SAFETY: the pointers are to locals, and the name has the room that the call is told of.
    unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        call!(cuDriverGetVersion(&mut cuda))?;
    }
    // CUDA has no call for the driver's own release. Linux has it in a file.
    let release = std::fs::read_to_string("/sys/module/nvidia/version").ok();
    let memory_clock_mhz = attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? / 1000;
    let memory_bus_bits = attribute(device, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
    // Memory moves data on both edges of its clock. An integrated GPU's stated clock is another
    // one, which would put the peak out by a factor of 2 to 5.
    let is_integrated = attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    let peak = 2_000_000 * u64::from(memory_clock_mhz) * u64::from(memory_bus_bits) / 8;
    Ok(Card {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        driver: release.map(|release| release.trim().into()),
        api: format!("CUDA {}.{}", cuda / 1000, cuda % 1000 / 10),
        core_clock_mhz: attribute(device, CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000,
        memory_clock_mhz,
        memory_bus_bits,
        peak_bytes_per_second: (peak > 0 && !is_integrated).then_some(peak),
    })
}

pub(super) fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }?;
    Ok(value.max(0) as u32)
}
