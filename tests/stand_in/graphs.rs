//! Entry points for graphs and user objects.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;

use crate::callbacks::*;
use crate::device::{Locked, Reached, Stream, Work, submit};
use crate::events::Event;
use crate::*;

const TOPOLOGY_CHANGED: u32 = 2;

#[derive(Clone)]
pub struct Node {
    pub handle: Handle,
    pub work: Work,
    pub dependencies: Vec<Handle>,
}

impl Node {
    fn launched(&self) -> Work {
        Work::Node(self.handle, Box::new(self.work.clone()))
    }
}

/// A graph, or an executable graph made from one.
#[derive(Default)]
pub struct Graph {
    /// In the order of their handles, which puts each after its dependencies.
    pub nodes: Vec<Node>,
    /// It is a conditional node's body.
    pub is_body: bool,
    /// How often CUPTI had left when it last recorded a launch of this graph.
    traced_after: Option<u32>,
    /// It was launched again once the records were off, and faults after CUPTI has left.
    needs_cupti: bool,
    owns: Vec<UserObject>,
    /// The end of the latest launch. The next one waits for it, on any stream.
    last_launch: Option<Reached>,
}

pub type UserObject = Arc<Destructor>;

/// Runs with the driver locked, so a destructor that calls CUDA, which none may, hangs its test.
pub struct Destructor(unsafe extern "C" fn(usize), usize);

impl Drop for Destructor {
    fn drop(&mut self) {
        unsafe { self.0(self.1) }
    }
}

impl Graph {
    pub fn index_of(&self, node: Handle) -> Option<usize> {
        self.nodes.binary_search_by_key(&node, |node| node.handle).ok()
    }

    /// The nodes that no other follows.
    pub fn leaves(&self) -> impl Iterator<Item = Handle> {
        let followed: BTreeSet<_> = self.nodes.iter().flat_map(|node| &node.dependencies).collect();
        self.nodes.iter().map(|node| node.handle).filter(move |node| !followed.contains(node))
    }

    /// Each node's dependencies, by index.
    fn edges(&self) -> Vec<Vec<usize>> {
        let of = |node: &Node| node.dependencies.iter().flat_map(|d| self.index_of(*d)).collect();
        self.nodes.iter().map(of).collect()
    }

    /// The same graph for one launch, with a signal for each node that records an event.
    fn for_launch(&self, events: &mut BTreeMap<Handle, Event>) -> Self {
        let mut nodes = self.nodes.clone();
        for node in &mut nodes {
            if let Work::RecordNode(event) = node.work {
                let event = events.get_mut(&event).expect("a graph outlived its event");
                node.work = Work::Signal(event.reached.insert(Reached::default()).clone());
            }
        }
        Self { nodes, ..Self::default() }
    }

    fn has_shape_of(&self, other: &Self) -> bool {
        let kinds = |graph: &Self| graph.nodes.iter().map(|n| discriminant(&n.work)).collect();
        let kinds: [Vec<_>; 2] = [self, other].map(kinds);
        kinds[0] == kinds[1] && self.edges() == other.edges()
    }

    /// Splits a launch into branches that run side by side. The first is for the launch's own
    /// stream: the others begin when it does, and it ends when they all have.
    fn branches(&self) -> (Vec<Work>, Vec<Vec<Work>>) {
        let began = Reached::default();
        let mut branches = vec![vec![Work::Signal(began.clone())]];
        let mut tails = vec![0];
        let done: Vec<Reached> = self.nodes.iter().map(|_| Reached::default()).collect();
        let edges = self.edges();
        let is_chain = edges.iter().enumerate().skip(1).all(|(index, from)| *from == [index - 1]);
        if is_chain {
            return (self.nodes.iter().map(Node::launched).collect(), Vec::new());
        }
        for (index, (node, from)) in self.nodes.iter().zip(edges).enumerate() {
            let follows = tails.iter().position(|tail| index == 0 || from.contains(tail));
            let branch = follows.unwrap_or_else(|| {
                branches.push(vec![Work::Await(began.clone())]);
                tails.push(index);
                tails.len() - 1
            });
            tails[branch] = index;
            branches[branch].extend(from.iter().map(|from| Work::Await(done[*from].clone())));
            branches[branch].extend([node.launched(), Work::Signal(done[index].clone())]);
        }
        let mut own = branches.remove(0);
        own.extend(tails.iter().map(|tail| Work::Await(done[*tail].clone())));
        (own, branches)
    }
}

