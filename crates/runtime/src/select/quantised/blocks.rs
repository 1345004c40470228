//! Dense layers of floats by weights that stay narrow.

use std::sync::Arc;

use porcini_kernels::{BlockDense, BlockShape, Rows, RowsMut};
use porcini_ops::NarrowWeights;
use porcini_ops::builtin::MatMul;
use porcini_tensor::Tensor;

use super::super::epilogue::Finish;
use super::super::join::RowKernel;
use super::super::prelude::*;

/// A layer's weights, if the kernel can take them, and whether they are transposed.
fn weights<'g>(graph: &'g Graph, node: &Node) -> Option<(NarrowWeights<'g>, bool, BlockShape)> {
    let transposed = MatMul::of(node).filter(|op| !op.transpose_a)?.transpose_b;
    let own = NarrowWeights::behind(graph, node.input(1)?).filter(|own| own.codes.rank() == 2)?;
    let [depth, columns] = [transposed, !transposed].map(|axis| own.codes.shape()[usize::from(axis)]);
    let block = match (own.axis.map(|axis| axis == usize::from(transposed)), own.block) {
        (Some(true), Some(block)) if block >= depth || block.is_multiple_of(8) => block,
        (None | Some(false), None) => depth,
        _ => return None,
    };
    Some((own, transposed, BlockShape { depth, columns, block, bits: own.codes.dtype().bits().max(4) as usize }))
}

pub(in super::super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    weights(graph, node).is_some()
}

/// Whether a node widens weights that only this kernel reads.
pub(super) fn are_only_multiplied(graph: &Graph, node: &Node) -> bool {
    let is_weight_of = |layer: &Node, value| layer.input(0) != Some(value) && has_kernel(graph, layer);
    node.outputs.first().is_some_and(|&value| {
        NarrowWeights::behind(graph, value).is_some()
            && !graph.is_output(value)
            && graph.uses(value).all(|reader| is_weight_of(&graph[reader.node], value))
    })
}

/// The kernel for a layer whose weights are narrow, or that would gain by keeping them so.
pub(in super::super) fn packed(selector: &mut Selector, id: NodeId) -> Option<Arc<BlockDense>> {
    let node = &selector.graph[id];
    let key = (node.input(1)?, MatMul::of(node)?.transpose_b);
    if !selector.packed_blocks.contains_key(&key) {
        let cx = selector.target.cpu.context(&mut []);
        let halves = || {
            selector
                .graph
                .constant(key.0)
                .filter(|_| selector.target.has_few_rows)
                .and_then(|floats| pack_halves(&cx, floats, key.1))
        };
        let packed = pack_blocks(&cx, selector.graph, node).or_else(halves)?;
        selector.packed_blocks.insert(key, Arc::new(packed));
    }
    Some(selector.packed_blocks[&key].clone())
}

fn pack_blocks(cx: &Context, graph: &Graph, node: &Node) -> Option<BlockDense> {
    let (own, transposed, shape) = weights(graph, node)?;
    let (code, parameters) = (own.unsigned_codes(), own.parameters().ok()?);
    let steps = |rows: usize| if transposed { [1, rows] } else { [shape.columns, 1] };
    let by_code = steps(shape.depth);
    let by_block = own.block.map_or([0, own.axis.map_or(0, |_| 1)], |block| steps(shape.depth.div_ceil(block)));
    let packed = BlockDense::new(
        cx,
        shape,
        |k, column| code(k * by_code[0] + column * by_code[1]).into(),
        |block, column| parameters[block * by_block[0] + column * by_block[1]],
    );
    own.codes.release_pages();
    Some(packed)
}

/// Most language models are trained in `bf16` and exported in `f32`, so the lower half of every weight is zero. A few
/// rows are bound by reading the weights, and leaving those halves out changes no product.
fn pack_halves(cx: &Context, floats: &Tensor, transposed: bool) -> Option<BlockDense> {
    let bytes = floats.read_once();
    let (numbers, _) = bytes.as_chunks::<4>();
    (!numbers.is_empty() && numbers.iter().all(|number| number[..2] == [0; 2])).then_some(())?;
    let [depth, columns] = [transposed, !transposed].map(|axis| floats.shape()[usize::from(axis)]);
    let steps = if transposed { [1, depth] } else { [columns, 1] };
    let upper = |k: usize, column: usize| (u32::from_le_bytes(numbers[k * steps[0] + column * steps[1]]) >> 16) as u16;
    let packed = BlockDense::new(cx, BlockShape { depth, columns, block: depth, bits: 16 }, upper, |_, _| [1.0, 0.0]);
    floats.release_pages();
    Some(packed)
}

pub(in super::super) fn layer(weights: Arc<BlockDense>, x: usize, finish: Finish) -> Box<dyn RowKernel> {
    Box::new(Blocks { weights, x, finish })
}

struct Blocks {
    weights: Arc<BlockDense>,
    x: usize,
    finish: Finish,
}

impl Kernel for Blocks {
    fn name(&self) -> &'static str {
        match self.weights.bits() {
            4 => "dense w4",
            8 => "dense w8",
            _ => "dense w16",
        }
    }

    fn scratch(&self, shapes: &Shapes, cpu: &Cpu) -> usize {
        self.weights.scratch_bytes(shapes.out_rows(), cpu.threads())
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * shapes.out_rows() * self.weights.shape().iter().product::<usize>()
    }

    fn weight_bytes(&self) -> usize {
        self.weights.bytes()
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.write(call, cx, floats(out), self.weights.shape()[1])
    }
}

impl RowKernel for Blocks {
    fn write(&self, call: &Call, cx: &mut Context, out: &mut [f32], pitch: usize) -> Result<()> {
        let [depth, columns] = self.weights.shape();
        let (m, x) = (call.shapes.out_rows(), Rows::new(call.get(self.x), depth));
        self.finish.with(call, columns, |epilogue| self.weights.run(cx, m, x, epilogue, RowsMut::new(out, pitch)));
        Ok(())
    }
}
