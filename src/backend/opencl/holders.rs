//! The queues that the crate has retained. A program may make any number of timelines for one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::queue::Queue;
use crate::sync::lock;

static HELD: Mutex<BTreeMap<Handles, Vec<Weak<Queue>>>> = Mutex::new(BTreeMap::new());

/// The addresses of a context and of a queue in it. Either may have been released, so they are
/// only ever compared, and never given to the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handles {
    pub(super) context: isize,
    pub(super) queue: usize,
}

/// Whether the crate has retained a queue in the context, other than a profiler's private one.
#[cfg(feature = "profile")]
pub(super) fn any_in(context: isize) -> bool {
    let all = Handles { context, queue: 0 }..=Handles { context, queue: usize::MAX };
    let queues: Vec<_> =
        lock(&HELD).range(all).flat_map(|(_, all)| all).filter_map(Weak::upgrade).collect();
    queues.iter().any(|queue| !queue.is_private)
}

impl Handles {
    /// The queue at these addresses, if the crate has retained it.
    pub(super) fn upgrade(self) -> Option<Arc<Queue>> {
        lock(&HELD).get(&self)?.iter().find_map(Weak::upgrade)
    }
}

/// A queue's entry in the list, which it removes as it drops.
#[derive(Debug)]
pub(crate) struct Holder(pub Handles);

/// Shares a queue, and lists it for as long as it lives.
pub(super) fn register(queue: Queue) -> Arc<Queue> {
    let queue = Arc::new(queue);
    lock(&HELD).entry(queue.holder.0).or_default().push(Arc::downgrade(&queue));
    queue
}

impl Drop for Holder {
    fn drop(&mut self) {
        let mut held = lock(&HELD);
        let Some(queues) = held.get_mut(&self.0) else { return };
        queues.retain(|queue| queue.strong_count() > 0);
        if queues.is_empty() {
            held.remove(&self.0);
        }
    }
}
