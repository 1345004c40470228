//! Builds the nodes of one subgraph.

use std::collections::HashMap;

use porcini_ir::{Graph, Provenance, ValueId};
use porcini_ops::{Builder, Exprs, OpRegistry, Site};
use porcini_tensor::{Context, Result, ensure, error};

use super::schema::{Model, Node};
use super::translate::{self, LiteNode};

/// The value of each tensor that has one so far. Quantised ones hold their integers.
pub(super) struct Scope<'a> {
    pub(super) model: &'a Model<'a>,
    pub(super) values: HashMap<usize, ValueId>,
}

impl Scope<'_> {
    pub(super) fn values_of(&mut self, graph: &mut Graph, tensors: &[usize]) -> Result<Vec<ValueId>> {
        tensors.iter().map(|&index| self.value(graph, index)).collect()
    }

    fn value(&mut self, graph: &mut Graph, index: usize) -> Result<ValueId> {
        if let Some(&value) = self.values.get(&index) {
            return Ok(value);
        }
        let stored = &self.model.tensors[index];
        let tensor = stored.constant().at(|| format!("tensor {:?}", stored.name))?;
        let tensor = tensor.ok_or_else(|| error!("nothing defines tensor {index} ({:?})", stored.name))?;
        let value = match tensor.dtype().is_float() {
            true => graph.add_parameter(&*self.model.weight_names[index], tensor),
            false => graph.add_constant(tensor),
        };
        self.values.insert(index, value);
        Ok(value)
    }

    /// A quantised operator is its float form, between its operands' scales and its results'.
    pub(super) fn add_node(&mut self, graph: &mut Graph, registry: &OpRegistry, node: &Node) -> Result<()> {
        let (tensors, inputs) = (&self.model.tensors, self.values_of(graph, &node.inputs)?);
        let translate = translate::find(registry, node.op).ok_or_else(|| error!(Unsupported: "unsupported"))?;
        let site = Site { before: None, provenance: Provenance::named(node.name) };
        let results = Builder::edit(graph, registry, site, |b| {
            let axis = if node.op == "MatMulFusion" && !node.fields.flag(1, false)? { -1 } else { 0 };
            let real = |(&index, &value): (&usize, &ValueId)| tensors[index].real(b.expr(value), axis);
            let inputs = node.inputs.iter().zip(&inputs).map(real).collect::<Result<Exprs>>()?;
            let is_nchw = node.inputs.first().map_or(Ok(false), |&x| tensors[x].is_nchw())?;
            let results = translate(&LiteNode { b, node, inputs, is_nchw })?.into_iter().zip(&node.outputs);
            let stored = results.map(|(y, &index)| match tensors[index].quantisation(-1)? {
                Some(quantisation) if y.dtype().is_float() => quantisation.quantise(y, tensors[index].dtype()?),
                _ => Ok(b.expr(y.value())),
            });
            stored.collect()
        })?;
        for (&index, value) in node.outputs.iter().zip(results) {
            ensure!(self.values.insert(index, value).is_none(), "tensor {index} is defined twice");
        }
        Ok(())
    }
}
