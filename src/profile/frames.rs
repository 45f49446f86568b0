//! The scopes that are open on one thread, and their self time.

use std::sync::Arc;

use super::kernels::Call;
use super::labels::Node;
use crate::backend::profile::StreamId;

/// What a scope is to those opened inside it.
#[derive(Clone)]
pub(super) enum Nesting {
    Under(Arc<Node>),
    NotSampled,
    /// There was no room for its label, so there is none for theirs.
    Unlabelled,
}

/// What times a frame. Only a child that is timed in the same place covers part of its parent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimedOn {
    Host,
    Stream(StreamId),
    /// The records of what it launches, in kernel mode.
    Launches,
}

pub(super) struct Frame {
    /// Unique on its thread.
    pub number: u64,
    /// Captured scopes nest only among themselves: a replay does not run inside the scope that was
    /// open around its capture.
    pub is_captured: bool,
    pub nesting: Nesting,
    pub timed_on: Option<TimedOn>,
    /// Its cell, if it has stamps in a graph.
    pub cell: Option<usize>,
    /// In kernel mode, once something has been launched inside it.
    pub call: Option<Arc<Call>>,
    /// How many closed scopes cover a part of it.
    covered_by: usize,
}

/// A scope that was timed to its end.
pub(super) struct Closed {
    pub node: Arc<Node>,
    pub number: u64,
    pub covered_by: usize,
    /// The number of the nearest enclosing frame that is timed in the same place.
    pub covers: Option<u64>,
    pub covers_cell: Option<usize>,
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
    pub(super) fn innermost(&self, is_captured: bool) -> Option<&Nesting> {
        self.iter().rfind(|frame| frame.is_captured == is_captured).map(|frame| &frame.nesting)
    }

    /// Gives the frame's number.
    #[inline]
    pub(super) fn push(
        &mut self,
        is_captured: bool,
        nesting: Nesting,
        timed_on: Option<TimedOn>,
    ) -> u64 {
        self.opened += 1;
        let number = self.opened;
        self.open.push(Frame {
            number,
            is_captured,
            nesting,
            timed_on,
            cell: None,
            call: None,
            covered_by: 0,
        });
        number
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Frame> {
        self.open.iter_mut().rfind(|frame| frame.number == number)
    }

    /// Whether a frame that was opened after this one is still open.
    #[inline]
    pub(super) fn is_buried(&self, number: u64) -> bool {
        self.open.last().is_some_and(|last| last.number != number)
    }

    /// Removes a frame that covers no part of another. It need not be the last.
    #[inline]
    pub(super) fn remove(&mut self, number: u64) -> Option<Frame> {
        let index = self.open.iter().rposition(|frame| frame.number == number)?;
        Some(self.open.remove(index))
    }

    /// Removes a frame that was timed to its end. It need not be the last.
    #[inline]
    pub(super) fn close(&mut self, number: u64) -> Option<Closed> {
        let index = self.open.iter().rposition(|frame| frame.number == number)?;
        let Frame { is_captured, nesting, timed_on, covered_by, .. } = self.open.remove(index);
        let Nesting::Under(node) = nesting else { return None };
        let is_alike =
            |outer: &&mut Frame| outer.is_captured == is_captured && outer.timed_on == timed_on;
        let (covers, covers_cell) =
            self.open[..index].iter_mut().rfind(is_alike).map_or((None, None), |outer| {
                outer.covered_by += 1;
                (Some(outer.number), outer.cell)
            });
        Some(Closed { node, number, covered_by, covers, covers_cell })
    }
}

/// For each frame, the time that its children took. They finish first, and add to it.
#[derive(Default)]
pub(super) struct Covered(Vec<(u64, u64)>);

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
        if scope.covered_by > 0 { nanos.saturating_sub(self.take(scope.number)) } else { nanos }
    }

    pub(super) fn take(&mut self, frame: u64) -> u64 {
        let index = self.0.iter().rposition(|(number, _)| *number == frame);
        index.map_or(0, |index| self.0.remove(index).1)
    }
}
