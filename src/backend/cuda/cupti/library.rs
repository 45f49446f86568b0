//! Finding libcupti, and the few of its functions that are used.
//!
//! cudarc's bindings would tie the build to one version of the library, and panic where it is
//! missing. These hold for every version in [`KNOWN`].

use std::ffi::{OsString, c_char, c_void};
use std::iter::once;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

use crate::backend::cuda::driver::{call, cuda_available};
use crate::error::{Error, Result};

/// What `cuptiGetVersion` gives for CUDA 12 and 13. The headers of 12.0 to 13.5 agree on every field
/// and number that is used here, and a minor version only adds to them.
const KNOWN: [Range<u32>; 2] = [18..29, 130_000..140_000];

pub(super) type Status = u32;
pub(super) const SUCCESS: Status = 0;
pub(super) const INVALID_PARAMETER: Status = 1;
pub(super) const MAX_LIMIT_REACHED: Status = 12;
const MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: Status = 39;

pub(super) const DRIVER_DOMAIN: u32 = 1;
pub(super) const RESOURCE_DOMAIN: u32 = 3;

pub(super) type Subscriber = usize;
type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        /// A loaded libcupti. It is never unloaded, since the driver keeps calling into it.
        #[allow(non_snake_case)]
        pub(super) struct Cupti {
            pub version: u32,
            path: &'static str,
            /// The one that loaded it.
            process: u32,
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl Cupti {
            fn bind(library: &'static Library, version: u32, path: &'static str) -> Option<Self> {
                Some(Self {
                    version,
                    path,
                    process: std::process::id(),
                    // SAFETY: the types are those of the headers of every known version.
                    $($name: *unsafe { library.get(stringify!($name)) }.ok()?,)*
                })
            }
        }
    };
}

functions! {
    cuptiSubscribe(*mut Subscriber, Callback, *mut c_void);
    cuptiUnsubscribe(Subscriber);
    cuptiFinalize();
    cuptiGetCallbackName(u32, u32, *mut *const c_char);
    cuptiEnableCallback(u32, Subscriber, u32, u32);
    cuptiGetStreamIdEx(*mut c_void, *mut c_void, u8, *mut u32);
    cuptiGetGraphNodeId(usize, *mut u64);
    cuptiActivitySetAttribute(u32, *mut usize, *mut c_void);
    cuptiActivityRegisterCallbacks(BufferRequested, BufferCompleted);
    cuptiActivityRegisterTimestampCallback(extern "C" fn() -> u64);
    cuptiActivityEnable(u32);
    cuptiActivityDisable(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, *mut *const u8);
    cuptiActivityGetNumDroppedRecords(*mut c_void, u32, *mut usize);
}

/// Calls CUPTI, and names the call in the error. Needs an `unsafe` block around it.
macro_rules! cupti {
    ($cupti:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $cupti.check(stringify!($name), ($cupti.$name)($($argument),*))
    };
}
pub(super) use cupti;

static LOADED: OnceLock<Cupti> = OnceLock::new();

