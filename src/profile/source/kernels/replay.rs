//! One launch of a graph, in which each captured scope is a call.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::calls::{Call, Owner};
use crate::backend::kernels::{Operation, Origins};
use crate::profile::model::{Kind, LabelIndex, Labels, Losses, Nesting};

const MOST_LAUNCHES: usize = 1_024;

pub(super) struct Replay {
    origins: Arc<Origins>,
    /// By the address of a captured scope, which `origins` keeps alive.
    owners: HashMap<usize, Owner>,
    /// The calls that it has made, parents first.
    pub calls: Vec<Arc<Call>>,
}

impl Replay {
    pub(super) fn new(origins: Arc<Origins>) -> Self {
        Self { origins, owners: HashMap::new(), calls: Vec::new() }
    }

    pub(super) fn knows(&self, node: u64) -> bool {
        self.origins.contains_key(&node)
    }

    /// Whose operation a node's is, where `owner` launched the graph.
    pub(super) fn owner(
        &mut self,
        node: u64,
        mut owner: Owner,
        (labels, cache): (&Labels, &mut LabelIndex),
        losses: &mut Losses,
    ) -> Owner {
        for scope in self.origins.get(&node).into_iter().flat_map(|origin| origin.iter()) {
            let open = || {
                let inside = match &owner {
                    Owner::NoScope => Nesting::Outermost,
                    Owner::Call(call) => Nesting::Under(call.label.clone()),
                    Owner::LeftOut => Nesting::NotSampled,
                };
                match labels.admit(cache, &inside, (Kind::Graph, &scope.label), true) {
                    Nesting::Under(label) => {
                        let call = Call::new(label, owner.call().cloned());
                        self.calls.push(call.clone());
                        Owner::Call(call)
                    }
                    left_out => left_out.limit().map_or(Owner::LeftOut, |limit| {
                        losses.miss(limit);
                        owner.clone()
                    }),
                }
            };
            owner = self.owners.entry(Arc::as_ptr(scope).addr()).or_insert_with(open).clone();
        }
        owner
    }
}

/// A launch of a graph anywhere in the process, and whether this profiler was installed for it.
pub(super) struct GraphLaunch {
    /// On the records' clock.
    pub began: u64,
    pub is_ours: bool,
}

/// The latest launches at which that changed. What the device launches names no launch of the
/// host's, so it goes to the profiler that had the last graph before it.
#[derive(Default)]
pub(super) struct GraphLaunches(VecDeque<GraphLaunch>);

impl GraphLaunches {
    pub(super) fn push(&mut self, launch: GraphLaunch) {
        if self.0.front().is_some_and(|latest| latest.is_ours) != launch.is_ours {
            self.0.push_front(launch);
            self.0.truncate(MOST_LAUNCHES);
        }
    }

    pub(super) fn is_ours(&self, operation: &Operation<'_>) -> bool {
        let start = operation.time.as_ref().map_or(u64::MAX, |time| time.start);
        self.0.iter().find(|launch| launch.began <= start).is_some_and(|launch| launch.is_ours)
    }
}
