//! The crate's own kernels, and pinned memory to talk to them through.
//!
//! Each keeps its context alive. Loading, unloading and freeing may wait for every stream of the
//! context, but only a [`Fence`](super::fence::Fence) is sure to.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use cudarc::driver::sys::{self, CUfunction, CUmodule, CUstream};

use super::context::Context;
use super::driver::call;
use super::owned::Owned;
#[cfg(feature = "profile")]
use super::retired::Resource;
use crate::error::Result;

pub(super) struct Module(Owned<CUmodule>);

/// A kernel with `N` parameters, all `u64`.
pub(super) struct Kernel<const N: usize>(CUfunction);

/// Zeroed host memory that kernels can read and write. The host sees it only as atomics.
pub(super) struct Pinned {
    host: Owned<*mut c_void>,
    words: usize,
    pub device_address: u64,
}

// SAFETY: the driver lets any thread launch a function.
unsafe impl<const N: usize> Send for Kernel<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Sync for Kernel<N> {}

impl Module {
    pub(super) fn load(context: &Context, ptx: &str) -> Result<Self> {
        let text = format!("{ptx}\0");
        // SAFETY: the text ends in a NUL.
        let load = |raw: &mut _| unsafe { call!(cuModuleLoadData(raw, text.as_ptr().cast())) };
        // SAFETY: the module is ours, and whoever launched its kernels has waited for them.
        Owned::new(context.clone(), load, |raw| unsafe { call!(cuModuleUnload(raw)) }).map(Self)
    }

    pub(super) fn kernel<const N: usize>(&self, name: &CStr) -> Result<Kernel<N>> {
        let mut raw = null_mut();
        let name = name.as_ptr();
        // SAFETY: the module is loaded while its context lives.
        let find = || unsafe { call!(cuModuleGetFunction(&mut raw, self.0.raw, name)) };
        self.0.context.relaxed(find)?;
        Ok(Kernel(raw))
    }

    /// The device address of one of the module's variables.
    #[cfg(feature = "profile")]
    pub(super) fn global(&self, name: &CStr) -> Result<u64> {
        let mut address = 0;
        let name = name.as_ptr();
        // SAFETY: the module is loaded while its context lives, and the size may be left out.
        self.0.context.relaxed(|| unsafe {
            call!(cuModuleGetGlobal_v2(&mut address, null_mut(), self.0.raw, name))
        })?;
        Ok(address)
    }

    #[cfg(feature = "profile")]
    pub(super) fn retire(&mut self) -> Resource {
        Resource::Module(self.0.give_up())
    }
}

impl<const N: usize> Kernel<N> {
    /// Its context must be current.
    ///
    /// # Safety
    /// The stream is alive, and the module and whatever the arguments point to stay so until the
    /// kernel has run.
    pub(super) unsafe fn launch(
        &self,
        stream: CUstream,
        [blocks, threads]: [u32; 2],
        mut arguments: [u64; N],
    ) -> Result<()> {
        let mut pointers =
            arguments.each_mut().map(|word| std::ptr::from_mut(word).cast::<c_void>());
        let pointers = if N == 0 { null_mut() } else { pointers.as_mut_ptr() };
        let none = null_mut();
        // SAFETY: the caller's promise; the driver copies the arguments before it returns.
        unsafe {
            call!(cuLaunchKernel(self.0, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, none))
        }
    }
}

impl Pinned {
    pub(super) fn new(context: &Context, words: usize) -> Result<Self> {
        let mut device_address = 0;
        // SAFETY: the pointers are to locals, and only the new allocation is written.
        let make = |host: &mut *mut c_void| unsafe {
            call!(cuMemHostAlloc(host, words * 8, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            host.write_bytes(0, words * 8);
            call!(cuMemHostGetDevicePointer_v2(&mut device_address, *host, 0))
        };
        // SAFETY: the memory is ours, and whoever gave it to a kernel has waited for that.
        let host = Owned::new(context.clone(), make, |host| unsafe { call!(cuMemFreeHost(host)) })?;
        Ok(Self { host, words, device_address })
    }

    pub(super) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the allocation is aligned, zeroed and this long, and `self` keeps it alive.
        unsafe { std::slice::from_raw_parts(self.host.raw.cast(), self.words) }
    }

    #[cfg(feature = "profile")]
    pub(super) fn retire(&mut self) -> Resource {
        self.words = 0;
        Resource::Pinned(self.host.give_up())
    }
}
