//! Entry points for devices and contexts.

use std::ffi::c_char;

use crate::device::drain;
use crate::*;

entry_points! {
    fn cuInit(d, flags: u32) {}
    fn cuDriverGetVersion(d, version: *mut i32) { *version = d.controls.version.unwrap_or(13000) }
    fn cuDeviceGetCount(d, count: *mut i32) { *count = 2 }
    fn cuDeviceGet(d, device: *mut i32, ordinal: i32) { *device = ordinal }
    fn cuDeviceGetName(d, name: *mut c_char, room: i32, device: i32) {
        name.copy_from(c"stand-in".as_ptr(), 9)
    }
    fn cuDevicePrimaryCtxRetain(d, context: *mut Handle, device: i32) {
        *context = device as Handle + 1;
        *d.retained.entry(*context).or_default() += 1
    }
    fn cuDevicePrimaryCtxRelease_v2(d, device: i32) {
        let context = device as Handle + 1;
        let count = d.retained.get_mut(&context).ok_or(INVALID_CONTEXT)?;
        *count -= 1;
        // Events stay on the books, so that a leak of one still shows.
        if *count == 0 {
            d.retained.remove(&context);
            d.faults.remove(&context);
            d.implicit.retain(|key, _| key.0 != context);
            d.streams.retain(|_, stream| stream.context != context);
            d.modules.retain(|_, module| module.context != context);
            d.allocations.retain(|_, allocation| allocation.context != context);
        }
    }
    fn cuCtxGetCurrent(d, context: *mut Handle) { *context = current().unwrap_or(0) }
    fn cuCtxSetCurrent(d, context: Handle) {
        CONTEXTS.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend((context != 0).then_some(context));
        })
    }
    fn cuCtxPushCurrent_v2(d, context: Handle) { CONTEXTS.with_borrow_mut(|stack| stack.push(context)) }
    fn cuCtxPopCurrent_v2(d, context: *mut Handle) {
        *context = CONTEXTS.with_borrow_mut(Vec::pop).ok_or(INVALID_CONTEXT)?
    }
    fn cuCtxSynchronize(d) {
        d.forbid_in_capture()?;
        drop(drain(d, current()?)?)
    }
    fn cuThreadExchangeStreamCaptureMode(d, mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorString(_: Code, text: *mut *const c_char) -> Code {
    *text = c"an error from the stand-in".as_ptr();
    0
}
