//! One thread of the stress test, which takes steps at random and counts the scopes that it runs.

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
use gpu_timer::{Scope, Timeline};

use super::*;
use crate::rig::graphs::{Cloned, capture_locally, update};

const MOST_OPEN: usize = 4;
const MOST_GRAPHS: usize = 3;

pub(super) struct Worker<'a> {
    round: &'a Round,
    random: Rng,
    ran: Counts,
    /// Scopes that stay open from one step to the next.
    open: Vec<Scope>,
    installed: Option<Installed>,
    graphs: Vec<Graph>,
    /// This worker's own streams. It captures on the first, and forks to the second.
    streams: [Arc<CudaStream>; 2],
    gpu: Arc<Gpu>,
}

struct Graph {
    graph: CudaGraph,
    /// The seed of its nodes and edges.
    shape: u64,
    /// The labels of its scopes as it was captured, which a clone has.
    captured: Vec<String>,
    /// Those that a launch runs, which an update changes.
    current: Vec<String>,
}

impl<'a> Worker<'a> {
    pub(super) fn new(round: &'a Round, random: Rng) -> AnyResult<Self> {
        let gpu = round.gpu.clone();
        let streams = [gpu.context.new_stream()?, gpu.context.new_stream()?];
        let (ran, open, graphs) = Default::default();
        Ok(Self { round, random, ran, open, installed: None, graphs, streams, gpu })
    }

    pub(super) fn run(mut self, steps: usize) -> AnyResult<Counts> {
        for _ in 0..steps {
            match self.random.u8(..100) {
                0..25 => self.open_scope()?,
                25..45 => self.close_scope(),
                45..55 => self.add_graph()?,
                55..72 => self.replay()?,
                72..77 => self.update_graph()?,
                77..80 => drop(self.graphs.pop()),
                80..85 => self.change_stream()?,
                85..90 => self.install(),
                90..95 => self.round.read(&mut self.random),
                95..99 => self.scope_on_a_new_thread(),
                _ => self.change_context()?,
            }
        }
        self.finish_replays()?;
        Ok(self.ran)
    }

    fn count<'b>(&mut self, labels: impl IntoIterator<Item = &'b str>) {
        labels.into_iter().for_each(|label| *self.ran.entry(label.into()).or_default() += 1);
    }

    fn open_scope(&mut self) -> AnyResult {
        if self.open.len() == MOST_OPEN {
            self.close_scope();
        }
        let (label, stream) = match self.random.u8(..6) {
            0 => ("host", None),
            1 => ("shared", Some(self.round.shared_stream.clone())),
            2 => ("per thread", Some(self.gpu.context.per_thread_stream())),
            _ => ("own", Some(self.streams[self.random.usize(..2)].clone())),
        };
        self.count([label]);
        self.open.push(Scope::enter(Timeline::new(stream.as_ref()), label));
        let gpu = if label == "shared" { &self.round.gpu } else { &self.gpu };
        Ok(stream.map_or(Ok(()), |stream| gpu.spin(&stream, us(self.random.u64(..100))))?)
    }

    /// Mostly the innermost one.
    fn close_scope(&mut self) {
        if self.open.len() > 1 && self.random.u8(..8) == 0 {
            drop(self.open.remove(0));
        } else {
            self.open.pop();
        }
    }

    fn scope_on_a_new_thread(&mut self) {
        let stream = self.gpu.context.per_thread_stream();
        self.count(["short-lived"]);
        on_new_thread(|| drop(Scope::enter(&stream, "short-lived")));
    }

    fn install(&mut self) {
        let (profiler, _) = &self.round.profilers[self.random.usize(..2)];
        self.installed = self.random.bool().then(|| profiler.install());
    }

    fn add_graph(&mut self) -> AnyResult {
        if self.graphs.len() == MOST_GRAPHS {
            self.graphs.remove(0);
        }
        let shape = self.random.u64(..);
        let graph = self.capture(shape)?;
        self.graphs.push(graph);
        Ok(())
    }

    fn capture(&mut self, shape: u64) -> AnyResult<Graph> {
        let [main, side] = self.streams.clone();
        let (mut plan, mut labels, mut split) = (Rng::with_seed(shape), Vec::new(), None);
        let graph = capture_locally(&main, || {
            let mut enter = |stream, random: &mut Rng| {
                let label = format!("graph {}", random.u8(..8));
                labels.push(label.clone());
                Scope::enter(stream, label)
            };
            let _outer = plan.bool().then(|| enter(&main, &mut self.random));
            let mut last = &main;
            for _ in 0..plan.u8(1..4) {
                let stream = if plan.bool() { side.join(&main).map(|()| &side)? } else { &main };
                let scope = enter(stream, &mut self.random);
                self.gpu.spin(stream, us(self.random.u64(..50)))?;
                // On a fork, the scope closes before the join or after it.
                let _closes_late = plan.bool().then_some(scope);
                main.join(stream)?;
                last = stream;
            }
            match self.random.u8(..10) {
                0 => self.round.read(&mut self.random),
                1 => self.close_scope(),
                2 => split = Some(Scope::enter([&main, last][self.random.usize(..2)], "split")),
                _ => {}
            }
            Ok(())
        })?;
        self.count(split.map(|_| "split"));
        Ok(Graph { graph, shape, captured: labels.clone(), current: labels })
    }

    fn replay(&mut self) -> AnyResult {
        let Some(graph) = self.random.choice(&self.graphs) else { return Ok(()) };
        let mut labels = Vec::new();
        for _ in 0..self.random.u8(1..5) {
            if self.random.u8(..5) == 0 {
                Cloned::new(&graph.graph)?.launch(&self.streams[1])?;
                labels.extend_from_slice(&graph.captured);
            } else {
                graph.graph.launch()?;
                labels.extend_from_slice(&graph.current);
            }
        }
        self.count(labels.iter().map(String::as_str));
        Ok(())
    }

    fn update_graph(&mut self) -> AnyResult {
        let Some(mut graph) = self.graphs.pop() else { return Ok(()) };
        let newer = self.capture(graph.shape)?;
        match update(&graph.graph, &newer.graph) {
            Ok(()) => graph.current = newer.captured,
            // A split scope has added a node to one of the two.
            Err(error) => assert_eq!(error.0, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE),
        }
        self.graphs.push(graph);
        Ok(())
    }

    /// Graphs seldom outlive a stream of theirs here, because a read then waits a second for them.
    fn change_stream(&mut self) -> AnyResult {
        if self.random.u8(..50) > 0 {
            self.graphs.clear();
        }
        self.streams[self.random.usize(..2)] = self.gpu.context.new_stream()?;
        Ok(())
    }

    /// Moves to a context of its own, or back to the shared one. Open scopes stay behind.
    fn change_context(&mut self) -> AnyResult {
        self.finish_replays()?;
        self.graphs.clear();
        self.gpu = self.round.gpu.clone();
        if self.random.bool() {
            self.gpu = Arc::new(Gpu::load(new_context())?);
            self.round.private_contexts.lock().unwrap().push(Arc::downgrade(&self.gpu.context));
        }
        self.streams = [self.gpu.context.new_stream()?, self.gpu.context.new_stream()?];
        Ok(())
    }

    /// No read is sure to wait for another thread's replays. Those in the shared context are waited
    /// for after the round, since waiting for a context would break the captures in it.
    fn finish_replays(&self) -> AnyResult {
        if !Arc::ptr_eq(&self.gpu, &self.round.gpu) {
            self.gpu.context.synchronize()?;
        }
        Ok(())
    }
}
