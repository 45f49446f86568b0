//! The HIP back end.

#[cfg(feature = "profile")]
mod device;
pub(crate) mod event;
mod runtime;

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::Backend;
use super::host::thread_number;
use crate::error::{Error, Result};
use crate::output::card::Card;
use event::Event;
use runtime::{Handle, Runtime, call};

const NULL_STREAM: Handle = 0;
const LEGACY_STREAM: Handle = 1;
const PER_THREAD_STREAM: Handle = 2;

/// A stream that its owner keeps alive.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    raw: Handle,
    device: c_int,
}

impl Stream {
    /// # Safety
    /// `raw` is a stream, which stays alive while the result is used.
    pub(crate) unsafe fn new(raw: *mut c_void) -> Result<Self> {
        // The two are one stream, and some calls crash on the legacy handle.
        let raw = match raw.expose_provenance() {
            LEGACY_STREAM => NULL_STREAM,
            raw => raw,
        };
        // SAFETY: the caller's promise.
        let device = unsafe { Runtime::get()?.device_of(raw) }?;
        Ok(Self { raw, device })
    }

    /// Runs `calls` where the handle means this stream.
    fn using<T: Send>(&self, calls: impl FnOnce(&Runtime) -> Result<T> + Send) -> Result<T> {
        let caller = thread_number();
        runtime::enter(|hip| match self.raw {
            PER_THREAD_STREAM if thread_number() != caller => Err(Error::Unsupported {
                what: "timing HIP 6's per-thread stream would erase an error that this thread \
                       has not read; call `hipGetLastError` first",
            }),
            ..=PER_THREAD_STREAM => hip.on_device(self.device, || calls(hip)),
            _ => calls(hip),
        })
    }

    /// Whether work queued now would join a graph, or break one.
    fn is_capturing(&self, hip: &Runtime) -> Result<bool> {
        /// The null stream's answer while a blocking stream captures.
        const CAPTURE_IMPLICIT: u32 = 906;
        let mut status = 0;
        // SAFETY: the stream is alive, and the pointer is to a local.
        match unsafe { call!(hip, hipStreamIsCapturing(self.raw, &mut status)) } {
            Err(Error::Hip { code: CAPTURE_IMPLICIT, .. }) => Ok(true),
            answer => answer.map(|()| status != 0),
        }
    }

    /// Records the event. The stream must not be capturing.
    fn queue(&self, hip: &Runtime, event: &Event) -> Result<()> {
        /// A prime, so that streams that take turns each get theirs.
        const FREE_EVERY: usize = 1021;
        static RECORDS: AtomicUsize = AtomicUsize::new(1);
        if RECORDS.fetch_add(1, Relaxed).is_multiple_of(FREE_EVERY) {
            // A failure that matters is the record's too.
            let _ = self.free_records(hip);
        }
        // SAFETY: both handles are alive.
        unsafe { call!(hip, hipEventRecord(event.raw, self.raw)) }
    }

    /// HIP keeps 1 KB for each record until the stream is given work or waited for, or is queried
    /// after a record with no fence. In relaxed mode, that query breaks no other stream's capture.
    fn free_records(&self, hip: &Runtime) -> Result<()> {
        const RELAXED: c_int = 2;
        let unfenced = Event::new(self.device, event::DISABLE_SYSTEM_FENCE)?;
        let mut mode = RELAXED;
        // SAFETY: both handles are alive, and the pointer is to a local.
        unsafe {
            call!(hip, hipEventRecord(unfenced.raw, self.raw))?;
            call!(hip, hipThreadExchangeStreamCaptureMode(&mut mode))?;
            (hip.hipStreamQuery)(self.raw);
            call!(hip, hipThreadExchangeStreamCaptureMode(&mut mode))
        }
    }
}

impl Backend for Stream {
    type Mark = Event;

    const IS_NATIVE: bool = true;

    /// What AMD documents for `hipEventElapsedTime`.
    fn resolution(&self) -> Option<Duration> {
        Some(Duration::from_micros(1))
    }

    fn is_per_thread(&self) -> bool {
        self.raw == PER_THREAD_STREAM
    }

    fn new_mark(&self) -> Result<Event> {
        Event::new(self.device, event::DEFAULT)
    }

    fn can_record(&self, event: &Event) -> bool {
        event.device == self.device
    }

    /// An event that is recorded in a capture goes on giving its old time, with no error.
    fn record(&self, event: &mut Event) -> Result<()> {
        self.using(|hip| match self.is_capturing(hip)? {
            true => Err(Error::Capturing),
            false => self.queue(hip, event),
        })
    }

    fn card(&self) -> Result<Option<Card>> {
        const CLOCK_RATE: c_int = 5;
        const MEMORY_BUS_WIDTH: c_int = 59;
        const MEMORY_CLOCK_RATE: c_int = 60;
        let release = std::fs::read_to_string("/sys/module/amdgpu/version").ok();
        runtime::enter(|hip| {
            let attribute = |which| {
                let mut value = 0;
                // SAFETY: the pointer is to a local.
                unsafe { call!(hip, hipDeviceGetAttribute(&mut value, which, self.device)) }
                    .map(|()| value.max(0) as u32)
            };
            let mut name = [0u8; 256];
            // SAFETY: the name has the room that the call is told of.
            unsafe { call!(hip, hipDeviceGetName(&mut name, 256, self.device)) }?;
            Ok(Some(Card {
                name: CStr::from_bytes_until_nul(&name)
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                driver: release.map(|release| release.trim().into()),
                api: format!("HIP {}.{}", hip.major, hip.minor),
                core_clock_mhz: attribute(CLOCK_RATE)? / 1000,
                memory_clock_mhz: attribute(MEMORY_CLOCK_RATE)? / 1000,
                memory_bus_bits: attribute(MEMORY_BUS_WIDTH)?,
                // HIP does not say how many transfers the memory makes in a cycle.
                peak_bytes_per_second: None,
            }))
        })
    }
}
