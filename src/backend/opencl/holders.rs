//! Which queues the program still times. It may make any number of timelines for one.

use std::collections::BTreeMap;
use std::sync::Mutex;

use opencl3::types::cl_command_queue;

use crate::sync::lock;

static COUNTS: Mutex<BTreeMap<Handles, usize>> = Mutex::new(BTreeMap::new());

/// A context and a queue in it, neither of them retained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handles(isize, usize);

impl Handles {
    pub(crate) fn are_held(self) -> bool {
        lock(&COUNTS).contains_key(&self)
    }
}

/// Counts as long as it lives.
#[derive(Debug)]
pub(crate) struct Holder(pub Handles);

impl Holder {
    pub(super) fn of(context: isize, queue: cl_command_queue) -> Self {
        let handles = Handles(context, queue.addr());
        *lock(&COUNTS).entry(handles).or_default() += 1;
        Self(handles)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let mut counts = lock(&COUNTS);
        if let Some(count @ 2..) = counts.remove(&self.0) {
            counts.insert(self.0, count - 1);
        }
    }
}
