//! Modules, launches, and what each kernel that the crate or its tests load would do.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;

use crate::device::{OVERHEAD, Work, drain, submit};
use crate::*;

pub struct Module {
    pub context: Handle,
    ptx: String,
}

#[derive(Clone)]
pub struct Launch {
    module: Handle,
    name: String,
    arguments: Vec<u64>,
}

impl Driver {
    /// When a kernel that starts at `start` ends, given what pinned memory holds `now`.
    pub fn end_of(&self, launch: &Launch, start: u64, now: u64) -> u64 {
        let age = start.saturating_sub(self.controls.slowdown_from);
        let start = start + OVERHEAD + age * self.controls.slowdown / 1_000_000;
        match (launch.name.as_str(), &launch.arguments[..]) {
            ("spin" | "trap_after", &[nanos]) => start + nanos,
            ("saxpy", &[_, _, count]) => start + count / 200,
            ("hold", &[flag, ticket, limit]) => {
                let open = self.word(flag).map_or(true, |word| word.load(SeqCst) >= ticket);
                if open { now.clamp(start, start + limit) } else { start + limit }
            }
            _ => start,
        }
    }

    /// Applies a finished kernel's effects. An error is a fault on the device.
    pub fn finish(&mut self, launch: &Launch, start: u64) -> Answer {
        self.modules.get(&launch.module).ok_or(ILLEGAL_ADDRESS)?;
        match (launch.name.as_str(), &launch.arguments[..]) {
            ("trap_after", _) => return Err(LAUNCH_FAILED),
            ("spin" | "saxpy" | "hold" | "empty", _) => {}
            (name, _) => panic!("the stand-in does not know the kernel {name} (at {start} ns)"),
        }
        Ok(())
    }
}

entry_points! {
    fn cuModuleLoadData(d, module: *mut Handle, ptx: *const c_char) {
        let (context, ptx) = (current()?, CStr::from_ptr(ptx).to_string_lossy().into_owned());
        d.forbid_in_capture()?;
        d = drain(d, context)?;
        *module = d.handle();
        d.modules.insert(*module, Module { context, ptx })
    }
    fn cuModuleUnload(d, module: Handle) {
        d.forbid_in_capture()?;
        drain(d, current()?)?.modules.remove(&module).ok_or(INVALID_HANDLE)?
    }
    fn cuModuleGetFunction(d, function: *mut Handle, module: Handle, name: *const c_char) {
        let name = CStr::from_ptr(name).to_string_lossy().into_owned();
        let ptx = &d.modules.get(&module).ok_or(INVALID_HANDLE)?.ptx;
        let (_, rest) = ptx.split_once(&format!(".entry {name}(")).ok_or(NOT_FOUND)?;
        let parameters = rest.split(')').next().unwrap().matches(".param .u64").count();
        *function = d.handle();
        d.functions.insert(*function, (module, name, parameters))
    }
    fn cuLaunchKernel(
        d, function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, pointers: *const *const u64,
    ) {
        let stream = d.stream(stream)?;
        let (module, name, count) = d.functions.get(&function).ok_or(INVALID_HANDLE)?.clone();
        if d.modules.get(&module).ok_or(INVALID_HANDLE)?.context != current()? {
            return Err(INVALID_HANDLE);
        }
        let arguments = (0..count).map(|index| **pointers.add(index)).collect();
        submit(d, stream, [Work::Kernel(Launch { module, name, arguments })])?
    }
}
