//! The driver's version, and looking up the calls that have changed between versions.
//!
//! Built with `--cfg cuda_12_2`, the library lacks every symbol that came after CUDA 12.2.

use std::ffi::{CStr, c_char};

use crate::captures::*;
use crate::contexts::cuCtxGetId;
use crate::events::*;
use crate::graphs::cuGraphExecUpdate;
use crate::streams::cuStreamGetId;
use crate::*;

const VERSION: i32 = if cfg!(cuda_12_2) { 12020 } else { 13000 };

const SYMBOL_NOT_FOUND: u32 = 1;
const VERSION_NOT_SUFFICIENT: u32 = 2;

type Function = *const ();

/// Each form of a call, oldest first, with the version that brought it.
const FORMS: &[(&CStr, i32, Function)] = &[
    (c"cuCtxGetId", 12000, cuCtxGetId as _),
    (c"cuEventElapsedTime", 2000, cuEventElapsedTime as _),
    #[cfg(not(cuda_12_2))]
    (c"cuEventElapsedTime", 12080, cuEventElapsedTime_v2 as _),
    (c"cuGraphExecUpdate", 10020, cuGraphExecUpdate as _),
    (c"cuStreamGetCaptureInfo", 10010, cuStreamGetCaptureInfo as _),
    (c"cuStreamGetCaptureInfo", 11030, cuStreamGetCaptureInfo_v2 as _),
    #[cfg(not(cuda_12_2))]
    (c"cuStreamGetCaptureInfo", 12030, cuStreamGetCaptureInfo_v3 as _),
    (c"cuStreamGetId", 12000, cuStreamGetId as _),
    (c"cuStreamUpdateCaptureDependencies", 11030, cuStreamUpdateCaptureDependencies as _),
    #[cfg(not(cuda_12_2))]
    (c"cuStreamUpdateCaptureDependencies", 12030, cuStreamUpdateCaptureDependencies_v2 as _),
];

impl Driver {
    fn version(&self) -> i32 {
        self.controls.version.unwrap_or(VERSION)
    }

    /// For a symbol that the version which a test has set would not have.
    #[cfg(not(cuda_12_2))]
    pub fn assert_version(&self, since: i32) {
        assert!(self.version() >= since, "this driver has no such symbol");
    }

    /// The newest form that `version` has, or else why there is none.
    fn look_up(&self, name: &CStr, version: i32) -> Answer<Result<Function, u32>> {
        if version > self.version() {
            return Err(INVALID_VALUE);
        }
        let forms = FORMS.iter().filter(|form| form.0 == name);
        let why =
            if forms.clone().count() == 0 { SYMBOL_NOT_FOUND } else { VERSION_NOT_SUFFICIENT };
        Ok(forms.filter(|form| form.1 <= version).map(|form| form.2).next_back().ok_or(why))
    }
}

entry_points! {
    fn cuDriverGetVersion(d, version: *mut i32) { *version = d.version() }
    fn cuGetProcAddress(d, name: *const c_char, function: *mut Function, version: i32, flags: u64) {
        *function = d.look_up(CStr::from_ptr(name), version)?.map_err(|_| NOT_FOUND)?
    }
    fn cuGetProcAddress_v2(
        d, name: *const c_char, function: *mut Function, version: i32, flags: u64, status: *mut u32,
    ) {
        let found = d.look_up(CStr::from_ptr(name), version)?;
        *function = found.unwrap_or(std::ptr::null());
        write_optional(status, found.err().unwrap_or(0))
    }
}
