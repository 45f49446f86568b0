//! Copies of kernels' symbols, since the driver's own go with their modules.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;

/// For each thread.
const MOST_KNOWN: usize = 1_024;

/// By the address of the driver's own, which a later kernel's may have too.
type Known = RefCell<BTreeMap<usize, Arc<CString>>>;

thread_local!(static KNOWN: Known = const { RefCell::new(BTreeMap::new()) });

/// A copy that the launches of one kernel share. `None` on a thread that is ending.
pub(super) fn shared(symbol: &CStr) -> Option<Arc<CString>> {
    let find = |known: &Known| {
        let mut known = known.borrow_mut();
        if known.len() > MOST_KNOWN {
            known.clear();
        }
        let copy = known.entry(symbol.as_ptr().addr()).or_default();
        if copy.as_c_str() != symbol {
            *copy = Arc::new(symbol.into());
        }
        copy.clone()
    };
    KNOWN.try_with(find).ok()
}
