//! A context as the profiler uses it.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use cudarc::driver::sys::CUstreamCaptureStatus as Status;
use cudarc::driver::{CudaContext, CudaStream};

use super::context::{Context, Retained};
use super::event::Event;
use super::stamp::Ring;
use super::stream::capture_status;
use super::sync_point::{PrivateStream, event_of};
use crate::backend::profile::{self, Capture, ClockId, Stamps, SyncPoint, SyncSource};
use crate::backend::{Mark, ProfiledBackend, StreamRef};
use crate::error::Result;
use crate::sync::lock;

impl ProfiledBackend for CudaStream {
    #[inline]
    fn id(&self) -> Option<(ClockId, usize)> {
        Some(([self.context().cu_ctx().addr(), 0], self.cu_stream().addr()))
    }

    fn open_device(&self) -> Result<Option<Box<dyn profile::Device>>> {
        let shared = SharedContext::of(self.context())?;
        Ok(Some(Box::new(Device { private: OnceLock::new(), shared })))
    }

    fn has_kernel_records(&self) -> bool {
        true
    }

    #[inline]
    fn capture(&self) -> Result<Capture> {
        capture_status(self).map(|status| match status {
            Status::CU_STREAM_CAPTURE_STATUS_NONE => Capture::None,
            Status::CU_STREAM_CAPTURE_STATUS_ACTIVE => Capture::Active,
            Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED => Capture::Unusable,
        })
    }

    #[inline]
    fn record_uncaptured(&self, event: &mut Event) -> Result<()> {
        event.record_uncaptured(self)
    }
}

struct Device {
    /// Made for the first sync point, and a failure to make it is theirs alone.
    private: OnceLock<Result<PrivateStream>>,
    shared: Arc<SharedContext>,
}

impl profile::Device for Device {
    fn stream_name(&self) -> String {
        format!("GPU {} stream", self.shared.context.handle().ordinal())
    }

    fn ordinal(&self) -> Option<usize> {
        Some(self.shared.context.handle().ordinal())
    }

    fn shares_marks(&self) -> bool {
        true
    }

    #[inline]
    fn seen_through(&self, stream: StreamRef<'_>) {
        if let StreamRef::Cuda(stream) = stream
            && !Arc::ptr_eq(self.shared.context.handle(), stream.context())
        {
            self.shared.handles.add(stream.context());
        }
    }

    fn is_abandoned(&self) -> bool {
        self.shared.is_abandoned()
    }

    fn load_stamps(&self, cells: usize, slots: usize) -> Result<Option<Box<dyn Stamps>>> {
        Ok(Some(Box::new(Ring::load(self.shared.clone(), cells, slots)?)))
    }
}

impl SyncSource for Device {
    fn new_mark(&self) -> Result<Mark> {
        Event::new(self.shared.context.clone()).map(Mark::Cuda)
    }

    fn sync_point(&self, mark: &mut Mark) -> Result<SyncPoint> {
        let private = self.private.get_or_init(|| PrivateStream::new(self.shared.context.clone()));
        private.as_ref().map_err(Clone::clone)?.sync_point(event_of(mark)?, || Ok(()))
    }

    /// The clock's zero is the first sync point.
    fn device_time(&self, mark: &Mark, previous: Option<(&Mark, i64)>) -> Result<Option<i64>> {
        let (previous, time) = previous.unwrap_or((mark, 0));
        mark.locate(previous, Some(time))
    }
}

/// The one reference to a context that all of the process's profilers share, so that none takes
/// another's for the program's.
pub(super) struct SharedContext {
    pub context: Context,
    pub handles: Handles,
}

impl SharedContext {
    fn of(handle: &Arc<CudaContext>) -> Result<Arc<Self>> {
        static ALL: Mutex<Vec<(usize, Weak<SharedContext>)>> = Mutex::new(Vec::new());
        let (mut all, address) = (lock(&ALL), handle.cu_ctx().addr());
        let known = all.iter().find(|(at, _)| *at == address).and_then(|(_, one)| one.upgrade());
        let shared = match known {
            Some(shared) => shared,
            None => {
                let new =
                    Arc::new(Self { context: Context::new(handle)?, handles: Handles::default() });
                all.retain(|(_, other)| other.strong_count() > 0);
                all.push((address, Arc::downgrade(&new)));
                new
            }
        };
        shared.handles.add(handle);
        Ok(shared)
    }

    /// cudarc does not say when the program drops a context, so this counts who else holds it.
    pub(super) fn is_abandoned(&self) -> bool {
        self.handles.holders() == 1
    }
}

/// The cudarc handles known to share a context, which this does not keep alive.
///
/// Each was added while another lived, so a live one is never on a later context at the same address.
#[derive(Clone, Default)]
pub(super) struct Handles(Arc<Mutex<Vec<Weak<CudaContext>>>>);

impl Handles {
    fn add(&self, handle: &Arc<CudaContext>) {
        let mut known = lock(&self.0);
        if !known.iter().any(|known| known.as_ptr() == Arc::as_ptr(handle)) {
            known.retain(|known| known.strong_count() > 0);
            known.push(Arc::downgrade(handle));
        }
    }

    /// How many references keep the context alive.
    pub(super) fn holders(&self) -> usize {
        lock(&self.0).iter().map(Weak::strong_count).sum()
    }

    /// The context, if it still lives.
    pub(super) fn upgrade(&self) -> Option<Context> {
        let handle = Retained::new(lock(&self.0).iter().find_map(Weak::upgrade)?);
        Context::new(&handle).ok()
    }
}
