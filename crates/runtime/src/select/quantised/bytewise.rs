//! Sums of quantised tensors, and functions of a byte that are looked up.

use porcini_kernels::ByteSum;
use porcini_ops::Grid;
use porcini_ops::builtin::{Add, Cast, Gather, QuantizeLinear, Relu};

use super::super::prelude::*;
use super::quantised;

/// A residual connection: two dequantised tensors are added, perhaps rectified, and quantised.
pub(in super::super) fn sum(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let graph = selector.graph;
    let to = QuantizeLinear::of(&graph[id]).and_then(|_| Grid::of(graph, &graph[id]))?;
    let before = |id: NodeId| {
        graph[id].input(0).filter(|&x| graph.sole_reader(x).is_some()).and_then(|x| selector.planned_producer(x))
    };
    let relu = before(id).filter(|&id| *graph[id].op == *Relu::NAME);
    let add = before(relu.unwrap_or(id)).filter(|&id| *graph[id].op == *Add::NAME)?;
    let term = |index| {
        let x = graph[add].input(index).filter(|&x| selector.ty(x).same_shape(selector.ty(selector.result(id))))?;
        selector.planned_producer(x).and(Grid::behind(graph, x))
    };
    let [(a, from_a), (b, from_b)] = [term(0)?, term(1)?];
    selector.fused = [add, id].into_iter().chain(relu).collect();
    [a, b].into_iter().for_each(|term| _ = selector.read(term));
    let bounds = [relu.map_or(to.bounds()[0], |_| to.zero), to.bounds()[1]];
    boxed(Sum {
        from: [from_a, from_b],
        sum: ByteSum { scales: [from_a.scale, from_b.scale, to.scale], zero: to.zero, bounds },
    })
}

struct Sum {
    from: [Grid; 2],
    sum: ByteSum,
}

impl Kernel for Sum {
    fn name(&self) -> &'static str {
        "sum i8"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.sum.run(cx, [0, 1].map(|index| quantised(call.bytes[index], self.from[index])), out);
        Ok(())
    }
}

/// A table of 256 entries that bytes pick from. A negative index counts from the end, so their sign does not matter.
pub(in super::super) fn look_up(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let (graph, node) = (selector.graph, &selector.graph[id]);
    let table = Gather::of(node).and(node.input(0)).filter(|&table| selector.dims(table) == [Dim::Known(256)])?;
    let cast = selector.planned_producer(node.input(1)?).filter(|&cast| *graph[cast].op == *Cast::NAME)?;
    let bytes = graph[cast].input(0).filter(|&x| matches!(selector.ty(x).dtype, DType::I8 | DType::U8))?;
    matches!(selector.ty(table).dtype.size(), 1 | 4).then_some(())?;
    selector.fused = vec![cast, id];
    [table, bytes].into_iter().for_each(|operand| _ = selector.read(operand));
    boxed(LookUp)
}

struct LookUp;

impl Kernel for LookUp {
    fn name(&self) -> &'static str {
        "look up"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        match call.shapes.dtype(0).size() {
            1 => kernels::look_up(cx, &call.get::<u8>(0).as_chunks().0[0], call.bytes[1], out),
            _ => kernels::look_up(cx, &call.get::<f32>(0).as_chunks().0[0], call.bytes[1], floats(out)),
        }
        Ok(())
    }
}
