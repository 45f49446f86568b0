//! The scopes that are open on one thread, and their self time.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::Limit;
use super::kernels::Call;
use super::labels::Node;

/// Unique among a thread's frames.
pub(super) type FrameId = NonZeroU64;

/// What a scope is to those opened inside it.
#[derive(Clone)]
pub(super) enum Nesting {
    /// It stands for a `Parent` that is in no scope.
    Outermost,
    Under(Arc<Node>),
    /// Sampling or skipping leaves its call out.
    NotSampled,
    /// A limit left no room for its label, so there is none for theirs.
    Over(Limit),
}

/// What times a frame. Only a child that is timed in the same place covers part of its parent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimedOn {
    Nothing,
    Host,
    /// Marks or stamps on the stream with this number, which is 0 until the stream is looked up.
    Stream(u64),
    /// The records of what it launches, in kernel mode.
    Launches,
}

pub(super) struct Frame {
    pub id: FrameId,
    pub nesting: Nesting,
    pub timed_on: TimedOn,
    /// By the host's clock, if it is timed.
    pub start: i64,
    /// Captured scopes nest only among themselves: a replay does not run inside the scope that was
    /// open around its capture.
    pub is_captured: bool,
    /// Its cell, if it has stamps in a graph.
    pub cell: Option<u32>,
    /// In kernel mode, once something has been launched inside it.
    pub call: Option<Arc<Call>>,
    /// Whether a `Parent` names its parent, whose call in kernel mode is then `parent_call`.
    pub is_adopted: bool,
    pub parent_call: Option<Arc<Call>>,
    /// That parent is not the frame below, so neither this nor its children cover those below.
    pub is_away: bool,
    /// How many closed scopes cover a part of it.
    covered_by: u32,
}

/// A scope that was timed to its end.
pub(super) struct Closed {
    pub node: Arc<Node>,
    pub id: FrameId,
    /// Its start and end by the host's clock.
    pub host: [i64; 2],
    pub covered_by: u32,
    /// The nearest enclosing frame that is timed in the same place.
    pub covers: Option<FrameId>,
}

#[derive(Default)]
pub(super) struct Frames {
    open: Vec<Frame>,
    opened: u64,
}

impl Frames {
    pub(super) fn iter(&self) -> std::slice::Iter<'_, Frame> {
        self.open.iter()
    }

    pub(super) fn as_mut_slice(&mut self) -> &mut [Frame] {
        &mut self.open
    }

    #[inline]
    pub(super) fn innermost(&self, is_captured: bool) -> Option<&Frame> {
        self.iter().rfind(|frame| frame.is_captured == is_captured)
    }

    /// Opens a frame that is not timed.
    #[inline]
    pub(super) fn push(&mut self, is_captured: bool, nesting: Nesting) -> &mut Frame {
        let (id, index) = (FrameId::MIN.saturating_add(self.opened), self.open.len());
        self.opened += 1;
        let (timed_on, cell, call) = (TimedOn::Nothing, None, None);
        self.open.push(Frame {
            id,
            nesting,
            timed_on,
            start: 0,
            is_captured,
            cell,
            call,
            is_adopted: false,
            parent_call: None,
            is_away: false,
            covered_by: 0,
        });
        &mut self.open[index]
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: FrameId) -> Option<&mut Frame> {
        self.open.iter_mut().rfind(|frame| frame.id == id)
    }

    /// It need not be the last.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: FrameId) {
        if self.open.pop_if(|last| last.id == id).is_none() {
            self.remove_buried(id);
        }
    }

    #[cold]
    fn remove_buried(&mut self, id: FrameId) {
        self.open.retain(|frame| frame.id != id);
    }

    /// Whether a frame that was opened after this one is still open.
    #[inline]
    pub(super) fn is_buried(&self, id: FrameId) -> bool {
        self.open.last().is_some_and(|last| last.id != id)
    }

    /// Removes a frame that was timed until `end`.
    #[inline(always)]
    pub(super) fn close(&mut self, id: FrameId, end: i64) -> Option<Closed> {
        let index = self.open.iter().rposition(|frame| frame.id == id)?;
        let (outer, [frame, ..]) = self.open.split_at_mut(index) else { return None };
        let Nesting::Under(node) = std::mem::replace(&mut frame.nesting, Nesting::NotSampled)
        else {
            return None;
        };
        let is_alike = |outer: &Frame| {
            outer.is_captured == frame.is_captured && outer.timed_on == frame.timed_on
        };
        let nearest = outer.iter_mut().rfind(|outer| is_alike(outer) || outer.is_away);
        let covers = nearest.filter(|outer| is_alike(outer) && !frame.is_away).map(|outer| {
            outer.covered_by = outer.covered_by.saturating_add(1);
            outer.id
        });
        let (host, covered_by) = ([frame.start, end], frame.covered_by);
        self.remove(id);
        Some(Closed { node, id, host, covered_by, covers })
    }
}

/// For each frame, the time that its children took. They finish first, and add to it.
#[derive(Default)]
pub(super) struct Covered(Vec<(FrameId, u64)>);

impl Covered {
    /// Passes a reading up to the enclosing frame, and gives the part that no child covers.
    #[inline]
    pub(super) fn settle(&mut self, scope: &Closed, nanos: u64) -> u64 {
        if let Some(outer) = scope.covers {
            match self.0.iter_mut().rfind(|(frame, _)| *frame == outer) {
                Some((_, sum)) => *sum += nanos,
                None => self.0.push((outer, nanos)),
            }
        }
        if scope.covered_by > 0 { nanos.saturating_sub(self.take(scope.id)) } else { nanos }
    }

    pub(super) fn take(&mut self, frame: FrameId) -> u64 {
        let index = self.0.iter().rposition(|(id, _)| *id == frame);
        index.map_or(0, |index| self.0.remove(index).1)
    }
}
