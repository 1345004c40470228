//! Steps that do nothing, and pairs of steps that one can do.

use porcini_ir::{Dims, NodeId, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Kind, Op, broadcast_dims};
use porcini_tensor::Result;

use crate::{Rewriter, Rule};

pub(crate) const RULES: &[Rule] = &[
    remove_no_op,
    remove_neutral_operand,
    merge_reshapes,
    unflatten_dense_layer,
    broadcast_implicitly,
    delay_expand,
    pad_into_conv,
];

fn remove_no_op(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let node = &rw[id];
    let (x, result) = (node.input(0)?, *node.outputs.first()?);
    let keeps_shape = || rw.ty(x).same_shape(rw.ty(result));
    let all_are = |index, value| rw.ints(node, index).is_some_and(|ints| ints.iter().all(|&x| x == value));
    let does_nothing = match &*node.op {
        Identity::NAME => true,
        Cast::NAME => rw.ty(x).dtype == rw.ty(result).dtype,
        Concat::NAME => node.inputs.len() == 1,
        Expand::NAME => keeps_shape(),
        Slice::NAME => keeps_shape() && (rw.operand(node, 4).is_none() || all_are(4, 1)),
        Pad::NAME => all_are(1, 0),
        _ => rw.ops.kind(node) == Kind::Reshape && keeps_shape(),
    };
    does_nothing.then(|| rw.forward(id, x))
}

/// `x * 1`, `x / 1`, `x - 0` and `x ^ 1`. `x + 0` stays, as it turns -0 into 0.
fn remove_neutral_operand(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (a, b) = (rw[id].input(0)?, rw[id].input(1)?);
    let (neutral, orders): (f64, &[_]) = match &*rw[id].op {
        Mul::NAME => (1.0, &[(a, b), (b, a)]),
        Div::NAME | Pow::NAME => (1.0, &[(a, b)]),
        Sub::NAME => (0.0, &[(a, b)]),
        _ => return None,
    };
    let is_neutral = |value| rw.scalar(value).map(f64::to_bits) == Some(neutral.to_bits());
    let &(x, _) = orders.iter().find(|&&(x, other)| is_neutral(other) && rw.ty(x).same_shape(rw.ty(rw.result(id))))?;
    Some(rw.forward(id, x))
}

fn merge_reshapes(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    Reshape::of(&rw[id]).filter(|outer| !outer.zero_copies)?;
    let inner = &rw[rw.producer(rw[id].input(0)?)?];
    let (x, outer) = (inner.input(0).filter(|_| rw.ops.kind(inner) == Kind::Reshape)?, rw[id].clone());
    Some(rw.replace(id, |b| b.expr(x).reshape(&[b.operands(&outer)[1]])))
}

/// A dense layer needs no reshape to a matrix and back, which would keep it from fusing with what follows.
fn unflatten_dense_layer(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let flat = Reshape::of(&rw[id]).and_then(|_| rw[id].input(0))?;
    let sum = rw.sole_reader(flat).and_then(|_| rw.either_way::<Add>(rw.producer(flat)?)).into_iter().flatten();
    let mut readings =
        sum.filter(|&(_, bias)| rw.ty(bias).rank() == Some(1)).map(|(product, bias)| (product, Some(bias)));
    let (product, bias) = readings.next().unwrap_or((flat, None));
    let (op, node) = rw.solely_made_by::<MatMul>(product).filter(|(op, _)| !op.transpose_a)?;
    let (rows, weight) = (node.input(0)?, node.input(1).filter(|&weight| rw.ty(weight).rank() == Some(2))?);
    let x = rw.made_by::<Reshape>(rows)?.1.input(0)?;
    let split = |value| rw.ty(value).dims.as_ref()?.split_last();
    let ((depth, batch), (width, result_batch)) = (split(x)?, split(rw.result(id))?);
    let fits = batch == result_batch
        && split(rows)?.0 == depth
        && split(product)?.0 == width
        && rw.ty(product).same_shape(rw.ty(flat));
    fits.then(|| {
        rw.replace(id, |b| {
            let product = b.expr(x).apply_with(op, &[b.expr(weight)]);
            bias.map_or(product, |bias| product + b.expr(bias))
        })
    })
}

/// An element-wise operand need not be expanded to a shape that the others give the result anyway.
fn broadcast_implicitly(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    (rw.ops.kind(&rw[id]) == Kind::Elementwise).then_some(())?;
    let (index, x) = rw[id].inputs.iter().enumerate().find_map(|(index, input)| {
        let x = rw.made_by::<Expand>((*input)?)?.1.input(0)?;
        let others = rw[id].inputs.iter().enumerate().filter(|(i, _)| *i != index).filter_map(|(_, other)| *other);
        let dims = others
            .chain([x])
            .try_fold(Dims::new(), |dims, value| broadcast_dims(&dims, rw.ty(value).dims.as_ref()?).ok());
        (dims.is_some() && dims == rw.ty(rw.result(id)).dims).then_some((index, x))
    })?;
    let node = rw[id].clone();
    Some(rw.replace_all(id, |b| {
        let mut operands = b.operands(&node);
        operands[index] = b.expr(x);
        Ok(b.reapply(&node, &operands))
    }))
}

/// A function of one expanded operand is computed before expanding. Exporters build attention masks this way.
fn delay_expand(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let node = Some(&rw[id]).filter(|node| rw.ops.kind(node) == Kind::Elementwise)?;
    let is_tensor = |value: &ValueId| rw.ty(*value).rank() != Some(0);
    let expanded = node.operands().find(is_tensor)?;
    node.operands().filter(is_tensor).all(|other| other == expanded).then_some(())?;
    let is_only_read_here = !rw.is_output(expanded) && rw.uses(expanded).take(4).all(|reader| reader.node == id);
    let (expand, node) = (rw.made_by::<Expand>(expanded).filter(|_| is_only_read_here)?.1.clone(), node.clone());
    Some(rw.replace(id, |b| {
        let (source, mut operands) = (b.operands(&expand), b.operands(&node));
        operands
            .iter_mut()
            .filter(|operand| operand.value() == Some(expanded))
            .for_each(|operand| *operand = source[0]);
        b.reapply(&node, &operands).first().map_or(source[0], |small| small.expand(source[1]))
    }))
}

/// A convolution pads with zeros itself. A max pool does not: its padding never wins.
fn pad_into_conv(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let mut conv = Conv::of(&rw[id]).filter(|conv| conv.auto_pad == AutoPad::Explicit)?;
    let (_, pad) = rw.made_by::<Pad>(rw[id].input(0)?).filter(|(pad, _)| pad.mode == PadMode::Constant)?;
    let is_zero = rw.operand(pad, 2).is_none_or(|value| value.as_constant().and_then(|x| x.item().ok()) == Some(0.0));
    let pads = rw.ints(pad, 1).filter(|pads| is_zero && pads.iter().all(|pad| (0..1 << 16).contains(pad)))?;
    let (before, after) = match (conv.channels_last, pads.split_at(pads.len() / 2)) {
        (false, ([0, 0, before @ ..], [0, 0, after @ ..])) | (true, ([0, before @ .., 0], [0, after @ .., 0])) => {
            (before, after)
        }
        _ => return None,
    };
    conv.pads.resize(2 * before.len(), 0);
    conv.pads.iter_mut().zip(before.iter().chain(after)).for_each(|(own, &more)| *own += more as usize);
    let inputs = [pad.input(0), rw[id].input(1), rw[id].input(2)];
    Some(rw.replace(id, |b| b.apply(conv, &b.exprs(&inputs))))
}
