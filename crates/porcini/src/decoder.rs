//! Decoding step by step, with a key-value cache that stays where it is.
//!
//! An exported decoder joins its cache to each step's keys and values, and so copies all of it for every token. Here
//! the graph reads a part of a larger buffer and gives only what is new, which is then appended.

use std::sync::Arc;

use porcini_ir::{Dim, Graph, Symbol, Type, ValueId};
use porcini_ops::builtin::Concat;
use porcini_ops::{Builder, Op, OpRegistry, Site, axis_index, infer_graph, one};
use porcini_tensor::{DType, Result, Tensor, bail, ensure};

use crate::compile::{Compiled, Compiler};
use crate::{Model, Outputs, TensorInfo};

/// The entries that a cache first has room for. It doubles whenever it is full.
const FIRST_CAPACITY: usize = 256;
/// An input with no elements, whose first size is the number of entries.
const LENGTH: &str = "porcini::length";

/// One sequence, or one batch of them, on its way through a model that has a key-value cache.
///
/// A clone has its own copy of the cache, and shares the weights.
#[derive(Clone)]
pub struct Decoder {
    shared: Arc<Shared>,
    /// One for each cache, from the first step on.
    buffers: Vec<Tensor>,
    length: usize,
}

struct Shared {
    compiler: Compiler,
    compiled: Compiled,
    caches: Vec<Cache>,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

/// An input that an output gives back with more entries along one axis.
struct Cache {
    input: TensorInfo,
    output: usize,
    axis: usize,
}

impl Model {
    /// Compiles it again for decoding. Its caches are the inputs that an output gives back with more joined on.
    ///
    /// The decoder packs weights of its own, so drop the model if nothing else needs it.
    pub fn decoder(&self) -> Result<Decoder> {
        self.compiler.consent()?;
        let mut graph = self.graph().clone();
        let caches = detach_caches(&mut graph, self.compiler.ops())?;
        let is_cache = |input: &TensorInfo| caches.iter().any(|cache| cache.input.name == input.name);
        let inputs = self.inputs().iter().filter(|input| !is_cache(input)).cloned().collect();
        let outputs =
            self.outputs().iter().enumerate().filter(|(index, _)| caches.iter().all(|cache| cache.output != *index));
        let outputs = outputs.map(|(_, output)| output.clone()).collect();
        let (compiled, compiler) = (self.compiler.compile_for_decoding(graph)?, self.compiler.clone());
        Ok(Decoder {
            shared: Arc::new(Shared { compiler, compiled, caches, inputs, outputs }),
            buffers: Vec::new(),
            length: 0,
        })
    }
}

/// The input that an output continues, the axis along which it does, and what it adds.
fn continuation(graph: &Graph, output: ValueId) -> Option<(ValueId, usize, ValueId)> {
    let node = &graph[graph.producer(output)?];
    let (op, &[Some(past), Some(new)]) = (Concat::of(node)?, &node.inputs[..]) else { return None };
    let (ty, dims) = (graph.ty(past), graph.ty(past).dims.as_ref()?);
    let axis = axis_index(op.axis, dims.len()).ok()?;
    (graph.inputs().contains(&past) && ty.dtype.is_plain() && dims[axis].known().is_none()).then_some((past, axis, new))
}

fn detach_caches(graph: &mut Graph, ops: &OpRegistry) -> Result<Vec<Cache>> {
    let [entries, capacity] = [LENGTH, "porcini::capacity"].map(|name| Dim::from(Symbol::Named(name.into())));
    let length = graph.add_input(LENGTH, Type::unranked(DType::U8).with_dims([entries, Dim::Known(0)]));
    let mut caches = Vec::new();
    for (index, output) in graph.take_outputs().into_iter().enumerate() {
        let Some((past, axis, new)) = continuation(graph, output.value) else {
            graph.add_output(output.name, output.value);
            continue;
        };
        let mut ty = graph.ty(past).clone();
        caches.push(Cache {
            input: TensorInfo::new(graph.name(past).cloned().unwrap_or_default(), &ty),
            output: index,
            axis,
        });
        ty.dims.iter_mut().for_each(|dims| dims[axis] = capacity.clone());
        graph.set_type(past, ty);
        let (readers, before) = (Vec::from_iter(graph.uses(past)), graph.nodes().next().map(|(id, _)| id));
        let filled = Builder::edit(graph, ops, Site { before, ..Site::default() }, |b| {
            one(b.expr(past).slice_between(axis as i64, b.ints(&[0]), b.expr(length).size(0)))
        })?;
        readers.into_iter().for_each(|reader| graph.set_input(reader.node, reader.index, Some(filled[0])));
        graph.add_output(output.name, new);
    }
    ensure!(!caches.is_empty(), Unsupported: "the model has no key-value cache: no output is an input with more joined on");
    infer_graph(graph, ops)?;
    Ok(caches)
}

impl Decoder {
    /// What a step takes: the model's inputs, but for its caches.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.shared.inputs
    }

