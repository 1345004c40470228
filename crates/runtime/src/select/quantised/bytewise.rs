//! Quantising, sums of quantised tensors, and functions of a byte that are looked up.

use porcini_kernels::ByteSum;
use porcini_ops::Grid;
use porcini_ops::builtin::{Add, Cast, Gather, QuantizeLinear, Relu};

use super::super::chain::Chain;
use super::super::epilogue::host_of;
use super::super::prelude::*;
use super::quantised;

/// Whether a node makes bytes of floats by one scale, which need not be constant.
pub(super) fn is_quantiser(graph: &Graph, node: &Node) -> bool {
    let is = |index, dtype| {
        node.input(index).map(|x| graph.ty(x)).is_none_or(|ty| ty.dtype == dtype && (index == 0 || ty.count().is(1)))
    };
    QuantizeLinear::of(node).is_some_and(|op| {
        matches!(op.to, DType::I8 | DType::U8) && is(0, DType::F32) && is(1, DType::F32) && is(2, op.to)
    })
}

/// A quantiser that no element-wise chain leads to, or that cannot be part of one.
pub(in super::super) fn quantise(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = Some(&selector.graph[id]).filter(|node| is_quantiser(selector.graph, node))?;
    Chain::ending_in(selector, id)
        .is_none_or(|chain| chain.links.len() == 1 || host_of(selector, &chain).is_some())
        .then_some(())?;
    node.operands().for_each(|operand| _ = selector.read(operand));
    boxed(Quantise)
}

struct Quantise;

impl Kernel for Quantise {
    fn name(&self) -> &'static str {
        "quantise"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let (dtype, zero) = (call.shapes.result.dtype, call.bytes.get(2).map_or(0, |zero| zero[0]));
        let grid = Grid {
            scale: call.get(1)[0],
            zero: if dtype == DType::I8 { (zero as i8).into() } else { zero.into() },
            dtype,
        };
        kernels::quantise(cx, call.get(0), grid.scale, grid.zero, grid.bounds(), out);
        Ok(())
    }
}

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
