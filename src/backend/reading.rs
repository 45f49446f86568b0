//! A driver's `f32` milliseconds between two events.

use std::time::Duration;

use crate::error::{Error, Result};

/// The signed distance from one event to another.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub nanos: i64,
}

impl Reading {
    #[inline]
    pub(super) fn new(milliseconds: f32) -> Result<Self> {
        // The cast cuts towards zero, so this rounds. `round` would be a call into libm.
        let nanos = f64::from(milliseconds) * 1e6 + 0.5f64.copysign(milliseconds.into());
        if nanos.abs() < i64::MAX as f64 {
            Ok(Self { nanos: nanos as i64 })
        } else {
            Err(Error::InvalidReading { milliseconds })
        }
    }

    #[inline]
    pub(crate) fn forward(self) -> Result<Duration> {
        let by = Duration::from_nanos(self.nanos.unsigned_abs());
        if self.nanos < 0 { Err(Error::reversed(by)) } else { Ok(by) }
    }
}
