//! An OpenCL library that does what real ones may but PoCL does not. `mock.rs` builds it.
//!
//! A queue's handle is its properties, as is its device's, and an event's is its number from one. A
//! command ends only once it is flushed or waited for, at 1,000 ns times its number.
#![allow(non_snake_case)]

mod books;

use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use books::Books;

const CL_DEVICE_VENDOR_ID: u32 = 0x1001;
const CL_QUEUE_CONTEXT: u32 = 0x1090;
const CL_EVENT_COMMAND_QUEUE: u32 = 0x11d0;
const CL_EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11d3;
const IN_ORDER: u64 = 2;
const CL_OUT_OF_HOST_MEMORY: i32 = -6;

static BOOKS: LazyLock<Mutex<Books>> = LazyLock::new(Mutex::default);
/// When each command was enqueued, and whether it is a fill.
static COMMANDS: Mutex<Vec<(Instant, bool)>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn swap_books(books: &mut Books) {
    std::mem::swap(books, &mut BOOKS.lock().unwrap());
}

fn call(work: impl FnOnce(&mut Books)) -> i32 {
    let books = &mut *BOOKS.lock().unwrap();
    books.fuse -= 1;
    if books.fuse == 0 {
        return CL_OUT_OF_HOST_MEMORY;
    }
    work(books);
    0
}

fn queue_call(queue: u64, work: impl FnOnce(&mut Books)) -> i32 {
    call(|books| {
        books.in_order_queue_calls += usize::from(queue == IN_ORDER);
        work(books);
    })
}

/// The context and the command's type are zero.
fn event_info(books: &Books, event: usize, name: u32) -> i64 {
    match name {
        CL_EVENT_COMMAND_EXECUTION_STATUS if event <= books.ended => books.outcome.into(),
        CL_EVENT_COMMAND_EXECUTION_STATUS => 3,
        CL_EVENT_COMMAND_QUEUE => IN_ORDER as i64,
        _ => 0,
    }
}

fn enqueue(event: &mut usize, is_fill: bool) -> i32 {
    call(|books| {
        books.references += 1;
        books.enqueued += 1;
        *event = books.enqueued;
        COMMANDS.lock().unwrap().push((Instant::now(), is_fill));
    })
}

fn stamp(books: &Books, event: usize, stage: usize) -> u64 {
    let commands = COMMANDS.lock().unwrap();
    let (enqueued, is_fill) = commands[event - 1];
    if books.stamps != [0; 4] {
        books.stamps[stage]
    } else if let Some(steps) =
        ((enqueued - commands[0].0).as_nanos() as u64).checked_div(books.step)
    {
        (steps + 1) * books.step
    } else {
        (event as u64 * 1000).wrapping_add_signed(if is_fill { books.skew[stage] } else { 0 })
    }
}

fn release() -> i32 {
    BOOKS.lock().unwrap().references -= 1;
    // opencl3's own objects would panic at this.
    CL_OUT_OF_HOST_MEMORY
}

#[unsafe(no_mangle)]
extern "C" fn clCreateBuffer(_: usize, _: u64, _: usize, _: usize, answer: &mut i32) -> usize {
    *answer = call(|books| books.references += 1);
    1
}

macro_rules! export {
    ($($name:ident $arguments:tt => $answer:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $arguments -> i32 { $answer }
    )*};
}

export! {
    clGetCommandQueueInfo(queue: u64, name: u32, _: usize, out: &mut u64) =>
        queue_call(queue, |_| *out = if name == CL_QUEUE_CONTEXT { 0 } else { queue });
    // The resolution is left at zero.
    clGetDeviceInfo(_: usize, name: u32, _: usize, out: &mut u32) =>
        call(|books| *out = if name == CL_DEVICE_VENDOR_ID { books.vendor } else { 0 });
    clGetContextInfo(_: usize, _: u32, _: usize, devices: &mut u32) =>
        call(|books| *devices = if books.has_one_device { 1 } else { 2 });
    clRetainCommandQueue(queue: u64) => queue_call(queue, |books| books.references += 1);
    clRetainEvent() => call(|books| books.references += 1);
    clReleaseCommandQueue() => release();
    clReleaseEvent() => release();
    clEnqueueMarkerWithWaitList(_: usize, _: u32, _: usize, event: &mut usize) =>
        enqueue(event, false);
    clEnqueueBarrierWithWaitList(_: usize, _: u32, _: usize, event: &mut usize) =>
        enqueue(event, false);
    clReleaseMemObject() => release();
    clEnqueueFillBuffer(
        _: usize, _: usize, _: usize, _: usize, _: usize, _: usize, _: u32, _: usize, event: &mut usize
    ) => enqueue(event, true);
    clFlush(queue: u64) => queue_call(queue, |books| books.ended = books.enqueued);
    clWaitForEvents() => call(|books| {
        books.waits += 1;
        books.ended = books.enqueued;
    });
    clGetEventInfo(event: usize, name: u32, size: usize, out: *mut u8) => call(|books| {
        // SAFETY: the caller has room for `size` bytes, and asks for no more than eight.
        unsafe { out.copy_from(event_info(books, event, name).to_le_bytes().as_ptr(), size) }
    });
    clGetEventProfilingInfo(event: usize, name: u32, _: usize, out: &mut u64) =>
        call(|books| *out = stamp(books, event, name as usize - 0x1280));
}
