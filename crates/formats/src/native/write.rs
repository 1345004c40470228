//! From a model to a manifest and its sections.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use porcini_ir::{Attr, Attrs, Graph, Node, Source, Use, ValueId};
use porcini_ops::Op;
use porcini_ops::builtin::MatMul;
use porcini_tensor::{Context, DType, Fingerprint, PackedWeights, Panels, Result, Tensor};
use prost::Message;
use rustc_hash::FxHashMap;

use super::frame::{self, Section};
use super::schema::{self, Kind, Span};
use crate::replace::replace_file;
use crate::{Imported, Metadata, bits};

/// Smaller tensors go in the manifest, so that loading them touches no other page.
const MIN_PLACED_BYTES: usize = 16 << 10;

/// Saves a model, whole or not at all, with the weights that were packed for the target that `packed_for` names.
pub fn write(path: &Path, model: &Imported, packed: &PackedWeights, packed_for: &str) -> Result<()> {
    replace_file(path, |file| encode(file, model, packed, packed_for)).at(|| path.display())
}

/// What [`write()`] puts in its file.
pub fn encode(out: impl Write, model: &Imported, packed: &PackedWeights, packed_for: &str) -> Result<()> {
    let (mut writer, mut section) = (Writer::default(), Section::default());
    let entries = packed.iter().map(|((source, layout), bytes)| {
        let span = section.add(bytes[..].into());
        writer.packed.entry(*source).or_default().push((span, bytes));
        schema::Packed { span, fingerprint: source.to_le_bytes().into(), layout: layout.clone() }
    });
    let declared = model.declared_outputs.iter().map(|ty| ty.as_ref().map(ToString::to_string).unwrap_or_default());
    let manifest = schema::Manifest {
        packed: entries.collect(),
        packed_for: packed_for.to_owned(),
        graph: writer.graph(&model.graph)?,
        declared_outputs: declared.collect(),
        metadata: metadata(model.metadata.clone()),
        scheduled_passes: model.scheduled_passes.clone(),
        is_unoptimised: !model.is_optimised,
    };
    Ok(frame::write(out, &manifest.encode_to_vec(), &writer.tensors, &section)?)
}

fn metadata(metadata: Metadata) -> schema::Metadata {
    let Metadata { producer_name, domain, version, description, graph_name, graph_description, custom } = metadata;
    schema::Metadata { producer_name, domain, version, description, graph_name, graph_description, custom }
}

#[derive(Default)]
struct Writer<'a> {
    tensors: Section<'a>,
    /// Equal tensors share one place. For a stream of bits, the element type must be equal too.
    placed: FxHashMap<(Fingerprint, Option<DType>), Span>,
    packed: FxHashMap<Fingerprint, Vec<(Span, &'a Bytes)>>,
}

impl<'a> Writer<'a> {
    fn graph(&mut self, graph: &'a Graph) -> Result<schema::Graph> {
        let literals = || graph.values().filter(|&value| graph.is_literal(value) && graph.is_used(value));
        let results = graph.nodes().flat_map(|(_, node)| node.outputs.iter().copied());
        let numbers: FxHashMap<_, _> =
            graph.inputs().iter().copied().chain(literals()).chain(results).zip(0..).collect();
        let input = |&value| schema::Input { name: name(graph, value), ty: graph.ty(value).to_string() };
        let outputs = graph.outputs().iter();
        Ok(schema::Graph {
            inputs: graph.inputs().iter().map(input).collect(),
            literals: literals().map(|value| self.literal(graph, value)).collect::<Result<_>>()?,
            nodes: graph.nodes().map(|(_, node)| self.node(graph, node, &numbers)).collect::<Result<_>>()?,
            outputs: outputs
                .map(|out| schema::Output { name: out.name.to_string(), value: numbers[&out.value] })
                .collect(),
        })
    }

    fn literal(&mut self, graph: &'a Graph, value: ValueId) -> Result<schema::Literal> {
        let tensor = graph.constant(value).expect("a literal's type holds it");
        // Any other reader, such as a look-up in a tied embedding, would have it unpacked at every load.
        let is_weight = |Use { node, index }| *graph[node].op == *MatMul::NAME && index == 1;
        let is_only_packed = !graph.is_output(value) && graph.uses(value).all(is_weight);
        Ok(schema::Literal {
            name: graph.name(value).map(ToString::to_string),
            is_parameter: graph.source(value) == Source::Parameter,
            tensor: self.tensor(tensor, is_only_packed)?,
        })
    }

