//! The scopes that are open on one thread. Any of them can close next, as across an `.await`.

use std::sync::Arc;

use super::depth::is_in_a_scope;
use crate::backend::kernels::CapturedScope;
use crate::profile::model::Nesting;
use crate::profile::source::Owner;

/// Finds a frame for as long as it is open.
pub(super) type Key = usize;

/// Captured scopes nest only among themselves: a replay does not run inside the scope that was open
/// around its capture. So a thread has two stacks.
#[derive(Clone, Copy, Default)]
pub(super) enum Stack {
    #[default]
    Plain,
    Captured,
}

/// An open scope, or a stand-in for the scope that an entered `Parent` names.
#[derive(Default)]
pub(super) struct Frame {
    /// Among its recorder's frames.
    pub number: u64,
    pub nesting: Nesting,
    pub timed_on: TimedOn,
    /// By the host's clock, if it is timed.
    pub start: i64,
    pub is_stand_in: bool,
    /// Its parent is not the frame below, so neither it nor its children are part of those below.
    pub is_detached: bool,
    /// The closed scopes that are part of its time, and on the host how long they took.
    pub children: u32,
    pub children_nanos: u64,
    /// In kernel mode, whose the launches and the time inside it are.
    pub owner: Owner,
    /// In kernel mode, the innermost scope that began during a capture.
    pub captured: Option<Arc<CapturedScope>>,
    stack: Stack,
    below: Option<Key>,
    above: Option<Key>,
}

/// Only a child that is timed in the same place is part of its parent's time.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum TimedOn {
    #[default]
    Nothing,
    Host,
    /// Events or stamps on the stream with this number, which is 0 until the stream is looked up.
    Stream(u64),
    Kernels,
}

/// Two linked lists, so that a frame in the middle goes in constant time.
#[derive(Default)]
pub(super) struct Frames {
    /// Each is written in its place, since moving frames about costs a scope a tenth of its time.
    slots: Vec<Frame>,
    free: Vec<Key>,
    tops: [Option<Key>; 2],
    opened: u64,
}

impl Frames {
    #[inline]
    pub(super) fn top(&self, stack: Stack) -> Option<&Frame> {
        self.tops[stack as usize].map(|key| &self.slots[key])
    }

    /// What a scope would be inside, if its thread, which is the caller, opened it now.
    #[inline]
    pub(super) fn nesting(&self, stack: Stack) -> &Nesting {
        match self.top(stack) {
            Some(top) => &top.nesting,
            None if self.tops == [None; 2] && is_in_a_scope() => &Nesting::Unseen,
            None => &Nesting::Outermost,
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> &mut Frame {
        &mut self.slots[key]
    }

    /// The innermost first.
    pub(super) fn iter(&self, stack: Stack) -> impl Iterator<Item = (Key, &Frame)> {
        let keys = std::iter::successors(self.tops[stack as usize], |key| self.slots[*key].below);
        keys.map(|key| (key, &self.slots[key]))
    }

    /// Opens a frame that is not timed.
    #[inline(always)]
    pub(super) fn push(&mut self, stack: Stack, nesting: Nesting) -> Key {
        let key = self.free.pop().unwrap_or_else(|| self.grow());
        let below = self.tops[stack as usize].replace(key);
        self.opened += 1;
        let frame = &mut self.slots[key];
        frame.number = self.opened;
        frame.nesting = nesting;
        frame.stack = stack;
        frame.below = below;
        frame.above = None;
        frame.timed_on = TimedOn::Nothing;
        frame.is_stand_in = false;
        frame.is_detached = false;
        frame.children = 0;
        frame.children_nanos = 0;
        if let Some(Ok([parent, frame])) =
            below.map(|below| self.slots.get_disjoint_mut([below, key]))
        {
            parent.above = Some(key);
            frame.captured.clone_from(&parent.captured);
            frame.owner.clone_from(&parent.owner);
            // A scope may outlive the guard, and must not then fall to the frames below.
            frame.is_detached = parent.is_stand_in && parent.is_detached;
        }
        key
    }

    #[cold]
    fn grow(&mut self) -> Key {
        self.slots.push(Frame::default());
        self.free.reserve(self.slots.len());
        self.slots.len() - 1
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) {
        let Frame { stack, below, above, .. } = self.slots[key];
        if let Some(below) = below {
            self.slots[below].above = above;
        }
        match above {
            Some(above) => self.slots[above].below = below,
            None => self.tops[stack as usize] = below,
        }
        let frame = &mut self.slots[key];
        frame.nesting = Nesting::Outermost;
        frame.owner = Owner::NoScope;
        frame.captured = None;
        self.free.push(key);
    }

    /// The number of the frame that this one was opened above.
    pub(super) fn number_below(&self, key: Key) -> Option<u64> {
        self.slots[key].below.map(|below| self.slots[below].number)
    }

    /// Whether a frame that was opened inside this one is still open.
    #[inline]
    pub(super) fn is_buried(&self, key: Key) -> bool {
        self.slots[key].above.is_some()
    }

    /// The nearest enclosing frame that is timed in the same place, and so has this one's time in
    /// its own. The limit on depth bounds the search.
    #[inline(always)]
    pub(super) fn enclosing(&mut self, key: Key) -> Option<&mut Frame> {
        let mut frame = &self.slots[key];
        let timed_on = frame.timed_on;
        while !frame.is_detached {
            let below = frame.below?;
            frame = &self.slots[below];
            if frame.timed_on == timed_on {
                return Some(self.get_mut(below));
            }
        }
        None
    }

    /// Whose a launch would be now.
    pub(super) fn owner(&self) -> &Owner {
        self.top(Stack::Plain).map_or(&Owner::NoScope, |top| &top.owner)
    }
}
