//! Kernel records from CUPTI, NVIDIA's profiling library.
//!
//! CUPTI takes one subscriber for each process, so all listeners share one session, which lasts
//! from the first subscription to the end of the last.

mod buffers;
mod callbacks;
mod graphs;
mod library;
mod records;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex};

use cudarc::driver::CudaStream;

use super::driver::call;
use crate::backend::host;
use crate::backend::kernels::{Listener, Stream, Tracer};
use crate::error::Result;
use crate::sync::lock;
use library::{Cupti, Subscriber, cupti};

const ATTRIBUTE_PER_THREAD_BUFFERS: u32 = 9;
/// CUDA 12.3, which brought that attribute.
const VERSION_WITH_PER_THREAD_BUFFERS: u32 = 21;
const FLUSH_FORCED: u32 = 1;

type Listeners = Arc<[Arc<dyn Listener>]>;

/// Held while a session starts or stops, which may wait. So no callback takes it.
static SESSION: Mutex<Option<Subscriber>> = Mutex::new(None);
/// Replaced whole, so that a callback holds no lock while it tells them.
static LISTENERS: LazyLock<Mutex<Listeners>> = LazyLock::new(Mutex::default);

thread_local!(static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

fn listeners() -> Listeners {
    lock(&LISTENERS).clone()
}

/// Runs the body of a callback. A panic that reached CUPTI would abort the program.
fn guarded(body: impl FnOnce()) {
    let outer = IS_IN_CALLBACK.replace(true);
    let _ = catch_unwind(AssertUnwindSafe(body));
    IS_IN_CALLBACK.set(outer);
}

pub(crate) struct Subscription {
    cupti: &'static Cupti,
    listener: Arc<dyn Listener>,
}

impl Subscription {
    pub(crate) fn new(listener: Arc<dyn Listener>) -> Result<Self> {
        let cupti = Cupti::load()?;
        let mut session = lock(&SESSION);
        if session.is_none() {
            *session = Some(start(cupti)?);
        }
        // In one step, since a subscription that drops in a callback does not hold the session.
        let mut all = lock(&LISTENERS);
        *all = all.iter().chain([&listener]).cloned().collect();
        drop(all);
        graphs::announce_captures();
        listener.delivered(buffers::delivered());
        Ok(Self { cupti, listener })
    }
}

impl Tracer for Subscription {
    fn is_inherited(&self) -> bool {
        self.cupti.is_inherited()
    }

    fn flush(&self) {
        if self.is_inherited() {
            return;
        }
        // SAFETY: the call takes no pointer.
        let flushed = unsafe { cupti!(self.cupti, cuptiActivityFlushAll(0)) };
        if let Err(error) = flushed {
            self.listener.faulted(error);
        }
        // A fault shows in no record. This call tells of one in the thread's context, and unlike
        // most it does not wait behind another thread's blocked launch.
        // SAFETY: the pointers are to temporaries.
        let asked = unsafe { call!(cuCtxGetStreamPriorityRange(&mut 0, &mut 0)) };
        if let Some(fault) = asked.err().filter(callbacks::is_fault) {
            self.listener.faulted(fault);
        }
    }

    fn force_flush(&self) {
        if self.is_inherited() {
            return;
        }
        // SAFETY: the call takes no pointer.
        let _ = unsafe { cupti!(self.cupti, cuptiActivityFlushAll(FLUSH_FORCED)) };
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        // A callback can hold a profiler's last reference. CUPTI cannot be stopped from there, so
        // the session then lasts until another subscription ends it.
        let mut session = (!IS_IN_CALLBACK.get()).then(|| lock(&SESSION));
        let mut all = lock(&LISTENERS);
        *all = all.iter().filter(|other| !Arc::ptr_eq(other, &self.listener)).cloned().collect();
        let is_last = all.is_empty();
        drop(all);
        if let Some(subscriber) = session.as_mut().and_then(|session| session.take_if(|_| is_last))
        {
            stop(self.cupti, subscriber);
        }
    }
}

pub(crate) fn number_of(stream: &CudaStream) -> Option<Stream> {
    let (cupti, context, mut id) = (Cupti::get()?, stream.context(), 0);
    let handles = (context.cu_ctx().cast(), stream.cu_stream().cast());
    // SAFETY: the stream and its context are alive, and the pointer is to a local.
    unsafe { cupti!(cupti, cuptiGetStreamIdEx(handles.0, handles.1, 0, &mut id)) }.ok()?;
    Some(Stream { device: context.ordinal() as u32, id })
}

fn start(cupti: &Cupti) -> Result<Subscriber> {
    let mut subscriber = 0;
    // SAFETY: the pointer is to a local, and the callback takes no user data.
    unsafe { cupti!(cupti, cuptiSubscribe(&mut subscriber, callbacks::receive, null_mut())) }?;
    let enabled = callbacks::enable(cupti, subscriber).and_then(|()| enable_records(cupti));
    enabled.map(|()| subscriber).inspect_err(|_| stop(cupti, subscriber))
}

fn enable_records(cupti: &Cupti) -> Result<()> {
    extern "C" fn now() -> u64 {
        host::nanos() as u64
    }
    // SAFETY: the pointers are to locals, of the attribute's size, and the callbacks are static.
    unsafe {
        // A thread that stopped launching would keep a buffer of its own back for good.
        if cupti.version >= VERSION_WITH_PER_THREAD_BUFFERS {
            let (mut size, mut off) = (1, 0_u8);
            let off = (&raw mut off).cast();
            cupti!(cupti, cuptiActivitySetAttribute(ATTRIBUTE_PER_THREAD_BUFFERS, &mut size, off))?;
        }
        cupti!(cupti, cuptiActivityRegisterTimestampCallback(now))?;
        cupti!(cupti, cuptiActivityRegisterCallbacks(buffers::lend, buffers::take_back))?;
        records::KINDS.into_iter().try_for_each(|kind| cupti!(cupti, cuptiActivityEnable(kind)))
    }
}

/// Does not wait. It never calls `cuptiFinalize`, after which a graph's next replay would fault.
fn stop(cupti: &Cupti, subscriber: Subscriber) {
    // SAFETY: the subscriber is live, and is not used again.
    unsafe {
        records::KINDS.into_iter().for_each(|kind| _ = cupti!(cupti, cuptiActivityDisable(kind)));
        let _ = cupti!(cupti, cuptiActivityFlushAll(FLUSH_FORCED));
        let _ = cupti!(cupti, cuptiUnsubscribe(subscriber));
    }
    graphs::forget_all();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_ends_at_its_callback() {
        extern "C" fn callback(was_inside: &mut bool) {
            guarded(|| {
                *was_inside = IS_IN_CALLBACK.get();
                panic!("in a callback");
            });
        }
        let mut was_inside = false;
        callback(&mut was_inside);
        assert!(was_inside && !IS_IN_CALLBACK.get());
    }
}
