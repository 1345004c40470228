//! From a graph to something that runs.

use std::sync::Arc;

use porcini_ir::{Graph, Name};
use porcini_ops::OpRegistry;
use porcini_runtime::{Cpu, Executable, Store};
use porcini_tensor::{DType, PackedWeights, Result, Tensor, bail, ensure, error};
use porcini_transform::PassRegistry;
use smallvec::SmallVec;

use crate::protect::Protected;
use crate::{Options, PassObserver, PassReport, Precision, Registry, TensorInfo};

/// The registry and the machine that a model's graphs are compiled with.
#[derive(Clone)]
pub(crate) struct Compiler {
    pub(crate) registry: Arc<Registry>,
    pub(crate) cpu: Cpu,
    pub(crate) precision: Precision,
    pub(crate) shapes: Vec<(Name, Vec<usize>)>,
    /// The scheduled passes that a saved model went through before it was saved.
    pub(crate) earlier_passes: Vec<String>,
    pub(crate) protected: Option<Arc<Protected>>,
    /// Whether a file of another format was opened with a key, which nothing that we write can be protected by.
    pub(crate) had_foreign_key: bool,
    pub(crate) requested_threads: Option<usize>,
}

impl Compiler {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            registry: options.registry.clone().unwrap_or_default(),
            cpu: options.cpu()?,
            precision: options.precision,
            shapes: options.shapes.clone(),
            earlier_passes: Vec::new(),
            protected: None,
            had_foreign_key: false,
            requested_threads: options.threads,
        })
    }

    pub(crate) fn ops(&self) -> &OpRegistry {
        self.registry.ops()
    }

    pub(crate) fn passes(&self) -> PassRegistry {
        self.registry.passes().clone().unscheduling(|_, name| self.earlier_passes.iter().any(|earlier| earlier == name))
    }

    /// The scheduled passes that a compiled graph has been through.
    pub(crate) fn scheduled_passes(&self) -> Vec<String> {
        let passes = self.passes();
        let own = passes.pipeline().filter(|step| step.position.is_some() && !step.is_disabled);
        self.earlier_passes.iter().cloned().chain(own.map(|step| step.def.name.to_string())).collect()
    }

    /// How a saved model names what its weights were packed for.
    pub(crate) fn target(&self) -> String {
        format!("{} {}", self.cpu.isa(), self.precision)
    }

    pub(crate) fn compile(&self, source: Graph) -> Result<Compiled> {
        self.compile_observed(source, None, None)
    }

    /// `packed` comes with the graph of a saved model, which the built-in passes have seen already.
    pub(crate) fn compile_observed(
        &self,
        source: Graph,
        packed: Option<PackedWeights>,
        observer: Option<&PassObserver>,
    ) -> Result<Compiled> {
        let passes = if packed.is_some() { self.passes().only_scheduled() } else { self.passes() };
        let store = packed.map(|packed| Arc::new(Store::Loading(packed)));
        let graph = self.optimise(&source, &passes, observer)?;
        let executable = self.executable_with(graph.clone(), store)?;
        Compiled::new(source, graph, executable)
    }

    /// Compiles a graph that has been through the passes, for one token at a time.
    pub(crate) fn compile_for_decoding(&self, graph: Graph) -> Result<Compiled> {
        let (ops, exactness) = (self.ops().clone(), self.precision.exactness());
        let executable = Executable::compile_for_decoding(graph.clone(), ops, self.cpu.clone(), exactness)?;
        Compiled::new(Graph::default(), graph, executable)
    }

    pub(crate) fn optimise(
        &self,
        source: &Graph,
        passes: &PassRegistry,
        observer: Option<&PassObserver>,
    ) -> Result<Graph> {
        let (mut graph, mut previous) = (source.clone(), None);
        passes.run(&mut graph, self.ops(), &mut |pass, after, time| {
            let Some(observer) = observer else { return Ok(()) };
            let before = previous.replace(after.clone());
            let (before, is_protected) = (before.as_ref().unwrap_or(source), self.protection().is_some());
            observer(&PassReport { name: &pass.name, before, after, time, is_protected })
        })?;
        Ok(graph)
    }

    /// Chooses kernels for a graph as it is, with no passes.
    pub(crate) fn executable(&self, graph: Graph) -> Result<Executable> {
        self.executable_with(graph, None)
    }

    pub(crate) fn executable_with(&self, graph: Graph, store: Option<Arc<Store>>) -> Result<Executable> {
        Executable::compile(graph, self.ops().clone(), self.cpu.clone(), self.precision.exactness(), store)
    }
}

/// A graph before and after the passes, and what runs it.
pub(crate) struct Compiled {
    pub(crate) source: Graph,
    pub(crate) optimised: Graph,
    pub(crate) executable: Executable,
    pub(crate) inputs: Vec<TensorInfo>,
    /// What an optional input is when it is left out.
    nothing: Tensor,
}

impl Compiled {
    fn new(source: Graph, optimised: Graph, executable: Executable) -> Result<Self> {
        let input = |&value| TensorInfo::new(optimised.name(value).cloned().unwrap_or_default(), optimised.ty(value));
        let inputs = optimised.inputs().iter().map(input).collect();
        Ok(Self { source, optimised, executable, inputs, nothing: Tensor::container(DType::Optional, [])? })
    }

    /// Calls `run` with the inputs in the graph's order.
    pub(crate) fn with_inputs<T>(
        &self,
        given: &[(&str, &Tensor)],
        run: impl Fn(&Self, &[&Tensor]) -> Result<T>,
    ) -> Result<T> {
        run(self, &self.ordered(given, self.inputs.len())?)
    }

    /// The first `count` inputs, in the graph's order.
    pub(crate) fn ordered<'a>(
        &'a self,
        given: &[(&str, &'a Tensor)],
        count: usize,
    ) -> Result<SmallVec<[&'a Tensor; 8]>> {
        let mut ordered: SmallVec<[Option<&Tensor>; 8]> = smallvec::smallvec![None; count];
        for (position, &(name, tensor)) in given.iter().enumerate() {
            // Callers mostly keep the model's order, so the search starts where this one would then be.
            let mut indices = (position.min(ordered.len())..ordered.len()).chain(0..ordered.len());
            let index = indices.find(|&index| *self.inputs[index].name == *name);
            let index = index.ok_or_else(|| error!(Input: "there is no input {name:?}"))?;
            ensure!(ordered[index].replace(tensor).is_none(), Input: "the input {name:?} is given twice");
        }
        let mut inputs = SmallVec::<[&Tensor; 8]>::new();
        for (tensor, info) in ordered.into_iter().zip(&self.inputs) {
            inputs.push(match tensor {
                // The runtime checks only a container's own type.
                Some(tensor) if info.dtype.is_container() && !info.ty().admits(tensor) => {
                    bail!(Input: "input {:?}: expected {}, got {}", info.name, info.ty(), porcini_ir::Type::of(tensor))
                }
                Some(tensor) => tensor,
                None if info.dtype == DType::Optional => &self.nothing,
                None => bail!(Input: "the input {:?} is missing", info.name),
            });
        }
        Ok(inputs)
    }
}
