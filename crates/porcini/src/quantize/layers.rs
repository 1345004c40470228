//! Finds the layers whose weights can be quantised, and the nodes that a user wants left alone.

use std::collections::{HashMap, HashSet};

use porcini_ir::{Graph, Name, Node, NodeId, Use, ValueId};
use porcini_ops::builtin::{Add, Conv, Gather, MatMul, Slice};
use porcini_ops::{Builder, Op, OpRegistry, Site, one};
use porcini_tensor::{DType, Result, Tensor, ensure};
use wildmatch::WildMatch;

use crate::roles::{Role, role};

/// A node with constant `f32` weights.
pub(super) struct Layer {
    /// The nodes that it lies within, outermost first, each with the number of the region.
    pub(super) path: Vec<(NodeId, usize)>,
    pub(super) node: NodeId,
    /// The name of the source file's layer, which fusion may have put among the merged ones.
    pub(super) name: Name,
    pub(super) kind: Kind,
    /// The activations, or an embedding's indices.
    pub(super) x: ValueId,
    pub(super) weight: Tensor,
    /// Where a constant with a number for each output channel is added, and those numbers.
    pub(super) bias: Option<(Use, Vec<f32>)>,
    pub(super) is_skipped: bool,
}

pub(super) enum Kind {
    Dense(MatMul),
    Conv(Conv),
    Embedding,
}

impl Layer {
    /// The axis of the weights that has the output channels, or an embedding's rows. The next, in a ring, is summed.
    pub(super) fn channel_axis(&self) -> usize {
        usize::from(matches!(&self.kind, Kind::Dense(op) if !op.transpose_b))
    }

    pub(super) fn channels(&self) -> usize {
        self.weight.shape()[self.channel_axis()]
    }

    /// The size of the summed axis.
    pub(super) fn depth(&self) -> usize {
        self.weight.shape()[1 - self.channel_axis()]
    }

    /// Which of the node's operands the weights are.
    pub(super) fn weight_index(&self) -> usize {
        usize::from(!matches!(self.kind, Kind::Embedding))
    }

    /// The axis of `x` that has the input channels, for `x` of this rank.
    pub(super) fn input_axis(&self, rank: usize) -> Option<usize> {
        match &self.kind {
            Kind::Dense(op) if op.transpose_a && rank > 1 => Some(rank - 2),
            Kind::Conv(op) if !op.channels_last => Some(1),
            Kind::Dense(_) | Kind::Conv(_) => rank.checked_sub(1),
            Kind::Embedding => None,
        }
    }
}

/// The names in a source file.
pub(super) struct Names {
    /// Those of nodes with a layer's operator.
    layers: HashSet<Name>,
    skipped: HashSet<Name>,
}

fn names_of(node: &Node) -> impl Iterator<Item = &Name> {
    std::iter::once(&node.provenance.name).chain(&node.provenance.merged)
}

fn all_nodes(graph: &Graph) -> Vec<&Node> {
    let nested = graph.nodes().flat_map(|(_, node)| &node.regions).flat_map(all_nodes);
    graph.nodes().map(|(_, node)| node).chain(nested).collect()
}

impl Names {
    /// It is an error if something in `skip` is the name of no node in either graph.
    pub(super) fn new(source: &Graph, graph: &Graph, skip: &[String]) -> Result<Self> {
        let (source, nodes) = (all_nodes(source), all_nodes(graph));
        let known: HashSet<&Name> = source.iter().chain(&nodes).flat_map(|node| names_of(node)).collect();
        let (mut skipped, mut unknown) = (HashSet::new(), Vec::new());
        for text in skip {
            let (pattern, is_exact) = (WildMatch::new(text), known.contains(&Name::from(&**text)));
            let fits = |name: &&&Name| if is_exact { ****name == **text } else { pattern.matches(name) };
            let found: Vec<Name> = known.iter().filter(fits).map(|&name| name.clone()).collect();
            if found.is_empty() {
                unknown.push(format!("{text:?}"));
            }
            skipped.extend(found);
        }
        ensure!(unknown.is_empty(), "cannot skip {}: the model has no node of that name", unknown.join(" or "));
        let layers = source.iter().filter(|node| [MatMul::NAME, Conv::NAME, Gather::NAME].contains(&&*node.op));
        Ok(Self { layers: layers.map(|node| node.provenance.name.clone()).collect(), skipped })
    }

    pub(super) fn skips(&self, node: &Node) -> bool {
        names_of(node).any(|name| self.skipped.contains(name))
    }
}

/// The layers of a graph and of its regions. Those in 16-bit floats are made `f32` first, unless they are skipped.
/// The graph is left sealed, so that an operator which a user has replaced is not taken for ours.
pub(super) fn find(graph: &mut Graph, ops: &OpRegistry, names: &Names, path: &[(NodeId, usize)]) -> Result<Vec<Layer>> {
    ops.seal(graph);
    widen(graph, ops, names)?;
    tie(graph)?;
    let mut layers = Vec::new();
    for id in graph.node_ids() {
        layers.extend(layer(graph, ops, id, names, path));
        for (index, region) in graph.regions_mut(id).iter_mut().enumerate() {
            layers.extend(find(region, ops, names, &[path, &[(id, index)]].concat())?);
        }
    }
    Ok(layers)
}

