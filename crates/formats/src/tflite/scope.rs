//! Builds one graph from a subgraph's numbered tensors.

use std::collections::{BTreeMap, BTreeSet};

use porcini_ir::{Graph, MAX_NESTING, Name, Provenance, Type, ValueId};
use porcini_ops::{Builder, Site, one};
use porcini_tensor::{Context, DType, Result, ensure, error};
use rustc_hash::FxHashMap;

use super::node::Node;
use super::schema::{Operator, Subgraph};
use super::{Importer, translate, weights};

/// The present value of each resource variable. A subgraph takes them after its inputs, and gives them after its
/// outputs.
pub(super) type Variables<T = ValueId> = BTreeMap<Name, T>;

/// Each reading of an operator counts as this many bytes, so that subgraphs which call each other cannot blow up.
const OPERATOR_BYTES: usize = 512;

pub(super) struct Scope<'a> {
    importer: &'a Importer<'a>,
    subgraph: &'a Subgraph<'a>,
    depth: usize,
    graph: Graph,
    values: FxHashMap<usize, ValueId>,
    variables: Variables,
    /// The states that the caller supplies, if this is the model's own graph.
    given_states: Option<&'a BTreeSet<Name>>,
    /// Those that it could supply.
    states: Vec<(Name, Type)>,
}

impl<'a> Scope<'a> {
    fn new(importer: &'a Importer<'a>, index: i32, depth: usize) -> Result<Self> {
        ensure!(depth <= MAX_NESTING, Limit: "subgraphs nest more than {MAX_NESTING} deep");
        let subgraph = importer.model.subgraph(index)?;
        importer.flat.charge(OPERATOR_BYTES * (1 + subgraph.operators.len()))?;
        let (graph, values, variables, states) = Default::default();
        Ok(Self { importer, subgraph, depth, graph, values, variables, given_states: None, states })
    }

    pub(super) fn main(importer: &'a Importer<'a>, given_states: &'a BTreeSet<Name>) -> Result<Self> {
        Ok(Self { given_states: Some(given_states), ..Self::new(importer, 0, 0)? })
    }

    /// A subgraph for inputs of these types, and the names of the variables that it gives.
    pub(super) fn function(
        importer: &'a Importer<'a>,
        index: i32,
        depth: usize,
        inputs: &[Type],
        variables: Variables<Type>,
    ) -> Result<(Graph, Vec<Name>)> {
        let mut scope = Self::new(importer, index, depth)?;
        let (takes, gives) = (&scope.subgraph.inputs, &scope.subgraph.outputs);
        ensure!(takes.len() == inputs.len(), "it takes {} inputs, not {}", takes.len(), inputs.len());
        importer.flat.charge(size_of::<Type>() * (takes.len() + gives.len() + variables.len()))?;
        inputs.iter().chain(variables.values()).for_each(|ty| scope.graph.reserve_symbols(ty));
        takes.iter().zip(inputs).for_each(|(&at, ty)| scope.add_input(at, Name::default(), ty.clone()));
        scope.variables = variables.into_iter().map(|(name, ty)| (name, scope.graph.add_input("", ty))).collect();
        scope.build(std::iter::repeat(Name::default()))?;
        scope.variables.values().for_each(|&value| scope.graph.add_output("", value));
        Ok((scope.graph, scope.variables.into_keys().collect()))
    }

    pub(super) fn add_input(&mut self, at: usize, name: Name, ty: Type) {
        self.values.insert(at, self.graph.add_input(name, ty));
    }

    /// The model's graph, and its states. A run that supplies any of those is given them all back.
    pub(super) fn finish_main(mut self, outputs: Vec<Name>) -> Result<(Graph, Vec<(Name, Type)>)> {
        self.build(outputs)?;
        if self.given_states.is_some_and(|given| !given.is_empty()) {
            let tensors = self.subgraph.tensors.iter().enumerate().filter(|(_, info)| info.is_variable);
            let kept = tensors.filter_map(|(at, info)| Some((&info.name, self.values.get(&at)?)));
            kept.chain(&self.variables).for_each(|(name, &value)| self.graph.add_output(format!("{name}:next"), value));
        }
        Ok((self.graph, self.states))
    }

