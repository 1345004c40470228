//! Pooling from bytes to bytes.

use porcini_kernels::{BytePool, Pooling};
use porcini_ops::Grid;
use porcini_ops::builtin::QuantizeLinear;

use super::super::conv::{Sliding, pooling};
use super::super::prelude::*;

/// The largest of bytes, or a pool of dequantised bytes with the node that quantises its result.
pub(in super::super) fn select(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let (graph, node) = (selector.graph, &selector.graph[id]);
    let (host, (x, from), to) = if *node.op == *QuantizeLinear::NAME {
        let host =
            node.input(0).filter(|&y| graph.sole_reader(y).is_some()).and_then(|y| selector.planned_producer(y))?;
        let source = graph[host].input(0).filter(|&x| selector.planned_producer(x).is_some())?;
        (host, Grid::behind(graph, source)?, Grid::of(graph, node)?)
    } else {
        let (x, dtype) = (node.input(0)?, graph.ty(node.input(0)?).dtype);
        let grid = Grid { scale: 1.0, zero: 0, dtype };
        (*node.op == *builtin::MaxPool::NAME && matches!(dtype, DType::I8 | DType::U8)).then_some(())?;
        (id, (x, grid), grid)
    };
    let (pooling, axes) = pooling(selector, &graph[host])?;
    selector.fused = if host == id { vec![id] } else { vec![host, id] };
    boxed(Pool { pooling, from, to, sliding: Sliding::new(selector, x, &axes) })
}

struct Pool {
    pooling: Pooling,
    from: Grid,
    to: Grid,
    sliding: Sliding,
}

impl Kernel for Pool {
    fn name(&self) -> &'static str {
        "pool i8"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let Self { pooling, from, to, .. } = *self;
        let channels = call.shapes.out()[call.shapes.out().len() - 1];
        let x = super::quantised(call.bytes[0], from);
        let pool = BytePool { x, factor: from.scale / to.scale, zero: to.zero, bounds: to.bounds() };
        pool.run(cx, pooling, &self.sliding.window(&call.shapes), channels, out);
        Ok(())
    }
}
