//! Whether a timeline's clock can be trusted.
//!
//! A device can claim to have timestamps and still give wrong ones. [`clock`] finds out in about a
//! quarter of a second, and a [`Survey`] prints the results for several clocks as one table. The
//! [manual](crate::manual::check) explains what is checked.

mod sampler;
mod survey;
mod verdict;

pub use sampler::clock;
pub use survey::Survey;
pub use verdict::{Failure, Health};
