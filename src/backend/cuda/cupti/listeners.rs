//! Who hears from CUPTI's callbacks.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use crate::backend::fork::PerProcess;
use crate::backend::kernels::Listener;

type Listeners = Vec<Arc<dyn Listener>>;

/// Replaced whole, so that a callback holds no lock while it tells them.
static LISTENERS: PerProcess<ArcSwap<Listeners>> = PerProcess::new();

thread_local!(static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

pub(super) fn listeners() -> Guard<Arc<Listeners>> {
    LISTENERS.get().load()
}

pub(super) fn add(listener: &Arc<dyn Listener>) {
    LISTENERS.get().rcu(|all| Vec::from_iter(all.iter().chain([listener]).cloned()));
}

pub(super) fn remove(listener: &Arc<dyn Listener>) {
    let is_other = |other: &&Arc<dyn Listener>| !Arc::ptr_eq(other, listener);
    LISTENERS.get().rcu(|all| Vec::from_iter(all.iter().filter(is_other).cloned()));
}

pub(super) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

/// Runs the body of a callback. A panic that reached CUPTI would abort the program.
pub(super) fn guarded(body: impl FnOnce()) {
    let outer = IS_IN_CALLBACK.replace(true);
    let _ = catch_unwind(AssertUnwindSafe(body));
    IS_IN_CALLBACK.set(outer);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_ends_at_its_callback() {
        extern "C" fn callback(was_inside: &mut bool) {
            guarded(|| {
                *was_inside = IS_IN_CALLBACK.get();
                panic!("in a callback");
            });
        }
        let mut was_inside = false;
        callback(&mut was_inside);
        assert!(was_inside && !IS_IN_CALLBACK.get());
    }
}
