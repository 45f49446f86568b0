//! Entry points for devices and contexts.

use std::ffi::c_char;

use crate::device::drain;
use crate::*;

const DEVICES: Handle = 2;
/// A green context is its own `CUcontext`, and has a handle from here on.
pub const GREEN: Handle = 1 << 40;

impl Driver {
    fn retain(&mut self, context: Handle) -> Handle {
        let id = self.handle();
        self.context_ids.entry(context).or_insert(id);
        *self.retained.entry(context).or_default() += 1;
        context
    }

    fn release(&mut self, context: Handle) -> Answer {
        let count = self.retained.get_mut(&context).ok_or(INVALID_CONTEXT)?;
        *count -= 1;
        if *count == 0 {
            self.retained.remove(&context);
            self.context_ids.remove(&context);
            self.faults.remove(&context);
            // Timed events stay on the books, so that a leak of one still shows.
            self.events.retain(|_, event| event.timed || event.context != context);
            self.implicit.retain(|key, _| key.0 != context);
            self.streams.retain(|_, stream| stream.context != context);
            self.stream_ids.retain(|_, id| self.streams.contains_key(id));
            self.modules.retain(|_, module| module.context != context);
            self.allocations.retain(|_, allocation| allocation.context != context);
        }
        Ok(())
    }
}

entry_points! {
    fn cuInit(d, flags: u32) {}
    fn cuDeviceGetCount(d, count: *mut i32) { *count = if d.controls.has_one_device { 1 } else { DEVICES as i32 } }
    fn cuDeviceGet(d, device: *mut i32, ordinal: i32) { *device = ordinal }
    fn cuDeviceGetName(d, name: *mut c_char, room: i32, device: i32) {
        let text = [c"stand-in", c"second stand-in"][device as usize];
        name.copy_from(text.as_ptr(), text.count_bytes() + 1)
    }
    fn cuDevicePrimaryCtxRetain(d, context: *mut Handle, device: i32) {
        *context = d.retain(device as Handle + 1)
    }
    fn cuDevicePrimaryCtxRelease_v2(d, device: i32) { d.release(device as Handle + 1)? }
    fn cuDevicePrimaryCtxGetState(d, device: i32, flags: *mut u32, active: *mut i32) {
        (*flags, *active) = (0, d.retained.contains_key(&(device as Handle + 1)).into())
    }
    // The tests make their own contexts on the first device.
    fn cuCtxGetDevice(d, device: *mut i32) { *device = (current()? == DEVICES).into() }
    // Like a stream, a context may get the handle of one that was destroyed.
    fn cuCtxCreate_v2(d, context: *mut Handle, flags: u32, device: i32) {
        let unused = (DEVICES + 1..).find(|handle| !d.retained.contains_key(handle)).unwrap();
        *context = d.retain(unused);
        CONTEXTS.with_borrow_mut(|stack| stack.push(unused))
    }
    fn cuCtxDestroy_v2(d, context: Handle) {
        d.release(context)?;
        CONTEXTS.with_borrow_mut(|stack| stack.pop_if(|top| *top == context))
    }
    fn cuDeviceGetDevResource(d, device: i32, resource: Handle, kind: u32) {}
    fn cuDevResourceGenerateDesc(d, description: Handle, resources: Handle, count: u32) {}
    fn cuGreenCtxCreate(d, green: *mut Handle, description: Handle, device: i32, flags: u32) {
        let handle = GREEN + d.handle();
        *green = d.retain(handle)
    }
    fn cuGreenCtxDestroy(d, green: Handle) { d.release(green)? }
    fn cuCtxFromGreenCtx(d, context: *mut Handle, green: Handle) { *context = green }
    fn cuCtxGetId(d, context: Handle, id: *mut Handle) {
        let context = if context == 0 { current()? } else { context };
        *id = *d.context_ids.get(&context).ok_or(INVALID_CONTEXT)?
    }
    fn cuCtxGetStreamPriorityRange(d, least: *mut i32, greatest: *mut i32) {
        (*least, *greatest) = d.healthy(current()?).map(|()| (0, -5))?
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
        *context = CONTEXTS.with_borrow_mut(|stack| stack.pop()).ok_or(INVALID_CONTEXT)?
    }
    fn cuCtxSynchronize(d) {
        let context = current()?;
        let own = d.streams.iter().filter(|(_, stream)| stream.context == context);
        let own: Vec<Handle> = own.map(|(id, _)| *id).collect();
        own.into_iter().map(|stream| d.forbid_on_capturing(stream)).fold(Ok(()), Result::and)?;
        d.forbid_in_capture()?;
        drop(drain(d, context)?)
    }
    fn cuThreadExchangeStreamCaptureMode(d, mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorString(_: Code, text: *mut *const c_char) -> Code {
    *text = c"an error from the stand-in".as_ptr();
    0
}
