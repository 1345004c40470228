//! Dense layers of floats by weights that stay narrow.

use std::sync::Arc;

use porcini_kernels::{BlockDense, BlockShape, Rows, RowsMut};
use porcini_ops::NarrowWeights;
use porcini_ops::builtin::MatMul;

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

pub(in super::super) fn layer(selector: &mut Selector, id: NodeId, finish: Finish) -> Option<Box<dyn RowKernel>> {
    let node = &selector.graph[id];
    let ((own, transposed, shape), x) = (weights(selector.graph, node)?, node.input(0)?);
    let key = (node.input(1)?, transposed);
    if !selector.packed_blocks.contains_key(&key) {
        let (code, parameters) = (own.unsigned_codes(), own.parameters().ok()?);
        let steps = |rows: usize| if transposed { [1, rows] } else { [shape.columns, 1] };
        let by_code = steps(shape.depth);
        let by_block = own.block.map_or([0, own.axis.map_or(0, |_| 1)], |block| steps(shape.depth.div_ceil(block)));
        let packed = BlockDense::new(
            &selector.target.cpu.context(&mut []),
            shape,
            |k, column| code(k * by_code[0] + column * by_code[1]),
            |block, column| parameters[block * by_block[0] + column * by_block[1]],
        );
        own.codes.release_pages();
        selector.packed_blocks.insert(key, Arc::new(packed));
    }
    Some(Box::new(Blocks { weights: selector.packed_blocks[&key].clone(), x: selector.read(x), finish }))
}

struct Blocks {
    weights: Arc<BlockDense>,
    x: usize,
    finish: Finish,
}

impl Kernel for Blocks {
    fn name(&self) -> &'static str {
        if self.weights.bits() == 4 { "dense w4" } else { "dense w8" }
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
