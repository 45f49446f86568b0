//! The OpenCL back end.
//!
//! It calls opencl3's free functions and owns the handles itself, because opencl3's objects panic
//! where their release fails.

mod commands;
#[cfg(feature = "profile")]
mod device;
pub(crate) mod event;
pub(crate) mod queue;
mod stamps;

use std::sync::Arc;
use std::time::Duration;

use super::Backend;
use super::bench::Parts;
use crate::error::{Error, OpenClError, Result};
use crate::output::card::Card;
use event::Event;
use queue::Queue;

pub(crate) type Stream = Arc<Queue>;

impl Backend for Stream {
    type Mark = Event;

    const IS_NATIVE: bool = false;

    fn resolution(&self) -> Option<Duration> {
        self.resolution
    }

    fn new_mark(&self) -> Result<Event> {
        Ok(Event::new(self.clone()))
    }

    fn can_record(&self, event: &Event) -> bool {
        event.is_for(self)
    }

    fn record(&self, event: &mut Event) -> Result<()> {
        if self.can_record(event) { event.record() } else { Err(Error::DifferentClocks) }
    }

    fn reference_work(&self) -> Result<Option<Event>> {
        Event::of_fill(self.clone()).map(Some)
    }

    fn card(&self) -> Result<Option<Card>> {
        Ok(None)
    }

    fn bench_parts(&self, _: bool) -> Result<Parts<'_>> {
        let what = "`Bench` cannot gate an OpenCL queue; time it with `GpuTimer` or a `Tag`";
        Err(Error::Unsupported { what })
    }
}

/// Names the call in its error.
fn failed(call: &'static str) -> impl Fn(i32) -> Error {
    move |code| Error::OpenCl { call, source: OpenClError(code) }
}
