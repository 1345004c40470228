//! A compiled graph.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use porcini_ir::{Graph, Name, Symbol, Type};
use porcini_kernels::Exactness;
use porcini_ops::{OpRegistry, Tensors};
use porcini_tensor::{Buffer, Context, Recycler, Result, Tensor, ensure};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::cache::Cache;
use crate::frame::{Entry, Exit, Frame};
use crate::kernel::Place;
use crate::plan::{Plan, PlanCache};
use crate::stage::Stage;
use crate::stages::Stages;
use crate::{Cpu, StepProfile, Store, prepare, schedule, select};

/// A graph with its kernels chosen and its weights packed, for any sizes that its types allow.
///
/// It is immutable, and many threads may run it at once on the one copy of its weights.
pub struct Executable {
    program: Program,
    symbols: FxHashMap<Symbol, usize>,
    input_names: Vec<Name>,
    output_types: Vec<Type>,
    target: Target,
    /// By slot, for those that are outputs. Other slots are freed as a run goes, which keeps its peak low.
    recyclers: Vec<Option<Recycler>>,
    /// One for each run that has been under way at the same time.
    idle: Cache<Vec<Workspace>>,
}

/// What is compiled for.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) ops: OpRegistry,
    pub(crate) cpu: Cpu,
    pub(crate) exactness: Exactness,
    pub(crate) store: Option<Arc<Store>>,
    /// Whether dense layers will mostly meet a row or two at a time.
    pub(crate) has_few_rows: bool,
    /// Whether a dynamic step may compile its node by itself. Within such a compilation it may not.
    pub(crate) specialises: bool,
}

/// The steps, and the places of the values that they pass on.
pub(crate) struct Program {
    pub(crate) stages: Vec<Stage>,
    pub(crate) literals: Vec<Tensor>,
    pub(crate) slots: usize,
    pub(crate) inputs: Vec<Entry>,
    pub(crate) outputs: Vec<Exit>,
}

/// What one run needs to itself, and the next can use again.
#[derive(Default)]
struct Workspace {
    plans: Vec<PlanCache>,
    memory: Option<Buffer>,
}

impl Executable {
    /// Compiles a graph whose types have been inferred.
    pub fn compile(
        graph: Graph,
        ops: OpRegistry,
        cpu: Cpu,
        exactness: Exactness,
        store: Option<Arc<Store>>,
    ) -> Result<Self> {
        Self::for_target(graph, Target { ops, cpu, exactness, store, has_few_rows: false, specialises: true })
    }

    /// [`Executable::compile`] for a graph that will mostly run on one token at a time.
    pub fn compile_for_decoding(graph: Graph, ops: OpRegistry, cpu: Cpu, exactness: Exactness) -> Result<Self> {
        Self::for_target(graph, Target { ops, cpu, exactness, store: None, has_few_rows: true, specialises: true })
    }

    pub(crate) fn for_target(mut graph: Graph, target: Target) -> Result<Self> {
        prepare::prepare(&mut graph, &target.ops)?;
        let stages = Stages::of(&graph, &target.ops)?;
        let program = schedule::schedule(&graph, &stages, select::select(&graph, &stages, &target)?, &target)?;
        let mut recyclers = Vec::from_iter((0..program.slots).map(|_| None));
        for exit in &program.outputs {
            if let Place::Slot(slot) = exit.place {
                recyclers[slot] = Some(Recycler::default());
            }
        }
        Ok(Self {
            program,
            recyclers,
            symbols: stages.symbols,
            input_names: graph.inputs().iter().map(|&input| graph.name(input).cloned().unwrap_or_default()).collect(),
            output_types: graph.outputs().iter().map(|output| graph.ty(output.value).without_value()).collect(),
            target,
            idle: Cache::default(),
        })
    }

    /// The machine that it runs on.
    pub fn cpu(&self) -> &Cpu {
        &self.target.cpu
    }

    pub(crate) fn output_types(&self) -> &[Type] {
        &self.output_types
    }

    /// Runs it on inputs in the graph's order.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Tensors> {
        self.run_reusing(inputs, &mut [])
    }

    /// [`Executable::run`], which writes each output over the spare tensor at its position, if there is one of its
    /// size. Those that the run did not reach are left.
    pub fn run_reusing(&self, inputs: &[&Tensor], spare: &mut [Option<Tensor>]) -> Result<Tensors> {
        self.run_profiled(inputs, spare, None)
    }

    pub(crate) fn run_profiled(
        &self,
        inputs: &[&Tensor],
        spare: &mut [Option<Tensor>],
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Tensors> {
        let mut frame = self.frame(inputs)?;
        if !spare.is_empty() {
            frame.spare.resize_with(self.program.slots, || None);
            for (exit, tensor) in self.program.outputs.iter().zip(spare) {
                if let Place::Slot(slot) = exit.place {
                    frame.spare[slot] = Some(tensor);
                }
            }
        }
        let mut workspace = self.idle.with(Vec::pop).unwrap_or_default();
        let outcome = self.run_stages(&mut frame, &mut workspace, profile);
        self.idle.with(|idle| idle.push(workspace));
        outcome?;
        self.program.outputs.iter().map(|exit| frame.exit(exit, &self.symbols).map(Cow::into_owned)).collect()
    }

    fn frame<'a>(&'a self, inputs: &[&'a Tensor]) -> Result<Frame<'a>> {
        let Program { literals, slots, inputs: entries, .. } = &self.program;
        ensure!(inputs.len() == entries.len(), Input: "expected {} inputs, got {}", entries.len(), inputs.len());
        let mut frame = Frame {
            literals,
            slots: smallvec![None; *slots],
            symbols: smallvec![None; self.symbols.len()],
            recyclers: &self.recyclers,
            spare: Vec::new(),
        };
        for ((entry, &tensor), name) in entries.iter().zip(inputs).zip(&self.input_names) {
            frame.enter(entry, Cow::Borrowed(tensor)).at(|| format!("input {name:?}"))?;
        }
        Ok(frame)
    }

    fn run_stages(
        &self,
        frame: &mut Frame,
        workspace: &mut Workspace,
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let Target { ops, cpu, .. } = &self.target;
        workspace.plans.resize_with(self.program.stages.len(), PlanCache::default);
        for (stage, plans) in self.program.stages.iter().zip(&mut workspace.plans) {
            let key = stage.symbols.iter().map(|&symbol| frame.symbols[symbol]).collect();
            let plan =
                plans.get_or_make(key, || Plan::new(stage, &|symbol| frame.bound(symbol, &self.symbols), ops, cpu))?;
            let needed = plan.arena_len + plan.scratch_len;
            // The old block goes before the new one comes, so that the two never count together.
            let memory = workspace.memory.take().filter(|memory| memory.len() >= needed);
            let memory = workspace.memory.insert(memory.map_or_else(|| Buffer::zeroed(needed), Ok)?);
            stage.run(plan, frame, memory, cpu, profile.as_deref_mut())?;

            if let Some(step) = &stage.dynamic {
                let started = profile.is_some().then(Instant::now);
                step.run(frame, &self.symbols, &self.target).at(|| &step.label)?;
                if let Some((profile, started)) = profile.as_mut().zip(started) {
                    profile.push(StepProfile::dynamic(step, started.elapsed()));
                }
            }
        }
        Ok(())
    }
}
