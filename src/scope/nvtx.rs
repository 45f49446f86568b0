//! Scopes as NVTX ranges, for Nsight Systems and Nsight Compute.

use std::cell::RefCell;
use std::ffi::CString;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use nvtx::{LocalRange, Str};

/// The most ranges that a thread has open. It bounds the work of a guard that drops out of order.
const DEEPEST: usize = 64;

/// Whether a tool listens. NVTX finds its tool by this variable too, and only once.
#[inline]
pub(super) fn is_attached() -> bool {
    const UNREAD: u8 = 2;
    // Not a `LazyLock`, which a forked child could inherit locked.
    static ATTACHED: AtomicU8 = AtomicU8::new(UNREAD);
    match ATTACHED.load(Relaxed) {
        UNREAD => {
            let is_attached = std::env::var_os("NVTX_INJECTION64_PATH").is_some();
            ATTACHED.store(is_attached.into(), Relaxed);
            is_attached
        }
        known => known == 1,
    }
}

/// What a failing `Display` wrote will do, where `to_string` would panic.
pub(super) fn text(label: fmt::Arguments<'_>) -> String {
    let mut text = String::new();
    let _ = fmt::write(&mut text, label);
    text
}

struct Pushed {
    id: u64,
    label: Str,
    range: Option<LocalRange>,
}

thread_local! {
    /// This thread's ranges, the outermost first.
    static STACK: RefCell<Vec<Pushed>> = const { RefCell::new(Vec::new()) };
}

/// A push/pop range, which belongs to its thread as a scope does.
pub(super) struct Range(u64);

impl Range {
    /// `None` beyond [`DEEPEST`], and while the thread's locals are being destroyed.
    pub(super) fn push(label: &str) -> Option<Self> {
        // ncu's filters do not match a range that has a wide string.
        let label = Str::Ascii(CString::new(label.replace('\0', "")).ok()?);
        let push = |stack: &RefCell<Vec<Pushed>>| {
            let mut stack = stack.borrow_mut();
            if stack.len() == DEEPEST {
                return None;
            }
            let id = stack.last().map_or(0, |outer| outer.id + 1);
            stack.push(Pushed { id, range: Some(LocalRange::new(label.clone())), label });
            Some(Self(id))
        };
        STACK.try_with(push).ok()?
    }
}

impl Drop for Range {
    /// NVTX can only pop the innermost range. Where guards drop out of order, the ranges inside
    /// this one are popped with it and pushed again.
    fn drop(&mut self) {
        let _ = STACK.try_with(|stack| {
            let mut stack = stack.borrow_mut();
            let Some(at) = stack.iter().rposition(|pushed| pushed.id == self.0) else { return };
            stack[at..].iter_mut().for_each(|pushed| pushed.range = None);
            stack.remove(at);
            for inner in &mut stack[at..] {
                inner.range = Some(LocalRange::new(inner.label.clone()));
            }
        });
    }
}
