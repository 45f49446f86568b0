//! An NVTX tool, as nsys and ncu are. It puts each push and pop in the driver's log.

use std::ffi::{CStr, c_char};

use crate::*;

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: u32 = 1;
const RANGE_PUSH: usize = 9;
const RANGE_POP: usize = 11;

#[repr(C)]
pub struct Callbacks {
    size: usize,
    functions_of: unsafe extern "C" fn(u32, *mut *const *mut *const (), *mut u32) -> i32,
}

unsafe extern "C" fn push(text: *const c_char) -> i32 {
    let label = CStr::from_ptr(text).to_str().unwrap();
    driver().log.push_back(format!("push {label}").leak());
    0
}

extern "C" fn pop() -> i32 {
    driver().log.push_back("pop");
    0
}

/// NVTX calls this in the library that `NVTX_INJECTION64_PATH` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    table: extern "C" fn(u32) -> *const Callbacks,
) -> i32 {
    let mut functions = std::ptr::null();
    ((*table(CALLBACKS_TABLE)).functions_of)(CORE_MODULE, &mut functions, &mut 0);
    **functions.add(RANGE_PUSH) = push as *const ();
    **functions.add(RANGE_POP) = pop as *const ();
    1
}
