//! Turns a lowered graph into messages. Values get names, captures become implicit, and repeated work is written once.

use porcini_ir::{Attr, Attrs, Graph, Name, Node, Source, Type, ValueId};
use porcini_tensor::{Context, Result, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::Weight;
use super::lower::{first_capture, onnx_name};
use super::value::{attribute, blank_attribute, first_opset, tensor_proto, type_proto};
use super::{ML_DOMAIN, Versions};
use crate::onnx::proto::{AttributeProto, Entry, GraphProto, NodeProto, ValueInfo, attribute_type};
use crate::unique::UniqueNames;

/// Constants up to this size stay in the graph that reads them, where shape inference finds them, and are merged.
const SMALL_BYTES: usize = 1024;

/// What the graphs of one model share.
pub(super) struct Emitter {
    pub(super) versions: Versions,
    /// The large constants of every graph. Subgraphs read them from the main one.
    pub(super) weights: Vec<Weight>,
    pub(super) has_node_metadata: bool,
    /// The name of each weight, in a model with regions. Folding gives each region its own copy of what it captures.
    distinct_weights: Option<FxHashMap<Tensor, String>>,
    value_names: UniqueNames,
    node_names: UniqueNames,
}

/// One graph being written.
struct Scope<'a> {
    emitter: &'a mut Emitter,
    graph: &'a Graph,
    is_region: bool,
    proto: GraphProto,
    names: FxHashMap<ValueId, String>,
    /// The names of the main graph's outputs, which their values take.
    output_names: FxHashMap<ValueId, String>,
    constants: FxHashMap<&'a Tensor, String>,
    /// The position of the node that computes each thing.
    computed: FxHashMap<(&'a Name, &'a Attrs, Vec<String>, usize), usize>,
    /// The names of the nodes' results.
    results: FxHashSet<String>,
}

impl Emitter {
    pub(super) fn new(versions: Versions) -> Self {
        let (value_names, node_names) = Default::default();
        Self {
            versions,
            weights: Vec::new(),
            has_node_metadata: false,
            distinct_weights: None,
            value_names,
            node_names,
        }
    }

