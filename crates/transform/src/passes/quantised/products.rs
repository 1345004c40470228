//! Multiplies bytes where a layer would multiply what they stand for.

use porcini_ir::{NodeId, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Expr, Grid, NarrowWeights, Op};
use porcini_tensor::{DType, Result, Tensor};

use crate::{Rewriter, Rule};

pub(super) const RULES: &[Rule] = &[integer_product];

/// With more terms than this, a sum of bytes less their zero points might not fit an `i32`.
const MAX_TERMS: usize = i32::MAX as usize / (255 * 255);

/// A layer of two dequantised operands becomes an integer product, scaled.
fn integer_product(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (node, conv, dense) = (&rw[id], Conv::of(&rw[id]), MatMul::of(&rw[id]).filter(|op| !op.transpose_a));
    let transposed = dense.map(|op| op.transpose_b).or(conv.as_ref().map(|_| true))?;
    let ((x, grid), weights) = (Grid::behind(rw, node.input(0)?)?, NarrowWeights::behind(rw, node.input(1)?)?);
    let (NarrowWeights { codes, scales, zeros, .. }, outputs) = (weights, usize::from(!transposed));
    let fits = if conv.is_some() { (3..=5).contains(&codes.rank()) } else { codes.rank() == 2 }
        && weights.axis.is_none_or(|axis| axis == outputs && weights.block.is_none())
        && codes.len() / codes.shape()[outputs] <= MAX_TERMS
        && zeros.is_none_or(|zeros| zeros.dtype() == codes.dtype())
        && rw.ty(x).rank() > Some(1);
    let bytes = if codes.dtype().bits() == 8 { codes.dtype() } else { DType::I8 };
    let (codes, scales, zeros, bias) = fits.then(|| (codes.clone(), scales.clone(), zeros.cloned(), node.input(2)))?;
    Some(rw.replace_all(id, |b| {
        let (x, codes) = (b.expr(x), b.constant(codes.cast(bytes)?));
        let zeros = zeros.map(|zeros| zeros.cast(bytes)?.reshaped(&[zeros.len()])).transpose()?;
        let zeros = [x.like(grid.zero.into()), zeros.map_or(Expr::absent(b), |zeros| b.constant(zeros))];
        let (sums, axis) = match &conv {
            Some(conv) => {
                let op = ConvInteger::from(conv.clone());
                (x.apply_with(op, &[codes, zeros[0], zeros[1]]), if conv.channels_last { -1 } else { 1 })
            }
            None => {
                let columns = if transposed { codes.transpose([1, 0]) } else { codes };
                (x.apply_with(MatMulInteger {}, &[columns, zeros[0], zeros[1]]), -1)
            }
        };
        let y = sums.cast(DType::F32) * along_axis(b.constant(scales) * f64::from(grid.scale), sums, axis, 0)?;
        porcini_ops::one(match bias {
            Some(bias) => y + along_axis(b.expr(bias), sums, axis, 0)?,
            None => y,
        })
    }))
}

/// The other operand of a `T` that alone is read, and its constant one, which must not broadcast the other.
fn with_constant<T: Op>(rw: &Rewriter, value: ValueId) -> Option<(ValueId, Tensor)> {
    let orders = rw.sole_reader(value).and_then(|_| rw.either_way::<T>(rw.producer(value)?))?;
    let mut orders = orders.into_iter().filter(|&(x, _)| rw.ty(x).same_shape(rw.ty(value)));
    orders.find_map(|(x, other)| Some((x, rw.constant(other)?.clone())))
}

/// The operand of an activation that only holds it within bounds, and those bounds.
fn clamped(rw: &Rewriter, value: ValueId) -> Option<(ValueId, [f32; 2])> {
    if let Some((_, relu)) = rw.solely_made_by::<Relu>(value) {
        return Some((relu.input(0)?, [0.0, f32::INFINITY]));
    }
    let (_, clip) = rw.solely_made_by::<Clip>(value)?;
    let bound = |index, open| rw.operand(clip, index).map_or(Some(open), |ty| ty.as_constant()?.item::<f64>().ok());
    let [low, high] = [bound(1, f64::NEG_INFINITY)?, bound(2, f64::INFINITY)?];
    Some((clip.input(0)?, [low as f32, high as f32])).filter(|_| low <= high)
}

/// Scaled sums, with a bias and a clamp, that are quantised again never become floats.
pub(super) fn requantise(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (grid, y) = (QuantizeLinear::of(&rw[id]).and_then(|_| Grid::of(rw, &rw[id]))?, rw[id].input(0)?);
    let (y, limits) = clamped(rw, y).unwrap_or((y, [f32::NEG_INFINITY, f32::INFINITY]));
    let (y, bias) = with_constant::<Add>(rw, y).map_or((y, None), |(y, bias)| (y, Some(bias)));
    let (floats, scales) = with_constant::<Mul>(rw, y)?;
    let sums = rw.solely_made_by::<Cast>(floats)?.1.input(0).filter(|&sums| rw.ty(sums).dtype == DType::I32)?;
    let is_usable =
        |scale: &f64| (1e-25..1e25).contains(scale) && (1e-25..1e25).contains(&(scale / f64::from(grid.scale)));
    scales.numbers::<f64>().ok()?.iter().all(is_usable).then_some(())?;
    let op = Requantize { bounds: limits.map(|limit| grid.nearest(limit).into()).into() };
    Some(rw.replace(id, |b| {
        let scales = b.constant(scales);
        let bias = bias.map_or(Expr::absent(b), |bias| {
            // A bias that was an integer is one again, whatever scaling it there and back has rounded.
            let steps = b.constant(bias) / scales;
            (steps - steps.round())
                .abs()
                .less(steps.abs() * (4.0 * f64::from(f32::EPSILON)))
                .select(steps.round(), steps)
        });
        let zero = b.scalar(grid.dtype, i128::from(grid.zero));
        b.expr(sums).apply_with(op, &[scales / f64::from(grid.scale), zero, bias])
    }))
}
