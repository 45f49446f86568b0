//! A thread's place in the tree, as a value that other threads can take up.

use std::sync::Arc;

use super::Recorder;
use super::frames::{Frames, Key, Stack};
use crate::backend::kernels::CapturedScope;
use crate::profile::model::Nesting;
use crate::profile::source::{Owner, ScopeId};

/// What a `Parent` holds. The default is what a thread has while no profiler is installed.
#[derive(Clone, Default)]
pub(crate) struct Position(Option<Arc<Innermost>>);

struct Innermost {
    profiler: u64,
    /// The top of each [`Stack`].
    frames: [(Option<ScopeId>, Nesting); 2],
    /// In kernel mode.
    owner: Owner,
    captured: Option<Arc<CapturedScope>>,
}

/// A position as one recorder sees it. That of another profiler is in no scope that it has seen.
#[derive(Clone, Copy)]
pub(super) struct Adoption<'a> {
    innermost: Option<&'a Innermost>,
    recorder: u64,
}

impl Position {
    pub(in crate::profile) fn of(recorder: &Recorder) -> Self {
        let open = &recorder.lock().frames;
        let frames = [Stack::Plain, Stack::Captured].map(|stack| {
            (open.top(stack).map(|top| (recorder.number, top.number)), open.nesting(stack).clone())
        });
        let owner = open.owner().clone();
        let captured = open.top(Stack::Plain).and_then(|top| top.captured.clone());
        Self(Some(Arc::new(Innermost { profiler: recorder.shared().id, frames, owner, captured })))
    }

    #[inline]
    pub(super) fn seen_by(&self, recorder: &Recorder) -> Adoption<'_> {
        let innermost = self.0.as_deref().filter(|at| at.profiler == recorder.shared().id);
        Adoption { innermost, recorder: recorder.number }
    }

    /// Opens frames that stand in for this position.
    pub(in crate::profile) fn enter(&self, recorder: Arc<Recorder>) -> Adopted {
        let adoption = self.seen_by(&recorder);
        let mut state = recorder.lock();
        let frames = [Stack::Plain, Stack::Captured].map(|stack| {
            let key = state.frames.push(stack, adoption.nesting(stack).clone());
            adoption.adopt(&mut state.frames, key, stack);
            state.frames.get_mut(key).is_stand_in = true;
            key
        });
        recorder.unlock(state, None);
        Adopted { frames, recorder }
    }
}

impl<'a> Adoption<'a> {
    #[inline]
    fn parent(self, stack: Stack) -> Option<ScopeId> {
        self.innermost?.frames[stack as usize].0
    }

    #[inline]
    pub(super) fn nesting(self, stack: Stack) -> &'a Nesting {
        self.innermost.map_or(&Nesting::Unseen, |innermost| &innermost.frames[stack as usize].1)
    }

    /// Makes this the parent of a frame that has just been pushed.
    #[inline]
    pub(super) fn adopt(self, frames: &mut Frames, key: Key, stack: Stack) {
        let below = frames.number_below(key).map(|number| (self.recorder, number));
        let frame = frames.get_mut(key);
        frame.is_detached = self.parent(stack) != below;
        frame.owner = self.innermost.map(|innermost| innermost.owner.clone()).unwrap_or_default();
        frame.captured = self.innermost.and_then(|innermost| innermost.captured.clone());
    }
}

/// Closes the frames of [`Position::enter`] as it drops.
pub(crate) struct Adopted {
    frames: [Key; 2],
    recorder: Arc<Recorder>,
}

impl Drop for Adopted {
    fn drop(&mut self) {
        if self.recorder.is_inherited() {
            return std::mem::forget(self.recorder.clone());
        }
        let mut state = self.recorder.lock();
        self.frames.iter().for_each(|key| state.frames.remove(*key));
        self.recorder.unlock(state, None);
    }
}
