//! A context as the profiler uses it.

use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUstreamCaptureStatus as Status;

use super::borrowed::is_borrowed;
use super::event::Event;
use super::handles::SharedContext;
use super::stamp::Ring;
use super::stream::capture_status;
use super::sync_point::PrivateStream;
use crate::backend::profile::{self, Capture, ClockId, StampRing, SyncPoint, SyncSource};
use crate::backend::{Mark, ProfiledBackend, StreamRef};
use crate::error::Result;

impl ProfiledBackend for CudaStream {
    #[inline]
    fn id(&self) -> Option<(ClockId, usize)> {
        Some(([self.context().cu_ctx().addr(), 0], self.cu_stream().addr()))
    }

    fn open_device(&self) -> Result<Option<Arc<dyn profile::Device>>> {
        let shared = SharedContext::of(self.context())?;
        Ok(Some(Arc::new(Device { private: OnceLock::new(), shared })))
    }

    fn has_kernel_records(&self) -> bool {
        true
    }

    #[cfg(feature = "cupti")]
    fn number(&self) -> Option<crate::backend::kernels::StreamNumber> {
        super::cupti::number_of(self)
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

    fn shares_marks(&self) -> bool {
        true
    }

    fn queues(&self) -> Option<usize> {
        let chosen = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").unwrap_or_default();
        Some(chosen.parse().unwrap_or(8).clamp(1, 32))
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

    fn is_borrowed(&self) -> bool {
        is_borrowed(self.shared.context.handle())
    }

    fn load_stamps(&self, cells: usize, slots: usize) -> Result<Option<Arc<dyn StampRing>>> {
        Ok(Some(Arc::new(Ring::load(self.shared.clone(), cells, slots)?)))
    }
}

impl SyncSource for Device {
    fn new_mark(&self) -> Result<Mark> {
        Event::new(self.shared.context.clone()).map(Mark::Cuda)
    }

    fn sync_point(&self, mark: &mut Mark) -> Result<SyncPoint> {
        let private = self.private.get_or_init(|| PrivateStream::new(self.shared.context.clone()));
        private.as_ref().map_err(Clone::clone)?.sync_point(mark, || Ok(()))
    }
}
