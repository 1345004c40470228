//! Formulas that ONNX has one operator for. The importer takes these apart, so without this a model would grow.

use super::layers::{batch_norm, gemm};
use super::prelude::*;

/// Given the last node of a formula, the twin of all of it.
type Idiom = for<'b> fn(&OurNode<'b>) -> Option<Twin<'b>>;

const IDIOMS: &[(&str, Idiom)] = &[
    (Add::NAME, gemm),
    (Add::NAME, batch_norm),
    (Div::NAME, softsign),
    (Mul::NAME, mish),
    (Mul::NAME, selu),
    (Reshape::NAME, move_blocks),
    (Reshape::NAME, tile),
    (Sqrt::NAME, reduce_l2),
    (Where::NAME, |n| elu(n.result()).map(|(x, alpha)| Twin::new("Elu", &[x]).with("alpha", alpha))),
    (Where::NAME, prelu),
];

pub(super) fn find<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let mut idioms = IDIOMS.iter().filter(|(last, _)| **last == *n.node.op);
    // These twins run in `f32` and `f16` alone.
    idioms.find_map(|(_, idiom)| matches!(n.result().dtype(), DType::F32 | DType::F16).then(|| idiom(n)).flatten())
}

/// The first `N` operands of the `T` that computes `y`.
fn parts<T: Op, const N: usize>(y: Expr<'_>) -> Option<[Expr<'_>; N]> {
    made_by::<T>(y)?.1.first_chunk().copied()
}

fn is(x: Expr, other: Expr) -> bool {
    x.value() == other.value()
}

/// A constant with no axes, which cannot change a shape.
fn scalar(x: Expr) -> Option<f64> {
    constant_number(x).filter(|_| x.ty().rank() == Some(0))
}

/// For `x < 0 ? below : x`, `x` and `below`.
fn below_zero(y: Expr<'_>) -> Option<[Expr<'_>; 2]> {
    let [condition, below, x] = parts::<Where, 3>(y)?;
    let [tested, zero] = parts::<Less, 2>(condition)?;
    (is(tested, x) && scalar(zero)? == 0.0).then_some([x, below])
}

fn prelu<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let [x, below] = below_zero(n.result())?;
    let [own, slope] = parts::<Mul, 2>(below)?;
    (is(own, x) && below.ty().same_shape(&x.ty())).then(|| Twin::new("PRelu", &[x, slope]))
}

/// The operand and `alpha`, from `2 * alpha * t / (|t| + 1)` with `t = tanh(x / 2)` below zero.
fn elu(y: Expr<'_>) -> Option<(Expr<'_>, f64)> {
    let [x, below] = below_zero(y)?;
    let [top, bottom] = parts::<Div, 2>(below)?;
    let ([t, gain], [size, one]) = (parts::<Mul, 2>(top)?, parts::<Add, 2>(bottom)?);
    let [own_t] = parts::<Abs, 1>(size)?;
    let [own, half] = parts::<Mul, 2>(parts::<Tanh, 1>(t)?[0])?;
    (is(own, x) && is(own_t, t) && scalar(one)? == 1.0 && scalar(half)? == 0.5).then_some((x, scalar(gain)? / 2.0))
}

fn selu<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let (gamma, (x, alpha)) = (scalar(n.input(1))?, elu(n.input(0))?);
    Some(Twin::new("Selu", &[x]).with("alpha", alpha).with("gamma", gamma))
}

fn mish<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let [x] = parts::<Softplus, 1>(parts::<Tanh, 1>(n.input(1))?[0])?;
    is(x, n.input(0)).then(|| Twin::new("Mish", &[x]))
}

fn softsign<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let [size, one] = parts::<Add, 2>(n.input(1))?;
    (is(parts::<Abs, 1>(size)?[0], n.input(0)) && scalar(one)? == 1.0).then(|| Twin::new("Softsign", &[n.input(0)]))
}

fn reduce_l2<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let (op, operands) = solely_made_by::<ReduceSum>(n.input(0)).filter(|_| n.result().dtype() == DType::F32)?;
    let ([x, again], axes) = (parts::<Mul, 2>(operands[0])?, constant_ints(operands[1])?);
    let twin = || Twin::new("ReduceL2", &[x, n.b.ints(&axes)]).unless("keepdims", op.keep_dims, true);
    (is(x, again) && !axes.is_empty()).then(twin)
}

/// For a reshape of a `T` of a reshape: the operator, the first operand, and the sizes from that to the result.
fn between_reshapes<'b, T: Op>(n: &OurNode<'b>) -> Option<(T, Expr<'b>, [Vec<Dim>; 4])> {
    let (op, operands) = solely_made_by::<T>(n.input(0))?;
    let [x] = parts::<Reshape, 1>(operands[0]).or_else(|| parts::<Unsqueeze, 1>(operands[0]))?;
    let [a, b, c, d] = [x, operands[0], n.input(0), n.result()].map(|stage| stage.ty().dims.map(|dims| dims.to_vec()));
    Some((op, x, [a?, b?, c?, d?]))
}

fn tile<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let (_, x, [own, split, expanded, result]) = between_reshapes::<Expand>(n)?;
    let repeats: Vec<i64> = expanded.iter().step_by(2).map(Dim::known).collect::<Option<_>>()?;
    let paired =
        |repeats: &[i64]| Vec::from_iter(repeats.iter().zip(&own).flat_map(|(&r, dim)| [r.into(), dim.clone()]));
    let fits = split == paired(&vec![1; own.len()])
        && expanded == paired(&repeats)
        && result == Vec::from_iter(expanded.chunks(2).map(Dim::product));
    (fits && repeats.len() == own.len()).then(|| Twin::new("Tile", &[x, n.b.ints(&repeats)]))
}

/// Square blocks of pixels, moved out of the channels or into them.
fn move_blocks<'b>(n: &OurNode<'b>) -> Option<Twin<'b>> {
    let (Transpose { perm }, x, [own, split, moved, result]) = between_reshapes(n)?;
    let (twin, [deep, wide], blocks) = match perm[..] {
        [0, 1, 4, 2, 5, 3] => (Twin::new("DepthToSpace", &[x]).with("mode", "CRD".to_owned()), [own, result], moved),
        [0, 3, 4, 1, 5, 2] => (Twin::new("DepthToSpace", &[x]), [own, result], moved),
        [0, 3, 5, 1, 2, 4] => (Twin::new("SpaceToDepth", &[x]), [result, own], split),
        _ => return None,
    };
    let [batch, channels, height, side, width, other_side] = &blocks[..] else { return None };
    let fits = side == other_side
        && deep == [batch.clone(), &(channels * side) * side, height.clone(), width.clone()]
        && wide == [batch.clone(), channels.clone(), height * side, width * side];
    Some(twin.with("blocksize", side.size().filter(|&side| fits && side > 0)?))
}
