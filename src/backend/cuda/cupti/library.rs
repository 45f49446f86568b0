//! Finding libcupti, and the few of its functions that are used.
//!
//! cudarc's bindings would tie the build to one version of the library, and panic where it is
//! missing. These hold for every version in [`KNOWN`].

use std::ffi::{OsString, c_char, c_void};
use std::iter::once;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;

use crate::backend::cuda::driver::{call, cuda_available};
use crate::error::{Error, Result};

/// What `cuptiGetVersion` gives for CUDA 12.0 to 12.9, and for 13.0 to 13.5. Their headers agree
/// on every field and number that is used here.
const KNOWN: [Range<u32>; 2] = [18..29, 130_000..130_600];

pub(super) type Status = u32;
pub(super) const SUCCESS: Status = 0;
pub(super) const INVALID_PARAMETER: Status = 1;
const MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: Status = 39;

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
            /// The one that loaded it.
            process: u32,
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl Cupti {
            fn bind(library: &'static Library, version: u32) -> Option<Self> {
                Some(Self {
                    version,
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
        $crate::backend::cuda::cupti::library::check(stringify!($name), ($cupti.$name)($($argument),*))
    };
}
pub(super) use cupti;

pub(super) fn check(call: &'static str, status: Status) -> Result<()> {
    match status {
        SUCCESS => Ok(()),
        MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => Err(Error::CuptiInUse),
        code => Err(Error::Cupti { call, code }),
    }
}

static LOADED: OnceLock<Cupti> = OnceLock::new();

impl Cupti {
    /// The library, once it has been loaded.
    pub(super) fn get() -> Option<&'static Self> {
        LOADED.get()
    }

    pub(super) fn load() -> Result<&'static Self> {
        if let Some(loaded) = Self::get() {
            // A child lacks CUPTI's thread, which is the one that completes a flush.
            if loaded.process != std::process::id() {
                return Err(Error::Unsupported {
                    what: "kernel mode began before this process was forked, and CUDA does not \
                           survive that; start it only after the fork",
                });
            }
            return Ok(loaded);
        }
        if !cuda_available() {
            return Err(Error::Unsupported {
                what: "kernel mode needs a CUDA driver and a device; without them, leave it off",
            });
        }
        let mut driver = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDriverGetVersion(&mut driver)) }?;
        let toolkits = ["CUDA_HOME", "CUDA_PATH"].map(std::env::var_os);
        let opened = Self::first_known(candidates(driver, toolkits))?;
        Ok(LOADED.get_or_init(|| opened))
    }

    fn first_known(paths: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let mut error = Error::CuptiMissing;
        // SAFETY: loading libcupti runs only its own set-up.
        for library in paths.filter_map(|path| unsafe { Library::new(path) }.ok()) {
            let library = &*Box::leak(Box::new(library));
            let Some(version) = version_of(library) else { continue };
            let is_known = KNOWN.iter().any(|known| known.contains(&version));
            match is_known.then(|| Self::bind(library, version)).flatten() {
                Some(cupti) => return Ok(cupti),
                None => error = Error::CuptiVersion { version },
            }
        }
        Err(error)
    }
}

fn version_of(library: &Library) -> Option<u32> {
    type GetVersion = unsafe extern "C" fn(*mut u32) -> Status;
    let mut version = 0;
    // SAFETY: every version has this function with this type, and the pointer is to a local.
    let status = unsafe { library.get::<GetVersion>("cuptiGetVersion").ok()?(&mut version) };
    (status == SUCCESS).then_some(version)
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
        let error = Cupti::first_known(paths.into_iter()).err().unwrap();
        assert_eq!(error, Error::CuptiMissing);
        assert!(error.to_string().contains("LD_LIBRARY_PATH"), "{error}");
    }
}
