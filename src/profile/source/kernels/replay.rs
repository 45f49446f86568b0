//! One launch of a graph, in which each captured scope is a call.

use std::collections::HashMap;
use std::sync::Arc;

use super::calls::{Call, Owner};
use crate::backend::kernels::Origins;
use crate::profile::model::{Kind, LabelIndex, Labels, Losses, Nesting};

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
