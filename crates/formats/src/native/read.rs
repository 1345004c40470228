//! From a manifest and its sections to a model. A good checksum proves no honesty, so every number is checked.

use std::collections::BTreeMap;

use porcini_ir::{Attr, Attrs, Dim, Graph, Node, Provenance, Type, ValueId};
use porcini_ops::{OpRegistry, infer_graph};
use porcini_tensor::{
    Buffer, Context, DType, FileBytes, Fingerprint, PackedWeights, Panels, Result, Saved, Shape, Tensor, bail, error,
};
use prost::Message;

use super::frame::Frame;
use super::schema::{self, Kind, Span};
use crate::{Imported, Metadata, bits};

/// Checks a file on some threads, and gives its model and its packed weights, which share the file's memory.
///
/// Weights that were packed for `target` are left resident, since the first run will read them.
pub fn read(file: FileBytes, ops: &OpRegistry, target: &str, threads: usize) -> Result<(Imported, PackedWeights)> {
    read_through(file, ops, target, threads, Ok)
}

/// [`read`], where `restore` has the graph first, before it is checked or has types.
pub fn read_through(
    file: FileBytes,
    ops: &OpRegistry,
    target: &str,
    threads: usize,
    restore: impl FnOnce(Graph) -> Result<Graph>,
) -> Result<(Imported, PackedWeights)> {
    let frame = Frame::open(file)?;
    let manifest = schema::Manifest::decode(frame.manifest.bytes().clone());
    frame.verify(threads, manifest.as_ref().is_ok_and(|manifest| manifest.packed_for == target))?;
    let manifest = manifest.map_err(|fault| error!("the manifest is not valid: {fault}"))?;

    let mut graph = restore(frame.graph(manifest.graph)?)?;
    ops.check_known(&graph)?;
    graph.verify()?;
    infer_graph(&mut graph, ops)?;
    let declared = manifest.declared_outputs.iter().map(|ty| (!ty.is_empty()).then(|| ty.parse()).transpose());
    let model = Imported {
        graph,
        declared_outputs: declared.collect::<Result<_>>()?,
        metadata: metadata(manifest.metadata),
        scheduled_passes: manifest.scheduled_passes,
        is_optimised: !manifest.is_unoptimised,
        ..Imported::default()
    };
    let packed = manifest.packed.into_iter().map(|entry| {
        Ok(((fingerprint(&entry.fingerprint)?, entry.layout), part(&frame.packed, entry.span)?.bytes().clone()))
    });
    Ok((model, packed.collect::<Result<_>>()?))
}

fn metadata(metadata: schema::Metadata) -> Metadata {
    let schema::Metadata { producer_name, domain, version, description, graph_name, graph_description, custom } =
        metadata;
    Metadata { producer_name, domain, version, description, graph_name, graph_description, custom }
}

impl Frame {
    fn graph(&self, message: schema::Graph) -> Result<Graph> {
        let (mut graph, mut values) = (Graph::default(), Vec::new());
        for schema::Input { name, ty } in message.inputs {
            values.push(graph.add_input(&*name, ty.parse().at(|| format!("input {name:?}"))?));
        }
        for schema::Literal { name, is_parameter, tensor } in message.literals {
            let label = name.as_deref().unwrap_or_default();
            let tensor = self.tensor(tensor).at(|| format!("constant {label:?}"))?;
            let value = if is_parameter { graph.add_parameter(label, tensor) } else { graph.add_constant(tensor) };
            name.into_iter().for_each(|name| graph.set_name(value, name));
            values.push(value);
        }
        for mut message in message.nodes {
            let (names, label) = (std::mem::take(&mut message.results), message.name.clone());
            let node = self.node(message, &values).at(|| format!("node {label:?}"))?;
            let id = graph.insert(None, node, names.iter().map(|_| Type::unranked(DType::F32)));
            let results = graph[id].outputs.clone();
            values.extend(&results);
            let named = results.into_iter().zip(names).filter(|(_, name)| !name.is_empty());
            named.for_each(|(value, name)| graph.set_name(value, name));
        }
        for schema::Output { name, value } in message.outputs {
            graph.add_output(name, numbered(&values, value)?);
        }
        Ok(graph)
    }