impl Cupti {
    /// The library, once it has taken a subscriber.
    pub(super) fn get() -> Option<&'static Self> {
        LOADED.get()
    }

    /// Whether this process can have kernel mode at all.
    pub(super) fn require_support() -> Result<()> {
        let what = if !cfg!(target_os = "linux") {
            "kernel mode needs Linux; elsewhere, leave it off and events time the scopes"
        } else if Self::get().is_some_and(|loaded| loaded.process != std::process::id()) {
            // A child lacks CUPTI's thread, which is the one that completes a flush.
            "kernel mode began before this process was forked, and CUDA does not survive that; \
             start it only after the fork"
        } else if !cuda_available() {
            "kernel mode needs a CUDA driver and a device; without them, leave it off"
        } else {
            return Ok(());
        };
        Err(Error::Unsupported { what })
    }

    /// The first time, this finds the library.
    pub(super) fn subscribe(callback: Callback) -> Result<(&'static Self, Subscriber)> {
        if let Some(loaded) = Self::get() {
            return Ok((loaded, loaded.add_subscriber(callback)?));
        }
        let (found, subscriber) = Self::find(Some(callback))?;
        Ok((LOADED.get_or_init(|| found), subscriber))
    }

    /// With no callback nothing is subscribed, and any library of a known version will do.
    pub(super) fn find(callback: Option<Callback>) -> Result<(Self, Subscriber)> {
        let mut driver = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDriverGetVersion(&mut driver)) }?;
        let toolkits = ["CUDA_HOME", "CUDA_PATH"].map(std::env::var_os);
        Self::first_that_works(candidates(driver, toolkits), callback)
    }

    /// If none does, the error is that of the first that got furthest.
    fn first_that_works(
        paths: impl Iterator<Item = PathBuf>,
        callback: Option<Callback>,
    ) -> Result<(Self, Subscriber)> {
        let mut unknown = None;
        let mut refused = None;
        // SAFETY: loading libcupti runs only its own set-up.
        for library in paths.filter_map(|path| unsafe { Library::new(path) }.ok()) {
            let library = &*Box::leak(Box::new(library));
            let Some((version, path)) = identify(library) else { continue };
            let is_known = KNOWN.iter().any(|known| known.contains(&version));
            let Some(cupti) = Self::bind(library, version, path).filter(|_| is_known) else {
                unknown.get_or_insert(Error::CuptiVersion { version, path });
                continue;
            };
            match callback.map_or(Ok(0), |callback| cupti.add_subscriber(callback)) {
                Ok(subscriber) => return Ok((cupti, subscriber)),
                Err(Error::CuptiInUse) => return Err(Error::CuptiInUse),
                Err(error) => _ = refused.get_or_insert(error),
            }
        }
        Err(refused.or(unknown).unwrap_or(Error::CuptiMissing))
    }

    fn add_subscriber(&self, callback: Callback) -> Result<Subscriber> {
        let mut subscriber = 0;
        // SAFETY: the pointer is to a local, and the callback takes no user data.
        unsafe { cupti!(self, cuptiSubscribe(&mut subscriber, callback, null_mut())) }?;
        Ok(subscriber)
    }

    /// Has the buffers whose work has ended handed back. It can wait behind another thread's call.
    pub(super) fn flush(&self) -> Result<()> {
        // SAFETY: the call takes no pointer.
        unsafe { cupti!(self, cuptiActivityFlushAll(0)) }
    }

    pub(super) fn check(&self, call: &'static str, status: Status) -> Result<()> {
        match status {
            SUCCESS => Ok(()),
            MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => Err(Error::CuptiInUse),
            code => Err(Error::Cupti { call, code, version: self.version, path: self.path }),
        }
    }
}

/// Its version, and the path at which the loader found it.
fn identify(library: &Library) -> Option<(u32, &'static str)> {
    type GetVersion = unsafe extern "C" fn(*mut u32) -> Status;
    let mut version = 0;
    // SAFETY: every version has this function with this type, and the pointer is to a local.
    let function = unsafe {
        let function = *library.get::<GetVersion>("cuptiGetVersion").ok()?;
        (function(&mut version) == SUCCESS).then_some(function)?
    };
    Some((version, path_of(function as *const c_void).unwrap_or("libcupti")))
}

/// Of the library that has this address, and is never unloaded.
fn path_of(address: *const c_void) -> Option<&'static str> {
    #[cfg(unix)]
    // SAFETY: zeros are a valid `Dl_info`. On success its name is a C string of the loader's.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(())?;
        std::ffi::CStr::from_ptr(info.dli_fname).to_str().ok()
    }
    #[cfg(not(unix))]
    None
}

/// The loader's own search comes first, and then the toolkits' folders, which are seldom on it.
fn candidates(driver: i32, toolkits: [Option<OsString>; 2]) -> impl Iterator<Item = PathBuf> {
    // An empty variable would make a path in the working directory.
    let named = toolkits.into_iter().flatten().filter(|toolkit| !toolkit.is_empty());
    let inside = |toolkit: OsString| {
        ["lib64", "extras/CUPTI/lib64", "lib"].map(|folder| Path::new(&toolkit).join(folder))
    };
    let folders =
        once(PathBuf::new()).chain(named.chain(["/usr/local/cuda".into()]).flat_map(inside));
    // CUPTI 13 does not work with an older driver.
    let names =
        &["libcupti.so.13", "libcupti.so.12", "libcupti.so"][usize::from(driver < 13_000)..];
    folders.flat_map(move |folder| names.iter().map(move |name| folder.join(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_toolkit_is_searched_and_an_empty_variable_names_none() {
        let paths: Vec<_> =
            candidates(13_000, ["", "/conda"].map(|set| Some(set.into()))).collect();
        for folder in ["", "/conda/lib", "/usr/local/cuda/extras/CUPTI/lib64"] {
            assert!(paths.contains(&Path::new(folder).join("libcupti.so.13")), "{folder}");
        }
        assert!(paths.iter().all(|path| path.has_root() || path.iter().count() == 1), "{paths:?}");
    }

    #[test]
    fn no_library_is_an_error_that_says_where_to_get_one() {
        let paths = ["/no/such/libcupti.so.13", "libc.so.6"].map(PathBuf::from);
        let error = Cupti::first_that_works(paths.into_iter(), None).err().unwrap();
        assert_eq!(error, Error::CuptiMissing);
        for advice in ["LD_LIBRARY_PATH", "nvidia-cuda-cupti-cu12"] {
            assert!(error.to_string().contains(advice), "{error}");
        }
    }
}
