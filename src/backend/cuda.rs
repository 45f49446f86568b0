//! The CUDA back end.
//!
//! It calls `cudarc::driver::sys` and not the safe layer, whose calls change the thread's current
//! context and take the error that the application has parked there. It cannot see cudarc's
//! features, so it uses only items that exist under all of them.

mod bench;
pub(crate) mod borrowed;
pub(crate) mod buffer;
pub(crate) mod card;
pub(crate) mod context;
pub(crate) mod driver;
pub(crate) mod event;
mod fence;
mod memory;
mod module;
mod owned;
pub(crate) mod stream;
mod versioned;

#[cfg(feature = "profile")]
mod capture;
#[cfg(feature = "cupti")]
pub(super) mod cupti;
#[cfg(feature = "profile")]
mod device;
#[cfg(feature = "profile")]
mod handles;
#[cfg(feature = "profile")]
mod replays;
#[cfg(feature = "profile")]
pub(crate) mod retired;
#[cfg(feature = "profile")]
mod stamp;
#[cfg(feature = "profile")]
mod sync_point;

use std::time::Duration;

use cudarc::driver::CudaStream;

use super::Backend;
use super::bench::Parts;
use crate::error::Result;
use crate::output::card::Card;
use context::{Context, Retained};
use event::Event;

pub(crate) type Stream = Retained<CudaStream>;

impl Backend for CudaStream {
    type Mark = Event;

    const IS_NATIVE: bool = true;

    /// What NVIDIA documents for `cuEventElapsedTime`. The driver has no call that tells.
    fn resolution(&self) -> Option<Duration> {
        Some(Duration::from_nanos(500))
    }

    #[inline]
    fn is_per_thread(&self) -> bool {
        stream::is_per_thread(self)
    }

    fn new_mark(&self) -> Result<Event> {
        Event::new(Context::new(self.context())?)
    }

    #[inline]
    fn can_record(&self, event: &Event) -> bool {
        event.context().is(self.context())
    }

    #[inline]
    fn record(&self, event: &mut Event) -> Result<()> {
        event.record(self)
    }

    fn card(&self) -> Result<Option<Card>> {
        card::describe(self.context().cu_device()).map(Some)
    }

    fn bench_parts(&self, cold: bool) -> Result<Parts<'_>> {
        bench::parts(self, cold)
    }
}
