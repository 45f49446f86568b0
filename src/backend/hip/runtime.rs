//! Finding AMD's runtime, and calling it while leaving the thread as it was found.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::{process, thread};

use libloading::Library;

use crate::error::{Error, Result};

/// A stream or an event.
pub(super) type Handle = usize;

const SUCCESS: u32 = 0;
const OUT_OF_MEMORY: u32 = 2;
const INVALID_HANDLE: u32 = 400;
pub(super) const NOT_READY: u32 = 600;

const NAMES: [&str; 3] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];
const OTHER_VERSION: Error = Error::Unsupported {
    what: "the HIP runtime is not of version 6 or 7; use one that is, or update gpu-timer",
};

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        /// A loaded `libamdhip64`. It is never unloaded, since it has threads of its own.
        #[allow(non_snake_case)]
        #[cfg_attr(not(feature = "profile"), expect(dead_code))]
        pub(super) struct Runtime {
            pub major: c_int,
            pub minor: c_int,
            process: u32,
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Runtime {
            fn bind(library: &Library) -> Option<Self> {
                Some(Self {
                    major: 0,
                    minor: 0,
                    process: process::id(),
                    // SAFETY: the types are those of `hip_runtime_api.h`.
                    $($name: *unsafe { library.get(stringify!($name)) }.ok()?,)*
                })
            }
        }
    };
}

functions! {
    hipRuntimeGetVersion(*mut c_int) -> u32;
    hipPeekAtLastError() -> u32;
    hipGetLastError() -> u32;
    hipGetErrorName(u32) -> *const c_char;
    hipGetDevice(*mut c_int) -> u32;
    hipSetDevice(c_int) -> u32;
    hipDeviceGetName(*mut [u8; 256], c_int, c_int) -> u32;
    hipDeviceGetAttribute(*mut c_int, c_int, c_int) -> u32;
    hipGetStreamDeviceId(Handle) -> c_int;
    hipStreamCreateWithPriority(*mut Handle, c_uint, c_int) -> u32;
    hipStreamDestroy(Handle) -> u32;
    hipStreamIsCapturing(Handle, *mut c_int) -> u32;
    hipStreamQuery(Handle) -> u32;
    hipThreadExchangeStreamCaptureMode(*mut c_int) -> u32;
    hipEventCreateWithFlags(*mut Handle, c_uint) -> u32;
    hipEventDestroy(Handle) -> u32;
    hipEventRecord(Handle, Handle) -> u32;
    hipEventElapsedTime(*mut f32, Handle, Handle) -> u32;
}

/// Calls the runtime, and names the call in the error. Needs an `unsafe` block around it.
macro_rules! call {
    ($hip:expr, $name:ident($($argument:expr),*)) => {
        match ($hip.$name)($($argument),*) {
            0 => Ok(()),
            code => Err($hip.error(stringify!($name), code)),
        }
    };
}
pub(super) use call;

/// Runs `calls` so that the thread's last error stays the program's.
pub(super) fn enter<T: Send>(calls: impl FnOnce(&Runtime) -> Result<T> + Send) -> Result<T> {
    Runtime::get()?.keeping_last_error(calls)
}

impl Runtime {
    pub(super) fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Runtime> = OnceLock::new();
        match LOADED.get() {
            Some(loaded) if loaded.process == process::id() => Ok(loaded),
            // The runtime does not notice a fork, and a read would wait for good.
            Some(_) => Err(Error::Unsupported {
                what: "a forked child cannot use its parent's HIP; start HIP after the fork",
            }),
            None => Self::load().map(|loaded| LOADED.get_or_init(|| loaded)),
        }
    }

    /// A stream belongs to the copy that the program has loaded, so that one comes first.
    #[cold]
    fn load() -> Result<Self> {
        // SAFETY: loading the library runs only its own set-up.
        let open = |name| unsafe { Library::new(name) }.ok();
        let library = NAMES.into_iter().find_map(already_loaded);
        let library = library.or_else(|| NAMES.into_iter().find_map(open));
        let library = ManuallyDrop::new(library.ok_or(Error::HipMissing)?);
        let hip = Self::bind(&library).ok_or(OTHER_VERSION)?;
        let mut version = 0;
        // SAFETY: the pointers are to locals. The second call fails if there is no device.
        hip.keeping_last_error(|hip| unsafe {
            call!(hip, hipRuntimeGetVersion(&mut version))?;
            call!(hip, hipGetDevice(&mut 0))
        })?;
        match version / 10_000_000 {
            major @ (6 | 7) => Ok(Self { major, minor: version / 100_000 % 100, ..hip }),
            _ => Err(OTHER_VERSION),
        }
    }

    /// Before HIP 7 every call overwrites the last error, and none can put it back. So while the
    /// program has one to read, which lasts until its own next call, `calls` run on another thread.
    fn keeping_last_error<T: Send>(
        &self,
        calls: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        // SAFETY: the call takes no argument.
        match unsafe { (self.hipPeekAtLastError)() } {
            SUCCESS | NOT_READY => {
                let result = calls(self);
                // SAFETY: as above.
                unsafe { (self.hipGetLastError)() };
                result
            }
            _ if self.major >= 7 => calls(self),
            _ => thread::scope(|threads| {
                let spawned = thread::Builder::new().spawn_scoped(threads, || calls(self));
                let result = spawned.ok().and_then(|thread| thread.join().ok());
                result.unwrap_or_else(|| Err(self.error("pthread_create", OUT_OF_MEMORY)))
            }),
        }
    }

    /// For the null and per-thread handles, this is the calling thread's current device.
    ///
    /// # Safety
    /// The stream is alive, and is not the legacy handle.
    pub(super) unsafe fn device_of(&self, stream: Handle) -> Result<c_int> {
        // SAFETY: the caller's promise. The first call gives a new thread its current device, and
        // neither changes the last error.
        let device = unsafe {
            (self.hipPeekAtLastError)();
            (self.hipGetStreamDeviceId)(stream)
        };
        if device < 0 {
            Err(self.error("hipGetStreamDeviceId", INVALID_HANDLE))
        } else {
            Ok(device)
        }
    }

    /// Runs `calls` with the device current.
    pub(super) fn on_device<T>(
        &self,
        device: c_int,
        calls: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut current = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, hipGetDevice(&mut current)) }?;
        if current == device {
            return calls();
        }
        // SAFETY: the call takes only a number.
        let set = |device| unsafe { call!(self, hipSetDevice(device)) };
        set(device)?;
        let result = calls();
        set(current).and(result)
    }

    pub(super) fn error(&self, call: &'static str, code: u32) -> Error {
        // SAFETY: every code has a name, which lives as long as the library.
        let name = unsafe { CStr::from_ptr((self.hipGetErrorName)(code)) };
        Error::Hip { call, code, name: name.to_str().unwrap_or_default() }
    }
}

#[cfg(unix)]
fn already_loaded(name: &str) -> Option<Library> {
    let flags = libc::RTLD_NOLOAD | libc::RTLD_LAZY;
    // SAFETY: this loads nothing.
    unsafe { libloading::os::unix::Library::open(Some(name), flags) }.ok().map(Library::from)
}

#[cfg(not(unix))]
fn already_loaded(_: &str) -> Option<Library> {
    None
}