    pub(super) fn main_graph(&mut self, graph: &Graph, declared_outputs: &[Option<Type>]) -> Result<GraphProto> {
        self.distinct_weights = graph.nodes().any(|(_, node)| !node.regions.is_empty()).then(FxHashMap::default);
        let mut scope = Scope::new(self, graph);
        for &input in graph.inputs() {
            scope.add_input(input, graph.ty(input));
        }
        let mut names = Vec::new();
        for output in graph.outputs() {
            names.push(match scope.names.get(&output.value) {
                Some(input) if **input == *output.name => input.clone(),
                _ => scope.emitter.value_names.claim(if output.name.is_empty() { "output" } else { &output.name }),
            });
            scope.output_names.entry(output.value).or_insert_with(|| names[names.len() - 1].clone());
        }
        scope.add_nodes()?;
        for (index, (output, name)) in graph.outputs().iter().zip(names).enumerate() {
            let own = scope.name(output.value)?;
            if own != name {
                scope.add_identity(own, &name);
            }
            let ty = declared_outputs.get(index).and_then(Option::as_ref).unwrap_or(graph.ty(output.value));
            scope.proto.output.push(ValueInfo { name, r#type: type_proto(ty) });
        }
        Ok(scope.proto)
    }

    /// A region whose last inputs are values of the graph around it, which have these names.
    fn subgraph(&mut self, name: &str, region: &Graph, own_inputs: usize, captures: &[String]) -> Result<GraphProto> {
        let mut scope = Scope { is_region: true, ..Scope::new(self, region) };
        let (own, captured) = region.inputs().split_at(own_inputs);
        own.iter().for_each(|&input| scope.add_input(input, &region.ty(input).without_symbols()));
        scope.names.extend(captured.iter().copied().zip(captures.iter().cloned()).filter(|(_, name)| !name.is_empty()));
        scope.add_nodes()?;
        for output in region.outputs() {
            // Each output must be a result of its own of a node in this graph.
            let mut name = scope.name(output.value)?;
            if !scope.results.remove(&name) {
                let copy = scope.emitter.value_names.claim(&name);
                scope.add_identity(std::mem::replace(&mut name, copy), &name);
            }
            scope.proto.output.push(ValueInfo { name, r#type: type_proto(&region.ty(output.value).without_symbols()) });
        }
        Ok(GraphProto { name: name.to_owned(), ..scope.proto })
    }

    fn require_type(&mut self, ty: &Type) {
        self.versions.require("", first_opset(ty.dtype));
        ty.items.iter().flat_map(|items| items.iter()).for_each(|item| self.require_type(item));
    }
}

impl<'a> Scope<'a> {
    fn new(emitter: &'a mut Emitter, graph: &'a Graph) -> Self {
        let (proto, names, output_names, constants, computed, results) = Default::default();
        Self { emitter, graph, is_region: false, proto, names, output_names, constants, computed, results }
    }

    /// Gives a value the name that it had, as far as that is free.
    fn define(&mut self, value: ValueId, default: &str) -> String {
        self.emitter.require_type(self.graph.ty(value));
        let wanted = self.graph.name(value).map(|name| &**name).filter(|name| !name.is_empty()).unwrap_or(default);
        let as_output = self.output_names.get(&value).cloned();
        let name = as_output.unwrap_or_else(|| self.emitter.value_names.claim(wanted));
        self.names.insert(value, name.clone());
        name
    }

    fn add_input(&mut self, value: ValueId, ty: &Type) {
        let name = self.define(value, "input");
        self.proto.input.push(ValueInfo { name, r#type: type_proto(ty) });
    }

    fn add_identity(&mut self, from: String, to: &str) {
        let (input, output) = (vec![from], vec![to.to_owned()]);
        self.proto.node.push(NodeProto { op_type: "Identity".to_owned(), input, output, ..NodeProto::default() });
    }

    /// A value's name. A constant is written when it is first asked for.
    fn name(&mut self, value: ValueId) -> Result<String> {
        self.name_in(value, false)
    }

    /// [`Scope::name`]. A constant that `is_local` is written in this graph, however large it is.
    fn name_in(&mut self, value: ValueId, is_local: bool) -> Result<String> {
        let Some(tensor) = self.graph.constant(value).filter(|_| !self.names.contains_key(&value)) else {
            return Ok(self.names[&value].clone());
        };
        let is_weight = tensor.byte_len() > SMALL_BYTES && tensor.dtype().is_plain() && !is_local;
        let earlier = match is_weight {
            true => self.emitter.distinct_weights.as_ref().and_then(|weights| weights.get(tensor)),
            false => self.constants.get(tensor).filter(|_| self.graph.source(value) != Source::Parameter),
        };
        if let Some(name) = earlier {
            return Ok(name.clone());
        }
        let name = self.define(value, "constant");
        if is_weight {
            self.emitter.distinct_weights.iter_mut().for_each(|all| _ = all.insert(tensor.clone(), name.clone()));
            self.emitter.weights.push((name.clone(), tensor.clone()));
        } else {
            self.constants.insert(tensor, name.clone());
            self.proto.initializer.push(tensor_proto(&name, tensor)?);
        }
        Ok(name)
    }

    fn add_nodes(&mut self) -> Result<()> {
        self.graph.nodes().try_for_each(|(_, node)| self.add_node(node).at(|| node))
    }

    fn add_node(&mut self, node: &'a Node) -> Result<()> {
        // ONNX Runtime fails to load a subgraph whose quantised weights lie outside it.
        let is_local = self.is_region && matches!(onnx_name(node), ("", "DequantizeLinear" | "MatMulInteger"));
        let named = node.inputs.iter().map(|input| input.map_or(Ok(String::new()), |x| self.name_in(x, is_local)));
        let mut input = named.collect::<Result<Vec<_>>>()?;
        if !node.stateful && node.regions.is_empty() {
            let (key, next) = ((&node.op, &node.attrs, input.clone(), node.outputs.len()), self.proto.node.len());
            let first = *self.computed.entry(key).or_insert(next);
            if first != next {
                self.share_results(node, first);
                return Ok(());
            }
        }
        let (domain, op_type) = onnx_name(node);
        let mut attributes = self.subgraphs(node, &mut input)?;
        for (name, attr) in node.attrs.iter() {
            attributes.push(match (domain, op_type, attr) {
                ("", "Loop", _) => continue,
                ("", "Optional", Attr::Text(ty)) => {
                    let tp = Some(Box::new(type_proto(&ty.parse()?)));
                    AttributeProto { tp, ..blank_attribute(name, attribute_type::TYPE) }
                }
                _ => attribute(name, attr)?,
            });
        }
        let name =
            self.emitter.node_names.claim(Some(&*node.provenance.name).filter(|x| !x.is_empty()).unwrap_or(op_type));
        let output: Vec<String> = node.outputs.iter().map(|&value| self.define(value, &name)).collect();
        self.results.extend(output.iter().cloned());
        // Nothing else can tell the types of a user's operator.
        if !["", ML_DOMAIN].contains(&domain) {
            let inner = node.outputs.iter().zip(&output).filter(|(value, _)| !self.graph.is_output(**value));
            let info = |(&value, name): (_, &String)| ValueInfo {
                name: name.clone(),
                r#type: type_proto(self.graph.ty(value)),
            };
            self.proto.value_info.extend(inner.map(info));
        }
        let entry =
            |(name, attr)| Entry { key: format!("{}{name}", NodeProto::PRIMAL_PREFIX), value: format!("{attr:#}") };
        self.emitter.has_node_metadata |= !node.provenance.primal_attrs.is_empty();
        self.proto.node.push(NodeProto {
            input,
            output,
            name,
            op_type: op_type.to_owned(),
            attribute: attributes,
            domain: domain.to_owned(),
            overload: String::new(),
            metadata_props: node.provenance.primal_attrs.iter().map(entry).collect(),
        });
        Ok(())
    }

    /// Lets an earlier node that does the same stand for `node`.
    fn share_results(&mut self, node: &Node, first: usize) {
        self.names.extend(node.outputs.iter().copied().zip(self.proto.node[first].output.iter().cloned()));
    }

    /// A node's regions as attributes. Takes the captures off its inputs.
    fn subgraphs(&mut self, node: &Node, inputs: &mut Vec<String>) -> Result<Vec<AttributeProto>> {
        let Some((first, own_inputs)) = first_capture(node) else { return Ok(Vec::new()) };
        inputs.resize(inputs.len().max(first), String::new());
        let captures = inputs.split_off(first);
        let names: &[&str] = if node.regions.len() == 1 { &["body"] } else { &["then_branch", "else_branch"] };
        let subgraph = |(name, region): (&&str, _)| {
            let g = Some(Box::new(self.emitter.subgraph(name, region, own_inputs, &captures)?));
            Ok(AttributeProto { g, ..blank_attribute(name, attribute_type::GRAPH) })
        };
        names.iter().zip(&node.regions).map(subgraph).collect()
    }
}
