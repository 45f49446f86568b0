//! Scopes as NVTX ranges, for Nsight Systems and Nsight Compute.

use std::cell::RefCell;
use std::ffi::CString;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use nvtx::{LocalRange, Str};

/// The most ranges that a thread has open. It bounds the work of a guard that drops out of order.
const DEEPEST: usize = 64;

/// Whether a tool listens. NVTX finds its tool by this variable too, and only once.
#[inline]
pub(super) fn is_attached() -> bool {
    const UNREAD: u8 = 2;
    // Not a `LazyLock`, which a forked child could inherit locked.
    static ATTACHED: AtomicU8 = AtomicU8::new(UNREAD);
    #[cold]
    fn read() -> bool {
        let is_attached = std::env::var_os("NVTX_INJECTION64_PATH").is_some();
        ATTACHED.store(is_attached.into(), Relaxed);
        is_attached
    }
    let known = ATTACHED.load(Relaxed);
    known != 0 && (known != UNREAD || read())
}

struct Pushed {
    guard: Weak<()>,
    label: Str,
    range: Option<LocalRange>,
}

thread_local! {
    /// This thread's ranges, the outermost first.
    static STACK: RefCell<Vec<Pushed>> = const { RefCell::new(Vec::new()) };
}

/// A push/pop range, which only its own thread can pop. If it drops on another, as a span's entry
/// may, it ends when its own thread next begins or ends a range.
pub(super) struct Range(Option<Arc<()>>);

impl Range {
    /// `None` beyond [`DEEPEST`], and while the thread's locals are being destroyed.
    pub(super) fn push(label: &str) -> Option<Self> {
        // ncu's filters do not match a range that has a wide string.
        let label = Str::Ascii(CString::new(label.replace('\0', "")).ok()?);
        let push = |stack: &RefCell<Vec<Pushed>>| {
            let mut stack = stack.borrow_mut();
            pop_ended(&mut stack);
            if stack.len() == DEEPEST {
                return None;
            }
            let guard = Arc::new(());
            let range = Some(LocalRange::new(label.clone()));
            stack.push(Pushed { guard: Arc::downgrade(&guard), range, label });
            Some(Self(Some(guard)))
        };
        STACK.try_with(push).ok()?
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        self.0 = None;
        let _ = STACK.try_with(|stack| pop_ended(&mut stack.borrow_mut()));
    }
}

/// NVTX can only pop the innermost range. Where guards drop out of order, the ranges inside one
/// that has ended are popped with it and pushed again.
fn pop_ended(stack: &mut Vec<Pushed>) {
    let has_ended = |pushed: &Pushed| pushed.guard.strong_count() == 0;
    let Some(at) = stack.iter().position(has_ended) else { return };
    stack[at..].iter_mut().for_each(|pushed| pushed.range = None);
    stack.extract_if(at.., |pushed| has_ended(pushed)).for_each(drop);
    for inner in &mut stack[at..] {
        inner.range = Some(LocalRange::new(inner.label.clone()));
    }
}
