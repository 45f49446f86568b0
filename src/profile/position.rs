//! A thread's place in the tree, as a value that other threads can take up.

use std::sync::Arc;

use super::frames::{Frame, FrameId, Frames, Nesting};
use super::install;
use super::kernels::{Call, InCapture};
use super::recorder::{Recorder, State};

/// What a `Parent` holds. `None` if nobody was listening.
#[derive(Clone)]
pub(crate) struct Position(Option<Arc<Innermost>>);

struct Innermost {
    profiler: u64,
    thread: u64,
    /// Outside any capture, and among captured scopes.
    frames: [Option<(FrameId, Nesting)>; 2],
    /// In kernel mode.
    call: Option<Arc<Call>>,
    in_capture: Vec<InCapture>,
}

/// A position as one recorder sees it. That of another profiler is in no scope.
#[derive(Clone, Copy)]
pub(super) struct Adoption<'a> {
    innermost: Option<&'a Innermost>,
    thread: u64,
}

impl Position {
    #[inline]
    pub(crate) fn current() -> Self {
        Self(if install::generation() == 0 { None } else { Innermost::current() })
    }

    #[inline]
    pub(super) fn seen_by(&self, recorder: &Recorder) -> Adoption<'_> {
        let innermost = self.0.as_deref().filter(|at| at.profiler == recorder.collector.id);
        Adoption { innermost, thread: recorder.thread }
    }

    /// Opens frames that only stand for this position.
    #[inline]
    pub(crate) fn adopt(&self) -> Option<Adopted> {
        let recorder = Recorder::current()?;
        let (adoption, mut state) = (self.seen_by(&recorder), recorder.lock());
        let frames = [false, true].map(|is_captured| {
            let is_away = adoption.is_away(&state.frames, is_captured);
            let frame = state.frames.push(is_captured, adoption.nesting(is_captured).clone());
            adoption.mark(frame, is_away);
            frame.id
        });
        state.captured.adopt(frames[0], adoption.in_capture());
        drop(state);
        Some(Adopted { frames, recorder })
    }
}

impl Innermost {
    fn current() -> Option<Arc<Self>> {
        let recorder = Recorder::current()?;
        let State { frames: open, captured, .. } = &mut *recorder.lock();
        let innermost = |is_captured| {
            open.innermost(is_captured).map(|frame| (frame.id, frame.nesting.clone()))
        };
        let (frames, call) = ([false, true].map(innermost), open.launching_call().flatten());
        Some(Arc::new(Self {
            profiler: recorder.collector.id,
            thread: recorder.thread,
            frames,
            call,
            in_capture: captured.around().cloned().collect(),
        }))
    }
}

impl<'a> Adoption<'a> {
    fn frame(self, is_captured: bool) -> Option<&'a (FrameId, Nesting)> {
        self.innermost?.frames[usize::from(is_captured)].as_ref()
    }

    #[inline]
    pub(super) fn nesting(self, is_captured: bool) -> &'a Nesting {
        self.frame(is_captured).map_or(&Nesting::Outermost, |(_, nesting)| nesting)
    }

    #[inline]
    pub(super) fn in_capture(self) -> &'a [InCapture] {
        self.innermost.map_or(&[], |at| &at.in_capture)
    }

    /// Whether the parent is any other than the innermost of these frames.
    #[inline]
    pub(super) fn is_away(self, frames: &Frames, is_captured: bool) -> bool {
        let here = frames.innermost(is_captured).map(|frame| frame.id);
        self.frame(is_captured).map(|(id, _)| *id) != here
            || here.is_some() && self.innermost.is_some_and(|at| at.thread != self.thread)
    }

    #[inline]
    pub(super) fn mark(self, frame: &mut Frame, is_away: bool) {
        (frame.is_adopted, frame.is_away) = (true, is_away);
        frame.parent_call = self.innermost.and_then(|at| at.call.clone());
    }
}

/// Closes the frames of [`Position::adopt`] as it drops.
pub(crate) struct Adopted {
    frames: [FrameId; 2],
    recorder: Arc<Recorder>,
}

impl Adopted {
    /// A scope that outlives the guard keeps its parent, and does not fall to the frames below.
    #[cold]
    fn hand_on(&self, open: &mut Frames) {
        let mut from_here =
            open.as_mut_slice().iter_mut().skip_while(|frame| frame.id != self.frames[0]);
        let own = [from_here.next(), from_here.next()];
        if let Some(heir) = from_here.next().filter(|heir| !heir.is_adopted)
            && let Some(own) = &own[usize::from(heir.is_captured)]
        {
            (heir.is_adopted, heir.is_away) = (true, own.is_away);
            heir.parent_call.clone_from(&own.parent_call);
        }
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        let State { frames: open, captured, .. } = &mut *self.recorder.lock();
        captured.remove(self.frames[0]);
        if open.is_buried(self.frames[1]) {
            self.hand_on(open);
        }
        self.frames.iter().rev().for_each(|id| open.remove(*id));
    }
}
