//! A named closure that measures something.

use std::fmt;

use super::name::{Axis, Name};
use crate::bench::{Bench, Measurement};

pub(super) type AnyResult<T> = Result<T, Box<dyn std::error::Error>>;

/// One case of a [`Suite`](super::Suite), to which axes can be added. No method waits.
///
/// An *axis* is a column of the group's table. A case is known by its group and its axes, in any
/// order, so no two cases may have the same.
pub struct SuiteCase<'a> {
    pub(super) name: Name,
    pub(super) measure: Box<dyn FnMut(Bench) -> AnyResult<Measurement> + 'a>,
}

impl SuiteCase<'_> {
    /// Adds an axis that says what the problem is, such as its size or its data type.
    ///
    /// Cases compete for "best" only where all their inputs are the same. The lines of a plot run
    /// along the first input, so give the size first.
    pub fn input(&mut self, name: impl Into<String>, value: impl fmt::Display) -> &mut Self {
        self.name.axes.push(Axis { name: name.into(), value: value.to_string(), is_input: true });
        self
    }

    /// Adds an axis that says how the problem is solved, such as the variant or the block size.
    pub fn choice(&mut self, name: impl Into<String>, value: impl fmt::Display) -> &mut Self {
        self.name.axes.push(Axis { name: name.into(), value: value.to_string(), is_input: false });
        self
    }
}

impl fmt::Debug for SuiteCase<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SuiteCase").field(&format_args!("{}", self.name)).finish()
    }
}
