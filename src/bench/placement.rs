//! What cold work that writes owes to where its buffers lie.
//!
//! On an H200, three MiB in ten hold a spot where a write that misses L2 takes about 0.6 µs longer.
//! Work whose last writes meet one ends that much later, with no flush or gate too. So its reading
//! is true, but the same work on another buffer, or in another process, can read differently.

/// The nanoseconds within which two such readings say nothing of the work. This has room for the
/// error of their [balances](super::balance) too.
pub(super) const ERROR: f64 = 1_000.0;

pub(super) const REASON: &str = "a buffer's address can cost cold work that writes up to 1 µs";
