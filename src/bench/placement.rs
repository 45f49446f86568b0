//! What cold work that writes owes to where its buffers lie.
//!
//! On an H200, about 30% of all 1 MiB ranges hold an address at which a write that misses L2 takes 0.6 µs
//! longer. Work whose last writes meet one ends that much later, with no flush or gate too. So its
//! reading is true, but the same work on another buffer, or in another process, can read differently.

use super::measurement::COLD_BY_WRITING;

pub(super) const REASON: &str = "a buffer's address can cost cold work that writes up to 1 µs";

/// The nanoseconds by which a reading may differ from another of the same work. The error of a
/// [balance](super::balance) is within that too.
///
/// Work that writes under about 100 KiB has a balance of zero, and hardly ever meets such an
/// address. A flush by writing has no balance to tell by.
pub(super) fn allowance(conditions: &str, flush_written: Option<f64>) -> f64 {
    let writes = flush_written.is_some_and(|share| share > 0.0);
    if writes || conditions.starts_with(COLD_BY_WRITING) { 1_000.0 } else { 0.0 }
}