impl Driver {
    /// The real driver would use freed memory, so a wrong handle ends the test.
    fn graph(&mut self, handle: Handle) -> &mut Graph {
        self.graphs.get_mut(&handle).expect("a graph was used after it was destroyed")
    }

    /// Makes a clone or an executable graph, whose nodes have handles of their own.
    fn copy_graph(&mut self, original: Handle) -> Handle {
        let source = self.graph(original);
        let (mut nodes, edges, owns) = (source.nodes.clone(), source.edges(), source.owns.clone());
        let handles: Vec<Handle> = nodes.iter().map(|_| self.handle()).collect();
        let copy = self.handle();
        let about = || GraphData { graph: copy, original_graph: original, ..GraphData::default() };
        graph_event(GRAPH_CREATED, about());
        for ((node, handle), from) in nodes.iter_mut().zip(&handles).zip(edges) {
            graph_event(NODE_CREATED, GraphData { node: *handle, ..about() });
            graph_event(
                NODE_CLONED,
                GraphData { node: *handle, original_node: node.handle, ..about() },
            );
            node.handle = *handle;
            node.dependencies = from.iter().map(|index| handles[*index]).collect();
        }
        self.graphs.insert(copy, Graph { nodes, owns, ..Graph::default() });
        copy
    }

    /// The executable graph keeps its nodes, and takes their work and user objects from `graph`.
    fn update_graph(&mut self, executable: Handle, graph: Handle, result: &mut u32) -> Answer {
        if self.graphs[&graph].is_body {
            return Err(INVALID_VALUE);
        }
        if !self.graphs[&executable].has_shape_of(&self.graphs[&graph]) {
            *result = TOPOLOGY_CHANGED;
            return Err(GRAPH_EXEC_UPDATE_FAILURE);
        }
        let source = self.graph(graph);
        let (nodes, owns) = (source.nodes.clone(), source.owns.clone());
        let target = self.graph(executable);
        for (old, new) in target.nodes.iter_mut().zip(nodes) {
            if matches!((&old.work, &new.work), (Work::Kernel(old), Work::Kernel(new)) if old != new)
            {
                let (node, original_node) = (new.handle, old.handle);
                graph_event(
                    NODE_UPDATED,
                    GraphData { node, original_node, executable, ..GraphData::default() },
                );
            }
            old.work = new.work;
        }
        (target.owns, *result) = (owns, 0);
        Ok(())
    }

    /// Puts copies of the child's nodes after all the graph's own. CUPTI leads none of them back.
    fn add_child(&mut self, graph: Handle, child: Handle) {
        for mut node in self.graph(child).nodes.clone() {
            (node.handle, node.dependencies) =
                (self.handle(), self.graphs[&graph].leaves().collect());
            self.graph(graph).nodes.push(node);
        }
    }

    fn destroy_graph(&mut self, graph: Handle) -> Answer {
        graph_event(GRAPH_DESTROYED, GraphData { graph, ..GraphData::default() });
        self.graphs.remove(&graph).map(drop).ok_or(INVALID_VALUE)
    }
}

