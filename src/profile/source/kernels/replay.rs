//! One launch of a graph, in which each captured scope is a call.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::calls::Call;
use crate::backend::kernels::{Operation, Origins};
use crate::profile::model::{Kind, LabelIndex, Labels, Losses, Nesting};

const MOST_LAUNCHES: usize = 1_024;

/// The call that an operation belongs to, or `None` in no scope.
type Owner = Option<Arc<Call>>;

pub(super) struct Replay {
    origins: Arc<Origins>,
    /// By the address of a captured scope, which `origins` keeps alive. `None` if not sampled.
    owners: HashMap<usize, Option<Owner>>,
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

    /// Whose operation a node's is, where `owner` launched the graph. `None` if it is not sampled.
    pub(super) fn owner(
        &mut self,
        node: u64,
        mut owner: Owner,
        (labels, cache): (&Labels, &mut LabelIndex),
        losses: &mut Losses,
    ) -> Option<Owner> {
        for scope in self.origins.get(&node).into_iter().flat_map(|origin| origin.iter()) {
            let open = || {
                let under = |call: &Arc<Call>| Nesting::Under(call.label.clone());
                let inside = owner.as_ref().map_or(Nesting::Outermost, under);
                match labels.admit(cache, &inside, (Kind::Graph, &scope.label), true) {
                    Nesting::Under(label) => {
                        self.calls.push(Call::new(label, owner.clone()));
                        Some(self.calls.last().cloned())
                    }
                    left_out => {
                        losses.miss(left_out.limit()?);
                        Some(owner.clone())
                    }
                }
            };
            owner = self.owners.entry(Arc::as_ptr(scope).addr()).or_insert_with(open).clone()?;
        }
        Some(owner)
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
