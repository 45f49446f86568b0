//! Kernel records from CUPTI, NVIDIA's profiling library.
//!
//! CUPTI takes one subscriber for each process, so all listeners share one session, which lasts
//! from the first subscription to the end of the last.

mod buffers;
mod callbacks;
mod graphs;
mod library;
mod listeners;
mod overhead;
mod records;

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED;
use cudarc::driver::{CudaContext, CudaStream, DriverError};

use super::card;
use super::driver::call;
use crate::backend::host;
use crate::backend::kernels::{Listener, Overhead, StreamNumber, Tracer};
use crate::error::{Error, Result};
use crate::output::card::Card;
use crate::sync::lock;
use library::{Cupti, Subscriber, cupti};
use overhead::Probe;

const ATTRIBUTE_PER_THREAD_BUFFERS: u32 = 9;
/// CUDA 12.3, which brought that attribute.
const VERSION_WITH_PER_THREAD_BUFFERS: u32 = 21;
const FLUSH_FORCED: u32 = 1;

/// Held while a session starts or stops, which may wait. So no callback takes it.
static SESSION: Mutex<Option<Subscriber>> = Mutex::new(None);
/// Only the first session can measure it, since a part of it stays.
static OVERHEAD: OnceLock<Option<Overhead>> = OnceLock::new();

pub(crate) struct Subscription {
    cupti: &'static Cupti,
    listener: Arc<dyn Listener>,
}

impl Subscription {
    pub(crate) fn new(listener: Arc<dyn Listener>) -> Result<Self> {
        let cupti = Cupti::load()?;
        let mut session = lock(&SESSION);
        let probe = OVERHEAD.get().is_none().then(Probe::new).flatten();
        if session.is_none() {
            *session = Some(start(cupti)?);
        }
        listeners::add(&listener);
        OVERHEAD.get_or_init(|| probe?.overhead(cupti));
        drop(session);
        graphs::announce_captures();
        listener.delivered(buffers::delivered());
        Ok(Self { cupti, listener })
    }
}

impl Tracer for Subscription {
    fn cards(&self) -> Vec<Option<Card>> {
        let count = CudaContext::device_count().unwrap_or(0);
        (0..count as usize).map(|ordinal| card::of_ordinal(ordinal).ok()).collect()
    }

    fn overhead(&self) -> Option<Overhead> {
        *OVERHEAD.get()?
    }

    fn flush(&self) {
        // SAFETY: the call takes no pointer.
        let flushed = unsafe { cupti!(self.cupti, cuptiActivityFlushAll(0)) };
        if let Err(error) = flushed {
            self.listener.faulted(error);
        }
        // A fault shows in no record. This call tells of one in the thread's context, and unlike
        // most it does not wait behind another thread's blocked launch.
        // SAFETY: the pointers are to temporaries.
        match unsafe { call!(cuCtxGetStreamPriorityRange(&mut 0, &mut 0)) } {
            // A context that the program has finished with can stay current.
            Err(Error::Driver { source: DriverError(CUDA_ERROR_CONTEXT_IS_DESTROYED), .. }) => {}
            Err(error) if error.is_fatal() => self.listener.faulted(error),
            _ => {}
        }
    }

    fn force_flush(&self) {
        // SAFETY: the call takes no pointer.
        let _ = unsafe { cupti!(self.cupti, cuptiActivityFlushAll(FLUSH_FORCED)) };
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // A callback can hold a profiler's last reference. CUPTI cannot be stopped from there, so
        // the session then lasts until another subscription ends it.
        let mut session = (!listeners::is_in_callback()).then(|| lock(&SESSION));
        listeners::remove(&self.listener);
        let is_last = listeners::listeners().is_empty();
        if let Some(subscriber) = session.as_mut().and_then(|session| session.take_if(|_| is_last))
        {
            stop(self.cupti, subscriber);
        }
    }
}

pub(crate) fn number_of(stream: &CudaStream) -> Option<StreamNumber> {
    let cupti = Cupti::get()?;
    let context = stream.context();
    let handles = (context.cu_ctx().cast(), stream.cu_stream().cast());
    let mut id = 0;
    // SAFETY: the stream and its context are alive, and the pointer is to a local.
    unsafe { cupti!(cupti, cuptiGetStreamIdEx(handles.0, handles.1, 0, &mut id)) }.ok()?;
    Some(StreamNumber { device: context.ordinal() as u32, id })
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
            let mut off = 0_u8;
            let off = (&raw mut off).cast();
            cupti!(cupti, cuptiActivitySetAttribute(ATTRIBUTE_PER_THREAD_BUFFERS, &mut 1, off))?;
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
