//! The installed OpenCL library, but with markers in place of barriers, so that later work can
//! overtake a tag. `.ci/opencl` builds it. Every other call is found in the library that it links.
#![allow(non_snake_case)]

#[link(name = "libOpenCL.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn clEnqueueMarkerWithWaitList(queue: usize, count: u32, list: usize, event: usize) -> i32;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clEnqueueBarrierWithWaitList(
    queue: usize,
    count: u32,
    list: usize,
    event: usize,
) -> i32 {
    // SAFETY: the two calls take the same arguments.
    unsafe { clEnqueueMarkerWithWaitList(queue, count, list, event) }
}
