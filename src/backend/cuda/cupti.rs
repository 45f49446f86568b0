//! Kernel records from CUPTI, NVIDIA's profiling library.
//!
//! CUPTI takes one subscriber for each process, so all listeners share one session, which lasts
//! from the first subscription to the end of the last.

mod buffers;
mod callbacks;
mod flusher;
mod gate;
mod graphs;
mod leaving;
mod library;
mod listeners;
mod overhead;
mod records;
mod roles;
mod sampling;
mod symbols;
mod under_way;

use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::thread;

use cudarc::driver::sys::CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED;
use cudarc::driver::{CudaContext, CudaStream, DriverError};

use super::card;
use super::driver::call;
use crate::backend::host;
use crate::backend::kernels::{Listener, Overhead, StreamNumber, Tracer};
use crate::error::{Error, Result};
use crate::output::card::Card;
use leaving::{PATIENCE, Patience, Stays};
use library::{Cupti, Subscriber, cupti};
use overhead::Probe;

const ATTRIBUTE_PER_THREAD_BUFFERS: u32 = 9;
/// CUDA 12.3, which brought that attribute.
const VERSION_WITH_PER_THREAD_BUFFERS: u32 = 21;
const FLUSH_FORCED: u32 = 1;

/// Written while a session starts or stops, which may wait. So no callback waits for it.
static SESSION: RwLock<Option<(&Cupti, Subscriber)>> = RwLock::new(None);
/// Only the first session can measure it, since a part of it stays where CUPTI does.
static OVERHEAD: OnceLock<Option<Overhead>> = OnceLock::new();

pub(crate) struct Subscription {
    cupti: &'static Cupti,
    listener: Arc<dyn Listener>,
}

impl Subscription {
    pub(crate) fn new(listener: Arc<dyn Listener>) -> Result<Self> {
        Cupti::require_support()?;
        let mut session = SESSION.write().unwrap_or_else(PoisonError::into_inner);
        gate::reset();
        let probe = OVERHEAD.get().is_none().then(Probe::new).flatten();
        let (cupti, subscriber) = match *session {
            Some(running) => running,
            None => *session.insert(start()?),
        };
        listeners::add(&listener);
        OVERHEAD.get_or_init(|| probe?.overhead(cupti));
        sampling::reset(cupti, subscriber);
        drop(session);
        graphs::announce_captures();
        listener.delivered(buffers::delivered());
        Ok(Self { cupti, listener })
    }

    /// A fault shows in no record. This call tells of one in the thread's context, and unlike
    /// most it does not wait behind another thread's blocked launch.
    fn look_for_fault(&self) {
        // SAFETY: the pointers are to temporaries.
        match unsafe { call!(cuCtxGetStreamPriorityRange(&mut 0, &mut 0)) } {
            // A context that the program has finished with can stay current.
            Err(Error::Driver { source: DriverError(CUDA_ERROR_CONTEXT_IS_DESTROYED), .. }) => {}
            Err(error) if error.is_fatal() => self.listener.faulted(error),
            _ => {}
        }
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
        in_session(sampling::start_over);
        if let Err(error) = self.cupti.flush() {
            self.listener.faulted(error);
        }
        self.look_for_fault();
    }

    fn try_flush(&self) {
        if flusher::flush(self.cupti, || true) {
            self.look_for_fault();
        }
    }

    fn force_flush(&self) {
        leaving::forbid("a kernel has not ended");
        // SAFETY: the call takes no pointer.
        let _ = unsafe { cupti!(self.cupti, cuptiActivityFlushAll(FLUSH_FORCED)) };
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        listeners::remove(&self.listener);
        // A callback can hold a profiler's last reference, and CUPTI cannot be stopped from there.
        match listeners::is_in_callback() {
            true => drop(thread::Builder::new().spawn(end_session)),
            false => end_session(),
        }
    }
}

pub(crate) fn find() -> Result<()> {
    Cupti::require_support().and_then(|()| Cupti::find(None).map(drop))
}

pub(crate) fn number_of(stream: &CudaStream) -> Option<StreamNumber> {
    let context = stream.context();
    let handles = (context.cu_ctx().cast(), stream.cu_stream().cast());
    let mut id = 0;
    // SAFETY: the stream and its context are alive, and the pointer is to a local.
    in_session(|cupti, _| unsafe {
        cupti!(cupti, cuptiGetStreamIdEx(handles.0, handles.1, 0, &mut id))
    })?
    .ok()?;
    Some(StreamNumber { device: context.ordinal() as u32, id })
}

/// `None` outside one, where a call would bring CUPTI back or meet it leaving.
fn in_session<T>(call: impl FnOnce(&Cupti, Subscriber) -> T) -> Option<T> {
    let session = SESSION.try_read().ok()?;
    session.map(|(cupti, subscriber)| call(cupti, subscriber))
}

fn start() -> Result<(&'static Cupti, Subscriber)> {
    let (cupti, subscriber) = Cupti::subscribe(callbacks::receive)?;
    let enabled = callbacks::enable(cupti, subscriber).and_then(|()| enable_records(cupti));
    enabled
        .map(|()| (cupti, subscriber))
        .inspect_err(|_| turn_off(cupti, subscriber, "it has failed to start before"))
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

fn disable_records(cupti: &Cupti) {
    for kind in records::KINDS {
        // SAFETY: the call takes no pointer.
        let _ = unsafe { cupti!(cupti, cuptiActivityDisable(kind)) };
    }
}

/// Unless it has a listener. **Waits**, as [`leaving::leave`] does.
fn end_session() {
    let mut session = SESSION.write().unwrap_or_else(PoisonError::into_inner);
    let Some((cupti, subscriber)) = session.filter(|_| listeners::listeners().is_empty()) else {
        return;
    };
    let warn = |reason| {
        log::warn!(target: "gpu_timer", "launches remain slower, since CUPTI cannot leave the process: {reason}");
    };
    let patience = Patience::new(PATIENCE);
    match leaving::leave(cupti, subscriber, &patience) {
        Ok(()) => {}
        Err(Stays::UntilAReplay) => {
            return log::info!(target: "gpu_timer", "CUPTI will try to leave the process later: at the next replay of a graph");
        }
        // Turning off would wait as long as that call does, so the session lasts until another ends it.
        Err(Stays::Because(_)) if !flusher::flush(cupti, || patience.is_over()) => {
            return warn("another thread is blocked in the driver");
        }
        Err(Stays::Because(reason) | Stays::WithRecordsOff(reason)) => {
            turn_off(cupti, subscriber, reason);
            warn(reason);
        }
    }
    *session = None;
    graphs::forget_all();
}

/// Leaves a part of CUPTI's cost for good.
fn turn_off(cupti: &Cupti, subscriber: Subscriber, reason: &'static str) {
    leaving::forbid(reason);
    disable_records(cupti);
    // SAFETY: the subscriber is live, and is not used again.
    unsafe {
        let _ = cupti!(cupti, cuptiActivityFlushAll(FLUSH_FORCED));
        let _ = cupti!(cupti, cuptiUnsubscribe(subscriber));
    }
}