/// A node as a layer in any float type: its kind, its other operand, and its weights.
fn parts<'g>(graph: &'g Graph, ops: &OpRegistry, node: &Node) -> Option<(Kind, ValueId, &'g Tensor)> {
    let (kind, x, weight) = match &*node.op {
        MatMul::NAME => (Kind::Dense(MatMul::of(node)?), node.input(0)?, node.input(1)?),
        Conv::NAME => (Kind::Conv(Conv::of(node)?), node.input(0)?, node.input(1)?),
        Gather::NAME => {
            // Masks and the sines of positions are looked up too.
            let table = node.input(0).filter(|&table| role(graph, ops, table) == Role::Weight)?;
            Gather::of(node).filter(|op| op.axis == 0 || op.axis == -2)?;
            (Kind::Embedding, node.input(1)?, table)
        }
        _ => return None,
    };
    let weight = graph.constant(weight).filter(|tensor| graph.is_literal(weight) && !tensor.is_empty())?;
    (weight.rank() == 2 || matches!(kind, Kind::Conv(_))).then_some((kind, x, weight))
}

fn layer(graph: &Graph, ops: &OpRegistry, id: NodeId, names: &Names, path: &[(NodeId, usize)]) -> Option<Layer> {
    let node = &graph[id];
    let (kind, x, weight) = parts(graph, ops, node)?;
    let is_finite = weight.values::<f32>().ok()?.iter().all(|value| value.is_finite());
    is_finite.then_some(())?;
    let name = names_of(node).find(|&name| names.layers.contains(name)).unwrap_or(&node.provenance.name).clone();
    let (path, weight, is_skipped) = (path.to_vec(), weight.clone(), names.skips(node));
    let mut layer = Layer { path, node: id, name, kind, x, weight, bias: None, is_skipped };
    layer.bias = bias(graph, &layer);
    if matches!(layer.kind, Kind::Dense(_)) {
        // Of projections that were merged into one product, all but the first are now slices of it.
        let last = layer.bias.as_ref().map_or(id, |(at, _)| at.node);
        let readers = graph.uses(graph[last].outputs[0]).map(|at| &graph[at.node]);
        let mut parts = readers.filter(|reader| *reader.op == *Slice::NAME).chain([&graph[last]]);
        layer.is_skipped |= parts.any(|part| names.skips(part));
    }
    Some(layer)
}

fn bias(graph: &Graph, layer: &Layer) -> Option<(Use, Vec<f32>)> {
    let (node, channels) = (&graph[layer.node], layer.channels());
    let at = match layer.kind {
        Kind::Conv(_) if node.input(2).is_none() => {
            return Some((Use { node: layer.node, index: 2 }, vec![0.0; channels]));
        }
        Kind::Conv(_) => Use { node: layer.node, index: 2 },
        Kind::Dense(_) => {
            let sum = graph.sole_reader(node.outputs[0]).filter(|&sum| *graph[sum].op == *Add::NAME)?;
            Use { node: sum, index: usize::from(graph[sum].input(0) == Some(node.outputs[0])) }
        }
        Kind::Embedding => return None,
    };
    let bias = graph.constant(graph[at.node].input(at.index)?).filter(|bias| bias.shape() == [channels])?;
    Some((at, bias.values::<f32>().ok().filter(|bias| bias.iter().all(|value| value.is_finite()))?.to_vec()))
}

fn widen(graph: &mut Graph, ops: &OpRegistry, names: &Names) -> Result<()> {
    let is_narrow = |dtype| matches!(dtype, DType::F16 | DType::BF16);
    for id in graph.node_ids() {
        let dtype = parts(graph, ops, &graph[id]).map(|(_, _, weight)| weight.dtype());
        let Some(dtype) = dtype.filter(|&dtype| is_narrow(dtype) && !names.skips(&graph[id])) else { continue };
        let node = graph[id].clone();
        let wide = Builder::edit(graph, ops, Site { before: Some(id), provenance: node.provenance.clone() }, |b| {
            let mut operands = b.operands(&node);
            for operand in operands.iter_mut().filter(|operand| is_narrow(operand.dtype())) {
                *operand = match operand.ty().as_constant() {
                    Some(tensor) => b.constant(tensor.cast(DType::F32)?),
                    None => operand.cast(DType::F32),
                };
            }
            one(b.reapply(&node, &operands).first().map_or(operands[0], |y| y.cast(dtype)))
        })?;
        graph.replace_uses(node.outputs[0], wide[0]);
        graph.remove(id).operands().for_each(|operand| _ = graph.remove_unused_constant(operand));
    }
    Ok(())
}

/// Has a dense layer whose weights are the transpose of an embedding read that, so that one copy is stored.
fn tie(graph: &mut Graph) -> Result<()> {
    let tables = graph.nodes().filter(|(_, node)| *node.op == *Gather::NAME).filter_map(|(_, node)| node.input(0));
    let by_transposed_shape: HashMap<[usize; 2], ValueId> = tables
        .filter_map(|table| match *graph.constant(table)?.shape() {
            [rows, columns] => Some(([columns, rows], table)),
            _ => None,
        })
        .collect();
    for id in graph.node_ids() {
        let found = MatMul::of(&graph[id]).filter(|op| !op.transpose_b).and_then(|op| {
            let own = graph[id].input(1)?;
            let table = *by_transposed_shape.get(graph.constant(own)?.shape())?;
            Some((op, own, table, graph.constant(table)?))
        });
        if let Some((op, own, table, tensor)) = found
            && graph.constant(own) == Some(&tensor.permuted(&[1, 0])?)
        {
            *graph.attrs_mut(id) = MatMul { transpose_b: true, ..op }.to_attrs();
            graph.set_input(id, 1, Some(table));
            graph.remove_unused_constant(own);
        }
    }
    Ok(())
}
