//! One launch of a graph, in which each captured scope is a call.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::calls::Call;
use crate::backend::kernels::{CapturedScope, Operation, Origins};
use crate::profile::collector::Collector;
use crate::profile::totals::Losses;
use crate::profile::{Kind, Limit};

const MOST_TURNS: usize = 1_024;

pub(super) struct Replay {
    origins: Arc<Origins>,
    /// By the address of a captured scope, which `origins` keeps alive. `None` if not sampled.
    owners: HashMap<usize, Option<Owner>>,
    /// The calls that it has made, parents first.
    pub calls: Vec<Arc<Call>>,
}

/// The call that an operation belongs to, or `None` in no scope.
pub(super) type Owner = Option<Arc<Call>>;

impl Replay {
    pub(super) fn new(origins: Arc<Origins>) -> Self {
        Self { origins, owners: HashMap::new(), calls: Vec::new() }
    }

    pub(super) fn knows(&self, node: u64) -> bool {
        self.origins.contains_key(&node)
    }

    /// Whose operation a node's is, where `around` launched the graph. `None` if it is not sampled.
    pub(super) fn owner(
        &mut self,
        collector: &Collector,
        node: u64,
        around: &Owner,
        losses: &mut Losses,
    ) -> Option<Owner> {
        let mut owner = around.clone();
        for scope in self.origins.get(&node).into_iter().flat_map(|origin| origin.iter()) {
            let known =
                self.owners.entry(Arc::as_ptr(scope).addr()).or_insert_with(|| {
                    match open(collector, scope, &owner) {
                        Ok(call) => call.inspect(|call| self.calls.push(call.clone())).map(Some),
                        Err(limit) => {
                            losses.miss(limit);
                            Some(owner.clone())
                        }
                    }
                });
            owner = known.clone()?;
        }
        Some(owner)
    }
}

/// `None` if this call is not sampled.
fn open(
    collector: &Collector,
    scope: &CapturedScope,
    parent: &Owner,
) -> Result<Option<Arc<Call>>, Limit> {
    let (settings, under) = (&collector.settings, parent.as_ref().map(|call| &call.node));
    if under.is_some_and(|node| node.depth >= settings.limit(Limit::Depth)) {
        return Err(Limit::Depth);
    }
    let node = collector.labels.node(under, Kind::Graph, &scope.label).ok_or(Limit::Labels)?;
    let is_sampled = under.is_some() || node.sample_next(settings.sampling);
    Ok(is_sampled.then(|| Call::new(node, parent.clone())))
}

/// A launch of a graph anywhere in the process, and whether this profiler was installed for it.
pub(super) struct Turn {
    /// On the records' clock.
    pub began: u64,
    pub is_ours: bool,
}

/// The latest launches at which that changed. What the device launches names no launch of the
/// host's, so it goes to the profiler that had the last graph before it.
#[derive(Default)]
pub(super) struct Turns(VecDeque<Turn>);

impl Turns {
    pub(super) fn push(&mut self, turn: Turn) {
        if self.0.front().is_some_and(|latest| latest.is_ours) != turn.is_ours {
            self.0.push_front(turn);
            self.0.truncate(MOST_TURNS);
        }
    }

    pub(super) fn owns(&self, operation: &Operation<'_>) -> bool {
        let start = operation.time.as_ref().map_or(u64::MAX, |time| time.start);
        self.0.iter().find(|turn| turn.began <= start).is_some_and(|turn| turn.is_ours)
    }
}