    fn node(&mut self, graph: &Graph, node: &'a Node, numbers: &FxHashMap<ValueId, u64>) -> Result<schema::Node> {
        let Node { op, attrs, inputs, outputs, regions, stateful, provenance } = node;
        Ok(schema::Node {
            op: op.to_string(),
            attrs: self.attrs(attrs)?,
            inputs: inputs.iter().map(|input| input.map_or(-1, |value| numbers[&value] as i64)).collect(),
            results: outputs.iter().map(|&value| name(graph, value)).collect(),
            regions: regions.iter().map(|region| self.graph(region)).collect::<Result<_>>()?,
            stateful: *stateful,
            name: provenance.name.to_string(),
            merged: provenance.merged.iter().map(ToString::to_string).collect(),
            primal_attrs: self.attrs(&provenance.primal_attrs)?,
        })
    }

    fn attrs(&mut self, attrs: &'a Attrs) -> Result<BTreeMap<String, schema::Attr>> {
        attrs.iter().map(|(name, attr)| Ok((name.to_string(), self.attr(attr)?))).collect()
    }

    fn attr(&mut self, attr: &'a Attr) -> Result<schema::Attr> {
        let empty = |kind: Kind| schema::Attr { kind: kind.into(), ..Default::default() };
        Ok(match attr {
            Attr::Bool(x) => schema::Attr { ints: vec![(*x).into()], ..empty(Kind::Bool) },
            Attr::Int(x) => schema::Attr { ints: vec![*x], ..empty(Kind::Int) },
            Attr::Float(x) => schema::Attr { floats: vec![*x], ..empty(Kind::Float) },
            Attr::Text(x) => schema::Attr { texts: vec![x.clone()], ..empty(Kind::Text) },
            Attr::DType(x) => schema::Attr { texts: vec![x.to_string()], ..empty(Kind::DType) },
            Attr::Ints(x) => schema::Attr { ints: x.clone(), ..empty(Kind::Ints) },
            Attr::Floats(x) => schema::Attr { floats: x.clone(), ..empty(Kind::Floats) },
            Attr::Texts(x) => schema::Attr { texts: x.clone(), ..empty(Kind::Texts) },
            Attr::Dims(x) => schema::Attr { texts: x.iter().map(ToString::to_string).collect(), ..empty(Kind::Dims) },
            Attr::Tensor(x) => schema::Attr { tensor: Some(self.tensor(x, false)?), ..empty(Kind::Tensor) },
        })
    }

    fn tensor(&mut self, tensor: &'a Tensor, is_only_packed: bool) -> Result<schema::Tensor> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().iter().map(|&size| size as u64).collect());
        let mut message = schema::Tensor { dtype: dtype.to_string(), shape, ..Default::default() };
        if dtype == DType::String {
            message.strings = tensor.strings()?.into_iter().map(str::to_owned).collect();
        } else if dtype.is_container() {
            message.items = tensor.items()?.into_iter().map(|item| self.tensor(item, false)).collect::<Result<_>>()?;
        } else if bits::is_packed(dtype) {
            (message.shares_bytes, message.placed) = (true, Some(self.place_bits(tensor)));
        } else if tensor.byte_len() < MIN_PLACED_BYTES {
            message.inline = Bytes::copy_from_slice(tensor.bytes());
        } else {
            message.placed = Some(self.place(tensor, is_only_packed));
        }
        Ok(message)
    }

    fn place_bits(&mut self, tensor: &Tensor) -> schema::Placed {
        let key = (tensor.fingerprint(), Some(tensor.dtype()));
        let span = *self.placed.entry(key).or_insert_with(|| self.tensors.add(bits::pack(tensor).into()));
        schema::Placed { span, fingerprint: key.0.to_le_bytes().into(), ..Default::default() }
    }

    fn place(&mut self, tensor: &'a Tensor, is_only_packed: bool) -> schema::Placed {
        let (source, bytes) = (tensor.fingerprint(), tensor.read_once());
        let fingerprint = source.to_le_bytes().into();
        let matrix =
            <[usize; 2]>::try_from(tensor.shape()).ok().filter(|_| is_only_packed && tensor.dtype() == DType::F32);
        let mut packed = self.packed.get(&source).into_iter().flatten();
        match packed.find_map(|&(span, packed)| Some((span, Panels::find(matrix?, &bytes, packed)?))) {
            Some((span, Panels { width, is_transposed, .. })) => {
                schema::Placed { span, fingerprint, panel_width: width as u32, is_transposed }
            }
            None => {
                let span = *self.placed.entry((source, None)).or_insert_with(|| self.tensors.add(bytes));
                schema::Placed { span, fingerprint, ..Default::default() }
            }
        }
    }
}

fn name(graph: &Graph, value: ValueId) -> String {
    graph.name(value).map(ToString::to_string).unwrap_or_default()
}