    fn build(&mut self, outputs: impl IntoIterator<Item = Name>) -> Result<()> {
        let subgraph = self.subgraph;
        for operator in &subgraph.operators {
            let place =
                || format!("{} ({})", subgraph.label(operator).escape_debug(), operator.code.name.escape_debug());
            self.add_operator(operator).at(place)?;
        }
        for (&at, name) in subgraph.outputs.iter().zip(outputs) {
            let value = self.value(at).at(|| "the graph's outputs")?;
            self.graph.add_output(name, value);
        }
        Ok(())
    }

    fn add_operator(&mut self, operator: &'a Operator<'a>) -> Result<()> {
        let (importer, subgraph, depth) = (self.importer, self.subgraph, self.depth);
        let translate =
            translate::find(importer.registry, operator).ok_or_else(|| error!(Unsupported: "unsupported"))?;
        let inputs = operator.inputs.iter().map(|at| at.map(|at| self.value(at)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        importer.flat.charge(subgraph.label(operator).len())?;
        let site = Site { before: None, provenance: Provenance::named(subgraph.label(operator)) };
        let (variables, mut written) = (std::cell::RefCell::new(std::mem::take(&mut self.variables)), Vec::new());
        let results = Builder::edit(&mut self.graph, importer.registry, site, |b| {
            let inputs = b.exprs(&inputs);
            let node = Node {
                b,
                importer,
                subgraph,
                operator,
                depth,
                inputs,
                variables: &variables,
                written: Default::default(),
            };
            let results = node.translate(translate)?;
            written = node.written.take();
            Ok(results.into_iter().map(|result| b.expr(result.value())).collect())
        })?;
        for (&at, value) in operator.outputs.iter().zip(results) {
            if self.graph.name(value).is_none() {
                self.graph.set_name(value, subgraph.tensors[at].name.clone());
            }
            self.values.insert(at, value);
        }
        self.values.extend(written);
        self.variables = variables.into_inner();
        if operator.code.name == "CALL_ONCE" && self.states.is_empty() {
            self.variables = std::mem::take(&mut self.variables)
                .into_iter()
                .map(|(name, first)| (name.clone(), self.state(&name, first)))
                .collect();
        }
        Ok(())
    }

    /// What a state holds when a run starts.
    fn state(&mut self, name: &Name, first: ValueId) -> ValueId {
        let ty = self.graph.ty(first).without_value();
        self.states.push((name.clone(), ty.clone()));
        if self.given_states.is_some_and(|given| given.contains(name)) {
            self.graph.add_input(name.clone(), ty)
        } else {
            first
        }
    }

    fn value(&mut self, at: usize) -> Result<ValueId> {
        if let Some(&value) = self.values.get(&at) {
            return Ok(value);
        }
        let info = &self.subgraph.tensors[at];
        let value = if info.is_variable {
            let (dtype, zero) = (info.dtype()?, info.quantisation.as_ref().map_or(0, |own| own.zero_points[0]));
            let shape = Vec::from_iter(info.shape.iter().map(|&size| size as i64));
            let zeros = Builder::edit(&mut self.graph, self.importer.registry, Site::default(), |b| {
                one(b.scalar(dtype, i128::from(zero)).expand(b.ints(&shape)))
            })?;
            self.state(&info.name, zeros[0])
        } else {
            let is_constant = !info.data.bytes().is_empty() || info.shape.contains(&0) || info.sparsity.is_some();
            ensure!(is_constant, "nothing defines {:?}", info.name);
            let tensor = weights::read(self.importer.flat, info).at(|| format!("the tensor {:?}", info.name))?;
            match matches!(tensor.dtype(), DType::I32 | DType::I64) && info.quantisation.is_none() {
                true => self.graph.add_constant(tensor),
                false => self.graph.add_parameter(info.name.clone(), tensor),
            }
        };
        self.values.insert(at, value);
        Ok(value)
    }
}
