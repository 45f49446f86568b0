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

impl Handles {
    #[cfg(feature = "profile")]
    pub(crate) fn are_held(self) -> bool {
        lock(&HELD).contains_key(&self)
    }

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