    fn node(&self, message: schema::Node, values: &[ValueId]) -> Result<Node> {
        let operand = |&number: &i64| u64::try_from(number).ok().map(|number| numbered(values, number)).transpose();
        Ok(Node {
            op: message.op.into(),
            attrs: self.attrs(message.attrs)?,
            inputs: message.inputs.iter().map(operand).collect::<Result<_>>()?,
            regions: message.regions.into_iter().map(|region| self.graph(region)).collect::<Result<_>>()?,
            stateful: message.stateful,
            provenance: Provenance {
                name: message.name.into(),
                merged: message.merged.into_iter().map(Into::into).collect(),
                primal_attrs: self.attrs(message.primal_attrs)?,
            },
            ..Node::default()
        })
    }

    fn attrs(&self, messages: BTreeMap<String, schema::Attr>) -> Result<Attrs> {
        let mut attrs = Attrs::default();
        for (name, message) in messages {
            attrs.set(&*name, self.attr(message).at(|| format!("attribute {name:?}"))?);
        }
        Ok(attrs)
    }

    fn attr(&self, schema::Attr { kind, ints, floats, texts, tensor }: schema::Attr) -> Result<Attr> {
        Ok(match Kind::try_from(kind).map_err(|_| error!(Unsupported: "its kind, {kind}, is unknown"))? {
            Kind::Bool => Attr::Bool(only(ints)? != 0),
            Kind::Int => Attr::Int(only(ints)?),
            Kind::Float => Attr::Float(only(floats)?),
            Kind::Text => Attr::Text(only(texts)?),
            Kind::DType => Attr::DType(only(texts)?.parse()?),
            Kind::Ints => Attr::Ints(ints),
            Kind::Floats => Attr::Floats(floats),
            Kind::Texts => Attr::Texts(texts),
            Kind::Dims => Attr::Dims(texts.iter().map(|text| dim(text)).collect::<Result<_>>()?),
            Kind::Tensor => Attr::Tensor(self.tensor(only(tensor)?)?),
        })
    }

    fn tensor(&self, message: schema::Tensor) -> Result<Tensor> {
        let dtype: DType = message.dtype.parse()?;
        let shape: Shape = message.shape.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
        match message.placed {
            _ if dtype == DType::String => Tensor::from_strings(&shape, message.strings),
            _ if dtype.is_container() => {
                let items = message.items.into_iter().map(|item| self.tensor(item));
                Tensor::container(dtype, items.collect::<Result<Vec<_>>>()?)
            }
            Some(placed) if message.shares_bytes => {
                let stream = part(&self.tensors, placed.span)?;
                bits::unpack(stream.bytes(), dtype, &shape).inspect(|_| stream.release_pages())
            }
            Some(placed) => Tensor::from_saved(dtype, &shape, self.saved(&placed, &shape)?),
            None => Tensor::from_buffer(dtype, &shape, Buffer::copy_of(&message.inline)?),
        }
    }

    fn saved(&self, placed: &schema::Placed, shape: &[usize]) -> Result<Saved> {
        let (section, panels) = match (placed.panel_width as usize, shape.try_into()) {
            (0, _) => (&self.tensors, None),
            (width, Ok(shape)) => (&self.packed, Some(Panels { shape, width, is_transposed: placed.is_transposed })),
            _ => bail!("it lies in panels, but its shape is {shape:?}"),
        };
        Saved::new(part(section, placed.span)?, fingerprint(&placed.fingerprint)?, panels)
    }
}

fn part(section: &FileBytes, Span { offset, len }: Span) -> Result<FileBytes> {
    let outside = || error!("{len} bytes at offset {offset} do not lie in a section of {}", section.bytes().len());
    section.part(offset, len).ok_or_else(outside)
}

fn fingerprint(bytes: &[u8]) -> Result<Fingerprint> {
    bytes.try_into().map(Fingerprint::from_le_bytes).map_err(|_| error!("a fingerprint has {} bytes", bytes.len()))
}

fn numbered(values: &[ValueId], number: u64) -> Result<ValueId> {
    let value = usize::try_from(number).ok().and_then(|index| values.get(index));
    value.copied().ok_or_else(|| error!("value {number} is read before it is defined"))
}

/// A number, or an expression as the text form writes it in a type.
fn dim(text: &str) -> Result<Dim> {
    text.parse().map(Dim::Known).or_else(|_| only(format!("i64[{text}]").parse::<Type>()?.dims.unwrap_or_default()))
}

fn only<T>(values: impl IntoIterator<Item = T>) -> Result<T> {
    let mut values = values.into_iter();
    values.next().filter(|_| values.next().is_none()).ok_or_else(|| error!("expected exactly one value"))
}
