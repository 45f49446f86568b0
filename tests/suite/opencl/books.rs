//! What a test sets and reads in `library.rs`, which is built with this file too.

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Books {
    pub references: i32,
    /// Zero, or the device's vendor.
    pub vendor: u32,
    pub enqueued: usize,
    pub ended: usize,
    /// The status of a command that has ended.
    pub outcome: i32,
    /// Added to the stamps of a fill.
    pub skew: [i64; 4],
    /// Unless zero, stamps are the host's time at the enqueue, rounded down to this.
    pub step: u64,
    /// Counts down with each call but a release. The call that takes it to zero fails.
    pub fuse: i32,
    /// How often the in-order queue was asked about, retained or flushed.
    pub in_order_queue_calls: usize,
    pub waits: usize,
    /// Stamps to give in place of the right ones, unless they are all zero.
    pub stamps: [u64; 4],
    /// Whether the context says so.
    pub has_one_device: bool,
}
