//! A model's gradient, as another model.

use std::sync::Arc;

use porcini_formats::Imported;
use porcini_ir::{Dim, Graph, Name, Source, Type, ValueId};
use porcini_ops::{Builder, Exprs, Site, differentiate, infer_graph};
use porcini_tensor::{Result, Tensor, ensure, error};
use porcini_transform::Position;

use crate::compile::Compiler;
use crate::{Metadata, Model, Outputs};

/// Each has packed weights of its own, so few are kept.
const MAX_KEPT: usize = 4;

/// Which gradients [`Model::grad`] gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GradientOf {
    /// The outputs that take a cotangent. The default is all that are floats.
    pub outputs: Option<Vec<Name>>,
    /// The parameters and inputs that get a gradient. The default is all that are floats.
    pub wrt: Option<Vec<Name>>,
}

/// The gradients that [`Model::vjp`] used last.
pub(crate) type Recent = Vec<(GradientOf, Arc<Model>)>;

impl Model {
    /// The gradient, as a model that takes this one's inputs and then a cotangent `d_y` for each output `y`. It gives
    /// `d_w` for each parameter or input `w`.
    pub fn grad(&self, of: &GradientOf) -> Result<Self> {
        let (outputs, wrt) = self.resolve(of)?;
        let weights: Vec<Name> =
            wrt.iter().filter(|name| self.inputs().iter().all(|x| x.name != **name)).cloned().collect();
        let (mut graph, weights) = self.differentiable(&weights)?;
        let wrt_values: Vec<ValueId> = wrt.iter().map(|name| input_named(&graph, name)).collect::<Result<_>>()?;
        let mut cotangents = Vec::new();
        for output in graph.outputs().to_vec() {
            let is_seeded = outputs.contains(&output.name)
                && graph.outputs()[..cotangents.len()].iter().all(|y| y.name != output.name);
            let ty = as_input_type(&graph, graph.ty(output.value));
            cotangents.push(is_seeded.then(|| graph.add_input(gradient_name(&graph, &output.name), ty)));
        }
        let gradients = differentiate(&mut graph, self.compiler.ops(), &wrt_values, &cotangents)?;
        graph.take_outputs();
        let names: Vec<Name> = wrt.iter().map(|name| gradient_name(&graph, name)).collect();
        Builder::edit(&mut graph, self.compiler.ops(), Site::default(), |b| {
            for ((name, &x), gradient) in names.iter().zip(&wrt_values).zip(gradients) {
                b.output(name, gradient.map_or_else(|| b.expr(x).zeros(), |gradient| b.expr(gradient)));
            }
            Ok(Exprs::new())
        })?;
        weights.into_iter().for_each(|(value, tensor)| graph.make_parameter(value, tensor));
        self.compiler.derived(graph, self.metadata().clone())
    }

    /// The gradient of each float parameter and input, by name, for cotangents of some of the outputs.
    pub fn vjp(&self, inputs: &[(&str, &Tensor)], cotangents: &[(&str, &Tensor)]) -> Result<Outputs> {
        self.vjp_for(inputs, cotangents, None)
    }

    /// [`Model::vjp`] for some of the parameters and inputs. The first call for a new set of them compiles for it.
    pub fn vjp_for(
        &self,
        inputs: &[(&str, &Tensor)],
        cotangents: &[(&str, &Tensor)],
        wrt: Option<Vec<Name>>,
    ) -> Result<Outputs> {
        let (outputs, wrt) = self
            .resolve(&GradientOf { outputs: Some(cotangents.iter().map(|(name, _)| (*name).into()).collect()), wrt })?;
        ensure!(outputs.len() == cotangents.len(), Input: "an output is given two cotangents");
        let of = GradientOf { outputs: Some(outputs.clone()), wrt: Some(wrt.clone()) };
        let kept =
            self.gradients.with(|recent| recent.iter().find(|(own, _)| *own == of).map(|(_, model)| model.clone()));
        let model = kept.map_or_else(|| self.grad(&of).map(Arc::new), Ok)?;
        self.gradients.with(|recent| {
            recent.retain(|(own, _)| *own != of);
            recent.insert(0, (of, model.clone()));
            recent.truncate(MAX_KEPT);
        });
        let ports = model.inputs()[self.inputs().len()..].iter().zip(&outputs);
        let seeds = ports.filter_map(|(port, output)| {
            Some((&*port.name, cotangents.iter().find(|(name, _)| **name == **output)?.1))
        });
        let results = model.run(&inputs.iter().copied().chain(seeds).collect::<Vec<_>>())?;
        Ok(Outputs(wrt.into_iter().zip(results).map(|(name, (_, gradient))| (name, gradient)).collect()))
    }

