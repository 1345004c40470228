//! Runs passes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use porcini_ir::Graph;
use porcini_ops::builtin::If;
use porcini_ops::{Op, OpRegistry, infer_graph};
use porcini_tensor::{Context, Result, bail};

use crate::{Pass, PassDef, PassRegistry, Step};

/// Is shown each pass that changed the graph, the graph after it, and how long it took.
pub type Observer<'a> = &'a mut dyn FnMut(&PassDef, &Graph, Duration) -> Result<()>;

impl PassRegistry {
    /// Runs the whole pipeline.
    pub fn run(&self, graph: &mut Graph, ops: &OpRegistry, observer: Observer) -> Result<()> {
        let mut steps = self.pipeline().filter(|step| !step.is_disabled).peekable();
        let mut is_unchecked = false;
        while let Some(Step { def, position, .. }) = steps.next() {
            let start = Instant::now();
            let changed = def.run(graph, ops)?;
            let time = start.elapsed();
            // A built-in pass checks each node as it builds it, so the whole graph is checked only after the last.
            is_unchecked |= changed && position.is_none();
            if position.is_some() {
                check(graph, ops).at(|| format!("the pass {:?} broke the graph", def.name))?;
            } else if steps.peek().is_none_or(|next| next.position.is_some()) && is_unchecked {
                check(graph, ops)?;
            }
            if changed {
                observer(def, graph, time)?;
            }
        }
        Ok(())
    }
}

impl PassDef {
    /// Runs this pass on a graph and on its regions, and says whether anything changed. After an error the graph may
    /// be half rewritten.
    pub fn run(&self, graph: &mut Graph, ops: &OpRegistry) -> Result<bool> {
        without_panic(|| run_nested(&*self.pass, graph, ops)).at(|| format!("pass {:?}", self.name))
    }
}

fn run_nested(pass: &dyn Pass, graph: &mut Graph, ops: &OpRegistry) -> Result<bool> {
    let mut changed = pass.run(graph, ops)?;
    let holders: Vec<_> = graph.nodes().filter(|(_, node)| !node.regions.is_empty()).map(|(id, _)| id).collect();
    for id in holders {
        // Inference passes over a branch that cannot be taken, so its types are not to be trusted.
        let taken = If::of(&graph[id]).and_then(|_| If::taken_branch(graph.ty(graph[id].input(0)?)));
        for (index, region) in graph.regions_mut(id).iter_mut().enumerate() {
            changed |= taken.is_none_or(|taken| taken == index) && run_nested(pass, region, ops)?;
        }
    }
    Ok(changed)
}

fn check(graph: &mut Graph, ops: &OpRegistry) -> Result<()> {
    without_panic(|| graph.verify().and_then(|()| infer_graph(graph, ops)))
}

/// Makes an error of a panic. All that `work` can leave broken is a graph, which an error spoils too.
fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        bail!("panicked: {}", message.unwrap_or("no message"))
    })
}
