//! A thread's place in the tree, as a value that other threads can take up.

use std::sync::Arc;

use super::Recorder;
use super::frames::{Frames, Key, Launches, Owner, Stack};
use crate::profile::model::Nesting;
use crate::profile::source::ScopeId;

/// What a `Parent` holds. The default is in no scope.
#[derive(Clone, Default)]
pub(crate) struct Position(Option<Arc<Innermost>>);

struct Innermost {
    profiler: u64,
    /// The top of each [`Stack`].
    frames: [Option<(ScopeId, Nesting)>; 2],
    launches: Launches,
}

/// A position as one recorder sees it. That of another profiler is in no scope.
#[derive(Clone, Copy)]
pub(super) struct Adoption<'a> {
    innermost: Option<&'a Innermost>,
    recorder: u64,
}

impl Position {
    pub(in crate::profile) fn of(recorder: &Recorder) -> Self {
        let open = &mut recorder.lock().frames;
        let frames = [Stack::Plain, Stack::Captured].map(|stack| {
            open.top(stack).map(|top| ((recorder.number, top.number), top.nesting.clone()))
        });
        let launches = Launches {
            owner: Owner::Inside(open.innermost_call()),
            captured: open.top(Stack::Plain).and_then(|top| top.launches.captured.clone()),
        };
        Self(Some(Arc::new(Innermost { profiler: recorder.shared().id, frames, launches })))
    }

    #[inline]
    pub(super) fn seen_by(&self, recorder: &Recorder) -> Adoption<'_> {
        let innermost = self.0.as_deref().filter(|at| at.profiler == recorder.shared().id);
        Adoption { innermost, recorder: recorder.number }
    }

    /// Opens frames that stand in for this position.
    pub(in crate::profile) fn adopt(&self, recorder: Arc<Recorder>) -> Adopted {
        let adoption = self.seen_by(&recorder);
        let mut state = recorder.lock();
        let frames = [Stack::Plain, Stack::Captured].map(|stack| {
            let key = adoption.push(&mut state.frames, stack, adoption.nesting(stack).clone());
            state.frames.get_mut(key).is_stand_in = true;
            key
        });
        drop(state);
        Adopted { frames, recorder }
    }
}

impl<'a> Adoption<'a> {
    #[inline]
    fn parent(self, stack: Stack) -> Option<&'a (ScopeId, Nesting)> {
        self.innermost?.frames[stack as usize].as_ref()
    }

    #[inline]
    pub(super) fn nesting(self, stack: Stack) -> &'a Nesting {
        self.parent(stack).map_or(&Nesting::Outermost, |(_, nesting)| nesting)
    }

    /// [`Frames::push`], for a frame whose parent is here.
    #[inline]
    pub(super) fn push(self, frames: &mut Frames, stack: Stack, nesting: Nesting) -> Key {
        let below = frames.top(stack).map(|top| (self.recorder, top.number));
        let key = frames.push(stack, nesting);
        let frame = frames.get_mut(key);
        frame.is_detached = self.parent(stack).map(|(id, _)| *id) != below;
        frame.launches = match self.innermost {
            Some(innermost) => innermost.launches.clone(),
            None => Launches { owner: Owner::Inside(None), captured: None },
        };
        key
    }
}

/// Closes the frames of [`Position::adopt`] as it drops.
pub(crate) struct Adopted {
    frames: [Key; 2],
    recorder: Arc<Recorder>,
}

impl Drop for Adopted {
    fn drop(&mut self) {
        if self.recorder.is_inherited() {
            return std::mem::forget(self.recorder.clone());
        }
        let open = &mut self.recorder.lock().frames;
        self.frames.iter().for_each(|key| drop(open.remove(*key)));
    }
}