    /// What a step gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.shared.outputs
    }

    /// The tokens in the cache.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Forgets all but the first `length` tokens. From zero, the batch may change its size.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Runs the model on some more tokens, and adds them to the cache. After an error the cache is as it was.
    pub fn step(&mut self, inputs: &[(&str, &Tensor)]) -> Result<Outputs> {
        let Shared { compiler, compiled, caches, .. } = &*self.shared;
        compiler.consent()?;
        if self.length == 0 {
            self.buffers =
                caches.iter().map(|cache| cache.empty(&self.shared.inputs, inputs)).collect::<Result<_>>()?;
        }
        let length = Tensor::zeros(DType::U8, &[self.length, 0])?;
        let buffers = caches.iter().zip(&self.buffers).map(|(cache, buffer)| (&*cache.input.name, buffer));
        let given = Vec::from_iter(inputs.iter().copied().chain(buffers).chain([(LENGTH, &length)]));
        let results = compiled.with_inputs(&given, |compiled, inputs| compiled.executable.run(inputs))?;

        let added = results[caches[0].output].shape()[caches[0].axis];
        for (cache, buffer) in caches.iter().zip(&mut self.buffers) {
            let (new, name) = (&results[cache.output], &cache.input.name);
            let mut fitting = buffer.shape().to_vec();
            fitting[cache.axis] = added;
            ensure!(new.shape() == fitting, Input: "the cache {name:?} needs {fitting:?} more, but gets {:?}", new.shape());
            cache.append(buffer, self.length, new)?;
        }
        self.length += added;
        let names = compiled.optimised.outputs().iter().map(|output| output.name.clone());
        let all = names.zip(results).enumerate();
        Ok(Outputs(
            all.filter(|(index, _)| caches.iter().all(|cache| cache.output != *index)).map(|(_, it)| it).collect(),
        ))
    }
}

impl Cache {
    /// A buffer whose symbolic sizes are those that the given inputs have under the same names.
    fn empty(&self, infos: &[TensorInfo], given: &[(&str, &Tensor)]) -> Result<Tensor> {
        let declared = |name: &str| infos.iter().find(|info| *info.name == *name)?.shape.as_ref();
        let sizes =
            || given.iter().filter_map(|(name, tensor)| Some(declared(name)?.iter().zip(tensor.shape()))).flatten();
        let size =
            |(axis, dim): (usize, &Dim)| match dim.size().or_else(|| Some(*sizes().find(|(own, _)| *own == dim)?.1)) {
                _ if axis == self.axis => Ok(FIRST_CAPACITY),
                Some(size) => Ok(size),
                None => bail!(Input: "no input gives the size {dim} of the cache {}", self.input),
            };
        let shape: Vec<usize> = self.input.shape.iter().flatten().enumerate().map(size).collect::<Result<_>>()?;
        Tensor::zeros(self.input.dtype, &shape)
    }

    fn append(&self, buffer: &mut Tensor, length: usize, new: &Tensor) -> Result<()> {
        let needed = length + new.shape()[self.axis];
        if needed > buffer.shape()[self.axis] {
            let mut shape = buffer.shape().to_vec();
            shape[self.axis] = needed.next_power_of_two();
            let mut larger = Tensor::zeros(buffer.dtype(), &shape)?;
            self.write(&mut larger, 0, buffer)?;
            *buffer = larger;
        }
        self.write(buffer, length, new)
    }

    /// Copies `part` to the entries from `start` on.
    fn write(&self, buffer: &mut Tensor, start: usize, part: &Tensor) -> Result<()> {
        let entry = part.shape()[self.axis + 1..].iter().product::<usize>() * part.dtype().size();
        let [room, len] = [&*buffer, part].map(|tensor| (tensor.shape()[self.axis] * entry).max(1));
        for (to, from) in buffer.make_mut()?.chunks_exact_mut(room).zip(part.bytes().chunks_exact(len)) {
            to[start * entry..][..len].copy_from_slice(from);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    const LAYER: &str = "
    graph(%x: f32[1,2,N,16], %past_keys: f32[1,2,P,16], %past_values: f32[1,2,P,16]) {
      %k = Relu(%x)
      %v = Tanh(%x)
      %keys = Concat(%past_keys, %k) {axis = 2}
      %values = Concat(%past_values, %v) {axis = 2}
      %y = Attention(%x, %keys, %values) {scale = 0.25}
      return %y, %keys, %values
    }";

    #[test]
    fn a_step_copies_no_cache() {
        const CACHED: usize = 600;
        let mut decoder = Model::from_graph(LAYER.parse().unwrap(), &Options::default()).unwrap().decoder().unwrap();
        let [prompt, token] = [CACHED, 1].map(|tokens| Tensor::zeros(DType::F32, &[1, 2, tokens, 16]).unwrap());
        decoder.step(&[("x", &prompt)]).unwrap();

        // No kernel joins or slices it, which would need working memory of its size.
        let length = Tensor::zeros(DType::U8, &[CACHED, 0]).unwrap();
        let inputs = [&token, &decoder.buffers[0], &decoder.buffers[1], &length];
        let profile = decoder.shared.compiled.executable.profile(&inputs, 1).unwrap();
        assert!(profile.arena_bytes < prompt.byte_len() / 10, "{profile:?}");

        // Nor does appending move it.
        let places = |decoder: &Decoder| Vec::from_iter(decoder.buffers.iter().map(|buffer| buffer.bytes().as_ptr()));
        let before = places(&decoder);
        decoder.step(&[("x", &token)]).unwrap();
        assert_eq!((places(&decoder), decoder.length()), (before, CACHED + 1));
    }
}
