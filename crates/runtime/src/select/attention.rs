//! Attention, which reads its operands and writes its result at strides, so that splitting and joining heads is free.

use porcini_kernels::{AttentionMask, Heads};
use porcini_ops::builtin::{Attention, Concat, Transpose};

use super::prelude::*;
use crate::view::View;

pub(super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    let rank_is_within = |value, least| graph.ty(value).rank().is_some_and(|rank| (least..=4).contains(&rank));
    let has_ranks = || node.operands().take(3).all(|x| rank_is_within(x, 2)) && rank_is_within(node.outputs[0], 2);
    *node.op == *Attention::NAME && is_f32(graph, node) && has_ranks()
}

pub(super) fn select(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    has_kernel(selector.graph, &selector.graph[id]).then_some(())?;
    let strides = View::whole(selector.graph, selector.result(id)).strides();
    build(selector, id, &strides)
}

/// Attention and the transposition of its result, if that keeps the rows whole.
pub(super) fn transposed(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let graph = selector.graph;
    let transpose =
        Transpose::of(&graph[id]).filter(|op| op.perm.last().is_some_and(|last| last + 1 == op.perm.len()))?;
    let attended = graph[id].input(0).filter(|&value| graph.sole_reader(value).is_some())?;
    let host = selector.planned_producer(attended).filter(|&host| has_kernel(graph, &graph[host]))?;
    let strides: Vec<Dim> = transpose.inverse().reorder(&View::whole(graph, selector.result(id)).strides());
    selector.fused = vec![host, id];
    build(selector, host, &strides)
}

fn build(selector: &mut Selector, id: NodeId, out_strides: &[Dim]) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let (op, inputs) = (Attention::of(node)?, [node.input(0)?, node.input(1)?, node.input(2)?]);
    let shared = ungrouped(selector, inputs[1])
        .zip(ungrouped(selector, inputs[2]))
        .filter(|(key, value)| key.dims[1] == value.dims[1]);
    let query = selector.read_view(inputs[0], View::has_dense_rows);
    let views = shared.map_or_else(|| [1, 2].map(|index| selector.view(inputs[index])), <[View; 2]>::from);
    let parts = joined(selector, &views[0]).zip(joined(selector, &views[1]));
    let (cached, [key, value]) =
        match parts.filter(|(keys, values)| selector.dims(keys[0])[2] == selector.dims(values[0])[2]) {
            Some((keys, values)) => {
                let mut read =
                    |part: usize| [keys, values].map(|parts| selector.read_view(parts[part], View::has_dense_rows));
                (Some(read(0)), read(1))
            }
            None if views.iter().all(View::has_dense_rows) => (None, views.map(|view| selector.read_strided(&view))),
            None => (None, [1, 2].map(|index| selector.read_view(inputs[index], View::has_dense_rows))),
        };
    boxed(AttentionKernel {
        op,
        exactness: selector.exactness(id),
        operands: [query, key, value],
        cached,
        mask: node.input(3).map(|mask| selector.read_view(mask, View::steps_forward)),
        out_shape: selector.sizes.list(selector.dims(selector.result(id))),
        out_strides: selector.sizes.list(out_strides),
    })
}

/// The two parts of keys or values that are a cache joined to new rows, unless the join is needed anyway.
fn joined(selector: &Selector, view: &View) -> Option<[ValueId; 2]> {
    let is_whole = view.is_dense() && view.dims.len() == 4 && view.dims[..] == *selector.dims(view.base);
    let node = &selector.graph[selector.planned_producer(view.base).filter(|_| is_whole)?];
    let (op, &[Some(cached), Some(new)]) = (Concat::of(node)?, &node.inputs[..]) else { return None };
    (axis_index(op.axis, 4).ok() == Some(2) && !selector.graph.is_output(view.base)).then_some([cached, new])
}

/// Keys or values whose heads are each repeated for a group of query heads, as they were before that.
fn ungrouped(selector: &Selector, value: ValueId) -> Option<View> {
    let reshape = &selector.graph[selector.planned_producer(value)?];
    let repeated = selector.view(reshape.input(0).filter(|_| *reshape.op == *builtin::Reshape::NAME)?);
    let [batch, heads, group, rows, size] = &repeated.dims[..] else { return None };
    let merged = [batch.clone(), heads * group, rows.clone(), size.clone()];
    (selector.dims(value) == merged && repeated.strides()[2].is(0) && group.size() > Some(0)).then_some(())?;
    repeated.without_axis(2).filter(View::has_dense_rows)
}

struct AttentionKernel {
    op: Attention,
    exactness: kernels::Exactness,
    /// The queries, keys and values.
    operands: [Strided; 3],
    /// Keys and values that come before those.
    cached: Option<[Strided; 2]>,
    mask: Option<Strided>,
    out_shape: List,
    out_strides: List,
}

/// A list for (batch, head, row, element), from one that may lack leading axes.
fn padded(list: &[usize], missing: usize) -> [usize; 4] {
    let mut padded = [missing; 4];
    padded[4 - list.len()..].copy_from_slice(list);
    padded
}

/// Strides for all four axes, with zero along those that broadcast.
fn broadcasting(shapes: &Shapes, shape: List, strides: List) -> [usize; 4] {
    let (shape, strides) = (padded(&shapes.sizes[shape], 1), padded(&shapes.sizes[strides], 0));
    std::array::from_fn(|axis| if shape[axis] == 1 { 0 } else { strides[axis] })
}

impl AttentionKernel {
    fn shape(&self, shapes: &Shapes) -> kernels::Attention {
        let [batch, heads, queries, value_size] = padded(&shapes.sizes[self.out_shape], 1);
        let [[.., head_size], [_, key_heads, ..], [_, value_heads, keys, _]] =
            self.operands.map(|operand| padded(&shapes.sizes[operand.shape], 1));
        let (scale, zero_masked_rows, kv_heads) =
            (self.op.scale as f32, self.op.zero_masked_rows, key_heads.max(value_heads));
        let cached = self.cached.map_or(0, |[keys, _]| shapes.sizes[keys.shape][2]);
        kernels::Attention {
            batch,
            heads,
            kv_heads,
            queries,
            keys: cached + keys,
            cached,
            head_size,
            value_size,
            scale,
            zero_masked_rows,
            exactness: self.exactness,
        }
    }
}

impl Kernel for AttentionKernel {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn scratch(&self, shapes: &Shapes, cpu: &Cpu) -> usize {
        self.shape(shapes).scratch_bytes(cpu.threads())
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        let shape = self.shape(shapes);
        2 * shape.batch * shape.heads * shape.queries * shape.keys * (shape.head_size + shape.value_size)
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let strides = |view: &Strided| broadcasting(&call.shapes, view.shape, view.strides);
        let of_rows = |[batch, head, row, _]: [usize; 4]| [batch, head, row];
        let heads = |view: Strided| Heads { data: view.floats(call), strides: of_rows(strides(&view)) };
        let [query, key, value] = self.operands.map(heads);
        let cached = self.cached.map_or([key, value], |cached| cached.map(heads));
        let mask = self.mask.as_ref().map(|view| AttentionMask { data: view.floats(call), strides: strides(view) });
        let out =
            Heads { data: floats(out), strides: of_rows(broadcasting(&call.shapes, self.out_shape, self.out_strides)) };
        self.shape(&call.shapes).run(cx, query, [cached, [key, value]], mask, out);
        Ok(())
    }
}
