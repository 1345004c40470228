//! A loaded model.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use porcini_formats::{Imported, Metadata, Variant, native, sealed};
use porcini_ir::{Graph, Name, Source, ValueId};
use porcini_ops::infer_graph;
use porcini_runtime::{Cache, Isa, Profile};
use porcini_tensor::{Context, Error, ErrorKind, FileBytes, PackedWeights, Result, Tensor, ensure};

use crate::compile::{Compiled, Compiler};
use crate::gradient::Recent;
use crate::naming::name_parameters_apart;
use crate::variants::Variants;
use crate::{Options, Outputs, PassObserver, Precision, Registry, TensorInfo, shapes};

/// A compiled model. It is immutable, and many threads may run it at once on the one copy of its weights.
pub struct Model {
    pub(crate) compiler: Compiler,
    pub(crate) compiled: Compiled,
    variants: Option<Variants>,
    overridable: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    metadata: Metadata,
    pub(crate) gradients: Cache<Recent>,
}

impl Model {
    /// Loads and compiles a model file. The format is detected.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        FileBytes::open(path).and_then(|bytes| Self::from_file(bytes, Some(path), options)).at(|| path.display())
    }

    /// Compiles a model from the contents of its file.
    pub fn from_bytes(bytes: Vec<u8>, options: &Options) -> Result<Self> {
        Self::from_file(bytes.into(), None, options)
    }

    /// Compiles a graph that was built or parsed. A parameter with the name of an earlier one gets an underscore.
    pub fn from_graph(mut graph: Graph, options: &Options) -> Result<Self> {
        let compiler = Compiler::new(options)?;
        graph.verify()?;
        name_parameters_apart(&mut graph);
        infer_graph(&mut graph, compiler.ops())?;
        options.weights.iter().try_for_each(|weights| weights.put_into(&mut graph, compiler.ops()))?;
        Self::new(Imported { graph, ..Imported::default() }, compiler, None, None, options.observer.as_ref())
    }

    pub(crate) fn from_file(bytes: FileBytes, path: Option<&Path>, options: &Options) -> Result<Self> {
        let (mut compiler, is_sealed) = (Compiler::new(options)?, sealed::has_signature(bytes.bytes()));
        if is_sealed || native::has_signature(bytes.bytes()) {
            let advice = "give them to the model that it was compiled from";
            ensure!(options.weights.is_none(), Unsupported: "a compiled model's weights are merged and packed; {advice}");
            let (saved, packed) = match is_sealed {
                true => (compiler.read_protected(&bytes, options)?, PackedWeights::default()),
                false => native::read(bytes, compiler.ops(), &compiler.target(), compiler.cpu.threads())?,
            };
            // Fixed shapes give the built-in passes more to do, and may change which kernels suit.
            let is_final = saved.is_optimised && options.shapes.is_empty();
            return Self::new(saved, compiler, None, is_final.then_some(packed), options.observer.as_ref());
        }
        compiler.had_foreign_key = options.key.is_some() && !options.in_the_clear;
        let variants = Variants::new(bytes, path, options)?;
        let imported = variants.import(&Variant::default(), &compiler)?;
        Self::new(imported, compiler, Some(variants), None, options.observer.as_ref())
    }

    pub(crate) fn new(
        mut imported: Imported,
        compiler: Compiler,
        variants: Option<Variants>,
        packed: Option<PackedWeights>,
        observer: Option<&PassObserver>,
    ) -> Result<Self> {
        shapes::fix(&mut imported, &compiler)?;
        let Imported { graph, declared_outputs, overridable, metadata, scheduled_passes, .. } = imported;
        let compiler = Compiler { earlier_passes: scheduled_passes, ..compiler };
        let compiled = compiler.compile_observed(graph, packed, observer)?;
        let outputs = TensorInfo::outputs_of(&compiled.optimised, &declared_outputs);
        let overridable = overridable.into_iter().map(|(name, ty)| TensorInfo::new(name, &ty)).collect();
        Ok(Self { outputs, compiler, compiled, variants, overridable, metadata, gradients: Cache::default() })
    }

    /// What it takes.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.compiled.inputs
    }

    /// The weights that a run may give other values for. The first run that gives a new set of them compiles for it.
    pub fn overridable(&self) -> &[TensorInfo] {
        &self.overridable
    }

    /// What its file says about it.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The input, or the overridable weight, with this name.
    pub fn input(&self, name: &str) -> Option<&TensorInfo> {
        self.inputs().iter().chain(&self.overridable).find(|input| *input.name == *name)
    }

    /// What it gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// The graph after the passes, before layouts and kernels are chosen.
    pub fn graph(&self) -> &Graph {
        &self.compiled.optimised
    }

    /// The graph as it was imported.
    pub fn source_graph(&self) -> &Graph {
        &self.compiled.source
    }

    /// The weights, under the names that the file gave them. A constant that only becomes an attribute is not one.
    pub fn parameters(&self) -> impl Iterator<Item = (&Name, &Tensor)> {
        let graph = &self.compiled.source;
        let is_setting = |at| crate::roles::is_setting(graph, self.compiler.ops(), at);
        let is_copied = |at| crate::roles::is_ignored_capture(graph, at);
        let is_weight = move |&value: &ValueId| {
            graph.is_output(value)
                || !graph.is_used(value)
                || !graph.uses(value).all(|at| is_setting(at) || is_copied(at))
        };
        let parameters = graph.values().filter(|&value| graph.source(value) == Source::Parameter).filter(is_weight);
        parameters.filter_map(|value| graph.name(value).zip(graph.constant(value)))
    }

    /// The operators and passes that it was compiled with.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.compiler.registry
    }

    /// How many threads one run may use.
    pub fn threads(&self) -> usize {
        self.compiler.cpu.threads()
    }

    /// What [`Options::threads`] was.
    pub fn requested_threads(&self) -> Option<usize> {
        self.compiler.requested_threads
    }

    /// The arithmetic that it uses.
    pub fn precision(&self) -> Precision {
        self.compiler.precision
    }

    /// The instruction set that it runs on.
    pub fn isa(&self) -> Isa {
        self.compiler.cpu.isa()
    }

    /// Runs it on named inputs, in any order.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Outputs> {
        // A run that supplies a model's states is given their next values, after the usual outputs.
        self.with_variant(inputs, |compiled, inputs| {
            let states = compiled.optimised.outputs().iter().skip(self.outputs.len()).map(|output| &output.name);
            let names = self.outputs.iter().map(|info| &info.name).chain(states).cloned();
            Ok(Outputs(names.zip(compiled.executable.run(inputs)?).collect()))
        })
    }

    /// Runs it once to warm up, and then `runs` times with each step timed. A [protected](Self::is_protected) model refuses.
    pub fn profile(&self, inputs: &[(&str, &Tensor)], runs: usize) -> Result<Profile> {
        self.check_unprotected("a profile of its steps")?;
        let mut profile = self.with_variant(inputs, |compiled, inputs| compiled.executable.profile(inputs, runs))?;
        let provenances = self.graph().nodes().map(|(_, node)| &node.provenance);
        let links: HashMap<_, _> = provenances.filter_map(|own| Some((&own.name, own.forward_node()?))).collect();
        profile.steps.iter_mut().for_each(|step| step.forward_node = links.get(&step.name).map(|&name| name.into()));
        Ok(profile)
    }

    /// Calls `run` on the compilation that suits these inputs, and adds what the model takes to any complaint about them.
    pub(crate) fn with_variant<T>(
        &self,
        given: &[(&str, &Tensor)],
        run: impl Fn(&Compiled, &[&Tensor]) -> Result<T>,
    ) -> Result<T> {
        self.compiler.consent()?;
        let attempt = |variant: &Variant| match &self.variants {
            Some(variants) if *variant != Variant::default() => {
                variants.get(variant, &self.compiler)?.with_inputs(given, &run)
            }
            _ => self.compiled.with_inputs(given, &run),
        };
        let is_given = |info: &&TensorInfo| given.iter().any(|(name, _)| **name == *info.name);
        let overridden = self.overridable.iter().filter(is_given).map(|info| info.name.clone()).collect();
        let variant = Variant { overridden, unrelated_sizes: false };
        attempt(&variant).or_else(|error| {
            if error.kind() != ErrorKind::Input {
                return Err(error);
            }
            // Published models often give one name to sizes that differ.
            if self.sizes_of_one_name_differ(given) {
                match attempt(&Variant { unrelated_sizes: true, ..variant }) {
                    Err(second) if second.kind() != ErrorKind::Callback => {}
                    outcome => return outcome,
                }
            }
            let takes: Vec<String> = self.inputs().iter().map(TensorInfo::to_string).collect();
            let takes = if takes.is_empty() { "no inputs".to_owned() } else { takes.join(", ") };
            Err(Error::new(ErrorKind::Input, format!("{error}; the model takes {takes}")))
        })
    }

    fn sizes_of_one_name_differ(&self, given: &[(&str, &Tensor)]) -> bool {
        let declared = given
            .iter()
            .filter_map(|(name, tensor)| Some(self.input(name)?.shape.as_ref()?.iter().zip(tensor.shape())));
        let mut sizes = HashMap::new();
        declared.flatten().any(|(dim, size)| dim.known().is_none() && *sizes.entry(dim).or_insert(size) != size)
    }
}
