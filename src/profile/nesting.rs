//! The scopes that are open on this thread.

use std::cell::RefCell;
use std::sync::Arc;

use super::Kind;
use super::tree::{Covered, Node};
use crate::backend::host::thread_number;
use crate::output::trace::Track;

/// Scopes nest only within one family: a profiler's direct scopes, or its captured ones. A replay
/// does not run inside the scope that was open around its capture.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Family {
    profiler: usize,
    captured: bool,
}

impl Family {
    pub(super) fn new<T>(profiler: &Arc<T>, kind: Kind) -> Self {
        Self { profiler: Arc::as_ptr(profiler).addr(), captured: kind == Kind::Graph }
    }
}

/// What an open scope means for those inside it.
#[derive(Clone)]
pub(super) enum Parent {
    Node(Arc<Node>),
    NotSampled,
    /// There was no room for its label, so there is none for theirs.
    Unlabelled,
}

struct Frame {
    number: u64,
    family: Family,
    parent: Parent,
    /// The track that times it, with 0 for the host. `None` if it is not timed.
    track: Option<u64>,
    covered: Option<Covered>,
}

pub(super) struct Thread {
    track: Arc<Track>,
    /// Room to format labels in.
    pub buffer: String,
    frames: Vec<Frame>,
    pushed: u64,
}

thread_local!(static THREAD: RefCell<Thread> = RefCell::new(Thread::new()));

/// `None` only while the thread's locals are being destroyed. `work` must not run user code, which
/// could open a scope.
#[inline(always)]
pub(super) fn with<T>(work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    THREAD.try_with(|thread| work(&mut thread.borrow_mut())).ok()
}

/// Opens a frame, and gives its number.
#[inline]
pub(super) fn push(family: Family, parent: Parent, track: Option<u64>) -> Option<u64> {
    with(|Thread { frames, pushed, .. }| {
        *pushed += 1;
        frames.push(Frame { number: *pushed, family, parent, track, covered: None });
        *pushed
    })
}

pub(super) fn track() -> Arc<Track> {
    with(|thread| thread.track.clone()).unwrap_or_else(|| Track::new("exiting thread".into()))
}

impl Thread {
    fn new() -> Self {
        let name = std::thread::current().name().map(str::to_owned);
        let track = Track::new(name.unwrap_or_else(|| format!("thread {}", thread_number())));
        Self { track, buffer: String::new(), frames: Vec::new(), pushed: 0 }
    }

    #[inline]
    pub(super) fn parent(&self, family: Family) -> Option<Parent> {
        self.frames.iter().rfind(|frame| frame.family == family).map(|frame| frame.parent.clone())
    }

    /// Closes a frame, which need not be the last. Gives what its children cover of it, and what
    /// it covers in turn.
    #[inline]
    pub(super) fn remove(&mut self, number: u64) -> Option<[Option<Covered>; 2]> {
        let index = self.frames.iter().rposition(|frame| frame.number == number)?;
        let frame = self.frames.remove(index);
        let enclosing = self.frames[..index].iter_mut().rfind(|outer| {
            outer.family == frame.family && outer.track.is_some() && outer.track == frame.track
        });
        Some([frame.covered, enclosing.map(|outer| outer.covered.get_or_insert_default().clone())])
    }
}
