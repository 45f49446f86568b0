//! The scopes that are open on one thread. Any of them can close next, as across an `.await`.

use std::sync::Arc;

use slab::Slab;

use crate::backend::kernels::CapturedScope;
use crate::profile::model::Nesting;
use crate::profile::source::{Call, Method};

/// Finds a frame for as long as it is open.
pub(super) type Key = usize;

/// Captured scopes nest only among themselves: a replay does not run inside the scope that was open
/// around its capture. So a thread has two stacks.
#[derive(Clone, Copy)]
pub(super) enum Stack {
    Plain,
    Captured,
}

/// An open scope, or a stand-in for the scope that an entered `Parent` names.
pub(super) struct Frame {
    /// Among its recorder's frames.
    pub number: u64,
    pub nesting: Nesting,
    /// `None` if it is not timed.
    pub method: Option<Method>,
    /// By the host's clock, if it is timed.
    pub start: i64,
    pub is_stand_in: bool,
    /// Its parent is not the frame below, so neither it nor its children are part of those below.
    pub is_detached: bool,
    /// The closed scopes that are part of its time, and on the host how long they took.
    pub children: u32,
    pub children_nanos: u64,
    pub launches: Launches,
}

/// Where the launches inside a frame go, in kernel mode.
#[derive(Clone, Default)]
pub(super) struct Launches {
    pub owner: Owner,
    /// Where they are captured: the innermost scope that began during a capture.
    pub captured: Option<Arc<CapturedScope>>,
}

/// A frame gets its call only at its first launch, so a scope with none allocates nothing.
#[derive(Clone, Default)]
pub(super) enum Owner {
    /// Its call will be inside that of the frame below.
    #[default]
    Below,
    /// Its call will be inside a `Parent`'s.
    Inside(Option<Arc<Call>>),
    /// Its own call. A scope that kernel mode does not time has its parent's.
    Known(Option<Arc<Call>>),
}

/// Two linked lists, so that a frame in the middle goes in constant time.
#[derive(Default)]
pub(super) struct Frames {
    links: Slab<Link>,
    tops: [Option<Key>; 2],
    opened: u64,
}

struct Link {
    frame: Frame,
    stack: Stack,
    below: Option<Key>,
    above: Option<Key>,
}

impl Frames {
    #[inline]
    pub(super) fn top(&self, stack: Stack) -> Option<&Frame> {
        self.tops[stack as usize].map(|key| &self.links[key].frame)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> &mut Frame {
        &mut self.links[key].frame
    }

    /// The innermost first.
    pub(super) fn iter(&self, stack: Stack) -> impl Iterator<Item = &Frame> {
        self.downwards(self.tops[stack as usize]).map(|key| &self.links[key].frame)
    }

    #[inline]
    fn downwards(&self, from: Option<Key>) -> impl Iterator<Item = Key> {
        std::iter::successors(from, |key| self.links[*key].below)
    }

    /// Opens a frame that is not timed.
    #[inline(always)]
    pub(super) fn push(&mut self, stack: Stack, nesting: Nesting) -> Key {
        let below = self.tops[stack as usize];
        let mut launches = Launches::default();
        let mut is_detached = false;
        match self.top(stack) {
            // A scope may outlive the guard, and must not then fall to the frames below.
            Some(top) if top.is_stand_in => {
                launches = top.launches.clone();
                is_detached = top.is_detached;
            }
            Some(top) => launches.captured.clone_from(&top.launches.captured),
            None => {}
        }
        self.opened += 1;
        let frame = Frame {
            number: self.opened,
            nesting,
            method: None,
            start: 0,
            is_stand_in: false,
            is_detached,
            children: 0,
            children_nanos: 0,
            launches,
        };
        let key = self.links.insert(Link { frame, stack, below, above: None });
        if let Some(below) = below {
            self.links[below].above = Some(key);
        }
        self.tops[stack as usize] = Some(key);
        key
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Frame {
        let Link { frame, stack, below, above } = self.links.remove(key);
        if let Some(below) = below {
            self.links[below].above = above;
        }
        match above {
            Some(above) => self.links[above].below = below,
            None => self.tops[stack as usize] = below,
        }
        frame
    }

    /// Whether a frame that was opened inside this one is still open.
    #[inline]
    pub(super) fn is_buried(&self, key: Key) -> bool {
        self.links[key].above.is_some()
    }

    /// The nearest enclosing frame that is timed in the same place, and so has this one's time in
    /// its own. The limit on depth bounds the search.
    #[inline(always)]
    pub(super) fn enclosing(&mut self, key: Key) -> Option<&mut Frame> {
        let method = self.links[key].frame.method.as_ref();
        let mut link = &self.links[key];
        while !link.frame.is_detached {
            let below = link.below?;
            link = &self.links[below];
            if link.frame.method.as_ref() == method {
                return Some(self.get_mut(below));
            }
        }
        None
    }

    /// The call that a launch would be part of now, or `None` in no scope.
    pub(super) fn innermost_call(&mut self) -> Option<Arc<Call>> {
        let mut lowest = None;
        let mut call = None;
        for key in self.downwards(self.tops[Stack::Plain as usize]) {
            let owner = &self.links[key].frame.launches.owner;
            if !matches!(owner, Owner::Known(_)) {
                lowest = Some(key);
            }
            if let Owner::Known(outer) | Owner::Inside(outer) = owner {
                call.clone_from(outer);
                break;
            }
        }
        while let Some(Link { frame, above, .. }) = lowest.map(|key| &mut self.links[key]) {
            if let (Some(Method::Kernels(_)), Nesting::Under(label)) =
                (frame.method, &frame.nesting)
            {
                call = Some(Call::new(label.clone(), call));
            }
            frame.launches.owner = Owner::Known(call.clone());
            lowest = *above;
        }
        call
    }
}
