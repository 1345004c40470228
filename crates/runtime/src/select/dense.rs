//! Matrix products: by one matrix, which is packed once if it is constant, and of batches.

use std::sync::Arc;

use porcini_kernels::{Rows, RowsMut};
use porcini_ops::builtin::MatMul;
use porcini_tensor::{Buffer, Tensor};

use super::axis::NormKernel;
use super::epilogue::Finish;
use super::join::RowKernel;
use super::prelude::*;
use super::quantised::blocks;
use super::weights::Packed;
use crate::view::View;

/// Whether a node multiplies rows by one matrix, which is constant or has more than one row to repay packing it.
pub(super) fn has_kernel(selector: &Selector, id: NodeId) -> bool {
    let (graph, node) = (selector.graph, &selector.graph[id]);
    let has_rows =
        || Dim::product(selector.dims(node.outputs[0]).iter().rev().skip(1)).size().is_none_or(|rows| rows > 1);
    let is_matrix = |weight| selector.dims(weight).len() == 2 && (graph.constant(weight).is_some() || has_rows());
    let is_layer = || blocks::has_kernel(graph, node) || node.input(1).is_some_and(is_matrix);
    MatMul::of(node).is_some_and(|op| !op.transpose_a) && is_f32(graph, node) && is_layer()
}

pub(super) fn layer(selector: &mut Selector, id: NodeId, finish: Finish) -> Option<Box<dyn RowKernel>> {
    let (graph, node) = (selector.graph, &selector.graph[id]);
    if let Some(weights) = blocks::packed(selector, id) {
        return Some(blocks::layer(weights, selector.read(node.input(0)?), finish));
    }
    let (transposed, x, weight) = (MatMul::of(node)?.transpose_b, node.input(0)?, node.input(1)?);
    let Some(tensor) = graph.constant(weight) else {
        let (x, weight) = (selector.read(x), selector.read_view(weight, View::steps_forward));
        return Some(Box::new(Varying { x, weight, transposed, exactness: selector.exactness(id), finish }));
    };
    let key = (weight, transposed, selector.exactness(id));
    let pack = move |cx: &Context, tensor: &Tensor, exactness| {
        let (rows, columns) = (tensor.shape()[0], tensor.shape()[1]);
        let (shape, strides) =
            if transposed { ([columns, rows], [1, columns]) } else { ([rows, columns], [columns, 1]) };
        kernels::Dense::lazily(cx, || tensor.read_once(), shape, strides, exactness)
    };
    let weights =
        selector.packed.get(&key).cloned().unwrap_or_else(|| Arc::new(Packed::new(selector, id, tensor, pack)));
    selector.packed.insert(key, weights.clone());

    // A norm that only this layer reads narrows its rows itself.
    let feeder = graph.sole_reader(x).and_then(|_| selector.planned_producer(x)).filter(|_| weights.quick.is_narrow());
    let norm = feeder.and_then(|feeder| NormKernel::of_rows(selector, feeder));
    let x = feeder.filter(|_| norm.is_some()).map_or(Some(x), |feeder| graph[feeder].input(0))?;
    let pitch = selector.view(x).row_pitch().filter(|_| norm.is_none());
    let rows = selector.read_view(x, |view| pitch.is_some() || view.is_dense());
    let pitch = selector.sizes.size(&pitch.unwrap_or(weights.quick.shape()[0].into()));
    Some(Box::new(Dense { weights, rows, pitch, norm, finish }))
}

struct Dense {
    weights: Arc<Packed<kernels::Dense>>,
    rows: Strided,
    pitch: Size,
    norm: Option<NormKernel>,
    finish: Finish,
}

impl Kernel for Dense {
    fn name(&self) -> &'static str {
        if self.weights.quick.is_narrow() { "dense i16" } else { "dense" }
    }

    fn scratch(&self, shapes: &Shapes, cpu: &Cpu) -> usize {
        self.weights.quick.scratch_bytes(shapes.out_rows(), cpu.threads())
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * shapes.out_rows() * self.weights.quick.shape().iter().product::<usize>()
    }

    fn weight_bytes(&self) -> usize {
        self.weights.quick.bytes()
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.write(call, cx, floats(out), self.weights.quick.shape()[1])
    }
}