    /// The outputs, in the model's order, and the parameters and inputs.
    fn resolve(&self, of: &GradientOf) -> Result<(Vec<Name>, Vec<Name>)> {
        let floats = |infos: &[crate::TensorInfo]| {
            Vec::from_iter(infos.iter().filter(|x| x.dtype.is_float()).map(|x| x.name.clone()))
        };
        let parameters =
            self.parameters().filter(|(_, tensor)| tensor.dtype().is_float()).map(|(name, _)| name.clone());
        let (mut outputs, all) = (floats(self.outputs()), Vec::from_iter(parameters.chain(floats(self.inputs()))));
        for name in of.outputs.iter().flatten() {
            ensure!(outputs.contains(name), Input: "there is no float output {name:?}; there are {outputs:?}");
        }
        let mut seen = std::collections::HashSet::new();
        outputs
            .retain(|name| of.outputs.as_ref().is_none_or(|chosen| chosen.contains(name)) && seen.insert(name.clone()));
        ensure!(!outputs.is_empty(), Input: "a gradient needs the cotangent of at least one float output");
        let Some(chosen) = &of.wrt else { return Ok((outputs, all)) };
        let mut unused: std::collections::HashSet<&Name> = all.iter().collect();
        for name in chosen {
            ensure!(unused.remove(name), Input: "{name:?} is no float parameter or input, or is named twice");
        }
        Ok((outputs, chosen.clone()))
    }

    /// The graph after the `begin` and built-in passes, with some parameters as further inputs so that they are not
    /// folded, and those inputs with their values.
    pub(crate) fn differentiable(&self, weights: &[Name]) -> Result<(Graph, Vec<(ValueId, Tensor)>)> {
        let mut graph = self.begun()?;
        let lifted = lift(&mut graph, weights)?;
        self.compiler.optimise_forward(&mut graph)?;
        Ok((graph, lifted))
    }

    /// The graph as the `begin` passes leave it, with every node named.
    pub(crate) fn begun(&self) -> Result<Graph> {
        let mut graph = self.source_graph().clone();
        let begin = self.compiler.passes().only_scheduled().unscheduling(|position, _| position == Position::End);
        begin.run(&mut graph, self.compiler.ops(), &mut |_, _, _| Ok(()))?;
        graph.name_nodes();
        Ok(graph)
    }
}

impl Compiler {
    /// Runs the built-in passes on a graph that is about to be differentiated.
    pub(crate) fn optimise_forward(&self, graph: &mut Graph) -> Result<()> {
        let ops = self.ops().before_differentiating();
        infer_graph(graph, &ops)?;
        self.passes().unscheduling(|_, _| true).run(graph, &ops, &mut |_, _, _| Ok(()))
    }

    /// Compiles a graph that was made from [`Model::begun`], as that model was compiled.
    pub(crate) fn derived(&self, mut graph: Graph, metadata: Metadata) -> Result<Model> {
        let passes = self.passes();
        let begin = passes.pipeline().filter(|step| step.position == Some(Position::Begin));
        let scheduled_passes =
            self.earlier_passes.iter().cloned().chain(begin.map(|step| step.def.name.to_string())).collect();
        infer_graph(&mut graph, self.ops())?;
        let imported = Imported { graph, scheduled_passes, metadata, ..Imported::default() };
        Model::new(imported, Self { shapes: Vec::new(), ..self.clone() }, None, None, None)
    }
}

/// Turns parameters into inputs, and gives those with their values.
pub(crate) fn lift(graph: &mut Graph, names: &[Name]) -> Result<Vec<(ValueId, Tensor)>> {
    let parameters = graph.values().filter(|&value| graph.source(value) == Source::Parameter);
    let by_name: std::collections::HashMap<Name, ValueId> =
        parameters.filter_map(|value| Some((graph.name(value)?.clone(), value))).collect();
    let lift = |name: &Name| {
        let &value = by_name
            .get(name)
            .ok_or_else(|| error!(Input: "the parameter {name:?} is gone after the `begin` passes"))?;
        Ok((value, graph.make_input(value)))
    };
    names.iter().map(lift).collect()
}

fn input_named(graph: &Graph, name: &Name) -> Result<ValueId> {
    graph
        .inputs()
        .iter()
        .copied()
        .find(|&x| graph.name(x) == Some(name))
        .ok_or_else(|| error!(Input: "there is no input {name:?}"))
}

/// `d_name`, lengthened until no input has it.
fn gradient_name(graph: &Graph, name: &str) -> Name {
    let mut names = (0..).map(|extra| Name::from(format!("d_{name}{}", "_".repeat(extra))));
    names.find(|name| input_named(graph, name).is_err()).expect("there are more names than inputs")
}

/// A result's type with only those sizes that an input can have: numbers, and the symbols of other inputs.
pub(crate) fn as_input_type(graph: &Graph, ty: &Type) -> Type {
    let is_given = |dim: &Dim| graph.inputs().iter().any(|&x| graph.ty(x).dims.iter().flatten().any(|own| own == dim));
    let plain = |dim: &Dim| if dim.known().is_some() || is_given(dim) { dim.clone() } else { Dim::Unknown };
    Type { dims: ty.dims.as_ref().map(|dims| dims.iter().map(plain).collect()), ..ty.without_value() }
}