fn launch(mut d: Locked, executable: Handle, stream: Handle) -> Answer {
    let stream = d.stream(stream)?;
    d.forbid_on_capturing(stream)?;
    let (context, now, ended) = (d.streams[&stream].context, d.clock.host(), Reached::default());
    let (is_on, visit) = (d.activity.is_on(), Some(d.activity.departures));
    let is_traced = d.graph(executable).traced_after == visit;
    d.graph(executable).needs_cupti |= is_traced && !is_on;
    if d.graph(executable).needs_cupti && !d.activity.is_attached {
        d.faults.insert(context, LAUNCH_FAILED);
    } else if d.activity.is_leaving && (is_on || is_traced) {
        d.faults.insert(context, ILLEGAL_ADDRESS);
    } else if is_on {
        d.graph(executable).traced_after = visit;
    }
    let Driver { graphs, events, .. } = &mut *d;
    let (own, others) = graphs[&executable].for_launch(events).branches();
    let graph = d.graph(executable);
    let before = graph.last_launch.replace(ended.clone()).map(Work::Await);
    let after: Vec<Work> = graph.owns.iter().cloned().map(Work::Keep).collect();
    for branch in others {
        let id = d.handle();
        let queue =
            d.traced(context, id, branch).into_iter().map(|work| (Some(now), work)).collect();
        d.streams.insert(id, Stream { context, queue, destroyed: true, ..Stream::default() });
    }
    submit(d, stream, before.into_iter().chain(own).chain(after).chain([Work::Signal(ended)]))
}

entry_points! {
    fn cuGraphCreate(d, graph: *mut Handle, flags: u32) {
        *graph = d.handle();
        d.graphs.insert(*graph, Graph::default())
    }
    fn cuGraphClone(d, clone: *mut Handle, graph: Handle) {
        assert!(!d.captures.contains_key(&graph), "the real driver crashes if another thread captures too");
        *clone = d.copy_graph(graph)
    }
    fn cuGraphInstantiateWithFlags(d, executable: *mut Handle, graph: Handle, flags: u64) {
        *executable = d.copy_graph(graph)
    }
    fn cuGraphExecUpdate(d, executable: Handle, graph: Handle, node: *mut Handle, result: *mut u32) {
        d.update_graph(executable, graph, &mut *result)?
    }
    // The result is the first field of the structure.
    fn cuGraphExecUpdate_v2(d, executable: Handle, graph: Handle, result: *mut u32) {
        d.update_graph(executable, graph, &mut *result)?
    }
    fn cuGraphAddChildGraphNode(
        d, node: *mut Handle, graph: Handle, after: *const Handle, count: usize, child: Handle,
    ) {
        d.add_child(graph, child);
        *node = d.handle()
    }
    fn cuGraphGetNodes(d, graph: Handle, nodes: *mut Handle, count: *mut usize) {
        let found = &d.graph(graph).nodes;
        if nodes.is_null() {
            *count = found.len();
        } else {
            *count = found.len().min(*count);
            (0..*count).for_each(|index| *nodes.add(index) = found[index].handle);
        }
    }
    fn cuGraphLaunch(d, executable: Handle, stream: Handle) { launch(d, executable, stream)? }
    fn cuGraphDestroy(d, graph: Handle) { d.destroy_graph(graph)? }
    fn cuGraphExecDestroy(d, graph: Handle) { d.destroy_graph(graph)? }

    fn cuUserObjectCreate(d, object: *mut Handle, data: usize, destroy: unsafe extern "C" fn(usize)) {
        *object = d.handle();
        d.user_objects.insert(*object, Arc::new(Destructor(destroy, data)))
    }
    fn cuUserObjectRelease(d, object: Handle) { d.user_objects.remove(&object).ok_or(INVALID_VALUE)? }
    fn cuGraphRetainUserObject(d, graph: Handle, object: Handle, count: u32, flags: u32) {
        assert_eq!((count, flags), (1, 1), "only moving the one reference is modelled");
        let object = d.user_objects.remove(&object).ok_or(INVALID_VALUE)?;
        d.graph(graph).owns.push(object)
    }
}
