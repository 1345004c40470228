//! Builds one graph, or one region, from ONNX's named values.

use porcini_ir::{Graph, Type, ValueId};
use porcini_ops::{Builder, Expr, Site};
use porcini_tensor::{Context, ErrorKind, Result, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::OnnxNode;
use super::proto::{GraphProto, NodeProto};
use super::tensor::declared_type;
use super::{Importer, OPSETS, Opsets, domain_name, order};

/// A graph being built, with the names that are defined in it so far.
pub(super) struct Scope<'a> {
    importer: &'a Importer<'a>,
    opsets: &'a Opsets<'a>,
    proto: &'a GraphProto,
    graph: Graph,
    values: FxHashMap<&'a str, ValueId>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(importer: &'a Importer<'a>, opsets: &'a Opsets<'a>, proto: &'a GraphProto) -> Self {
        Self { importer, opsets, proto, graph: Graph::default(), values: FxHashMap::default() }
    }

    /// Adds an input, which takes the place of any initializer of that name.
    pub(super) fn add_input(&mut self, name: &'a str, ty: Type) -> Result<()> {
        let value = self.graph.add_input(name, ty);
        self.define(name, value)
    }

    pub(super) fn reserve_symbols(&mut self, types: impl IntoIterator<Item = Type>) {
        types.into_iter().for_each(|ty| self.graph.reserve_symbols(&ty));
    }

    /// Adds inputs for values of the graph around, which names of this graph's own hide.
    pub(super) fn add_captures(&mut self, captures: impl IntoIterator<Item = (&'a str, Type)>) -> Result<()> {
        let results = self.proto.node.iter().flat_map(|node| &node.output);
        let own: FxHashSet<&str> = results.chain(self.proto.initializer_names()).map(String::as_str).collect();
        for (name, ty) in captures {
            match own.contains(name) || self.values.contains_key(name) {
                true => _ = self.graph.add_input("", ty),
                false => self.add_input(name, ty)?,
            }
        }
        Ok(())
    }

    /// Adds the initializers, the nodes and the outputs.
    pub(super) fn finish(mut self) -> Result<Graph> {
        let (proto, tensors) = (self.proto, &self.importer.tensors);
        let dense = proto.initializer.iter().map(|weight| tensors.dense(weight));
        let sparse = proto.sparse_initializer.iter().map(|weight| tensors.sparse(weight));
        let inputs: FxHashSet<&str> = self.values.keys().copied().collect();
        for (name, tensor) in proto.initializer_names().zip(dense.chain(sparse)) {
            let tensor = tensor.at(|| format!("initializer {name:?}"))?;
            if !inputs.contains(&**name) {
                let value = self.graph.add_parameter(&**name, tensor);
                self.define(name, value)?;
            }
        }
        for node in order::sorted(&self.proto.node)? {
            self.add_node(node).at(|| format!("{} ({})", node.label().escape_debug(), node.op_type.escape_debug()))?;
        }
        for output in &self.proto.output {
            let value = self.value(&output.name).at(|| "the graph's outputs")?;
            self.graph.add_output(&*output.name, value);
        }
        Ok(self.graph)
    }

    fn add_node(&mut self, proto: &'a NodeProto) -> Result<()> {
        // Declared shapes are often stale, so they are believed only when a translation cannot do without.
        let results = match self.translate(proto, &[]) {
            Err(fault) if fault.kind() == ErrorKind::Unsupported => match self.declared_ranks(proto) {
                ranks if ranks.iter().any(Option::is_some) => self.translate(proto, &ranks)?,
                _ => return Err(fault),
            },
            results => results?,
        };
        for (i, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let &value = results.get(i).ok_or_else(|| error!(Unsupported: "output {i} ({name:?}) is not supported"))?;
            if self.graph.name(value).is_none() {
                self.graph.set_name(value, &**name);
            }
            self.define(name, value)?;
        }
        Ok(())
    }

    /// Builds a node's results, with its operands held to `ranks` where that has one.
    fn translate(&mut self, proto: &'a NodeProto, ranks: &[Option<usize>]) -> Result<Vec<ValueId>> {
        let (importer, opsets, domain) = (self.importer, self.opsets, domain_name(&proto.domain));
        let opset = *opsets.get(domain).ok_or_else(|| error!("the model does not import the domain {domain:?}"))?;
        if domain.is_empty() && !OPSETS.contains(&opset) {
            bail!(Unsupported: "opset {opset} is not supported; Porcini reads {} to {}", OPSETS.start(), OPSETS.end());
        }
        let translate = importer.translation(proto).ok_or_else(|| error!(Unsupported: "unsupported"))?;
        let operand = |name: &String| (!name.is_empty()).then(|| self.value(name)).transpose();
        let inputs = proto.input.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let captures = order::captures(proto).into_iter().map(|name| Ok((name, self.value(name)?)));
        let captures = captures.collect::<Result<Vec<_>>>()?;

        let site = Site { before: None, provenance: proto.provenance() };
        Builder::edit(&mut self.graph, importer.registry, site, |b| {
            let mut inputs = b.exprs(&inputs);
            inputs.iter_mut().zip(ranks).for_each(|(x, rank)| *x = rank.map_or(*x, |rank| with_rank(*x, rank)));
            let node = OnnxNode::new(b, importer, opsets, proto, opset, inputs, &captures);
            let results = translate(&node)?;
            node.check_all_was_read()?;
            Ok(results.into_iter().map(|result| b.expr(result.value())).collect())
        })
    }

    /// The rank that the file declares for each of a node's operands, where inference has none.
    fn declared_ranks(&self, node: &NodeProto) -> Vec<Option<usize>> {
        let declared = |name: &String| {
            self.values.get(&**name).filter(|&&value| self.graph.ty(value).rank().is_none())?;
            let info = self.proto.value_info.iter().chain(&self.proto.output).find(|info| info.name == *name)?;
            declared_type(&info.r#type).ok()?.rank()
        };
        node.input.iter().map(declared).collect()
    }

    fn define(&mut self, name: &'a str, value: ValueId) -> Result<()> {
        ensure!(self.values.insert(name, value).is_none(), "the name {name:?} is defined twice");
        Ok(())
    }

    fn value(&self, name: &str) -> Result<ValueId> {
        self.values.get(name).copied().ok_or_else(|| error!("nothing defines {name:?}"))
    }
}

/// `x`, which a run refuses unless it has this rank.
fn with_rank(x: Expr<'_>, rank: usize) -> Expr<'_> {
    x.reshape(&[x.shape().reshape(&[x.builder().ints(&[rank as i64])])])
}