impl RowKernel for Dense {
    fn write(&self, call: &Call, cx: &mut Context, out: &mut [f32], out_pitch: usize) -> Result<()> {
        let (quick, x) = (&self.weights.quick, self.rows.floats(call));
        let ([depth, columns], pitch) = (quick.shape(), call.shapes.sizes[self.pitch]);
        let (m, norm) = (call.shapes.out_rows(), self.norm.as_ref().map(|norm| norm.bound(call)));
        self.finish.with(call, columns, |epilogue| {
            let outcome = match &norm {
                Some(norm) => {
                    quick.run_normalised(cx, m, Rows::new(x, pitch), norm, epilogue, RowsMut::new(out, out_pitch))
                }
                None => quick.run(cx, m, Rows::new(x, pitch), epilogue, RowsMut::new(out, out_pitch)),
            };
            outcome.or_else(|_| {
                let mut normalised = Buffer::zeroed(norm.map_or(0, |_| m * depth * size_of::<f32>()))?;
                let x = norm.map_or(x, |norm| {
                    norm.run(cx, [m, depth], &x[..m * depth], floats(&mut normalised));
                    floats(&mut normalised)
                });
                let direct = self.weights.direct()?;
                self.weights
                    .redo(0, |cx| direct.run(cx, m, Rows::new(x, pitch), epilogue, RowsMut::new(out, out_pitch)))
            })
        })
    }
}

/// A layer whose weights are computed by the run, and packed each time.
struct Varying {
    x: usize,
    weight: Strided,
    transposed: bool,
    exactness: kernels::Exactness,
    finish: Finish,
}

impl Varying {
    /// The weight's sizes or strides, as `[depth, columns]`.
    fn oriented(&self, shapes: &Shapes, list: List) -> [usize; 2] {
        [0, 1].map(|axis| shapes.sizes[list][axis ^ usize::from(self.transposed)])
    }
}

impl Kernel for Varying {
    fn name(&self) -> &'static str {
        "dense"
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * shapes.out_rows() * shapes.sizes.count(self.weight.shape)
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.write(call, cx, floats(out), self.oriented(&call.shapes, self.weight.shape)[1])
    }
}

impl RowKernel for Varying {
    fn write(&self, call: &Call, cx: &mut Context, out: &mut [f32], pitch: usize) -> Result<()> {
        let [[depth, columns], strides] =
            [self.weight.shape, self.weight.strides].map(|list| self.oriented(&call.shapes, list));
        let (weights, x) = ((self.weight.floats(call), strides), Rows::new(call.get(self.x), depth));
        self.finish.with(call, columns, |epilogue| {
            let shape = [call.shapes.out_rows(), depth, columns];
            kernels::Dense::once(cx, weights, shape, x, self.exactness, epilogue, RowsMut::new(out, pitch))
        });
        Ok(())
    }
}

pub(super) fn batched(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let op = MatMul::of(node).filter(|_| is_f32(selector.graph, node))?;
    node.operands().for_each(|value| _ = selector.read(value));
    boxed(Batched(op))
}

struct Batched(MatMul);

impl Batched {
    fn shape<'a>(&self, shapes: &Shapes<'a>) -> kernels::MatMul<'a> {
        // The batch, the size that reaches the result, the size that is summed over, and whether to transpose.
        let split = |shape: &'a [usize], transposed: bool, inner_is_last: bool| match *shape {
            [ref batch @ .., outer, inner] if inner_is_last != transposed => (batch, outer, inner, transposed),
            [ref batch @ .., inner, outer] => (batch, outer, inner, transposed),
            _ => (&[][..], 1, shape[0], false),
        };
        let (a_batch, m, k, transpose_a) = split(shapes.of(0), self.0.transpose_a, true);
        let (b_batch, n, _, transpose_b) = split(shapes.of(1), self.0.transpose_b, false);
        kernels::MatMul { a_batch, b_batch, m, k, n, transpose_a, transpose_b }
    }
}

impl Kernel for Batched {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn scratch(&self, shapes: &Shapes, cpu: &Cpu) -> usize {
        self.shape(shapes).scratch_bytes(cpu.isa())
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * shapes.out_len() * self.shape(shapes).k
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.shape(&call.shapes).run(cx, call.get(0), call.get(1), floats(out));
        Ok(())
    }
}
